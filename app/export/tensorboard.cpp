// An event file is a series of TFRecords, each holding one Event. The numbers of the fields
// are those of TensorBoard's .proto files.

#include "app/export/tensorboard.h"

#include <fcntl.h>

#include <algorithm>
#include <array>
#include <bit>
#include <protozero/pbf_writer.hpp>

#include <fmt/core.h>

#include "corral/codec.h"
#include "runtime/files.h"
#include "runtime/json.h"
#include "runtime/text.h"
#include "study/store/timeline.h"
#include "tuning/search/domain.h"

namespace corral::detail {
namespace {

template <class T>
std::string little_endian(T value) {
  static_assert(std::endian::native == std::endian::little);
  const auto bytes = std::bit_cast<std::array<char, sizeof value>>(value);
  return {bytes.begin(), bytes.end()};
}

/// One encoded field. A message is its fields, joined in any order.
template <class T>
std::string field(protozero::pbf_tag_type number, const T& value) {
  std::string bytes;
  protozero::pbf_writer writer(bytes);
  if constexpr (std::is_same_v<T, double>) {
    writer.add_double(number, value);
  } else if constexpr (std::is_same_v<T, float>) {
    writer.add_float(number, value);
  } else if constexpr (std::is_integral_v<T>) {
    writer.add_int64(number, value);
  } else {
    writer.add_bytes(number, std::string(value));
  }
  return bytes;
}

/// CRC-32C, rotated and offset as TFRecord has it.
std::string checksum(std::string_view bytes) {
  static constexpr auto kTable = [] {
    std::array<std::uint32_t, 256> table{};
    for (std::uint32_t byte = 0; byte < table.size(); ++byte) {
      std::uint32_t& entry = table[byte] = byte;
      for (int bit = 0; bit < 8; ++bit) entry = (entry >> 1U) ^ ((entry & 1U) * 0x82F63B78U);
    }
    return table;
  }();
  std::uint32_t crc = ~0U;
  for (const char byte : bytes)
    crc = (crc >> 8U) ^ kTable[(crc ^ static_cast<unsigned char>(byte)) & 0xFFU];
  return little_endian(std::rotr(~crc, 15) + 0xA282EAD8U);
}

std::string record(std::int64_t step, const std::string& what) {
  const std::string message = field(1, wall_time()) + field(2, step) + what;
  const std::string length = little_endian<std::uint64_t>(message.size());
  return length + checksum(length) + message + checksum(message);
}

/// Text goes through `printable`, since a reader drops a message with a string that is not UTF-8.
std::string hyperparameter(const Value& value) {
  if (const auto* flag = value.get_if<bool>()) return field(4, std::int64_t{*flag ? 1 : 0});
  if (const auto number = number_in(value)) return field(2, *number);
  const auto* text = value.get_if<std::string>();
  return field(3, printable(text == nullptr ? to_json(value) : *text));
}

std::string hyperparameters(const Config& config, const std::string& run) {
  std::string session = field(4, run) + field(5, wall_time());
  for (const auto& [name, value] : config.flattened())
    session += field(1, field(1, printable(name)) + field(2, hyperparameter(value)));
  const std::string plugin = field(1, "hparams") + field(2, field(3, session));
  const std::string empty_tensor = field(1, std::int64_t{1});
  return field(5, field(1, field(1, "_hparams_/session_start_info") + field(8, empty_tensor) +
                               field(9, field(1, plugin))));
}

std::string scalars(const Metrics& metrics) {
  std::string summary;
  for (const auto& [name, value] : metrics)
    summary += field(1, field(1, printable(name)) + field(2, static_cast<float>(value)));
  return field(5, summary);
}

/// Tells readers to drop what they have from this step on.
std::string restart() { return field(7, field(1, std::int64_t{1})); }

bool append_all(const std::map<std::filesystem::path, std::string>& appends) {
  return std::ranges::all_of(appends, [](const auto& append) {
    const auto& [file, bytes] = append;
    std::error_code ignored;
    std::filesystem::create_directories(file.parent_path(), ignored);
    const Fd opened(::open(file.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666));
    return opened && write_all(opened.get(), bytes_of(bytes));
  });
}

}  // namespace

TensorBoard::TensorBoard(std::filesystem::path folder)
    : folder_(std::move(folder)), writer_(append_all, [] {}) {}

void TensorBoard::add(const ReportRecord& report) {
  const CheckpointId& at = report.position;
  Run& run = runs_[at.trial];
  const bool is_new_file = std::exchange(run.exploit, at.exploit) != at.exploit;
  if (is_new_file) {
    const std::string name = fmt::format(
        "trial-{}{}", at.trial, at.exploit == 0 ? "" : fmt::format("-exploit-{}", at.exploit));
    // Readers take a run's files in the order of their names.
    run.file = folder_ / name / fmt::format("events.out.tfevents.{:.6f}.corral", wall_time());
    pending_[run.file] =
        record(0, field(3, "brain.Event:2")) + record(0, hyperparameters(report.config, name));
  }
  std::string& pending = pending_[run.file];
  if (std::exchange(run.attempt, report.attempt) != report.attempt || is_new_file)
    pending += record(at.iteration, restart());
  pending += record(at.iteration, scalars(report.metrics));
}

void TensorBoard::flush() {
  if (!pending_.empty() && writer_.is_idle()) writer_.add(std::exchange(pending_, {}));
}

void TensorBoard::finish() {
  writer_.add(std::exchange(pending_, {}));
  writer_.drain();
}

bool TensorBoard::take_failure() { return std::ranges::count(writer_.take(), false) > 0; }

}  // namespace corral::detail
