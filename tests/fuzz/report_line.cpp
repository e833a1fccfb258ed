#include "runtime/error.h"
#include "runtime/json.h"
#include "study/kinds/command/event_files.h"
#include "study/kinds/command/report_reader.h"
#include "target.h"

using namespace corral;
using namespace corral::detail;

int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  static const ReportReader reader("loss", R"(loss=(\S*)(?: step=(?P<step>\d+))?)");
  const LineSplitter::Take take = [](std::string_view line) {
    std::optional<Metrics> metrics;
    try {
      metrics = reader.read(line);
    } catch (const Error&) {
      return;
    }
    if (!metrics) return;
    invariant(metrics_in(object_in(from_json(to_json(exact_metrics(*metrics))))).size() ==
                  metrics->size(),
              "the store keeps every metric");
  };
  try {
    parse_event(text_of(data, size));
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): most inputs are no event.
  }
  LineSplitter lines;
  lines.feed(text_of(data, size).substr(0, size / 2), take);
  lines.feed(text_of(data, size).substr(size / 2), take);
  lines.finish(take);
  return 0;
}
