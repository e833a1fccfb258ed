#include "corral/study/run/diagnosis.h"

#include <algorithm>
#include <fstream>

#include <fmt/core.h>

#include "corral/runtime/process/output.h"
#include "corral/runtime/text.h"
#include "corral/scheduler/placement/device_errors.h"
#include "corral/trainers/trial_host.h"

namespace corral::detail {
namespace {

/// It opens the file, because NFS answers a stat from its cache.
std::uintmax_t size_or_zero(const std::filesystem::path& file) {
  return std::max<std::streamoff>(std::ifstream(file, std::ios::ate).tellg(), 0);
}

/// Without what the rank is known to have survived: all before a report, or before a SIGKILL.
std::string last_words_of(const Symptom& symptom) {
  if (mentions(symptom.message, {"(sigkill)"})) return symptom.message;
  const std::size_t report = symptom.tail.rfind("corral: {");
  return symptom.message + symptom.tail.substr(report == std::string::npos ? 0 : report);
}

}  // namespace

AttemptLogs::AttemptLogs(std::filesystem::path folder, int ranks) : folder_(std::move(folder)) {
  for (int rank = 0; rank < ranks; ++rank)
    starts_.push_back(size_or_zero(log_of_rank(folder_, rank)));
}

std::string AttemptLogs::tail(int rank) const {
  constexpr std::uintmax_t kReadBytes = 64 << 10;  // LibTorch's stack traces are long.
  constexpr std::size_t kMostBytes = 4 << 10;
  constexpr std::size_t kMostLines = 20;
  const std::uintmax_t end = size_or_zero(log_of_rank(folder_, rank));
  std::string text(std::min(end - std::min(end, starts_.at(rank)), kReadBytes), '\0');
  std::ifstream(log_of_rank(folder_, rank), std::ios::binary)
      .seekg(static_cast<std::streamoff>(end - text.size()))
      .read(text.data(), std::ssize(text));
  text.resize(std::min(text.size(), text.rfind(kThrowMark)));
  text.erase(0, text.size() - std::min(text.size(), kMostBytes));

  std::vector<std::string> lines;
  for (std::string_view line : split(text, '\n')) {
    line = line.substr(0, line.find_last_not_of("\r ") + 1);
    // What a terminal would show of a progress bar.
    if (!line.empty()) lines.emplace_back(line.substr(line.rfind('\r') + 1));
  }
  if (lines.size() > kMostLines) lines.erase(lines.begin(), lines.end() - kMostLines);
  return join(lines, "\n");
}

bool Symptom::is_echo() const {
  return mentions(message + tail, {"connection closed by peer", "connection reset by peer",
                                   "remote process exited", "connection was likely closed"});
}

std::string Symptom::text() const {
  if (tail.empty()) return message;
  std::string whole = fmt::format("{}\nthe last lines of rank-{}.log:", message, rank);
  for (const std::string_view line : split(tail, '\n')) whole.append(kLogQuote).append(line);
  return whole;
}

bool blames_full_disk(std::string_view message) {
  return mentions(message, {"no space left on device", "disk is full", "disk quota exceeded"}) &&
         !mentions(message, {"/dev/shm", "shared memory", "</torch_"});
}

Failure diagnose(const Symptom& symptom, const Placement& placement) {
  std::string text = symptom.text();
  if (symptom.message.find(kCheckpointLost) != std::string::npos)
    return {symptom.message, Failure::Kind::node_lost};
  const std::string last_words = last_words_of(symptom);
  if (is_hardware_error(last_words) && !placement.gpus.empty())
    return {text, Failure::Kind::hardware};
  if (is_out_of_gpu_memory(last_words))
    return {"out of GPU memory: " + text, Failure::Kind::out_of_memory};
  // A trainable's exception comes with the note already.
  const bool needs_note = !placement.ranks.empty() && text.find("\nnote: ") == std::string::npos;
  return {needs_note ? with_ordinal_note(std::move(text), placement, symptom.rank) : text};
}

}  // namespace corral::detail
