#include "study/kinds/command/invocation.h"

#include <unistd.h>

#include <array>
#include <fstream>

#include <fmt/core.h>

#include "runtime/json.h"
#include "runtime/text.h"
#include "study/kinds/command/words.h"

namespace corral::detail {
namespace {

namespace fs = std::filesystem;

Environment corral_variables(const CommandSpec& spec) {
  const TrialValues& values = spec.values;
  return {{"CORRAL_CONFIG", to_json(values.config.entries())},
          {"CORRAL_TRIAL_ID", std::to_string(values.trial)},
          {"CORRAL_ATTEMPT", std::to_string(spec.attempt)},
          {"CORRAL_TRIAL_DIR", values.folder},
          {"CORRAL_TRIAL_PORT", std::to_string(values.port.value_or(0))},
          {"CORRAL_SEED", std::to_string(values.short_seed())}};
}

/// What the kernel would refuse with a mere "not found" or "format error".
void check_first_line(const fs::path& file, const std::string& name) {
  std::array<char, 256> head{};
  std::ifstream stream(file, std::ios::binary);
  stream.read(head.data(), head.size());
  const std::string_view start(head.data(), stream.gcount());
  const std::string_view line = split(start, '\n')[0];
  if (!stream.is_open() || start.find('\0') != std::string_view::npos) return;
  if (!line.starts_with("#!"))
    throw InvalidInput(fmt::format(
        "{0} does not begin with #!; add that line, or name its interpreter, as in [python3, {0}]",
        name));
  if (line.ends_with('\r'))
    throw InvalidInput(fmt::format(
        "{0} has Windows line ends, which spoil its #! line; run: sed -i 's/\\r$//' {0}", name));
  const std::vector<std::string_view> words = split_words(line.substr(2));
  if (!words.empty() && words[0].starts_with('/') && !fs::exists(words[0]))
    throw InvalidInput(
        fmt::format("{} begins with #!{}, which does not exist; mend that line", name, words[0]));
}

}  // namespace

Command command_line(const CommandSpec& spec) {
  Command words = fill_words(spec.command, Placeholders(spec.values));
  // A program such as ./train.sh is where the study is, wherever the trial runs.
  if (spec.directory == spec.values.folder && words.at(0).find('/') != std::string::npos)
    words[0] = spec.values.source / words[0];
  return words;
}

Environment command_environment(const CommandSpec& spec, int rank, int ranks,
                                Environment inherited) {
  Environment variables = corral_variables(spec);
  for (auto& [name, value] : torchrun_variables(spec, rank, ranks)) {
    inherited.erase(name);
    if (!spec.launches_its_ranks) variables[name] = std::move(value);
  }
  variables.merge(Placeholders(spec.values).fill(spec.env));
  variables.merge(inherited);
  // Python would keep its reports in a buffer, and Gloo would listen wherever the host name points.
  variables.merge(Environment{{"PYTHONUNBUFFERED", "1"}, {"GLOO_SOCKET_IFNAME", "lo"}});
  if (!spec.launches_its_ranks) variables.emplace("TORCH_NCCL_ASYNC_ERROR_HANDLING", "1");
  return variables;
}

Environment torchrun_variables(const CommandSpec& spec, int rank, int ranks) {
  const int port = spec.values.port.value_or(0);
  Environment variables{
      {"GROUP_RANK", "0"},
      {"GROUP_WORLD_SIZE", "1"},
      {"ROLE_NAME", "default"},
      {"MASTER_ADDR", "127.0.0.1"},
      {"MASTER_PORT", std::to_string(port)},
      {"TORCHELASTIC_RUN_ID", fmt::format("corral-{}-{}", spec.values.trial, port)},
      {"TORCHELASTIC_RESTART_COUNT", std::to_string(spec.attempt - 1)},
      {"TORCHELASTIC_MAX_RESTARTS", std::to_string(spec.max_failures)},
      {"TORCHELASTIC_ERROR_FILE", ""},
      // No agent hosts a store, so rank 0 must.
      {"TORCHELASTIC_USE_AGENT_STORE", "False"}};
  for (const std::string prefix : {"", "LOCAL_", "ROLE_"}) {
    variables[prefix + "RANK"] = std::to_string(rank);
    variables[prefix + "WORLD_SIZE"] = std::to_string(ranks);
  }
  return variables;
}

bool is_set_for_trials(const std::string& variable) {
  return variable == "CORRAL_DEVICE" || variable == "CORRAL_GPUS" ||
         corral_variables({}).contains(variable) || torchrun_variables({}, 0, 1).contains(variable);
}

fs::path locate(const std::string& name, const fs::path& directory, std::string_view search_path) {
  if (name.find('/') != std::string::npos)
    return fs::exists(directory / name) ? directory / name : "";
  for (const std::string_view folder : split(search_path, ':')) {
    fs::path file = directory / folder / name;
    if (::access(file.c_str(), X_OK) == 0 && !fs::is_directory(file)) return file;
  }
  return {};
}

void check_runnable(const Study& study) {
  const fs::path directory = study.directory.empty() ? fs::current_path() : study.directory;
  const std::string& name = study.command[0];
  const std::string search_path =
      study.env.contains("PATH") ? study.env.at("PATH") : get_env("PATH").value_or("/usr/bin:/bin");
  if (has_placeholders(name) || has_placeholders(search_path)) return;
  const fs::path file = locate(name, directory, search_path);
  if (file.empty() && fs::exists(directory / name))
    throw InvalidInput(
        fmt::format("{0} is not on the PATH; for the file of that name, write ./{0}", name));
  if (file.empty()) {
    throw InvalidInput(fmt::format(
        "{} was not found {}", name,
        name.find('/') == std::string::npos ? "on the PATH" : "from " + directory.string()));
  }
  if (fs::is_directory(file) || ::access(file.c_str(), X_OK) != 0)
    throw InvalidInput(fmt::format(
        "{0} is not executable; run chmod +x on it, or name its interpreter, as in [python3, {0}]",
        name));
  check_first_line(file, name);
}

}  // namespace corral::detail
