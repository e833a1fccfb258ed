// corral's side of search.py and few_trials.py: serves a searcher, with its defaults, on stdin and
// stdout.
//
//     start SEARCHER SEED SPACE
//                        begins a search. SEARCHER and SPACE are as in a study file
//     ask                prints the next config as JSON
//     tell TRIAL VALUE
//     time WARM TIMED    minimises a sum of squares, and prints the seconds that a timed trial took

#include <iostream>

#include <corral/corral.h>

#include "runtime/json.h"
#include "study/spec/algorithm_settings.h"
#include "study/spec/space_settings.h"

namespace {

using namespace corral;
using namespace corral::detail;

void run_trials(Search& search, int count) {
  for (int i = 0; i < count; ++i) {
    const Suggestion next = search.ask().value_or(Suggestion());
    double loss = 0;
    for (const auto& entry : next.config.entries())
      loss += std::pow(number_in(entry.second).value_or(0), 2);
    search.tell(next.trial, loss);
  }
}

template <class T>
T take() {
  T value{};
  std::cin >> value;
  return value;
}

}  // namespace

int main() {
  Search search({});
  for (std::string verb; std::cin >> verb;) {
    if (verb == "start") {
      const SearchChoice searcher = read_search(Setting::parse(take<std::string>(), "search"), {});
      const auto seed = take<std::uint64_t>();
      std::string space;
      std::getline(std::cin, space);
      search =
          Search(read_space(Setting::parse(space, "space")), {.search = searcher, .seed = seed});
    } else if (verb == "ask") {
      std::cout << to_json(search.ask().value_or(Suggestion()).config.entries()) << '\n'
                << std::flush;
    } else if (verb == "tell") {
      const int trial = take<int>();
      search.tell(trial, take<double>());
    } else {
      run_trials(search, take<int>());
      const int timed = take<int>();
      const TimePoint began = Clock::now();
      run_trials(search, timed);
      std::cout << Seconds(Clock::now() - began).count() / timed << '\n' << std::flush;
    }
  }
}
