#include <cmath>
#include <deque>
#include <set>
#include <unordered_map>

#include "runtime/random.h"
#include "support/fixtures.h"

namespace corral::test {
namespace {

using detail::decode;
using detail::encode;

enum class Colour : std::uint8_t { red, green };

struct Inner {
  std::optional<std::optional<int>> maybe;
  std::array<std::string, 2> pair;
  bool operator==(const Inner&) const = default;
};

struct Everything {
  std::int64_t least = 0;
  std::uint64_t most = 0;
  Colour colour = Colour::red;
  std::vector<float> floats;
  std::vector<bool> flags;
  std::map<std::string, std::set<int>> sets;
  std::unordered_map<int, std::deque<std::string>> queues;
  std::variant<int, std::string> either;
  std::tuple<char, double> tuple;
  std::chrono::milliseconds duration{};
  Inner inner;
  Config config;
  bool operator==(const Everything&) const = default;
};

Everything everything() {
  return {INT64_MIN,
          UINT64_MAX,
          Colour::green,
          {1.5F, -2},
          {true, false},
          {{"a", {1, 2}}},
          {{7, {"x", ""}}},
          std::string("with\0zero", 9),
          {'c', 2.0},
          5ms,
          {std::optional<int>(), {"p", "q"}},
          {{"a.b", 1}, {"c", Value::List{1.0, "x", {}}}}};
}

TEST(Wire, StandardTypesAndPlainStructsSurviveARoundTrip) {
  EXPECT_EQ(decode<Everything>(encode(everything())), everything());
}

TEST(Wire, FloatsKeepEveryBit) {
  EXPECT_TRUE(std::signbit(decode<double>(encode(-0.0))));
  EXPECT_TRUE(std::isnan(decode<double>(encode(std::nan("")))));
  EXPECT_EQ(decode<Value>(encode(Value(2.0))), Value(2.0));
}

TEST(Wire, AWrongTypeIsAnErrorAndNotAConversion) {
  EXPECT_THROW(decode<int>(encode(std::string("7"))), DecodeError);
  EXPECT_THROW(decode<std::uint8_t>(encode(256)), DecodeError);
  EXPECT_THROW(decode<unsigned>(encode(-1)), DecodeError);
  EXPECT_THROW(decode<Inner>(encode(everything())), DecodeError);
}

TEST(Wire, OverstatedSizesAndDeepNestingAreRefused) {
  EXPECT_THROW(decode<std::vector<std::string>>(std::string_view("\xdd\xff\xff\xff\xff")),
               DecodeError);
  EXPECT_THAT(error_of<DecodeError>([] { decode<Value>(std::string(100'000, '\x91') + '\0'); }),
              HasSubstr("nested"));
}

TEST(Wire, EveryTruncationIsRefusedAndDamageNeverCrashes) {
  const std::string whole = encode(everything());
  for (std::size_t size = 0; size < whole.size(); ++size)
    EXPECT_THROW(decode<Everything>(whole.substr(0, size)), DecodeError) << size;
  detail::Random random(1);
  int refused = 0;
  for (int round = 0; round < 2000; ++round) {
    std::string damaged = whole;
    damaged[random.index(damaged.size())] = static_cast<char>(random.next());
    refused +=
        error_of<DecodeError>([&] { decode<Everything>(damaged); }).starts_with("(nothing") ? 0 : 1;
  }
  EXPECT_GT(refused, 0);
}

}  // namespace
}  // namespace corral::test
