#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "corral/value.h"

namespace re2 {
class RE2;
}

namespace corral::detail {

/// Longer lines are logged, and not read.
inline constexpr std::size_t kLongestLineBytes = std::size_t{1} << 20U;

/// Cuts a stream into lines, in bounded memory. A carriage return ends one too, as progress bars
/// use it.
class LineSplitter {
 public:
  using Take = std::function<void(std::string_view line)>;

  void feed(std::string_view bytes, const Take& take);

  /// Gives a last line that has no end.
  void finish(const Take& take) { feed("\n", take); }

 private:
  std::string partial_;
  bool overlong_ = false;
};

/// Finds reports among the lines that a command prints.
class ReportReader {
 public:
  /// In `pattern`, if there is one, a named group captures the metric of that name, and the first
  /// group without a name captures `metric`. Throws InvalidInput if none would.
  ReportReader(const std::string& metric, const std::string& pattern);

  /// Nothing if the line is no report. Throws Error if it is meant as one and cannot be read.
  std::optional<Metrics> read(std::string_view line) const;

 private:
  std::optional<Metrics> match(std::string_view line) const;

  std::shared_ptr<const re2::RE2> pattern_;
  std::map<int, std::string> metric_of_group_;
};

}  // namespace corral::detail
