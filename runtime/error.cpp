#include "corral/runtime/error.h"

#include <cerrno>
#include <cstdlib>
#include <system_error>

#include <fmt/core.h>

namespace corral::detail {

void throw_errno(std::string_view operation) {
  const int code = errno;
  throw Error(fmt::format("{}: {}", operation, std::generic_category().message(code)));
}

void abort_on_broken(std::string_view invariant, std::source_location where) {
  fmt::print(stderr, "corral: broken invariant at {}:{}: {}\n", where.file_name(), where.line(),
             invariant);
  std::abort();
}

std::string current_exception_message() {
  try {
    throw;
  } catch (const std::exception& error) {
    return error.what();
  } catch (const char* text) {
    return text;
  } catch (const std::string& text) {
    return text;
  } catch (...) {
    return "an exception that is not a std::exception";
  }
}

}  // namespace corral::detail
