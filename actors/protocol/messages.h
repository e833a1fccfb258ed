#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "actors/group_status.h"
#include "corral/detail/reference.h"
#include "runtime/process/launch.h"
#include "scheduler/sharing/run_claim.h"

/// Every message of the actor layer. A *peer* is a process that makes or serves calls: the driver,
/// or a rank. The *head* is the driver's thread that places groups and counts references.

namespace corral::detail {

using CallId = std::uint64_t;

/// A peer's id tells where it is. Each agent numbers its own, from a start that is far from
/// others'.
inline constexpr unsigned kPeerBits = 40;

inline PeerId first_peer_of(std::size_t agent) { return PeerId{agent + 1} << kPeerBits; }

/// Nothing for a peer on the driver's machine.
inline std::optional<std::size_t> agent_of(PeerId peer) {
  return peer < first_peer_of(0) ? std::nullopt : std::optional((peer >> kPeerBits) - 1);
}

/// Where the peers of one machine reach the head, or its agent.
inline std::filesystem::path head_socket_in(const std::filesystem::path& folder) {
  return folder / "head";
}

/// Names a group, a buffer or a promise. Never reused, so a stale one cannot reach a recycled
/// buffer.
using RefId = std::uint64_t;

/// An encoded value in transit.
struct WirePayload {
  std::string bytes;  ///< Empty if the value is in the buffer `refs[0]`.
  std::vector<RefId> refs;
};

struct GroupSpec {
  std::string type;
  std::string signature;
  WirePayload arguments;
  Resources resources;
  std::string name;
  int max_restarts = 0;
  std::optional<Seconds> timeout;
  Program program;
  std::filesystem::path logs;
  Environment environment;
  std::vector<GpuId> avoided_gpus;
  std::optional<HelperResources> helpers;
};

/// What a rank is started with.
struct RankArguments {
  std::filesystem::path head;
  LaunchId launch = 0;
  int rank = 0;
  std::string address;
};

/// Peer to head, over a Channel.
namespace request {
/// The first message. The driver's has no launch.
struct Join {
  LaunchId launch = 0;
  int rank = 0;
};
struct Spawn {
  GroupSpec spec;
};
/// Makes a group of one out of an object that the sender serves itself.
struct Host {
  std::string address;
};
struct Find {
  std::string name;
};
/// Asks for the group's status, now and at each change.
struct Watch {
  RefId group = 0;
};
struct End {
  RefId group = 0;
  GroupStatus::End end = GroupStatus::End::stopped;
  std::string cause;

