#include "corral/future.h"

#include <fmt/core.h>

#include "actors/peer/endpoint.h"

namespace corral::detail {
namespace {

Endpoint& endpoint_of(std::span<const Call> calls) {
  for (const Call& call : calls) {
    if (!call)
      throw InvalidInput("this Future is empty: it was never assigned, or has been moved from");
    if (call->endpoint != calls[0]->endpoint)
      throw InvalidInput("futures of two Clusters cannot be waited for together");
  }
  return *calls[0]->endpoint;
}

/// Empty unless the call is held back because its actor has no resources yet.
std::string why_unplaced(const PendingCall& call) {
  const std::string reason = call.endpoint->why_waiting(call);
  return reason.empty()
             ? ""
             : fmt::format("{} waits for its actor to be placed: {}", call.name(), reason);
}

/// A wait with no timeout that is stuck on resources says so, once.
std::vector<std::size_t> wait_and_explain(std::span<const Call> calls, std::size_t count,
                                          std::optional<Duration> timeout, bool until_error) {
  Endpoint& endpoint = endpoint_of(calls);
  if (timeout) return endpoint.wait(calls, count, deadline_after(*timeout), until_error);
  std::vector<std::size_t> done =
      endpoint.wait(calls, count, deadline_after(kQuietWait), until_error);
  if (done.size() >= count) return done;
  for (const Call& call : calls) {
    const std::string reason = why_unplaced(*call);
    if (reason.empty()) continue;
    fmt::print(stderr, "corral: {}\n", reason);
    break;
  }
  return endpoint.wait(calls, count, kNever, until_error);
}

}  // namespace

const Payload& result_of(const Call& call, std::optional<Duration> timeout) {
  require_all({&call, 1}, timeout);
  return call->result;
}

std::vector<std::size_t> wait_for(std::span<const Call> calls, std::size_t count,
                                  std::optional<Duration> timeout) {
  if (count > calls.size())
    throw InvalidInput(fmt::format("wait: asked for {} of {} futures", count, calls.size()));
  return calls.empty() ? std::vector<std::size_t>()
                       : wait_and_explain(calls, count, timeout, false);
}

void require_all(std::span<const Call> calls, std::optional<Duration> timeout) {
  if (calls.empty()) return;
  const std::vector<std::size_t> done = wait_and_explain(calls, calls.size(), timeout, true);
  for (const std::size_t index : done) {
    if (calls[index]->error) std::rethrow_exception(calls[index]->error);
  }
  if (done.size() == calls.size()) return;
  std::size_t late = 0;
  while (late < done.size() && done[late] == late) ++late;
  const std::string reason = why_unplaced(*calls[late]);
  throw Timeout(fmt::format("{} gave no result within {:.3g} s{}{}", calls[late]->name(),
                            timeout.value_or(Duration()).count(), reason.empty() ? "" : "; ",
                            reason));
}

void cancel(const Call& call) { endpoint_of({&call, 1}).cancel(*call); }

}  // namespace corral::detail
