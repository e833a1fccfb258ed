#include "study/run/search_worker.h"

#include <algorithm>

#include "tuning/plan/from_study.h"

namespace corral::detail {

SearchWorker::SearchWorker(const Study& study, const std::function<void()>& on_answer)
    : source_(make_config_source(study)) {
  if (fits_a_model(study.search))
    thread_.emplace([this](const Request& request) { return answer(request); }, on_answer);
}

void SearchWorker::apply(const Effects& effects) {
  std::ranges::copy(effects.to_tell, std::back_inserter(next_.to_tell));
  if (!thread_) answer({.to_tell = std::exchange(next_.to_tell, {})});
  if (!effects.ask) return;
  next_.trial = effects.ask;
  next_.added = effects.ask_with;
}

std::optional<event::Suggested> SearchWorker::poll() {
  if (!thread_) return next_.trial ? std::optional(answer(std::exchange(next_, {}))) : std::nullopt;
  if (next_.trial) thread_->add(std::exchange(next_, {}));
  std::vector<event::Suggested> answers = thread_->take();
  return answers.empty() ? std::nullopt : std::optional(std::move(answers.front()));
}

event::Suggested SearchWorker::answer(const Request& request) {
  for (const Observation& observation : request.to_tell) source_.tell(observation);
  if (request.added) source_.try_next(*request.added);
  return {request.trial ? source_.ask(*request.trial) : std::nullopt};
}

}  // namespace corral::detail
