#include "model/machine.h"

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <map>
#include <sstream>

namespace stand_in {
namespace {

[[noreturn]] void refuse(const std::string& problem) {
  std::fprintf(stderr, "stand-in: %s\n", problem.c_str());
  std::abort();
}

std::string uuid_with(const char* kind, std::int64_t bus, int last_byte) {
  std::array<char, 64> text{};
  std::snprintf(text.data(), text.size(), "%s-%02xabcdef-0000-0000-0000-0000000000%02x", kind,
                static_cast<unsigned>(bus), last_byte);
  return text.data();
}

void read_line(const std::string& line, Machine& machine) {
  Gpu gpu{.number = static_cast<int>(machine.gpus.size())};
  std::int64_t gib = 0;
  const std::map<std::string, std::int64_t*> fields{{"bus", &gpu.bus},
                                                    {"mib", &gpu.mib},
                                                    {"gib", &gib},
                                                    {"capability", &gpu.capability},
                                                    {"speed", &gpu.speed},
                                                    {"mode", &gpu.mode},
                                                    {"display", &gpu.display},
                                                    {"slices", &gpu.slices},
                                                    {"forbidden", &gpu.forbidden},
                                                    {"used_mib", &gpu.used_mib},
                                                    {"processes", &gpu.processes},
                                                    {"busy_percent", &gpu.busy_percent},
                                                    {"switch_links", &gpu.switch_links},
                                                    {"peer", &gpu.peer},
                                                    {"peer_links", &gpu.peer_links},
                                                    {"hopper", &gpu.hopper},
                                                    {"lost_at_ms", &gpu.lost_at_ms},
                                                    {"broken", &gpu.broken},
                                                    {"ecc_errors", &gpu.ecc_errors},
                                                    {"driver", &machine.driver},
                                                    {"cuda_error", &machine.cuda_error},
                                                    {"nvml_error", &machine.nvml_error},
                                                    {"hang", &machine.hang},
                                                    {"crash", &machine.crash}};
  std::istringstream words(line);
  for (std::string word; words >> word;) {
    const std::size_t equals = word.find('=');
    const auto field = fields.find(word.substr(0, equals));
    if (field == fields.end()) refuse(machine_file() + " has an unknown key: " + word);
    *field->second = std::stoll(word.substr(equals + 1));
  }
  if (gib != 0) gpu.mib = gib * 1024;
  if (gpu.speed == 0) gpu.speed = gpu.mib / 1024;
  if (gpu.bus != 0) machine.gpus.push_back(gpu);
}

}  // namespace

std::string Gpu::model() const { return "Stand-in " + std::to_string(mib / 1024) + "GB"; }

std::array<char, 16> Gpu::uuid_bytes() const {
  return {static_cast<char>(bus), '\xab', '\xcd', '\xef'};
}

std::string Gpu::uuid() const { return uuid_with("GPU", bus, 0); }

std::string Gpu::slice_uuid(int slice) const { return uuid_with("MIG", bus, slice + 1); }

std::string Gpu::pci_address() const {
  std::array<char, 16> text{};
  std::snprintf(text.data(), text.size(), "0000:%02X:00.0", static_cast<unsigned char>(bus));
  return text.data();
}

bool Gpu::is_lost() const { return lost_at_ms != 0 && monotonic_ms() >= lost_at_ms; }

std::string machine_file() {
  const std::optional<std::string> file = variable("STAND_IN_MACHINE");
  if (!file) refuse("STAND_IN_MACHINE is not set; run the command with scripts/stand-in");
  return *file;
}

Machine read_machine() {
  Machine machine;
  std::ifstream file(machine_file());
  for (std::string line; std::getline(file, line);) read_line(line, machine);
  return machine;
}

std::int64_t monotonic_ms() {
  using namespace std::chrono;
  return duration_cast<milliseconds>(steady_clock::now().time_since_epoch()).count();
}

std::optional<std::string> variable(const char* name) {
  const char* value = ::secure_getenv(name);
  if (value == nullptr) return std::nullopt;
  return value;
}

}  // namespace stand_in
