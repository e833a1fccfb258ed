#pragma once

#include <set>
#include <string>
#include <vector>

#include "runtime/process/spawn.h"
#include "study/kinds/command/placeholders.h"

/// A command's words. One is either text with placeholders, or a map that stands for any number of
/// words. docs/commands.md describes the maps.

namespace corral::detail {

/// Study::command holds only strings. So a map is held as its JSON after a zero byte, which no text
/// may have.
std::string word_from_map(const Value::Map& map);
std::optional<Config> map_in_word(const std::string& word);

/// The keys that a map may have, by the key that says what kind it is.
const std::map<std::string, std::vector<std::string>>& kinds_of_word();

/// Throws InvalidInput if some trial of the space could not fill the word in.
void check_word(const std::string& word, const Space& space);

/// Leaves out a word that names a parameter which this trial lacks. If the word is nothing else,
/// the flag before it goes too. A config file's word becomes the path that `write_config_files`
/// writes.
Command fill_words(const Command& words, const Placeholders& values);

/// Throws InvalidInput if a base file cannot be read or take the values.
void write_config_files(const Command& words, const Placeholders& values);

/// Throws as `write_config_files` would for these values, and writes nothing.
void check_config_files(const Command& words, const Placeholders& values);

/// What in the study's words is likely to be a mistake.
std::vector<std::string> warnings_about_words(const Study& study);

}  // namespace corral::detail
