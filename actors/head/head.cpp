#include "actors/head/head.h"

#include <fmt/core.h>

#include "corral/actor_errors.h"
#include "corral/codec.h"
#include "runtime/error.h"
#include "runtime/error_stream.h"
#include "runtime/overloaded.h"

namespace corral::detail {
namespace {

std::unique_ptr<Agents> start_agents(EventLoop& loop, const HeadOptions& options) {
  const auto* wanted = std::get_if<AgentOptions>(&options.nodes);
  return wanted == nullptr ? nullptr : std::make_unique<Agents>(loop, *wanted);
}

}  // namespace

Head::Head(const HeadOptions& options)
    : whole_node_(options.whole_node),
      listener_(loop_, {.on_peer = [this](Channel channel) { accept(std::move(channel)); },
                        .on_restored =
                            [this] {
                              if (own_node_) on_node(0, FolderRestored{});
                            }}),
      agents_(start_agents(loop_, options)),
      nodes_(agents_
                 ? agents_->node_infos()
                 : std::vector{describe_this_node(std::get<Topology>(options.nodes), folder())}),
      refs_([this](RefId ref) {
        buffers_.free(ref);
        promises_.free(ref);
        supervisor_.on_unreferenced(ref);
      }),
      buffers_(
          loop_, options.cluster.store_bytes, refs_, agents_.get(),
          [this](PeerId peer, const Answer& answer, std::vector<Fd> fds) {
            send(peer, answer, std::move(fds));
          },
          [this] { on_node(0, Spilled{}); }),
      promises_(refs_, [this](PeerId peer, const Notice& notice) { send(peer, notice); }),
      supervisor_(
          loop_, nodes_, options.cluster, refs_,
          {.send_to_peer = [this](PeerId peer, const Notice& notice) { send(peer, notice); },
           .send_to_node = [this](std::size_t node,
                                  const NodeCommand& command) { send_to_node(node, command); }}) {
  if (agents_) {
    agents_->start(
        {[this](std::size_t node, const FromAgent& message) { on_agent(node, message); },
         [this](std::size_t node, const std::string& cause) { on_node_lost(node, cause); }});
  } else {
    own_node_ = std::make_unique<Node>(loop_, nodes_[0], options.cluster.busy_above_bytes,
                                       [this](const NodeEvent& event) { on_node(0, event); });
  }
  awaiting_stop_.emplace(loop_, stop_signal_.second.fd().get(), [this] {
    awaiting_stop_.reset();
    supervisor_.shut_down();
  });
  thread_ = std::thread([this] { run(); });
}

Head::~Head() {
  stop_signal_.first.shut_down();
  thread_.join();
  own_node_.reset();  // Its processes go before their folder.
}

JobEvents Head::job_events() const {
  const std::scoped_lock lock(mutex_);
  return job_events_;
}

ClusterHealth Head::health() const {
  const std::scoped_lock lock(mutex_);
  return health_;
}

/// After an exception its state cannot be trusted. So it ends every group, and hangs up on every
/// peer, whose calls then fail.
void Head::run() {
  try {
    while (!supervisor_.done()) loop_.run_once();
  } catch (...) {
    {
      const std::scoped_lock lock(mutex_);
      health_.failure = current_exception_message();
    }
    queue_for_stderr("corral: the cluster shuts down: " + current_exception_message() + "\n");
    own_node_.reset();
    listener_.close();
    peers_.clear();
  }
}

void Head::accept(Channel channel) {
  const PeerId peer = ++last_peer_;
  peers_[peer] = std::make_unique<Connection>(loop_, std::move(channel),
                                              [this, peer](const std::optional<Packet>& packet) {
                                                on_request(peer, packet ? &packet->bytes : nullptr);
                                              });
}

/// `bytes` is null if the peer has left.
void Head::on_request(PeerId peer, const std::string* bytes) {
  std::optional<Request> request;
  try {
    if (bytes != nullptr) request = decode<Request>(*bytes);
  } catch (const DecodeError&) {
    request.reset();  // Its sender is cut off, as if it had left.
  }
  if (!request) {
    drop(peer);
    return;
  }
  std::optional<AnswerBody> body;
  try {
    body = serve(peer, *request);
  } catch (const std::exception&) {
    body = refusal_for_current_exception();
  }
  if (body && request->request_id != 0) send(peer, Answer{request->request_id, std::move(*body)});
}

/// Nothing if the answer is left to `buffers_`.
std::optional<AnswerBody> Head::serve(PeerId peer, const Request& request) {
  std::optional<AnswerBody> reply = answer::Done{};
  std::visit(
      Overloaded{
          [&](const request::Join& join) {
            reply = join.launch == 0 ? answer::Joined{.peer = peer} : supervisor_.join(peer, join);
          },
          [&](const request::Spawn& spawn) {
            reply = answer::Created{supervisor_.spawn(peer, spawn.spec)};
          },
          [&](const request::Host& host) {
            reply = answer::Created{supervisor_.host(peer, host.address)};
          },
          [&](const request::Find& find) { reply = supervisor_.find(peer, find.name); },
          [&](const request::Watch& watch) { supervisor_.watch(peer, watch.group); },
          [&](const request::End& end) { supervisor_.end(end); },
          [&](const request::SetAside& faulty) { supervisor_.set_aside(faulty); },
          [&](const request::Allocate& wanted) {
            reply.reset();
            buffers_.allocate({peer, request.request_id}, wanted.size_bytes);
          },
          [&](const request::Seal& seal) { refs_.set_children(seal.buffer, seal.children); },
          [&](const request::Open& open) {
            reply.reset();
            buffers_.open({peer, request.request_id}, open.buffer);
          },
          [&](const request::WriteFiles& files) {
            reply.reset();
            buffers_.write_files({peer, request.request_id}, files);
          },
          [&](const request::Retain& retain) { refs_.retain(peer, retain.refs); },
          [&](const request::Release& release) { refs_.release(peer, release.ref); },
          [&](const request::Lend& lend) {
            if (!peers_.contains(lend.caller)) return;
            refs_.retain(lend.caller, lend.refs);
            send(lend.caller, notice::Lent{lend.call, lend.refs});
          },
          [&](const request::Relay& relay) {
            send(relay.receiver, notice::Relayed{peer, relay.is_reply, relay.frame});
          },
          [&](const request::Check& check) { buffers_.require_readable(check.buffer); },
          [&](const request::SpillTo& spill) { buffers_.spill_to(spill.folder); },
          [&](const request::Announce& told) { supervisor_.announce(told.demand); },
          [&](const request::Shrink& shrink) { supervisor_.shrink(shrink); },
          [&](request::LimitGroupsOnAGpu limit) { supervisor_.limit_groups_on_a_gpu(limit.most); },
          [&](const request::ChooseDevices& devices) {
            if (whole_node_) supervisor_.choose_devices(*whole_node_, devices.list);
          },
          [&](request::EndHelpers) { supervisor_.end_helpers_of(peer); },
          [&](const request::Restart& restart) { supervisor_.restart(restart); },
          [&](request::Promise) { reply = answer::Created{promises_.create(peer)}; },
          [&](const request::Fulfil& fulfilled) { promises_.fulfil(fulfilled); },
          [&](const request::Await& awaited) { promises_.await(peer, awaited); },
      },
      request.body);
  return reply;
}

void Head::drop(PeerId peer) {
  peers_.erase(peer);
  supervisor_.on_peer_left(peer);
  buffers_.on_peer_left(peer);
  promises_.on_peer_left(peer);
  refs_.release_all(peer);
}

void Head::send(PeerId peer, const FromHead& message, std::vector<Fd> fds) {
  const auto found = peers_.find(peer);
  if (found == peers_.end()) return;
  if (const std::optional<std::size_t> agent = agent_of(peer)) {
    agents_->send(*agent, to_agent::ToPeer{peer, message});
  } else {
    found->second->send({encode(message), std::move(fds)});
  }
}

void Head::send_to_node(std::size_t node, const NodeCommand& command) {
  if (agents_) {
    agents_->send(node, command);
  } else {
    listener_.restore();  // A new rank needs it, and a failed one may have missed it.
    own_node_->execute(command);
  }
}

void Head::on_node(std::size_t node, const NodeEvent& event) {
  supervisor_.on(node, event);
  const std::scoped_lock lock(mutex_);
  if (std::holds_alternative<Spilled>(event)) {
    health_.warnings.insert(
        "the object store is full, so checkpoints pass through the disk, which is slower; "
        "--store-size gives it more memory");
  } else if (std::holds_alternative<FolderRestored>(event)) {
    health_.warnings.insert(
        "corral's temporary folder has been deleted, and corral has made it again");
  }
}

void Head::on_agent(std::size_t node, const FromAgent& message) {
  std::visit(Overloaded{[&](const NodeEvent& event) { on_node(node, event); },
                        [&](const from_agent::FromPeer& from) {
                          peers_.try_emplace(from.peer);
                          on_request(from.peer, from.request ? &*from.request : nullptr);
                        },
                        [&](const from_agent::Exported& exported) {
                          buffers_.on_exported(exported.buffer, exported.error);
                        },
                        [&](const from_agent::FilesWritten& written) {
                          buffers_.on_files_written(written);
                        },
                        [&](from_agent::Warned) {
                          const std::scoped_lock lock(mutex_);
                          job_events_.is_ending = true;
                        }},
             message);
}

void Head::on_node_lost(std::size_t node, const std::string& cause) {
  const std::string& name = nodes_[node].topology.name;
  const std::string loss = fmt::format("node {} was lost: {}", name, cause);
  {
    const std::scoped_lock lock(mutex_);
    job_events_.lost_nodes[name] = loss;
  }
  buffers_.on_node_lost(node, loss);
  supervisor_.on_node_lost(node, loss);
  for (auto peer = peers_.lower_bound(first_peer_of(node));
       peer != peers_.end() && agent_of(peer->first) == node;)
    drop((peer++)->first);
}

}  // namespace corral::detail
