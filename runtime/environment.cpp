#include "runtime/environment.h"

#include <unistd.h>

#include <cstdlib>
#include <string_view>

#include "runtime/error.h"
#include "runtime/text.h"

namespace corral::detail {

// NOLINTBEGIN(concurrency-mt-unsafe): the header states when these may be called.
std::optional<std::string> get_env(const std::string& name) {
  const char* value = std::getenv(name.c_str());
  if (value == nullptr) return std::nullopt;
  return value;
}

void set_env(const std::string& name, const std::string& value) {
  ::setenv(name.c_str(), value.c_str(), 1);
}

void unset_env(const std::string& name) { ::unsetenv(name.c_str()); }
// NOLINTEND(concurrency-mt-unsafe)

Seconds duration_from_env(const std::string& name, Seconds otherwise) {
  const std::string text = get_env(name).value_or("");
  if (text.empty()) return otherwise;
  if (const auto duration = parse_duration(text)) return *duration;
  throw InvalidInput(name + " is '" + text + "'; it must be a time, such as 90 or 10m");
}

Environment current_environment() {
  Environment variables;
  for (char* const* entry = ::environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const std::size_t equals = text.find('=');
    if (equals != std::string_view::npos) {
      variables.emplace(text.substr(0, equals), text.substr(equals + 1));
    }
  }
  return variables;
}

}  // namespace corral::detail
