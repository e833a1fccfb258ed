#pragma once

#include <corral/corral.h>

/// Each test file registers the actors and trainables that its tests start.
namespace corral::test {

void register_call_actors(Registry& registry);
void register_lifetime_actors(Registry& registry);
void register_object_actors(Registry& registry);
void register_trainable_forms(Registry& registry);
void register_service_trainables(Registry& registry);
void register_permit_trainables(Registry& registry);
void register_run_trainables(Registry& registry);
void register_tuning_parts(Registry& registry);
void register_resume_trainables(Registry& registry);
void register_failure_trainables(Registry& registry);
void register_surroundings_trainables(Registry& registry);
void register_chaos_trainables(Registry& registry);
void register_gpu_fault_trainables(Registry& registry);
void register_gpu_sharing_trainables(Registry& registry);
void register_node_queue_workers(Registry& registry);
void register_helper_trainables(Registry& registry);
void register_warm_trainables(Registry& registry);

}  // namespace corral::test
