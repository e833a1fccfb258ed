#include "trainers/data/array_files.h"

#include <cstring>

#include "support/fixtures.h"

namespace corral::test {
namespace {

using namespace detail;
using namespace std::string_literals;

template <class T>
std::vector<T> values_of(const HostArray& array) {
  std::vector<T> values(array.bytes.size() / sizeof(T));
  std::memcpy(values.data(), array.bytes.data(), array.bytes.size());
  return values;
}

std::string npy(const std::string& descr, const std::string& shape, const std::string& body,
                int version = 1) {
  const std::string header =
      "{'descr': " + descr + ", 'fortran_order': False, 'shape': " + shape + ", }   \n";
  return "\x93NUMPY"s + static_cast<char>(version) + '\0' + static_cast<char>(header.size()) +
         std::string(version == 1 ? 1 : 3, '\0') + header + body;
}

class ArrayFiles : public ScratchTest {
 protected:
  std::string gzipped(const std::string& bytes) const {
    return Process({"gzip", "-c", write("plain", bytes)}).wait().out;
  }

  /// Checks that truncated copies of the file, plain or gzipped, are refused with the file's name.
  void expect_every_cut_is_named(const std::string& whole, const auto& read) const {
    for (const std::string& bytes : {whole, gzipped(whole)}) {
      EXPECT_NO_THROW(read(write("whole", bytes)));
      for (std::size_t size = 0; size < bytes.size(); size += 1 + (bytes.size() / 100)) {
        EXPECT_THAT(error_of<InvalidInput>([&] { read(write("cut", bytes.substr(0, size))); }),
                    HasSubstr(path("cut").string() + " is "))
            << size << " of " << bytes.size();
      }
    }
  }

  std::string npy_error(const std::string& bytes) const {
    return error_of<InvalidInput>([&] { read_npy_array(write("a.npy", bytes)); });
  }

  std::string idx = "\0\0\x0B\x02\0\0\0\x02\0\0\0\x01\x01\x02\xFF\xFE"s;
};

TEST_F(ArrayFiles, IdxIsBigEndianPlainOrGzipped) {
  for (const std::string& bytes : {idx, gzipped(idx)}) {
    const HostArray array = read_idx_array(write("a", bytes));
    EXPECT_EQ(array.dtype, "I16");
    EXPECT_THAT(array.shape, ElementsAre(2, 1));
    EXPECT_THAT(values_of<std::int16_t>(array), ElementsAre(258, -2));
  }
}

TEST_F(ArrayFiles, NpyHasVersionsByteOrdersScalarsAndEmptyArrays) {
  EXPECT_THAT(values_of<float>(read_npy_array(write("a", npy("'<f4'", "(1,)", "\0\0\xC0\x3F"s)))),
              ElementsAre(1.5));
  EXPECT_THAT(values_of<float>(read_npy_array(write("a", npy("'>f4'", "()", "\x3F\xC0\0\0"s, 3)))),
              ElementsAre(1.5));
  EXPECT_THAT(read_npy_array(write("a", npy("'|b1'", "(0L, 5L)", ""))).shape, ElementsAre(0, 5));
}

TEST_F(ArrayFiles, ATruncatedFileIsRefusedByName) {
  expect_every_cut_is_named(idx, read_idx_array);
  expect_every_cut_is_named(npy("'<u2'", "(2,)", "abcd"), read_npy_array);
  expect_every_cut_is_named("\3" + std::string(3072, 'x'),
                            [](const std::string& file) { read_cifar10_arrays({file}); });
}

TEST_F(ArrayFiles, AWrongFileIsNamedWithTheRemedy) {
  const auto idx_error = [&](const std::string& file) {
    return error_of<InvalidInput>([&] { read_idx_array(file); });
  };
  std::string flipped = gzipped(idx);
  flipped[flipped.size() - 6] ^= 1;
  EXPECT_THAT(idx_error(write("flipped", flipped)), HasSubstr("flipped is cut short or damaged"));
  EXPECT_THAT(idx_error(write("page", "<html>404</html>")), HasSubstr("page is not an IDX file"));
  EXPECT_THAT(idx_error(write("long", idx + "x")), HasSubstr("long is longer than its header"));
  EXPECT_THAT(idx_error(write("huge", "\0\0\x08\x02\xFF\xFF\xFF\xFF\xFF\xFF\xFF\xFF"s)),
              HasSubstr("1 TiB"));
  EXPECT_THAT(idx_error(path("absent")), HasSubstr("absent cannot be read: No such file"));
  EXPECT_THAT(idx_error(path("")), HasSubstr("is a folder"));
  EXPECT_THAT(npy_error("PK\3\4 and so on"), HasSubstr("a.npy is an .npz archive; unzip it"));
  EXPECT_THAT(npy_error(npy("'|O'", "(1,)", "")), HasSubstr("astype"));
  EXPECT_THAT(npy_error(npy("[('x', '<f4')]", "(1,)", "abcd")), HasSubstr("astype"));
  EXPECT_THAT(
      error_of<InvalidInput>([&] { read_cifar10_arrays({write("data_batch_1", "\x80\2}q")}); }),
      HasSubstr("data_batch_1 is not in CIFAR-10's binary format"));
}

}  // namespace
}  // namespace corral::test
