#include "study/run/diagnosis.h"

#include <algorithm>
#include <csignal>
#include <fstream>

#include <fmt/core.h>

#include "runtime/process/output.h"
#include "runtime/text.h"
#include "scheduler/placement/device_errors.h"
#include "trainers/trial_host.h"

namespace corral::detail {
namespace {

/// It opens the file, because NFS answers a stat from its cache.
std::uintmax_t size_or_zero(const std::filesystem::path& file) {
  return std::max<std::streamoff>(std::ifstream(file, std::ios::ate).tellg(), 0);
}

/// Without what the rank is known to have survived: all before a report, or before a SIGKILL.
std::string last_words_of(const Symptom& symptom) {
  if (symptom.signal == SIGKILL) return symptom.message;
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

Failure diagnose(const Symptom& symptom, const Placement& placement) {
  using Kind = Failure::Kind;
  if (symptom.kind == Kind::node_lost) return {symptom.message, symptom.kind};
  if (symptom.kind == Kind::machine) return {symptom.text(), symptom.kind};
  const std::string last_words = last_words_of(symptom);
  if (symptom.kind == Kind::out_of_memory || hints_at_gpu_memory(last_words))
    return {"out of GPU memory: " + symptom.text(), Kind::out_of_memory};
  if (symptom.signal == SIGBUS) {
    return {symptom.text() +
            "\nnote: SIGBUS most often means that shared memory has run out; see 'df /dev/shm' "
            "(for Docker, raise --shm-size)"};
  }
  // The trial would name the same device in every attempt.
  if (const auto note = placement.ranks.empty() ? std::nullopt
                                                : ordinal_note(last_words, placement, symptom.rank))
    return {symptom.text() + "\nnote: " + *note, Kind::final};
  return {symptom.text(), Kind::ordinary, hints_at_hardware(last_words)};
}

}  // namespace corral::detail
