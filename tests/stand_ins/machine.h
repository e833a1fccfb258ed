#pragma once

#include <array>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <map>
#include <sstream>
#include <string>
#include <vector>

/// The machine that the stand-ins play: the file named by STAND_IN_MACHINE, read at every call. It
/// has a line of key=number words for each GPU, in bus order:
///
///     bus          its PCI bus, which also makes its UUID
///     gib          its memory (80); a smaller GPU is another model, and slower
///     speed        its place in CUDA's default order (its memory)
///     used_mib, processes, mode, display, slices
///     forbidden    1 if this container may not open it
///     switch_links, peer, peer_links    its NVLinks, to switches and to the GPU on bus `peer`
///     hopper       1 if the state of its links is only given as a field value
///
/// A line without a bus may set cuda_error, nvml_error, hang or crash.
namespace stand_in {

class Line {
 public:
  explicit Line(const std::string& text) {
    std::istringstream words(text);
    for (std::string word; words >> word;)
      values_[word.substr(0, word.find('='))] = std::stoi(word.substr(word.find('=') + 1));
  }

  int get(const std::string& key, int fallback = 0) const {
    return values_.contains(key) ? values_.at(key) : fallback;
  }
  int gib() const { return get("gib", 80); }
  std::string model() const { return "Stand-in " + std::to_string(gib()) + "GB"; }

  /// Of the GPU, or of one of its slices.
  std::string uuid(int slice = -1) const {
    std::array<char, 64> text{};
    std::snprintf(text.data(), text.size(), "%s-%02xabcdef-0000-0000-0000-0000000000%02x",
                  slice < 0 ? "GPU" : "MIG", get("bus"), slice + 1);
    return text.data();
  }

 private:
  std::map<std::string, int> values_;
};

inline const char* variable(const char* name) { return ::secure_getenv(name); }

inline std::vector<Line> lines() {
  std::vector<Line> all;
  std::ifstream file(variable("STAND_IN_MACHINE"));
  for (std::string text; std::getline(file, text);) all.emplace_back(text);
  return all;
}

inline std::vector<Line> gpus() {
  std::vector<Line> all = lines();
  std::erase_if(all, [](const Line& line) { return line.get("bus") == 0; });
  return all;
}

inline int fault(const std::string& key) {
  int value = 0;
  for (const Line& line : lines()) value += line.get(key);
  return value;
}

}  // namespace stand_in
