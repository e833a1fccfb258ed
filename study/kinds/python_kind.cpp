#include "study/kinds/python_kind.h"

#include <fmt/core.h>

#include "runtime/environment.h"
#include "runtime/error.h"
#include "runtime/process/launcher.h"
#include "runtime/text.h"
#include "study/kinds/command/invocation.h"
#include "study/kinds/command/placeholders.h"
#include "study/kinds/native_kind.h"

namespace corral::detail {
namespace {

/// On a `simulated` node its ranks have no GPUs.
Program worker_program(const Study& study, bool simulated) {
  Program program{
      {std::filesystem::absolute(study.program.empty() ? python_interpreter() : study.program),
       "-u", "-m", "corral._worker", std::filesystem::absolute(study.directory / "."),
       study.python}};
  program.environment.emplace(kAwaitedVariable, "1");  // An import may download data, or compile.
  // The launcher is shown no GPU, and tells the module that it imports how many its trials have.
  program.environment["CORRAL_TRIAL_GPUS"] = std::to_string(simulated ? 0 : study.resources.gpus);
  // Libraries read their variables when they are imported, which the launcher does for all trials.
  for (const auto& variable : study.env) {
    if (!has_placeholders(variable.second)) program.environment.insert(variable);
  }
  return program;
}

}  // namespace

std::filesystem::path python_interpreter() {
  const std::string name = get_env("CORRAL_PYTHON").value_or("python3");
  std::filesystem::path found =
      locate(name, std::filesystem::current_path(), get_env("PATH").value_or(""));
  if (found.empty())
    throw InvalidKey("python",
                     name + " was not found; name the interpreter as the study's program");
  return found;
}

bool is_pickled(const std::string& python) { return python.ends_with(".pickle"); }

void PythonKind::validate(const Study& study) const {
  const std::string& target = study.python;
  require_key(study.trainable.empty() && study.command.empty(), "python",
              "give only one of python, trainable and command");
  const std::size_t colon = target.rfind(':');
  require_key(
      is_pickled(target) || (colon != std::string::npos && colon > 0 && colon + 1 < target.size()),
      "python",
      fmt::format("name the file and the function or class in it, as in {}:train",
                  target.ends_with(".py") ? target : "train.py"));
  NativeKind().validate(study);
}

void PythonKind::check_code(const Study& study, const Cluster& cluster, bool simulated) const {
  const Program worker = worker_program(study, simulated);
  try {
    trainables_of(worker, cluster);
  } catch (const RemoteError& error) {
    throw InvalidKey("python", error.message());
  } catch (const ActorDied& error) {
    if (!mentions(error.cause(), {"exited with"})) throw InvalidKey("python", error.cause());
    throw InvalidKey("python", fmt::format("{}; if it lacks the corral module, run this in "
                                           "corral's source folder: {} -m pip install .",
                                           split(error.cause(), ';')[0], worker.command.at(0)));
  }
}

Hosts PythonKind::spawn(const Study& study, const Cluster& cluster, GroupOptions options) const {
  options.program = worker_program(study, nodes_of(cluster).at(0).simulated);
  return spawn_trainable(cluster, options, kPythonTrainable, /*directory=*/"");
}

}  // namespace corral::detail
