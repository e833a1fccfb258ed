#include "tuning/search/importance.h"

#include <cmath>

#include "support/fixtures.h"
#include "tuning/search/axes.h"

namespace corral::test {
namespace {

using namespace detail;
using Cost = std::function<double(const Config&, Random&)>;

Space with_idle_parameters() {
  return {{"lr", LogUniform{1e-5, 1}},
          {"layers", IntRange{1, 8}},
          {"act", Choice{{"relu", "tanh"}}},
          {"idle_number", Uniform{0, 1}},
          {"idle_choice", Choice{{"a", "b", "c"}}},
          {"epochs", Value(3)}};
}

double noisy_loss(const Config& config, Random& noise) {
  const double rate = std::log10(config.get<double>("lr"));
  if (rate > -0.4) return HUGE_VAL;
  return std::pow(rate + 3, 2) + (std::pow(config.get<int>("layers") - 5, 2) / 8) +
         (config.get<std::string>("act") == "relu" ? 0 : 0.8) + (0.2 * noise.unit());
}

Importance importance_after(const SearchChoice& searcher, int trials, std::uint64_t seed,
                            const Cost& cost) {
  Search search(with_idle_parameters(), {.search = searcher, .seed = seed});
  Random noise(seed);
  std::vector<ScoredConfig> results;
  for (int trial = 0; trial < trials; ++trial) {
    const Config config = search.ask().value_or(Suggestion()).config;
    search.tell(trial, results.emplace_back(ScoredConfig{config, cost(config, noise)}).cost);
  }
  return importance_of(with_idle_parameters(), results);
}

TEST(Importance, RanksIdleParametersLast) {
  for (const SearchChoice& searcher : {SearchChoice(RandomSearch()), SearchChoice(Tpe())}) {
    int right = 0;
    for (std::uint64_t seed = 0; seed < 10; ++seed) {
      std::map<std::string, double> shares =
          importance_after(searcher, 48, seed, noisy_loss).shares;
      ASSERT_EQ(shares.size(), 5) << "all but the constant";
      EXPECT_GT(shares["lr"], 0.5);
      right += std::max(shares["idle_number"], shares["idle_choice"]) <
                       std::min(shares["layers"], shares["act"])
                   ? 1
                   : 0;
    }
    EXPECT_GE(right, 9);
  }
}

TEST(Importance, SaysWhenItCannotTell) {
  EXPECT_THAT(importance_after(RandomSearch(), 14, 0, noisy_loss).why_unknown,
              AllOf(HasSubstr("too few"), HasSubstr("14 of the 15")));
  EXPECT_THAT(
      importance_after(RandomSearch(), 20, 0, [](const Config&, Random&) { return 1; }).why_unknown,
      HasSubstr("the same score"));
  int fooled = 0;
  for (std::uint64_t seed = 0; seed < 10; ++seed) {
    const Cost only_noise = [](const Config&, Random& noise) { return noise.unit(); };
    fooled += importance_after(RandomSearch(), 40, seed, only_noise).shares.empty() ? 0 : 1;
  }
  EXPECT_LE(fooled, 1);
}

TEST(Importance, AnEdgeIsTheEndOfARangeOrOfThreeOrMoreNumbers) {
  const Space space{{"lr", LogUniform{1e-5, 1e-1}},  {"decay", Uniform{0, 1}},
                    {"batch", Choice{{64, 16, 32}}}, {"layers", IntRange{1, 4}},
                    {"two", Choice{{1, 2}}},         {"act", Choice{{"a", "b", "c"}}}};
  const Config config{{"lr", 0.08},  {"decay", 0.1}, {"batch", 64},
                      {"layers", 1}, {"two", 1},     {"act", "a"}};
  std::map<std::string, bool> is_upper;
  for (const Edge& edge : edges_of(space, config)) is_upper[edge.parameter] = edge.is_upper;
  EXPECT_EQ(is_upper,
            (std::map<std::string, bool>{{"lr", true}, {"batch", true}, {"layers", false}}));
}

}  // namespace
}  // namespace corral::test
