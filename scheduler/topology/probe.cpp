#include "scheduler/topology/probe.h"

#include <sys/prctl.h>

#include <csignal>

#include <fmt/core.h>

#include "corral/codec.h"
#include "runtime/text.h"
#include "scheduler/topology/discovery.h"
#include "scheduler/topology/nvml.h"

namespace corral::detail {
namespace {

/// A topology, or what went wrong.
using ProbeAnswer = std::variant<Topology, std::string>;

void become_helper(const char* name) {
  ::prctl(PR_SET_NAME, name);
  // The helper may be stuck in the GPU driver when corral exits.
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
}

/// Exits if the driver has gone.
template <class T>
T receive_from(const Channel& to_driver) {
  const std::optional<Packet> packet = to_driver.receive();
  if (!packet) exit_now(0);
  return decode<T>(packet->bytes);
}

UsageSample take_sample(const Nvml& nvml, const std::vector<Gpu>& gpus) {
  UsageSample sample{Clock::now().time_since_epoch(), nvml.usage()};
  for (const Gpu& gpu : gpus) {
    if (const std::optional<GpuFault> fault = nvml.fault_of(gpu)) sample.faults.push_back(*fault);
  }
  return sample;
}

}  // namespace

Seconds probe_timeout() { return duration_from_env("CORRAL_PROBE_TIMEOUT", Seconds(60)); }

Topology probe_topology() {
  const Seconds timeout = probe_timeout();
  const TimePoint deadline = deadline_after(timeout);
  Child probe(this_program(), Role::probe);
  const Channel channel = probe.take_channel();
  std::string bytes;
  while (channel.fd().wait_readable(deadline)) {
    const std::optional<Packet> piece = channel.receive();
    if (!piece) break;
    bytes += piece->bytes;
  }
  if (!probe.pidfd().wait_readable(deadline)) {
    throw Error(
        fmt::format("the GPU probe did not answer within {} s, so the NVIDIA driver may be hung; "
                    "see whether nvidia-smi answers, or raise CORRAL_PROBE_TIMEOUT",
                    timeout.count()));
  }
  const ExitStatus status = probe.wait();
  if (!status.ok() || bytes.empty()) {
    throw Error(fmt::format("the GPU probe {} before it answered; see whether nvidia-smi works",
                            status.describe()));
  }
  auto answer = decode<ProbeAnswer>(bytes);
  if (const auto* failure = std::get_if<std::string>(&answer))
    throw Error("the GPU probe failed: " + *failure);
  return std::get<Topology>(std::move(answer));
}

void run_probe(const Channel& to_driver, std::string_view gpu_advice) {
  become_helper("corral-probe");
  ProbeAnswer answer;
  try {
    answer = discover_topology(gpu_advice);
  } catch (const std::exception& error) {
    answer = std::string(error.what());
  }
  const std::string bytes = encode(answer);
  for (std::size_t sent = 0; sent < bytes.size(); sent += Channel::kMaxBytes) {
    to_driver.send(std::string_view(bytes).substr(sent, Channel::kMaxBytes));
  }
  exit_now(0);
}

void run_monitor(const Channel& to_driver) {
  constexpr Seconds kPeriod{0.5};
  become_helper("corral-monitor");
  const auto gpus = receive_from<std::vector<Gpu>>(to_driver);
  try {
    const Nvml nvml;
    while (to_driver.send(encode(take_sample(nvml, gpus))) &&
           !to_driver.fd().wait_readable(deadline_after(kPeriod))) {
    }
  } catch (const Error&) {
    to_driver.send(encode(UsageSample{}));  // The probe has already noted why NVML is unusable.
  }
  exit_now(0);
}

void run_gpu_check(const Channel& to_driver) {
  become_helper("corral-check");
  to_driver.send(encode(examine_gpu(receive_from<Gpu>(to_driver))));
  exit_now(0);
}

}  // namespace corral::detail
