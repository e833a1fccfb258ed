#include "corral/trainable.h"

#include "trainers/attempt.h"

namespace corral::detail {

void step_until_stopped(Trainable& trainable, Trial& trial, bool configurable) {
  Attempt& attempt = Attempt::of(trial);
  attempt.track({[&](Checkpoint& checkpoint) { trainable.save(checkpoint); },
                 [&](const Checkpoint& checkpoint) { trainable.load(checkpoint); }});
  if (configurable)
    attempt.configure_with([&](const Config& config) { trainable.configure(config); });
  while (true) {
    const Metrics metrics = trainable.step();
    attempt.report(metrics, trainable.done());
  }
}

}  // namespace corral::detail
