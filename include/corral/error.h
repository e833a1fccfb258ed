#pragma once

#include <stdexcept>

namespace corral {

/// The base of everything that corral throws.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A file, flag or argument is wrong. The command line exits with 2.
class InvalidInput : public Error {
 public:
  using Error::Error;
};

/// The request would not fit even if the node were idle. The command line exits with 3.
class Infeasible : public Error {
 public:
  using Error::Error;
};

}  // namespace corral
