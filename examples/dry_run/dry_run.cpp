// Asks where trials would go on an 8-GPU node, and starts none.

#include <iostream>

#include <corral/corral.h>

int main() {
  corral::init();

  for (const int gpus : {3, 9}) {
    try {
      const corral::DryRun plan = corral::dry_run(corral::Resources{.gpus = gpus}, {.simulate = 8});
      for (const corral::PlannedTrial& trial : plan.placements) {
        std::cout << "trial " << trial.trial << " gets GPUs";
        for (const int gpu : trial.gpus) std::cout << ' ' << gpu;
        std::cout << " over " << trial.link << '\n';
      }
      std::cout << plan.idle_gpus.size() << " GPUs stay idle\n";
    } catch (const corral::Infeasible& error) {
      std::cout << error.what() << '\n';
    }
  }
}
