#pragma once

#include <source_location>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

#include "corral/error.h"

namespace corral::detail {

/// A write failed because the disk, or the user's quota on it, is full.
class DiskFull : public Error {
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

/// Throws an Error that joins `operation` with the text of errno: a DiskFull, if it is one.
[[noreturn]] void throw_errno(std::string_view operation);

[[noreturn]] void abort_on_broken(std::string_view invariant, std::source_location where);

/// Aborts, in release builds too, unless `holds`. For corral's own mistakes, never the caller's.
inline void invariant(bool holds, std::string_view what,
                      std::source_location where = std::source_location::current()) {
  if (!holds) abort_on_broken(what, where);
}

/// The message of the exception being handled, whatever its type.
std::string current_exception_message();

}  // namespace corral::detail
