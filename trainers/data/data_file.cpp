#include "trainers/data/data_file.h"

#include <algorithm>
#include <system_error>

#include <zlib.h>

namespace corral::detail {

DataFile::DataFile(std::filesystem::path path)
    : path_(std::move(path)), file_(gzopen(path_.c_str(), "rbe"), gzclose) {
  if (!file_) throw error("cannot be read: " + std::generic_category().message(errno));
  if (std::filesystem::is_directory(path_)) throw error("is a folder; name a file in it");
  gzbuffer(file_.get(), 1U << 18U);
}

void DataFile::append(std::vector<std::byte>& bytes, std::size_t count) {
  constexpr std::size_t kChunkBytes = std::size_t{16} << 20U;
  while (count > 0) {
    const auto chunk = static_cast<unsigned>(std::min(count, kChunkBytes));
    bytes.resize(bytes.size() + chunk);
    if (gzread(file_.get(), &bytes[bytes.size() - chunk], chunk) != static_cast<int>(chunk))
      throw damaged();
    count -= chunk;
  }
}

std::string DataFile::read_text(std::size_t count) {
  std::vector<std::byte> bytes;
  append(bytes, count);
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

std::int64_t DataFile::read_integer(std::size_t size_bytes, std::endian order) {
  std::string digits = read_text(size_bytes);
  if (order == std::endian::little) std::ranges::reverse(digits);
  std::int64_t number = 0;
  for (const char digit : digits) number = (number * 256) + static_cast<unsigned char>(digit);
  return number;
}

std::vector<std::byte> DataFile::read_rest(const std::vector<std::int64_t>& shape,
                                           std::size_t element_bytes, std::endian order) {
  constexpr double kMostBytes = 0x1p40;
  auto total = static_cast<double>(element_bytes);
  for (const std::int64_t extent : shape)
    total *= static_cast<double>(std::max<std::int64_t>(extent, 1));
  if (total > kMostBytes) throw error("claims to hold over 1 TiB, which is more than can be read");

  std::vector<std::byte> bytes;
  if (std::ranges::count(shape, 0) == 0) append(bytes, static_cast<std::size_t>(total));
  if (!at_end()) throw error("is longer than its header says; fetch it again");
  if (order != std::endian::native && element_bytes > 1) {
    for (std::size_t first = 0; first < bytes.size(); first += element_bytes)
      std::reverse(&bytes[first], &bytes[first] + element_bytes);
  }
  return bytes;
}

bool DataFile::at_end() {
  const int next = gzgetc(file_.get());
  if (next >= 0) return gzungetc(next, file_.get()) < 0;
  int status = Z_OK;
  gzerror(file_.get(), &status);
  if (status != Z_OK) throw damaged();
  return true;
}

InvalidInput DataFile::error(const std::string& predicate) const {
  return InvalidInput(path_.string() + " " + predicate);
}

InvalidInput DataFile::damaged() const { return error("is cut short or damaged; fetch it again"); }

}  // namespace corral::detail
