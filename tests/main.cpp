#include <unistd.h>

#include <thread>

#include "support/fixtures.h"
#include "workers.h"

int main(int argc, char** argv) {
  using namespace corral::test;
  // Plays a program whose static initialiser starts a thread.
  if (corral::detail::get_env("TEST_EARLY_THREAD")) std::thread(::pause).detach();

  corral::Registry registry;
  register_call_actors(registry);
  register_lifetime_actors(registry);
  register_object_actors(registry);
  register_trainable_forms(registry);
  register_service_trainables(registry);
  register_run_trainables(registry);
  register_tuning_parts(registry);
  register_resume_trainables(registry);
  register_failure_trainables(registry);
  register_chaos_trainables(registry);
  register_gpu_sharing_trainables(registry);
  register_warm_trainables(registry);
  return run_tests(argc, argv, registry);
}
