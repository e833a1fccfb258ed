#include "trainers/data/array_files.h"

#include <algorithm>
#include <array>

#include <fmt/core.h>

#include "trainers/data/data_file.h"

namespace corral::detail {
namespace {

struct IdxType {
  std::uint8_t code;
  const char* dtype;
  std::size_t size_bytes;
};

constexpr std::array<IdxType, 6> kIdxTypes{{{0x08, "U8", 1},
                                            {0x09, "I8", 1},
                                            {0x0B, "I16", 2},
                                            {0x0C, "I32", 4},
                                            {0x0D, "F32", 4},
                                            {0x0E, "F64", 8}}};

void append_cifar10(const std::filesystem::path& path, Cifar10Arrays& arrays) {
  constexpr int kClasses = 10;
  DataFile file(path);
  if (file.at_end()) throw file.damaged();
  for (std::int64_t record = 0; !file.at_end(); ++record) {
    const auto label = file.read_integer(1, std::endian::big);
    if (label >= kClasses) {
      throw file.error(fmt::format(
          "is not in CIFAR-10's binary format: record {} has the label {}. Use the .bin files of "
          "cifar-10-binary.tar.gz",
          record, label));
    }
    arrays.labels.bytes.push_back(static_cast<std::byte>(label));
    file.append(arrays.images.bytes, std::size_t{3} * 32 * 32);
  }
}

}  // namespace

HostArray read_idx_array(const std::filesystem::path& path) {
  DataFile file(path);
  const auto code = file.read_integer(3, std::endian::big);
  const auto dimensions = file.read_integer(1, std::endian::big);
  const auto* type = std::ranges::find(kIdxTypes, code, &IdxType::code);
  if (type == kIdxTypes.end() || dimensions == 0) throw file.error("is not an IDX file");
  HostArray array{type->dtype, std::vector<std::int64_t>(dimensions)};
  for (std::int64_t& extent : array.shape) extent = file.read_integer(4, std::endian::big);
  array.bytes = file.read_rest(array.shape, type->size_bytes, std::endian::big);
  return array;
}

Cifar10Arrays read_cifar10_arrays(const std::vector<std::filesystem::path>& paths) {
  Cifar10Arrays arrays;
  for (const std::filesystem::path& path : paths) append_cifar10(path, arrays);
  arrays.images.shape[0] = arrays.labels.shape[0] = std::ssize(arrays.labels.bytes);
  return arrays;
}

}  // namespace corral::detail
