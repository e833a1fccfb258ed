#include <unistd.h>

#include <cstdio>
#include <thread>

#include "scheduler/topology/cuda.h"
#include "support/fixtures.h"
#include "workers.h"

int main(int argc, char** argv) {
  using namespace corral::test;
  // Plays a program whose static initialiser starts a thread.
  if (corral::detail::get_env("TEST_EARLY_THREAD")) std::thread(::pause).detach();
  // And one that asks whether there is a GPU.
  if (corral::detail::get_env("TEST_EARLY_CUDA")) corral::detail::list_cuda_devices();
  // And another user's, which keeps a GPU until it is killed.
  if (corral::detail::get_env("TEST_HOLD_GPU") && !corral::detail::try_first_gpu()) {
    std::fputs("holding\n", stderr);
    ::pause();
  }

  corral::Registry registry;
  register_call_actors(registry);
  register_lifetime_actors(registry);
  register_object_actors(registry);
  register_trainable_forms(registry);
  register_service_trainables(registry);
  register_permit_trainables(registry);
  register_run_trainables(registry);
  register_tuning_parts(registry);
  register_resume_trainables(registry);
  register_failure_trainables(registry);
  register_surroundings_trainables(registry);
  register_chaos_trainables(registry);
  register_gpu_fault_trainables(registry);
  register_gpu_sharing_trainables(registry);
  register_node_queue_workers(registry);
  register_helper_trainables(registry);
  register_warm_trainables(registry);
  return run_tests(argc, argv, registry);
}
