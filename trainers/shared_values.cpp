#include "trainers/shared_values.h"

namespace corral::detail {

void SharedValues::ask(const std::string& name, int trial, Reply<Ref> reply) {
  Entry& entry = entries_[name];
  entry.askers.push_back({trial, std::move(reply)});
  serve(entry);
}

void SharedValues::give(const std::string& name, int trial, Ref value) {
  Entry& entry = entries_[name];
  if (entry.loading_trial != trial) return;
  entry.loading_trial.reset();
  entry.value = std::move(value);
  serve(entry);
}

void SharedValues::forget(int trial) {
  for (auto& [name, entry] : entries_) {
    std::erase_if(entry.askers, [&](const Asker& asker) { return asker.trial == trial; });
    give(name, trial, nullptr);
  }
}

void SharedValues::serve(Entry& entry) {
  for (; !entry.askers.empty() && !entry.loading_trial; entry.askers.pop_front()) {
    const Asker& asker = entry.askers.front();
    if (!entry.value) entry.loading_trial = asker.trial;
    asker.reply.send(entry.value);
  }
}

}  // namespace corral::detail
