#include <algorithm>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "scheduler/topology/topology_file.h"

namespace corral::detail {
namespace {

using Json = nlohmann::ordered_json;

template <class T>
Json or_null(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

Json gpu_json(const Gpu& gpu, const std::vector<Link>& links, std::size_t position) {
  Json names = Json::array();
  Json paths = Json::array();
  for (std::size_t i = 0; i < links.size(); ++i) {
    names.push_back(i == position ? "X" : links[i].name());
    paths.push_back(i == position ? "X" : Link{.pci = links[i].pci}.name());
  }
  return {{"number", gpu.number},
          {"slice", or_null(gpu.slice)},
          {"uuid", gpu.uuid},
          {"model", gpu.model},
          {"memory_bytes", or_null(gpu.memory_bytes)},
          {"pci_address", gpu.pci_address},
          {"numa", or_null(gpu.numa)},
          {"cpus", gpu.cpus},
          {"exclusive", gpu.exclusive},
          {"display", gpu.display},
          {"links", names},
          {"pcie", paths}};
}

template <class T>
T whole_number(const Json& value, std::string_view key, std::uint64_t most) {
  if (!value.is_number_unsigned() || value.get<std::uint64_t>() > most) {
    throw InvalidInput(fmt::format("'{}' must be a whole number from 0 to {}", key, most));
  }
  return value.get<T>();
}

template <class T>
std::optional<T> optional_number(const Json& object, const char* key) {
  if (!object.contains(key) || object[key].is_null()) return std::nullopt;
  return whole_number<T>(object[key], key, std::numeric_limits<T>::max());
}

std::vector<int> cpus_of(const Json& object) {
  std::vector<int> cpus;
  for (const Json& cpu : object.value("cpus", Json::array()))
    cpus.push_back(whole_number<int>(cpu, "cpus", kMaxCpuNumber));
  return cpus;
}

Link link_named(const Json& name) {
  const std::optional<Link> link = Link::parse(name.get<std::string>());
  if (!link)
    throw InvalidInput(name.dump() + " is not a link; expected NV#, PIX, PXB, PHB, NODE or SYS");
  return *link;
}

void add_gpu(const Json& entry, std::size_t count, Topology& node) {
  const Gpu gpu{.number = whole_number<int>(entry.at("number"), "number", kMaxCpuNumber),
                .slice = optional_number<int>(entry, "slice"),
                .uuid = entry.value("uuid", ""),
                .model = entry.value("model", ""),
                .memory_bytes = optional_number<std::uint64_t>(entry, "memory_bytes"),
                .pci_address = entry.value("pci_address", ""),
                .numa = optional_number<int>(entry, "numa"),
                .cpus = cpus_of(entry),
                .exclusive = entry.value("exclusive", false),
                .display = entry.value("display", false)};
  for (const Gpu& earlier : node.gpus) {
    if (earlier.name() == gpu.name() || (!gpu.uuid.empty() && earlier.uuid == gpu.uuid)) {
      throw InvalidInput(fmt::format("GPU {} repeats an earlier GPU's number or UUID", gpu.name()));
    }
  }
  const Json& names = entry.at("links");
  if (names.size() != count)
    throw InvalidInput(
        fmt::format("GPU {} has {} links, for {} GPUs", gpu.name(), names.size(), count));
  const std::size_t row = node.gpus.size();
  std::vector<Link> links(count);
  for (std::size_t column = 0; column < count; ++column) {
    if (column == row) continue;
    links[column] = link_named(names.at(column));
    if (links[column].nvlinks > 0 && entry.contains("pcie"))
      links[column].pci = link_named(entry["pcie"].at(column)).pci;
    if (column < row && node.links[column][row] != links[column]) {
      throw InvalidInput(fmt::format("the link from GPU {} to GPU {} differs from the way back",
                                     gpu.name(), node.gpus[column].name()));
    }
  }
  node.gpus.push_back(gpu);
  node.links.push_back(std::move(links));
}

/// Drops the library's "[json.exception.type_error.302] ".
std::string problem_in(const std::exception& error) {
  const std::string_view text = error.what();
  return fmt::format("{}; write the file again with 'corral topology --json'",
                     text.starts_with('[') ? text.substr(text.find("] ") + 2) : text);
}

Json parse_shallow(std::string_view text) {
  static constexpr int kMaxNesting = 16;
  try {
    return Json::parse(text, [](int depth, Json::parse_event_t, const Json&) {
      if (depth > kMaxNesting)
        throw TopologySyntaxError(1,
                                  fmt::format("values are nested more than {} deep", kMaxNesting));
      return true;
    });
  } catch (const Json::parse_error& error) {
    throw TopologySyntaxError(line_at(text, error.byte - 1), problem_in(error));
  } catch (const Json::exception& error) {
    throw TopologySyntaxError(1, problem_in(error));
  }
}

}  // namespace

std::string format_topology_json(const Topology& node) {
  Json gpus = Json::array();
  for (std::size_t i = 0; i < node.gpus.size(); ++i)
    gpus.push_back(gpu_json(node.gpus[i], node.links[i], i));
  const Json host{{"simulated", node.simulated},
                  {"cpus", node.cpus},
                  {"cpu_capacity", or_null(node.cpu_capacity)},
                  {"memory_bytes", or_null(node.memory_bytes)},
                  {"dev_shm_bytes", or_null(node.dev_shm_bytes)},
                  {"mps", node.mps},
                  {"notes", node.notes}};
  // A line for each GPU, so that people can read it and an error's line means something.
  const auto dump = [](const Json& value) {
    return value.dump(-1, ' ', false, Json::error_handler_t::replace);
  };
  std::string text = "{\"gpus\":[";
  for (const Json& gpu : gpus) text += (text.ends_with('[') ? "\n  " : ",\n  ") + dump(gpu);
  return text + "],\n " + dump(host).substr(1);
}

Topology parse_topology_json(std::string_view text) {
  const Json root = parse_shallow(text);
  std::size_t offset = 0;  // Where the GPU being read starts, for error messages.
  try {
    const Json& gpus = root.at("gpus");
    if (!gpus.is_array() || gpus.size() > kMaxGpus)
      throw InvalidInput(fmt::format("'gpus' must be a list of at most {}", kMaxGpus));
    Topology node{.cpus = cpus_of(root),
                  .cpu_capacity = optional_number<int>(root, "cpu_capacity"),
                  .memory_bytes = optional_number<std::uint64_t>(root, "memory_bytes"),
                  .dev_shm_bytes = optional_number<std::uint64_t>(root, "dev_shm_bytes"),
                  .notes = root.value("notes", std::vector<std::string>()),
                  .mps = root.value("mps", false)};
    for (const Json& entry : gpus) {
      offset = std::min(text.find("\"number\"", offset + 1), text.size());
      add_gpu(entry, gpus.size(), node);
    }
    return node;
  } catch (const std::exception& error) {
    throw TopologySyntaxError(line_at(text, offset), problem_in(error));
  }
}

}  // namespace corral::detail
