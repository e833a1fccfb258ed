#include "study/run/runner.h"

#include <utility>

namespace corral::detail {

void Runner::run(bool retry_failed) {
  record(plan_.reopen(retry_failed));
  commit();
  store_.each_report([&](const ReportRecord& report) { plan_.recall(report); });
  handle(event::Tick{});
  commit();
  while (plan_.state() == StudyState::running) {
    // All events that are at hand share one commit, so a busy study needs few for each report.
    for (const Event& event : executor_.wait()) handle(event);
    commit();
    observer_.refresh();
  }
  executor_.close();
  store_.end(plan_.state());
  observer_.ended();
}

void Runner::handle(const Event& event) {
  record(plan_.on(event, executor_.now()));
  observer_.happened(event, uncommitted_.back());
}

void Runner::record(Effects effects) {
  store_.add(effects, plan_.trials());
  uncommitted_.push_back(std::move(effects));
}

void Runner::commit() {
  store_.commit();
  for (const Effects& effects : std::exchange(uncommitted_, {})) executor_.carry_out(effects);
}

}  // namespace corral::detail
