// The commands that say what a study has found.

#include "app/cli/commands.h"
#include "app/view/ranking_view.h"
#include "runtime/json.h"
#include "runtime/text.h"
#include "study/store/analysis.h"
#include "study/store/reading.h"

namespace corral::detail {

ExitCode best_command(const Arguments& arguments) {
  const auto [result, top] = read_top(arguments.path, arguments.top.value_or(1));
  if (arguments.json) print_json(arguments.top ? top_json(result, top) : best_json(result));
  if (!result.best) throw Error(std::string(trim(format_best(result))));
  if (!arguments.json) print(arguments.top ? format_top(result, top) : format_best(result));
  return ExitCode::done;
}

ExitCode importance_command(const Arguments& arguments) {
  const History history(arguments.path);
  const Importance importance = importance_in(history, arguments.metric);
  if (arguments.json) print_json(map_of(importance.shares));
  if (importance.shares.empty()) throw Error(importance.why_unknown);
  if (arguments.json) return ExitCode::done;
  print(format_importance(importance.shares));
  for (const std::string& note : notes_on_edges(history)) print(printable(note) + "\n");
  return ExitCode::done;
}

}  // namespace corral::detail
