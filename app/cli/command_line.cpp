#include <unistd.h>

#include <algorithm>
#include <climits>
#include <csignal>
#include <cstdio>
#include <map>

#include <CLI/CLI.hpp>

#include "app/cli/commands.h"
#include "runtime/error.h"
#include "runtime/error_stream.h"
#include "runtime/text.h"
#include "study/kinds/python_kind.h"
#include "study/spec/algorithm_settings.h"

namespace corral::detail {
namespace {

class CommandLine {
 public:
  explicit CommandLine(const Algorithms& registered) : arguments_{.registered = registered} {
    app_.set_version_flag("--version", "corral " CORRAL_VERSION);
    app_.footer(
        "Exit status: 0 done; 1 the run, a trial or a check failed; 2 bad input; 3 cannot fit; 130 "
        "interrupted.");

    add_starting_commands();
    add_running_commands();
    add_watching_commands();
    add_result_commands();
    add_node_commands();
  }

  ExitCode run(int argc, const char* const* argv) {
    const std::vector<std::string> words(argv, argv + argc);
    if (words.size() > 1 && !words[1].starts_with('-') && !commands_.contains(words[1])) {
      throw InvalidInput("'" + words[1] + "' is not a command; " +
                         suggest(words[1], keys_of(commands_)));
    }
    // The command's own words never pass through the parser, which would read some of them.
    if (words.size() > 1 && words[1] == "exec") {
      const auto dashes = std::ranges::find(words, "--");
      if (dashes != words.end()) arguments_.command.assign(dashes + 1, words.end());
      argc = static_cast<int>(dashes - words.begin());
    }
    try {
      app_.require_subcommand(0, 1)->parse(argc, argv);
    } catch (const CLI::ParseError& error) {
      return app_.exit(error) == 0 ? ExitCode::done : ExitCode::bad_input;
    }
    if (app_.get_subcommands().empty()) {
      std::fputs(app_.help().c_str(), stderr);
      return ExitCode::bad_input;
    }
    if (const auto extras = app_.remaining(/*recurse=*/true);
        !extras.empty() && !arguments_.command.empty())
      throw InvalidInput("exec has no option '" + extras[0] + "'; the command goes after --");
    return commands_.at(app_.get_subcommands()[0]->get_name())(arguments_);
  }

 private:
  using Command = ExitCode (*)(const Arguments&);

  void add_running_commands() {
    CLI::App& run = add("run", run_command, "Run a study",
                        "corral run study.yaml --out results --set trials=8");
    add_path(run, "study", "The study file, in YAML or JSON")->required();
    add_out_option(run);
    add_overrides(run);
    run.add_flag("--dry-run", arguments_.dry_run, "Do as 'corral plan' does");
    add_cluster_options(run);
    add_sharing_options(run);

    CLI::App& resume = add("resume", resume_command, "Carry a study on, or add a round to it",
                           "corral resume results --trials 20 --retry-failed");
    add_folder(resume);
    add_shorthand(resume, "--trials", "trials", "The new total of trials");
    add_text(resume, "--study", "FILE", "Replace the stored study by this one", arguments_.study);
    add_overrides(resume);
    resume.add_flag("--retry-failed", arguments_.retry_failed,
                    "Run failed trials again, from their checkpoints");
    resume.add_option("--extend", arguments_.extend, "Carry the best K on, stopped ones too")
        ->type_name("K")
        ->check(CLI::Range(1, INT_MAX).description(""));
    add_cluster_options(resume);
    add_sharing_options(resume);

    CLI::App& replay =
        add("replay", replay_command, "Train the best trial's schedule again, as one trial",
            "corral replay results --out replayed");
    add_folder(replay);
    add_out_option(replay);
    add_overrides(replay);
    add_cluster_options(replay);
    add_sharing_options(replay);
  }

