#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

/// What the runs on one node tell each other. Times are seconds since the Unix epoch, and GPUs are
/// named by their UUIDs.

namespace corral::detail {

/// Whether a run can give GPUs back before their work is done.
enum class Pausing : std::uint8_t {
  impossible,
  untried,  ///< It will try, but none of its trials has saved any state yet.
  proven,
};

/// What a run knows of its own work, beyond the requests that it has made.
struct RunDemand {
  std::string name;
  int gpus = 0;        ///< How many it could use now, those that it holds included.
  int group_size = 1;  ///< How many its next trial is likely to ask for.
  Pausing pausing = Pausing::impossible;
  std::map<std::string, std::vector<int>> trials;  ///< Those on each GPU.

  bool operator==(const RunDemand&) const = default;
};

struct HeldGpu {
  std::string uuid;
  double since = 0;
  std::vector<int> trials;

  bool operator==(const HeldGpu&) const = default;
};

/// What one run holds and wants.
struct RunClaim {
  std::string id;  ///< Differs for every run.
  std::string user;
  std::int64_t pid = 0;
  std::string name;

  std::vector<std::string> usable;
  std::vector<HeldGpu> held;  ///< Those that it has had for longest come first.
  int wanted = 0;             ///< With those that it holds.
  int group_size = 1;         ///< It can use more GPUs only this many at a time.
  Pausing pausing = Pausing::impossible;
  bool keeps = false;  ///< It gives nothing back.

  double since = 0;      ///< When it last began to wait with no GPU.
  double served_at = 0;  ///< When that wait ended.

  /// As `since`, but not before the earlier runs of its user had left the queue. A user who queues
  /// many runs thus waits anew for each.
  double first_since = 0;

  int held_count() const { return static_cast<int>(held.size()); }
  bool waits() const { return wanted > held_count(); }
  bool holds(const std::string& uuid) const {
    return std::ranges::count(held, uuid, &HeldGpu::uuid) > 0;
  }
  bool can_use(const std::string& uuid) const { return std::ranges::count(usable, uuid) > 0; }
  bool competes_with(const RunClaim& other) const {
    return std::ranges::find_first_of(usable, other.usable) != usable.end();
  }

  /// "ada's sweep, pid 4711".
  std::string title() const { return user + "'s " + name + ", pid " + std::to_string(pid); }

  bool operator==(const RunClaim&) const = default;
};

}  // namespace corral::detail
