#include "corral/trainers/torch/idx.h"

#include <algorithm>
#include <array>
#include <memory>
#include <span>
#include <system_error>

#include <fmt/core.h>
#include <zlib.h>

#include "corral/runtime/error.h"

namespace corral::detail {
namespace {

constexpr std::uint8_t kUnsignedByte = 0x08;
constexpr std::size_t kChunkBytes = std::size_t{16} << 20U;
constexpr double kMostBytes = 0x1p40;

}  // namespace

IdxArray read_idx_array(const std::filesystem::path& path) {
  const std::unique_ptr<gzFile_s, int (*)(gzFile)> file(gzopen(path.c_str(), "rbe"), gzclose);
  if (!file)
    throw InvalidInput(
        fmt::format("cannot read {}: {}", path.string(), std::generic_category().message(errno)));
  const auto damaged = [&] {
    return InvalidInput(fmt::format("{} is cut short or damaged; fetch it again", path.string()));
  };
  const auto read = [&](std::span<std::uint8_t> bytes) {
    if (gzread(file.get(), bytes.data(), static_cast<unsigned>(bytes.size())) != std::ssize(bytes))
      throw damaged();
  };

  std::array<std::uint8_t, 4> word{};
  read(word);
  if (word[0] != 0 || word[1] != 0 || word[2] != kUnsignedByte || word[3] == 0) {
    throw InvalidInput(fmt::format("{} is not an IDX file of unsigned bytes", path.string()));
  }
  IdxArray array{.shape = std::vector<std::int64_t>(word[3])};
  double total = 1;
  for (std::int64_t& extent : array.shape) {
    read(word);
    for (const std::uint8_t digit : word) extent = (extent * 256) + digit;
    total *= static_cast<double>(extent);
  }
  if (total > kMostBytes) throw damaged();
  // Grown as it is read, so that a false header cannot claim memory.
  for (auto left = static_cast<std::size_t>(total); left > 0;) {
    const std::size_t count = std::min(left, kChunkBytes);
    array.values.resize(array.values.size() + count);
    read(std::span(array.values).last(count));
    left -= count;
  }
  int status = Z_OK;
  const int extra = gzread(file.get(), word.data(), 1);  // Also makes zlib check the checksum.
  gzerror(file.get(), &status);
  if (extra != 0 || status != Z_OK) throw damaged();
  return array;
}

}  // namespace corral::detail