  void add_starting_commands() {
    CLI::App& init =
        add("init", init_command, "Write a commented study file", "corral init study.yaml");
    add_path(init, "file", "A new file (default: study.yaml)");
    add_text(init, "--from", "SWEEP", "Write the equivalent of this W&B sweep file",
             arguments_.study);

    CLI::App& plan = add("plan", plan_command, "Show where trials would run, and train nothing",
                         "corral plan --gpus 2 --simulate 8");
    add_path(plan, "study", "A study file to check and place");
    add_shorthand(plan, "--gpus", "resources.gpus", "GPUs for each trial, or a share of one");
    add_shorthand(plan, "--cpus", "resources.cpus", "CPUs for each trial");
    add_shorthand(plan, "--trials", "trials", "Trials to place (default: as many as fit)");
    plan.add_option_function<int>(
            "--nodes", [this](int nodes) { arguments_.nodes = nodes; },
            "Preview a Slurm allocation of N such nodes")
        ->type_name("N");
    add_overrides(plan);
    add_node_options(plan);
    add_busy_option(plan);

    CLI::App& check =
        add("check", check_command, "Check that a restored or cloned trial trains as it should",
            "corral check study.yaml --simulate 8");
    add_path(check, "study", "The study file, in YAML or JSON")->required();
    check
        .add_option_function<std::int64_t>(
            "--iterations", [this](std::int64_t count) { arguments_.iterations = count; },
            "The length of each run, with the restore in the middle (default: 6)")
        ->type_name("N");
    check
        .add_option_function<double>(
            "--tolerance", [this](double share) { arguments_.tolerance = share; },
            "The relative difference to put down to rounding (default: 1e-6)")
        ->type_name("X");
    add_overrides(check);
    add_cluster_options(check);

    add_node_options(add("topology", topology_command,
                         "Show the GPUs, links and CPUs that corral may use",
                         "corral topology --json > node.json"));
    add_busy_option(add("doctor", doctor_command, "Check this machine", "corral doctor"));
  }

  void add_watching_commands() {
    add_folder(add("status", status_command, "Show a study's trials, live or finished",
                   "corral status results --watch"))
        .add_flag("--watch", arguments_.watch, "Show the live view until the study ends");

    CLI::App& logs = add_folder(add("logs", logs_command, "Show what a trial has printed",
                                    "corral logs results 3 --rank 1 --follow"));
    logs.remove_option(logs.get_option("--json"));
    add_trial(logs, "The trial's number")->required();
    logs.add_option("--rank", arguments_.rank, "Whose output (default: 0)")->type_name("N");
    logs.add_flag("-f,--follow", arguments_.follow, "Go on printing until the trial ends");

    add_trial(
        add_folder(add("stop", stop_command, "End a running study cleanly, or one of its trials",
                       "corral stop results 3")),
        "A trial's number (default: the whole study, which can be resumed)");

    CLI::App& steer = add_folder(add("steer", steer_command, "Change a running study",
                                     "corral steer results --devices 0-3 --add '{lr: 0.003}'"));
    add_text(steer, "--devices", "LIST", "Use these GPUs from now on", arguments_.devices);
    add_shorthand(steer, "--trials", "trials", "The new total of trials");
    steer.add_option("--add", "Try this config next, as in '{lr: 0.003}'")
        ->type_name("YAML_MAP")
        ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll)
        ->each([this](const std::string& text) { arguments_.added.push_back(text); });
    add_overrides(steer);
  }

  void add_node_commands() {
    CLI::App& exec =
        add("exec", exec_command, "Wait for GPUs, and run the command after -- on them",
            "corral exec --gpus 2 --per-gpu -- python3 train.py");
    exec.remove_option(exec.get_option("--json"));
    exec.allow_extras();  // Without "--" there is no command, and `exec_command` says so.
    add_shorthand(exec, "--gpus", "resources.gpus", "How many GPUs (default: 1)");
    exec.add_flag("--per-gpu", arguments_.per_gpu, "Start one rank for each GPU, as torchrun does");
    add_text(exec, "--name", "TEXT", "What 'corral top' calls it", arguments_.name);
    add_overrides(exec);
    exec.get_option("--set")->description("Ask for more, as in resources.require=nvlink");
    add_node_options(exec);
    add_busy_option(exec);

    CLI::App& top = add("top", top_command, "Show who holds each GPU, and who waits", "corral top");
    add_node_options(top);
    add_busy_option(top);
  }

  void add_result_commands() {
    add_folder(
        add("best", best_command, "Show a study's best config", "corral best results --top 5"))
        .add_option_function<int>(
            "--top", [this](int count) { arguments_.top = count; }, "List the best K")
        ->type_name("K");

    add_text(add_folder(add("importance", importance_command, "Show which parameters mattered",
                            "corral importance results")),
             "--metric", "NAME", "Another objective than the first", arguments_.metric);

    add_text(add_folder(add("report", report_command, "Write a study's charts as one HTML file",
                            "corral report results")),
             "--out", "FILE", "Where to (default: report.html in the study's folder)",
             arguments_.out);

    CLI::App& exports =
        add_folder(add("export", export_command, "Print a study's reports for other tools",
                       "corral export results --format csv > reports.csv"));
    add_text(exports, "--format", "NAME", "csv (default), jsonl, or optuna for Optuna's journal",
             arguments_.format);
    exports.add_flag("--last", arguments_.last, "Only each trial's latest report");
  }

  CLI::App& add_folder(CLI::App& command) {
    add_path(command, "folder", "The study's folder")->required();
    return command;
  }

  CLI::Option* add_trial(CLI::App& command, const std::string& help) {
    return command
        .add_option_function<int>(
            "trial", [this](int trial) { arguments_.trial = trial; }, help)
        ->type_name("");
  }

