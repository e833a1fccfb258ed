#include "model/devices.h"

#include <dlfcn.h>
#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <filesystem>
#include <mutex>

#include "model/log.h"

namespace stand_in {
namespace {

constexpr std::size_t kMostGpus = 64;

std::atomic<bool> started = false;
std::atomic<bool> forked_since_start = false;
std::array<std::atomic<ContextRow*>, kMostGpus> contexts{};

std::vector<std::string> entries_of(const std::string& list) {
  std::vector<std::string> entries;
  std::istringstream stream(list);
  for (std::string entry; std::getline(stream, entry, ',');) entries.push_back(entry);
  return entries;
}

bool has_uuid_prefix(const Gpu& gpu, const std::string& prefix) {
  if (prefix.size() <= std::string_view("GPU-").size()) return false;
  for (int slice = 0; slice < gpu.slices; ++slice) {
    if (gpu.slice_uuid(slice).starts_with(prefix)) return true;
  }
  return gpu.uuid().starts_with(prefix);
}

/// The list ends at its first entry that names no single GPU, and a repeat empties it.
std::vector<Gpu> named_in(const std::string& list, const std::vector<Gpu>& all) {
  std::vector<Gpu> chosen;
  for (const std::string& entry : entries_of(list)) {
    std::vector<Gpu> named;
    for (std::size_t i = 0; i < all.size(); ++i) {
      if (entry == std::to_string(i) || has_uuid_prefix(all[i], entry)) named.push_back(all[i]);
    }
    if (named.size() != 1) break;
    if (std::ranges::count(chosen, named[0].bus, &Gpu::bus) > 0) return {};
    chosen.push_back(named[0]);
  }
  return chosen;
}

std::vector<Gpu> find_visible(std::vector<Gpu> gpus) {
  std::erase_if(gpus, [](const Gpu& gpu) { return gpu.forbidden != 0 || gpu.is_lost(); });
  if (variable("CUDA_DEVICE_ORDER") != "PCI_BUS_ID")
    std::ranges::stable_sort(gpus, std::greater(), &Gpu::speed);
  if (const auto list = variable("CUDA_VISIBLE_DEVICES")) gpus = named_in(*list, gpus);
  // A process that can see a MIG slice sees only that one.
  const auto sliced = std::ranges::find_if(gpus, [](const Gpu& gpu) { return gpu.slices > 0; });
  return sliced == gpus.end() ? gpus : std::vector{*sliced};
}

/// If this process is a rank of corral's, or a child of one: the number of that rank's GPU.
std::optional<std::string> own_gpu() {
  constexpr std::string_view kPrefix = "cuda:";
  const std::string device = variable("CORRAL_DEVICE").value_or("");
  if (!device.starts_with(kPrefix)) return std::nullopt;
  const std::string name =
      entries_of(variable("CORRAL_GPUS").value_or("")).at(std::stoi(device.substr(kPrefix.size())));
  return name.substr(0, name.find(':'));
}

struct Start {
  std::vector<Gpu> gpus;
  cudaError_t error;
};

Start start_cuda() {
  const Machine machine = read_machine();
  if (machine.crash != 0) std::raise(SIGKILL);
  while (machine.hang != 0) ::pause();
  ::dlopen("libcuda.so.1", RTLD_NOW);  // The real runtime loads it, and corral looks for it.
  ::pthread_atfork(nullptr, nullptr, [] { forked_since_start = true; });
  if (const auto own = own_gpu()) note("rank", *own);
  if (machine.cuda_error != 0) return {{}, static_cast<cudaError_t>(machine.cuda_error)};
  std::vector<Gpu> gpus = find_visible(machine.gpus);
  started = !gpus.empty();
  return {std::move(gpus), started ? cudaSuccess : cudaErrorNoDevice};
}

bool mps_is_running() {
  return std::filesystem::exists(variable("CUDA_MPS_PIPE_DIRECTORY").value_or("/tmp/nvidia-mps") +
                                 "/control");
}

/// Whether the GPU is another rank's is known only from all ranks' notes, so tools/node.cpp says
/// that.
void note_context(const Gpu& gpu) {
  const std::string number = std::to_string(gpu.number);
  note("context", text(number, ' ', own_gpu().value_or(number)));
  const auto is_it = [&](const std::string& name) { return std::stoi(name) == gpu.number; };
  if (variable("CORRAL_LAUNCHER") &&
      std::ranges::none_of(entries_of(variable("CORRAL_GPUS").value_or("")), is_it))
    report("STRAY", "a context on GPU " + number + ", which is not leased to this process");
}

ContextRow& open_context(const Gpu& gpu) {
  require(gpu.broken == 0, cudaErrorUnknown);
  const cudaComputeMode mode = compute_mode_of(gpu);
  const bool is_taken =
      mode == cudaComputeModeExclusiveProcess && usage_of(gpu).processes > 0 && !mps_is_running();
  require(mode != cudaComputeModeProhibited && !is_taken, cudaErrorDevicesUnavailable);
  note_context(gpu);
  return add_context(gpu);
}

}  // namespace

const char* describe(cudaError_t error) {
  switch (error) {
    case cudaSuccess:
      return "no error";
    case cudaErrorInvalidValue:
      return "invalid argument";
    case cudaErrorMemoryAllocation:
      return "out of memory";
    case cudaErrorInitializationError:
      return "initialization error";
    case cudaErrorInvalidConfiguration:
      return "invalid configuration argument";
    case cudaErrorInsufficientDriver:
      return "CUDA driver version is insufficient for CUDA runtime version";
    case cudaErrorDevicesUnavailable:
      return "CUDA-capable device(s) is/are busy or unavailable";
    case cudaErrorNoDevice:
      return "no CUDA-capable device is detected";
    case cudaErrorInvalidDevice:
      return "invalid device ordinal";
    case cudaErrorInvalidResourceHandle:
      return "invalid resource handle";
    case cudaErrorNotReady:
      return "device not ready";
    case cudaErrorLaunchFailure:
      return "unspecified launch failure";
    case cudaErrorNotSupported:
      return "operation not supported";
    default:
      return "unknown error";
  }
}

cudaComputeMode compute_mode_of(const Gpu& gpu) {
  constexpr std::array kModes{cudaComputeModeDefault, cudaComputeModeExclusiveProcess,
                              cudaComputeModeProhibited};
  return kModes.at(gpu.mode);
}

const std::vector<Gpu>& visible_gpus() {
  // Never freed, like all of the model's state: LibTorch calls CUDA from its static destructors.
  static const Start* const start = new Start(start_cuda());
  require(!forked_since_start, cudaErrorInitializationError);
  require(start->error == cudaSuccess, start->error);
  return start->gpus;
}

bool has_started() { return started && !forked_since_start; }

const Gpu& gpu_at(int ordinal) {
  const std::vector<Gpu>& gpus = visible_gpus();
  require(ordinal >= 0 && ordinal < std::ssize(gpus), cudaErrorInvalidDevice);
  return gpus[ordinal];
}

int& current_ordinal() {
  thread_local int ordinal = 0;
  return ordinal;
}

ContextRow& context_on(int ordinal) {
  static std::mutex opening;
  const Gpu& gpu = gpu_at(ordinal);
  require(!gpu.is_lost(), cudaErrorLaunchFailure);
  load_operators();
  std::atomic<ContextRow*>& context = contexts.at(ordinal);
  if (context == nullptr) {
    const std::scoped_lock lock(opening);
    if (context == nullptr) context = &open_context(gpu);
  }
  return *context;
}

bool has_context_on(int ordinal) { return contexts.at(ordinal) != nullptr; }

void load_operators() {
  static std::atomic<bool> loaded = false;
  if (loaded || ::dlopen("libtorch_cuda.so", RTLD_LAZY | RTLD_NOLOAD) == nullptr ||
      loaded.exchange(true))
    return;
  if (::dlopen("libstand_in_operators.so", RTLD_NOW) != nullptr) return;
  report("GAP", ::dlerror());  // NOLINT(concurrency-mt-unsafe): glibc's is for each thread.
  std::abort();
}

bool& is_dry_pass() {
  thread_local bool dry = false;
  return dry;
}

}  // namespace stand_in
