#include "runtime/error.h"

#include <cerrno>
#include <cstdlib>
#include <system_error>

#include <fmt/core.h>

namespace corral::detail {
namespace {

bool means_disk_full(int code) { return code == ENOSPC || code == EDQUOT; }

const char* remedy_for(int code) {
  if (code == EMFILE) return " (raise 'ulimit -n', or run fewer trials at once)";
  if (code == EAGAIN) return " (raise 'ulimit -u' or the container's limit on processes)";
  return "";
}

}  // namespace

bool is_shortage(int code) {
  return code == EMFILE || code == ENFILE || code == EAGAIN || code == ENOMEM;
}

void throw_errno(std::string_view operation, int code) {
  const std::string message =
      fmt::format("{}: {}{}", operation, std::generic_category().message(code), remedy_for(code));
  if (means_disk_full(code)) throw DiskFull(message);
  if (is_shortage(code)) throw MachineFault(message);
  if (code == ENOENT || code == ENOTDIR) throw MissingFile(message);
  throw Error(message);
}

bool is_disk_full(const std::exception& error) {
  const auto* system = dynamic_cast<const std::system_error*>(&error);
  return dynamic_cast<const DiskFull*>(&error) != nullptr ||
         (system != nullptr && means_disk_full(system->code().value()));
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