  CLI::App& add(const std::string& name, Command command, const std::string& summary,
                const std::string& example) {
    commands_[name] = command;
    CLI::App& added = *app_.add_subcommand(name, summary)->footer("Example: " + example);
    added.add_flag("--json", arguments_.json, "Print the result as JSON");
    return added;
  }

  static CLI::Option* add_text(CLI::App& command, const std::string& name, const std::string& type,
                               const std::string& help, auto& target) {
    return command
        .add_option_function<std::string>(
            name, [&target](const std::string& text) { target = text; }, help)
        ->type_name(type);
  }

  CLI::Option* add_path(CLI::App& command, const std::string& name, const std::string& help) {
    return add_text(command, name, "", help, arguments_.path);
  }

  void add_shorthand(CLI::App& command, const std::string& flag, const std::string& key,
                     const std::string& help) {
    command
        .add_option_function<std::string>(
            flag,
            [this, key](const std::string& text) {
              arguments_.overrides.push_back(key + "=" + text);
            },
            help)
        ->type_name("N");
  }

  void add_overrides(CLI::App& command) {
    command.add_option("--set", "Change a key of the study, as in stop.iterations=10")
        ->type_name("KEY=VALUE")
        ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll)
        ->each([this](const std::string& text) { arguments_.overrides.push_back(text); });
  }

  void add_node_options(CLI::App& command) {
    command
        .add_option_function<int>(
            "--simulate", [this](int gpus) { arguments_.simulate = gpus; },
            "Play a node of N GPUs; training runs on the CPU")
        ->type_name("N");
    add_text(command, "--topology", "FILE",
             "Play the node in hwloc XML, 'nvidia-smi topo -m' or corral's JSON",
             arguments_.topology);
    add_text(command, "--devices", "LIST", "Use only these GPUs, by number or UUID, as in 0,1,4-7",
             arguments_.devices);
  }

  void add_out_option(CLI::App& command) {
    add_text(command, "--out", "DIR", "The new study's folder (default: a new one in corral-runs)",
             arguments_.out);
  }

  void add_cluster_options(CLI::App& command) {
    add_node_options(command);
    add_busy_option(command);
    add_text(command, "--store-size", "SIZE",
             "The most memory that checkpoints may take (default: half)", arguments_.store_size);
  }

  void add_sharing_options(CLI::App& command) {
    command.add_flag("--keep-gpus", arguments_.keep_gpus, "Give no GPU back to other runs");
    add_text(command, "--min-stay", "TIME",
             "Run a trial this long before pausing it for another run (default: 1m)",
             arguments_.min_stay);
  }

  void add_busy_option(CLI::App& command) {
    add_text(command, "--busy-above", "SIZE",
             "Skip a GPU on which others hold more than this (default: 1GiB)",
             arguments_.busy_above);
  }

  CLI::App app_{"Runs hyperparameter studies on the GPUs of one node, or of a Slurm allocation.",
                "corral"};
  Arguments arguments_;
  std::map<std::string, Command> commands_;
};

ExitCode complain(const std::exception& error, ExitCode code) {
  std::fflush(stdout);
  flush_stderr_queue();
  std::fputs(("corral: " + printable(error.what()) + "\n").c_str(), stderr);
  return code;
}

[[noreturn]] void become_python(int argc, const char* const* argv) {
  const std::string python = python_interpreter();
  std::vector<const char*> words{python.c_str(), "-m", "corral._command"};
  words.insert(words.end(), argv + 1, argv + argc);
  words.push_back(nullptr);
  ::execv(python.c_str(), const_cast<char* const*>(words.data()));  // NOLINT(*-const-cast)
  throw_errno("cannot run " + python);
}

ExitCode run_catching(int argc, const char* const* argv, const Algorithms& registered,
                      bool may_become_python) {
  try {
    try {
      return CommandLine(registered).run(argc, argv);
    } catch (const NeedsPython&) {
      if (!may_become_python) throw;
      become_python(argc, argv);
    }
  } catch (const InvalidInput& error) {
    return complain(error, ExitCode::bad_input);
  } catch (const Interrupted& error) {
    return complain(error, ExitCode::interrupted);
  } catch (const Infeasible& error) {
    return complain(error, ExitCode::cannot_fit);
  } catch (const std::exception& error) {
    return complain(error, ExitCode::failed);
  }
}

}  // namespace

int run_command_line(int argc, const char* const* argv, const Algorithms& registered,
                     bool may_become_python) {
  std::signal(SIGPIPE, SIG_IGN);  // A study outlives the reader of its progress.
  return static_cast<int>(run_catching(argc, argv, registered, may_become_python));
}

}  // namespace corral::detail
