// NumPy's .npy: a magic string, a version, a header that is a Python dict, and the elements.

#include <re2/re2.h>

#include <map>

#include "runtime/text.h"
#include "trainers/data/array_files.h"
#include "trainers/data/data_file.h"

namespace corral::detail {
namespace {

std::string read_header(DataFile& file) {
  const std::string magic = file.read_text(6);
  if (magic.starts_with("PK"))
    throw file.error("is an .npz archive; unzip it, and name one of its .npy files");
  if (magic != "\x93NUMPY") throw file.error("is not a .npy file");
  const std::int64_t major = file.read_integer(1, std::endian::little);
  file.read_text(1);
  if (major < 1 || major > 3)
    throw file.error("is in version " + std::to_string(major) + " of .npy; 1 to 3 can be read");
  return file.read_text(file.read_integer(major == 1 ? 2 : 4, std::endian::little));
}

std::vector<std::int64_t> shape_in(const std::string& header, const DataFile& file) {
  std::string tuple;
  if (!RE2::PartialMatch(header, R"(['"]shape['"]\s*:\s*\(([\d\s,L]*)\))", &tuple))
    throw file.damaged();
  std::erase(tuple, 'L');  // Python 2 marked long integers.
  std::vector<std::int64_t> shape;
  for (const std::string_view piece : split(tuple, ',')) {
    if (trim(piece).empty()) continue;
    const auto extent = parse_number<std::int64_t>(trim(piece));
    if (!extent) throw file.damaged();
    shape.push_back(*extent);
  }
  return shape;
}

}  // namespace

HostArray read_npy_array(const std::filesystem::path& path) {
  static const std::map<std::string, std::string> dtypes{
      {"b1", "BOOL"}, {"u1", "U8"},  {"u2", "U16"}, {"u4", "U32"}, {"u8", "U64"}, {"i1", "I8"},
      {"i2", "I16"},  {"i4", "I32"}, {"i8", "I64"}, {"f2", "F16"}, {"f4", "F32"}, {"f8", "F64"}};
  DataFile file(path);
  const std::string header = read_header(file);
  std::vector<std::int64_t> shape = shape_in(header, file);
  std::string order;
  std::string type;
  if (!RE2::PartialMatch(header, R"(['"]descr['"]\s*:\s*['"]([<>|=]?)(\w+)['"])", &order, &type) ||
      !dtypes.contains(type)) {
    throw file.error(
        "holds something other than integers, booleans or real numbers of up to 64 bits; save it "
        "again after astype('float32'), or another such type");
  }
  std::vector<std::byte> bytes =
      file.read_rest(shape, type[1] - '0', order == ">" ? std::endian::big : std::endian::little);
  return {dtypes.at(type), std::move(shape), std::move(bytes),
          RE2::PartialMatch(header, R"(['"]fortran_order['"]\s*:\s*True)")};
}

}  // namespace corral::detail
