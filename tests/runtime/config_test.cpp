#include "runtime/text.h"
#include "support/fixtures.h"

namespace corral::test {
namespace {

Config sample() {
  return {{"lr", 0.1},
          {"layers", 3},
          {"steps", 1e6},
          {"name", "adam"},
          {"net.widths", Value::List{8, 16}}};
}

TEST(Config, ReadsValuesAsTheTypeAskedFor) {
  EXPECT_EQ(sample().get<double>("layers"), 3.0);
  EXPECT_EQ(sample().get<int>("steps"), 1'000'000);
  EXPECT_THAT(sample().get<std::vector<int>>("net.widths"), ElementsAre(8, 16));
  EXPECT_EQ(sample().get("absent", 7), 7);
}

TEST(Config, FindsAKeyThatHasDotsOfItsOwn) {
  const Config config{{"rates", Value::Map{{"layer.0", Value::Map{{"lr", 0.5}}}}}};
  EXPECT_EQ(config.get<double>("rates.layer.0.lr"), 0.5);
  EXPECT_FALSE(config.contains("rates.layer"));
}

TEST(Config, AMissingOrWronglyTypedKeyIsNamed) {
  EXPECT_THAT(error_of<InvalidInput>([] { sample().get<int>("layer"); }),
              AllOf(HasSubstr("'layer'"), HasSubstr("did you mean 'layers'")));
  EXPECT_THAT(error_of<InvalidInput>([] { sample().get<int>("lr"); }),
              AllOf(HasSubstr("'lr'"), HasSubstr("an integer")));
  EXPECT_THAT(error_of<InvalidInput>([] { sample().get<double>("name"); }),
              HasSubstr("the text 'adam'"));
  EXPECT_THAT(error_of<InvalidInput>([] { sample().get<short>("steps"); }), HasSubstr("'steps'"));
}

TEST(Sizes, NeedAUnitAndTellBinaryFromDecimal) {
  EXPECT_EQ(detail::parse_bytes("2GiB"), 2ULL << 30U);
  EXPECT_EQ(detail::parse_bytes("1.5 gb"), 1'500'000'000U);
  EXPECT_EQ(detail::parse_bytes("512M"), 512ULL << 20U);
  for (const char* bad : {"16", "GiB", "-1G", "1 GiBs", "nanG"})
    EXPECT_EQ(detail::parse_bytes(bad), std::nullopt) << bad;
}

}  // namespace
}  // namespace corral::test
