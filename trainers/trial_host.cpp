#include "trainers/trial_host.h"

#include <algorithm>
#include <cstdlib>

#include <fmt/core.h>

#include "actors/rank.h"
#include "corral/this_actor.h"
#include "runtime/error.h"
#include "runtime/process/output.h"
#include "runtime/process/sweep.h"
#include "runtime/text.h"

namespace corral::detail {

TrialHost::TrialHost(const Trainables* trainables)
    : trainables_(*trainables),
      services_{
          HostCollective(current_rank().arena, this_actor::rank(), this_actor::group_size())} {}

std::vector<std::string> TrialHost::trainables() const {
  if (!trainables_.load_error.empty()) throw Error(trainables_.load_error);
  return keys_of(trainables_.by_name);
}

RankOutcome TrialHost::run(AttemptSpec spec, Handle<ReportService> reports) {
  try {
    send_output_to(log_of_rank(spec.folder, this_actor::rank()));
    std::srand(static_cast<unsigned>(spec.seed + this_actor::rank()));
    if (std::ranges::count(trainables(), spec.trainable) == 0)
      throw Error("the program no longer has the trainable " + spec.trainable);
    const TrainFunction& train = trainables_.by_name.at(spec.trainable);
    if (!spec.directory.empty()) std::filesystem::current_path(spec.directory);
    Attempt(std::move(spec), std::move(reports), services_).run(train);
    if (services_.tidy) services_.tidy();
    const std::size_t ranks = current_rank().placement.ranks.size();
    return {.reusable = !has_children() && count_siblings() + 1 == ranks};
  } catch (const MachineFault&) {
    return outcome_of_current_exception(Failure::Kind::machine);
  } catch (const std::exception& error) {
    const bool lacks_memory = services_.is_out_of_memory && services_.is_out_of_memory(error);
    return outcome_of_current_exception(lacks_memory ? Failure::Kind::out_of_memory
                                                     : services_.failure_kind);
  } catch (...) {
    return outcome_of_current_exception(services_.failure_kind);
  }
}

/// Prints the whole message to the log, and returns it without LibTorch's stack trace.
RankOutcome TrialHost::outcome_of_current_exception(Failure::Kind kind) {
  const std::string message = current_exception_message();
  fmt::print(stderr, "{}{}\n", kThrowMark, message);
  const std::string_view head =
      trim(std::string_view(message).substr(0, message.find("\nException raised from")));
  return {.failure = Failure{std::string(head), kind}};
}

}  // namespace corral::detail
