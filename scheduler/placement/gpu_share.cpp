#include "scheduler/placement/gpu_share.h"

#include <fmt/core.h>

namespace corral::detail {

double memory_fraction(double share, const Gpu& gpu, int ranks) {
  if (share >= 1) return 1;
  if (!gpu.memory_bytes) return share / ranks;
  return (share / ranks) - (kContextBytes / static_cast<double>(*gpu.memory_bytes));
}

Environment memory_cap_variables(double fraction, const Environment& inherited) {
  const std::string text = fmt::format("{:.6f}", fraction);
  Environment variables = memory_growth_variables(inherited);
  variables[kMemoryFractionVariable] = text;
  // JAX refuses to start if it finds the variable under both its older and its newer name.
  if (!inherited.contains("XLA_PYTHON_CLIENT_MEM_FRACTION") &&
      !inherited.contains("XLA_CLIENT_MEM_FRACTION"))
    variables["XLA_PYTHON_CLIENT_MEM_FRACTION"] = text;
  return variables;
}

Environment memory_growth_variables(const Environment& inherited) {
  Environment variables{{"XLA_PYTHON_CLIENT_PREALLOCATE", "false"},
                        {"TF_FORCE_GPU_ALLOW_GROWTH", "true"}};
  std::erase_if(variables, [&](const auto& entry) { return inherited.contains(entry.first); });
  return variables;
}

}  // namespace corral::detail
