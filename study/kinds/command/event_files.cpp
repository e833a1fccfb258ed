// An event file is a series of TFRecords, each holding one Event. The numbers of the fields are
// those of TensorBoard's .proto files.

#include "study/kinds/command/event_files.h"

#include <algorithm>
#include <cstring>
#include <fstream>
#include <limits>
#include <optional>
#include <protozero/pbf_reader.hpp>

#include <fmt/core.h>

#include "runtime/error.h"

namespace corral::detail {
namespace {

namespace fs = std::filesystem;
using protozero::pbf_reader;
using protozero::pbf_wire_type;

constexpr std::uintmax_t kHeaderBytes = 12;
constexpr std::uintmax_t kFooterBytes = 4;

/// Longer records hold images or graphs.
constexpr std::uint64_t kLongestRecordBytes = std::uint64_t{1} << 20U;

bool is(const pbf_reader& field, protozero::pbf_tag_type number,
        pbf_wire_type type = pbf_wire_type::length_delimited) {
  return field.tag() == number && field.wire_type() == type;
}

template <class Number>
std::optional<double> only_number_in(const protozero::data_view& bytes) {
  Number number{};
  if (bytes.size() != sizeof number) return std::nullopt;
  std::memcpy(&number, bytes.data(), sizeof number);
  return number;
}

/// Nothing unless it holds one float or double.
std::optional<double> scalar_in_tensor(pbf_reader tensor) {
  constexpr int kFloat = 1;
  constexpr int kDouble = 2;
  int type = 0;
  protozero::data_view bytes;
  while (tensor.next()) {
    if (is(tensor, 1, pbf_wire_type::varint)) {
      type = tensor.get_enum();
    } else if (is(tensor, 4) || is(tensor, 5) || is(tensor, 6)) {
      bytes = tensor.get_view();  // Its raw content, or a packed list, which looks the same.
    } else {
      tensor.skip();
    }
  }
  if (type == kFloat) return only_number_in<float>(bytes);
  return type == kDouble ? only_number_in<double>(bytes) : std::nullopt;
}

void add_value(pbf_reader value, Metrics& scalars) {
  std::string tag;
  std::optional<double> number;
  while (value.next()) {
    if (is(value, 1)) {
      tag = value.get_string();
    } else if (is(value, 2, pbf_wire_type::fixed32)) {
      number = value.get_float();
    } else if (is(value, 8)) {
      number = scalar_in_tensor(value.get_message());
    } else {
      value.skip();
    }
  }
  if (number) scalars[tag] = *number;
}

}  // namespace

ScalarEvent parse_event(std::string_view bytes) {
  ScalarEvent parsed;
  try {
    for (pbf_reader event(bytes.data(), bytes.size()); event.next();) {
      if (is(event, 2, pbf_wire_type::varint)) {
        parsed.step = event.get_int64();
      } else if (is(event, 5)) {
        for (pbf_reader summary = event.get_message();
             summary.next(1, pbf_wire_type::length_delimited);)
          add_value(summary.get_message(), parsed.scalars);
      } else {
        event.skip();
      }
    }
  } catch (const protozero::exception& error) {
    throw Error(error.what());
  }
  return parsed;
}

EventFiles::EventFiles(fs::path folder, std::string metric)
    : folder_(std::move(folder)), metric_(std::move(metric)) {
  for (const fs::path& file : files()) offsets_[file] = fs::file_size(file);
}

std::vector<Metrics> EventFiles::read() {
  std::vector<Metrics> reports;
  for (const fs::path& file : files()) {
    try {
      read_file(file, reports);
    } catch (const Error& error) {
      offsets_[file] = std::numeric_limits<std::uintmax_t>::max();
      throw Error(
          fmt::format("cannot read TensorBoard's file {}: {}", file.string(), error.what()));
    }
  }
  return reports;
}

std::vector<fs::path> EventFiles::files() const {
  std::vector<fs::path> found;
  std::error_code error;
  for (fs::recursive_directory_iterator entry(folder_, error), end; !error && entry != end;
       entry.increment(error)) {
    if (std::error_code ignored;
        entry->path().filename().native().find("tfevents") != std::string::npos &&
        entry->is_regular_file(ignored))
      found.push_back(entry->path());
  }
  std::ranges::sort(found);
  return found;
}

void EventFiles::read_file(const fs::path& file, std::vector<Metrics>& reports) {
  std::error_code gone;
  const std::uintmax_t size_bytes = fs::file_size(file, gone);
  std::uintmax_t& offset = offsets_[file];
  if (gone || offset >= size_bytes) return;
  std::ifstream stream(file, std::ios::binary);
  while (size_bytes - offset >= kHeaderBytes + kFooterBytes) {
    std::uint64_t length = 0;
    stream.seekg(static_cast<std::streamoff>(offset))
        .read(reinterpret_cast<char*>(&length), sizeof length);
    if (!stream || length > size_bytes - offset - kHeaderBytes - kFooterBytes) return;
    std::string record(length > kLongestRecordBytes ? 0 : length, '\0');
    stream.seekg(static_cast<std::streamoff>(offset + kHeaderBytes))
        .read(record.data(), std::ssize(record));
    offset += kHeaderBytes + length + kFooterBytes;

    const ScalarEvent event = parse_event(record);
    const auto step = static_cast<double>(event.step);
    for (const auto& [tag, number] : event.scalars) latest_[tag] = number;
    if (event.scalars.contains(metric_)) {
      reports.emplace_back(latest_)["step"] = step;
    } else if (!reports.empty() && reports.back().at("step") == step) {
      for (const auto& [tag, number] : event.scalars) reports.back().insert_or_assign(tag, number);
    }
  }
}

}  // namespace corral::detail
