#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "runtime/process/spawn.h"
#include "tuning/search/axes.h"

/// In a command's words, `{name}` stands for a parameter, a group of them, `trial_id`, `trial_dir`
/// or `trial_port`. `{{name}}` gives a literal `{name}`. `${name}` and all other braces are text.

namespace corral::detail {

/// Throws InvalidInput if `word` has a placeholder that nothing would fill.
void check_placeholders(std::string_view word, const Space& space);

bool has_placeholders(std::string_view word);

/// One trial's values. What they fill in is never read again, so it stays text.
class Placeholders {
 public:
  /// Without a port, `{trial_port}` is left as it is.
  Placeholders(Config config, int trial, const std::filesystem::path& folder,
               std::optional<int> port = std::nullopt);

  /// Leaves out a word that names a parameter which this trial lacks. If the word is nothing else,
  /// the flag before it goes too.
  Command fill(const Command& command) const;

  /// Likewise leaves out such a variable.
  Environment fill(const Environment& variables) const;

 private:
  std::optional<std::string> fill(std::string_view word) const;

  Config values_;
};

}  // namespace corral::detail
