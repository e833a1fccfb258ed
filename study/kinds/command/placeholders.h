#pragma once

#include <filesystem>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "corral/study.h"
#include "runtime/environment.h"

/// In a command's words, `{name}` stands for a parameter, a group of them, or one of the fields of
/// TrialValues. `{{name}}` gives a literal `{name}`. `${name}` and all other braces are text.

namespace corral::detail {

/// Throws InvalidInput if `word` has a placeholder that nothing would fill.
void check_placeholders(std::string_view word, const Space& space);

std::set<std::string> placeholders_in(std::string_view word);
inline bool has_placeholders(std::string_view word) { return !placeholders_in(word).empty(); }

/// The name, if the word is one placeholder and nothing else.
std::optional<std::string> sole_placeholder(std::string_view word);

/// All that placeholders can stand for in one attempt.
struct TrialValues {
  Config config;
  int trial = 0;                 ///< {trial_id}
  std::filesystem::path folder;  ///< {trial_dir}
  std::uint64_t seed = 0;        ///< {trial_seed} is its top 31 bits, which every library takes.
  std::filesystem::path source;  ///< {source_dir}
  std::vector<std::string> as_integers;  ///< As in Study.
  std::optional<int> port;               ///< {trial_port}, which is left as it is without one.
  std::filesystem::path checkpoint;      ///< {trial_checkpoint}

  static TrialValues of(const Study& study, int trial, Config config, std::filesystem::path folder);
  std::uint64_t short_seed() const { return seed >> 33U; }
};

/// Fills words in. What it fills in is never read again, so it stays text.
class Placeholders {
 public:
  explicit Placeholders(TrialValues values);

  const TrialValues& values() const { return values_; }

  /// Nothing if the trial lacks the parameter.
  std::optional<Value> value_of(std::string_view name) const;

  /// A value of the named parameter, or an item of one, as a word.
  std::string text_of(std::string_view name, const Value& value) const;

  /// Nothing if the word names a parameter which this trial lacks.
  std::optional<std::string> fill(std::string_view word) const;

  /// Leaves out such a variable.
  Environment fill(const Environment& variables) const;

 private:
  Value typed(std::string_view name, const Value& value) const;

  TrialValues values_;
  Config named_;
};

/// A word or a value that stands for exactly `text`, whatever braces that has.
std::string literally(std::string_view text);

}  // namespace corral::detail
