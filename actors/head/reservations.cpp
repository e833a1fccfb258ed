#include "actors/head/reservations.h"

#include <fmt/core.h>

#include "runtime/text.h"

namespace corral::detail {
namespace {

std::string in_words(double gpus, int cpus, std::uint64_t memory_bytes) {
  std::vector<std::string> parts;
  if (gpus > 0) parts.push_back(fmt::format("{:g} GPU{}", gpus, gpus == 1 ? "" : "s"));
  if (cpus > 0) parts.push_back(count_of(cpus, "CPU"));
  if (memory_bytes > 0) parts.push_back(format_bytes(memory_bytes));
  return parts.empty() ? "nothing" : join(parts, " and ");
}

}  // namespace

std::string Reservation::refusal_of(const Resources& request, bool fits_alone) const {
  return fmt::format(
      "asks for {}, and the study reserves {} for a trial's helpers{}; reserve more with the "
      "study's "
      "key helpers, as in helpers: {{gpus: 1, cpus: 4}}",
      in_words(request.gpus * request.gpu_share, request.cpus.value_or(0), request.memory_bytes),
      in_words(reserved.gpus, reserved.cpus, reserved.memory_bytes),
      fits_alone ? ", of which its other helpers leave too little" : "");
}

}  // namespace corral::detail
