#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "corral/value.h"

namespace corral::detail {

/// The scalars of one of TensorBoard's Event messages.
struct ScalarEvent {
  std::int64_t step = 0;
  Metrics scalars;
};

/// Throws Error if the bytes are no such message.
ScalarEvent parse_event(std::string_view bytes);

/// Makes reports of the scalars that a command appends to TensorBoard's event files. Each value of
/// the study's metric is one report, with "step" and the latest value of every other scalar.
class EventFiles {
 public:
  /// Reads all files below `folder`, apart from what they hold already.
  EventFiles(std::filesystem::path folder, std::string metric);

  /// The reports since the last call. Throws Error if a file is malformed, and reads no more of it.
  std::vector<Metrics> read();

  /// The latest value of each scalar.
  const Metrics& seen() const { return latest_; }

 private:
  std::vector<std::filesystem::path> files() const;
  void read_file(const std::filesystem::path& file, std::vector<Metrics>& reports);

  std::filesystem::path folder_;
  std::string metric_;
  std::map<std::filesystem::path, std::uintmax_t> offsets_;
  Metrics latest_;
};

}  // namespace corral::detail
