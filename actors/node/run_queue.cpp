#include "actors/node/run_queue.h"

#include <fmt/core.h>

#include "runtime/error.h"
#include "runtime/error_stream.h"

namespace corral::detail {
namespace {

constexpr Seconds kPollPeriod{0.25};

/// Every run reads every claim, so a long queue is polled less often.
constexpr Seconds kPeriodForEachRun{0.01};
constexpr Seconds kLongestPollPeriod{3};

RunClaim identity_of(const ClaimFile& file, const ClusterOptions& options) {
  RunClaim identity = file.identity();
  identity.keeps = options.keep_gpus;
  return identity;
}

}  // namespace

RunQueue::RunQueue(EventLoop& loop, const Topology& node, const ClusterOptions& options,
                   std::filesystem::path folder, std::function<void()> on_poll)
    : loop_(loop),
      gpus_(node.all_gpus()),
      folder_(std::move(folder)),
      on_poll_(std::move(on_poll)),
      file_(folder_),
      share_(identity_of(file_, options), options.min_stay) {
  loop_.after(kPollPeriod, [this] { poll(); });
}

std::vector<Allocator::Decision> RunQueue::decide(Allocator& allocator) {
  if (share_.is_about_to_join(allocator)) read_others();
  std::vector<Allocator::Decision> decisions = share_.decide(allocator, wall_time());
  if (share_.claim() != published_) publish();
  return decisions;
}

void RunQueue::poll() {
  if (published_.wanted > 0) {
    read_others();
    on_poll_();
    publish();  // This shows that the run is not suspended.
  }
  loop_.after(std::clamp(kPeriodForEachRun * others_, kPollPeriod, kLongestPollPeriod),
              [this] { poll(); });
}

void RunQueue::read_others() {
  std::vector<RunClaim> claims = read_claims(folder_, gpus_);
  std::erase_if(claims, [&](const RunClaim& claim) { return claim.id == share_.claim().id; });
  others_ = claims.size();
  share_.set_others(std::move(claims));
}

void RunQueue::publish() {
  published_ = share_.claim();
  try {
    published_.wanted > 0 ? file_.write(published_) : file_.remove();
  } catch (const MissingFile&) {  // NOLINT(bugprone-empty-catch): the next lock makes the folder.
  } catch (const Error& error) {
    if (!std::exchange(has_warned_, true))
      queue_for_stderr(
          fmt::format("corral: other runs cannot see this one in the queue: {}\n", error.what()));
  }
}

}  // namespace corral::detail
