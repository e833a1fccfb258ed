// nvidia-smi, as far as `--query-gpu=FIELD,... --format=csv,noheader` goes.

#include <iostream>
#include <map>
#include <span>
#include <sstream>

#include "model/log.h"
#include "model/machine.h"

int main(int argc, char** argv) {
  using stand_in::text;
  constexpr std::string_view kQuery = "--query-gpu=";
  std::string wanted = "index,uuid,name";
  for (const std::string argument : std::span(argv, argc)) {
    if (argument.starts_with(kQuery)) wanted = argument.substr(kQuery.size());
  }
  const stand_in::Machine machine = stand_in::read_machine();
  for (const stand_in::Gpu& gpu : machine.gpus) {
    if (gpu.forbidden != 0 || gpu.is_lost()) continue;
    const std::map<std::string, std::string> known{
        {"index", text(gpu.number)},
        {"uuid", gpu.uuid()},
        {"name", gpu.model()},
        {"compute_cap", text(gpu.capability / 10, '.', gpu.capability % 10)},
        {"driver_version", machine.driver >= 13000 ? "580.65.06" : "550.54.15"}};
    std::istringstream fields(wanted);
    const char* separator = "";
    for (std::string field; std::getline(fields, field, ','); separator = ", ")
      std::cout << separator << (known.contains(field) ? known.at(field) : "[N/A]");
    std::cout << '\n';
  }
}
