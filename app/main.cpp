#include <corral/corral.h>

#include "app/cli/commands.h"

int main(int argc, char** argv) {
  corral::init();
  // It registers nothing, so the Python module can do all that it does.
  return corral::detail::run_command_line(argc, argv, {}, /*may_become_python=*/true);
}
