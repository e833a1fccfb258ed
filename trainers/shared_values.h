#pragma once

#include <deque>
#include <map>
#include <string>

#include "corral/detail/reply.h"

namespace corral::detail {

/// The driver's side of `Trial::shared`. It has one rank at a time load each value, and keeps the
/// result until the run ends.
class SharedValues {
 public:
  /// Replies with the value once it is loaded. An empty reply tells the asker to load it.
  void ask(const std::string& name, int trial, Reply<Ref> reply);

  /// Takes the value from the rank that was told to load it. An empty value means that loading
  /// failed, and the next asker is told to load.
  void give(const std::string& name, int trial, Ref value);

  /// Drops the requests of a trial whose ranks are gone, and passes on any load that it had begun.
  void forget(int trial);

 private:
  struct Asker {
    int trial;
    Reply<Ref> reply;
  };
  struct Entry {
    Ref value;
    std::optional<int> loading_trial;
    std::deque<Asker> askers;
  };

  static void serve(Entry& entry);

  std::map<std::string, Entry> entries_;
};

}  // namespace corral::detail
