#include "study/kinds/python.h"

#include <fmt/core.h>

#include "runtime/environment.h"
#include "runtime/error.h"
#include "runtime/process/launcher.h"
#include "study/kinds/command/invocation.h"
#include "study/kinds/command/placeholders.h"

namespace corral::detail {
namespace {

/// The `corral` command and the module set CORRAL_PYTHON to their own interpreter.
std::filesystem::path interpreter() {
  const std::string name = get_env("CORRAL_PYTHON").value_or("python3");
  std::filesystem::path found =
      locate(name, std::filesystem::current_path(), get_env("PATH").value_or(""));
  if (found.empty())
    throw InvalidKey("python",
                     name + " was not found; name the interpreter as the study's program");
  return found;
}

}  // namespace

bool is_pickled(const std::string& python) { return python.ends_with(".pickle"); }

void validate_python_target(const std::string& python) {
  const std::size_t colon = python.rfind(':');
  if (is_pickled(python) || (colon != std::string::npos && colon > 0 && colon + 1 < python.size()))
    return;
  throw InvalidInput(fmt::format("name the file and the function or class in it, as in {}:train",
                                 python.ends_with(".py") ? python : "train.py"));
}

Program program_of(const Study& study, bool simulated) {
  if (study.python.empty())
    return study.program.empty() ? Program() : Program{{std::filesystem::absolute(study.program)}};
  Program program{{std::filesystem::absolute(study.program.empty() ? interpreter() : study.program),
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

}  // namespace corral::detail
