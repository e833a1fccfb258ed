#include "corral/registry.h"

#include "actors/worker.h"
#include "app/cli/commands.h"
#include "study/kinds/command/command_host.h"
#include "study/spec/algorithm_settings.h"
#include "trainers/trial_host.h"

namespace corral {

Registry& Registry::trainable(const std::string& name, std::function<void(Trial&)> train) {
  if (!trainables_.by_name.emplace(name, std::move(train)).second) {
    throw InvalidInput("two trainables are registered as '" + name + "'; rename one");
  }
  return *this;
}

void Registry::require_new_algorithm(const std::string& name, bool taken) {
  if (taken || detail::is_built_in(name))
    throw InvalidInput("a searcher or a policy is already named '" + name + "'; rename yours");
}

Registry& Registry::add(const std::string& name, detail::ActorType type) {
  if (!actors_.emplace(name, std::move(type)).second) {
    throw InvalidInput("two actors are registered as '" + name +
                       "'; rename one in its interface()");
  }
  return *this;
}

void init(const Registry& registry) {
  using detail::TrialHost;
  detail::ActorTypes types = registry.actors_;
  types.emplace(detail::TableOf<TrialHost>::kName,
                detail::make_actor_type<TrialHost>(&registry.trainables_));
  types.emplace(detail::TableOf<detail::CommandHost>::kName,
                detail::make_actor_type<detail::CommandHost>());
  detail::enter_if_worker(types);
}

int main(int argc, const char* const* argv, const Registry& registry) {
  init(registry);
  return detail::run_command_line(argc, argv, registry.algorithms());
}

}  // namespace corral
