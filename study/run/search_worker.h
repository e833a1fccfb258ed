#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "runtime/work_queue.h"
#include "tuning/plan/events.h"
#include "tuning/search/config_source.h"

namespace corral::detail {

/// Answers the Plan's requests for configs.
///
/// A built-in searcher that fits a model runs on a thread of its own. The other built-in
/// searchers answer at once. A user's searcher stays on the caller's thread, because it may share
/// state with the user's policy.
class SearchWorker {
 public:
  /// `on_answer` is called, on any thread, when `poll` has something to give.
  SearchWorker(const Study& study, const std::function<void()>& on_answer);

  /// Takes the observations and the request that the effects hold.
  void apply(const Effects& effects);

  /// Begins the open request, with all observations so far, and returns its answer once there is
  /// one. Throws what the searcher throws.
  std::optional<event::Suggested> poll();

 private:
  struct Request {
    std::vector<Observation> to_tell;
    std::optional<int> trial;
    std::optional<Config> added;
  };

  event::Suggested answer(const Request& request);

  ConfigSource source_;
  Request next_;
  std::optional<WorkQueue<Request, event::Suggested>> thread_;
};

}  // namespace corral::detail
