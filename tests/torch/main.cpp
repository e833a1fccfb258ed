#include "scenarios.h"

int main(int argc, char** argv) {
  using namespace corral::test;
  corral::Registry registry;
  register_gpu_workers(registry);
  register_data_parallel_workers(registry);
  register_state_workers(registry);
  register_loader_workers(registry);
  register_update_workers(registry);
  return run_tests(argc, argv, registry);
}
