#include "corral/value.h"

#include <fmt/core.h>

#include "runtime/overloaded.h"
#include "runtime/text.h"

namespace corral {

std::string Value::to_string() const {
  std::vector<std::string> parts;
  return std::visit(detail::Overloaded{
                        [](std::monostate) { return std::string("null"); },
                        [](double number) { return fmt::format("{:.4g}", number); },
                        [&](const List& items) {
                          for (const Value& item : items) parts.push_back(item.to_string());
                          return "[" + detail::join(parts) + "]";
                        },
                        [&](const Map& entries) {
                          for (const auto& [key, item] : entries) {
                            parts.push_back(key + ": " + item.to_string());
                          }
                          return "{" + detail::join(parts) + "}";
                        },
                        [](const auto& scalar) { return fmt::format("{}", scalar); },
                    },
                    variant_);
}

}  // namespace corral
