#pragma once

#include <string>
#include <utility>

#include "corral/error.h"

namespace corral {

/// An actor's method threw. `what()` names the actor and the method.
class RemoteError : public Error {
 public:
  RemoteError(const std::string& where, std::string message)
      : Error(where + " threw: " + message), message_(std::move(message)) {}

  /// The `what()` of the exception that the method threw.
  const std::string& message() const { return message_; }

 private:
  std::string message_;
};

/// The actor ended before it answered. The call may have run, but not more than once.
class ActorDied : public Error {
 public:
  ActorDied(const std::string& where, std::string cause)
      : Error(where + ": the actor has ended: " + cause), cause_(std::move(cause)) {}

  /// Such as "rank 1 was killed by signal 9 (SIGKILL)".
  const std::string& cause() const { return cause_; }

 private:
  std::string cause_;
};

/// The actor was not placed within its `timeout`, and never will be.
class NotPlaced : public ActorDied {
 public:
  using ActorDied::ActorDied;
};

/// `get` gave up waiting. The call goes on.
class Timeout : public Error {
 public:
  using Error::Error;
};

/// The call was cancelled before it started.
class Cancelled : public Error {
 public:
  using Error::Error;
};

namespace detail {

/// The only copy of a buffer was on a node that has been lost.
class ObjectLost : public Error {
 public:
  using Error::Error;
};

}  // namespace detail
}  // namespace corral