  /// How long the ranks have to exit by themselves. Without it they are killed at once.
  std::optional<Seconds> grace;
};
/// Grants the GPU no more.
struct SetAside {
  GpuId gpu;
  std::string description;  ///< As in GpuFault.
};
struct Allocate {
  std::uint64_t size_bytes = 0;
};
/// The buffer keeps `children` alive.
struct Seal {
  RefId buffer = 0;
  std::vector<RefId> children;
};
struct Open {
  RefId buffer = 0;
};
struct Retain {
  std::vector<RefId> refs;
};
struct Release {
  RefId ref = 0;
};
/// Gives the references in a call's result to the caller, before the sender lets go of them.
struct Lend {
  PeerId caller = 0;
  CallId call = 0;
  std::vector<RefId> refs;
};
/// Carries a frame to a peer on another machine.
struct Relay {
  PeerId receiver = 0;
  bool is_reply = false;
  std::string frame;
};
/// Refused if the buffer could not be opened.
struct Check {
  RefId buffer = 0;
};
/// Has the node that holds a buffer write parts of it to new files, and sync them. Answered with
/// Written, or with Done if the sender can read the buffer without a copy and should do so itself.
struct WriteFiles {
  RefId buffer = 0;
  std::filesystem::path folder;  ///< It exists, with its subfolders, where all nodes see it.
  std::vector<BufferSlice> files;
};
/// From now on, a buffer that the store has no room for is made in this folder. Empty ends that.
struct SpillTo {
  std::filesystem::path folder;
};
/// For the other runs on the node.
struct Announce {
  RunDemand demand;
};
/// A group of one GPU needs only this share of it from now on, whether it waits or runs.
struct Shrink {
  RefId group = 0;
  double gpu_share = 1;
  std::uint64_t memory_bytes = 0;
};
struct LimitGroupsOnAGpu {
  int most = 1;
};
/// Replaces the list of --devices. The groups on other GPUs are recalled.
struct ChooseDevices {
  std::string list;
};
/// Ends the helpers that descend from the sender.
struct EndHelpers {};
struct Restart {
  RefId group = 0;
  std::string cause;
};
/// Makes a reference to a value that the sender will give later.
struct Promise {};
struct Fulfil {
  RefId promise = 0;
  WirePayload value;
};
/// Has the promise's value sent as the reply to `call`, once it has one.
struct Await {
  RefId promise = 0;
  CallId call = 0;
};
}  // namespace request

using RequestBody =
    std::variant<request::Join, request::Spawn, request::Host, request::Find, request::Watch,
                 request::End, request::SetAside, request::Allocate, request::Seal, request::Open,
                 request::Retain, request::Release, request::Lend, request::Relay, request::Check,
                 request::SpillTo, request::Announce, request::Shrink, request::LimitGroupsOnAGpu,
                 request::ChooseDevices, request::EndHelpers, request::Restart, request::Promise,
                 request::Fulfil, request::Await, request::WriteFiles>;

struct Request {
  std::uint64_t request_id = 0;  ///< 0 wants no answer.
  RequestBody body;
};

/// Head to peer. The peer now holds each reference that an answer or a notice names.
namespace answer {
struct Done {};
struct Refused {
  enum class Kind : std::uint8_t { error, invalid_input, infeasible, lost, machine };
  Kind kind = Kind::error;
  std::string message;
};
struct Joined {
  PeerId peer = 0;
  RefId group = 0;  ///< The rank's own, which it does not hold.
  GroupSpec spec;
  Placement placement;
};
/// For Allocate it comes with the buffer's descriptor.
struct Created {
  RefId ref = 0;
};
struct Found {
  RefId group = 0;
  std::string signature;
  int size = 0;
};
struct Opened {
  std::uint64_t size_bytes = 0;
  std::vector<RefId> children;
  std::filesystem::path file;  ///< A copy. If empty, the buffer's descriptor comes with this.
};
struct Written {
  std::vector<std::uint64_t> checksums;  ///< Each file's XXH3.
};
}  // namespace answer

/// An exception as an answer, and back.
answer::Refused refusal_for_current_exception();
[[noreturn]] void rethrow(const answer::Refused& refused);

using AnswerBody = std::variant<answer::Done, answer::Refused, answer::Joined, answer::Created,
                                answer::Found, answer::Opened, answer::Written>;

struct Answer {
  std::uint64_t request_id = 0;
  AnswerBody body;
};

namespace notice {
struct Changed {
  RefId group = 0;
  GroupStatus status;
};
/// The group has ended and nobody holds it.
struct Forgotten {
  RefId group = 0;
};
struct Lent {
  CallId call = 0;
  std::vector<RefId> refs;
};
/// Finish the call in progress, destroy the actor and exit.
struct Quit {};
struct Relayed {
  PeerId sender = 0;
  bool is_reply = false;
  std::string frame;
};
}  // namespace notice

using Notice =
    std::variant<notice::Changed, notice::Forgotten, notice::Lent, notice::Quit, notice::Relayed>;
using FromHead = std::variant<Answer, Notice>;

/// Peer to peer: over ZeroMQ within a machine, and relayed between machines.
struct CallFrame {
  CallId id = 0;
  PeerId caller = 0;
  std::uint32_t method = 0;
  WirePayload arguments;
};

struct CancelFrame {
  CallId id = 0;
};

using ToCallee = std::variant<CallFrame, CancelFrame>;

struct ReplyFrame {
  enum class Outcome : std::uint8_t { returned, threw, cancelled };

  CallId id = 0;
  Outcome outcome = Outcome::returned;
  std::string bytes;        ///< The result, as in a Parcel, or the exception's message.
  bool lends_refs = false;  ///< The result is whole only once notice::Lent has come too.
};

}  // namespace corral::detail
