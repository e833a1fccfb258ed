#pragma once

#include <cerrno>
#include <source_location>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

#include "corral/error.h"

namespace corral::detail {

/// The machine lacks something that it may have again later, such as descriptors or processes.
class MachineFault : public Error {
 public:
  using Error::Error;
};

/// A write failed because the disk, or the user's quota on it, is full.
class DiskFull : public MachineFault {
 public:
  using MachineFault::MachineFault;
};

/// A path leads nowhere.
class MissingFile : public Error {
 public:
  using Error::Error;
};

/// Ctrl-C has ended some work that has no other way to say so. The command line exits with 130.
class Interrupted : public Error {
 public:
  using Error::Error;
};

/// Whether `error` is a DiskFull, or says the same by its error code.
bool is_disk_full(const std::exception& error);

/// Says which key of a study is wrong, so that a file's reader can add the line.
class InvalidKey : public InvalidInput {
 public:
  InvalidKey(std::string key, const std::string& problem)
      : InvalidInput(key + ": " + problem), key_(std::move(key)) {}

  const std::string& key() const { return key_; }

 private:
  std::string key_;
};

inline void require_key(bool holds, const std::string& key, const std::string& problem) {
  if (!holds) throw InvalidKey(key, problem);
}

/// Runs `check`, and blames `key` for any InvalidInput.
template <class Check>
void check_key(const std::string& key, const Check& check) {
  try {
    check();
  } catch (const InvalidInput& error) {
    throw InvalidKey(key, error.what());
  }
}

/// Whether an error number says that descriptors, processes or memory have run out.
bool is_shortage(int code);

/// Throws an Error that joins `operation` with the text of the error number, and with the remedy
/// for a shortage. It is a MachineFault, a DiskFull or a MissingFile if the number says so.
[[noreturn]] void throw_errno(std::string_view operation, int code = errno);

[[noreturn]] void abort_on_broken(std::string_view invariant, std::source_location where);

/// Aborts, in release builds too, unless `holds`. For corral's own mistakes, never the caller's.
inline void invariant(bool holds, std::string_view what,
                      std::source_location where = std::source_location::current()) {
  if (!holds) abort_on_broken(what, where);
}

/// The message of the exception being handled, whatever its type.
std::string current_exception_message();

}  // namespace corral::detail
