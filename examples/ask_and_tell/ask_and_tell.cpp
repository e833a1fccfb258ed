// corral's searchers in a loop of your own, with no cluster and no GPU.

#include <cmath>
#include <iostream>

#include <corral/corral.h>

int main() {
  corral::Search search({{"x", corral::Uniform{-10, 10}}, {"power", corral::Choice{{2, 4}}}},
                        {.search = corral::Tpe(), .mode = corral::Mode::min, .seed = 1});
  double least = HUGE_VAL;
  double best_x = 0;
  for (int round = 0; round < 100; ++round) {
    const std::optional<corral::Suggestion> next = search.ask();
    if (!next) break;  // Only a finite space runs out.
    const auto x = next->config.get<double>("x");
    const double loss =
        std::pow(x - 3, next->config.get<int>("power")) + next->config.get<int>("power");
    search.tell(next->trial, loss);
    if (loss < least) std::tie(least, best_x) = std::pair(loss, x);
  }
  std::cout << "the least loss is near x = " << std::round(best_x * 10) / 10 << '\n';
}
