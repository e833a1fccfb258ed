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
  /// Answers with the value, once there is one. An empty answer tells the asker to load it.
  void ask(const std::string& name, int trial, Reply<Ref> reply);

  /// The answer of a rank that was told to load. If it is empty, the next asker is told to.
  void give(const std::string& name, int trial, Ref value);

  /// The trial's ranks are gone.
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
