#include "corral/actors/head/head.h"

#include <sys/resource.h>

#include "corral/runtime/overloaded.h"
#include "corral/runtime/wire/codec.h"

namespace corral::detail {
namespace {

constexpr std::chrono::seconds kSpareLifetime{5};

/// Each object and each rank takes a descriptor, and the usual soft limit is 1,024.
void raise_descriptor_limit() {
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &limit);
}

answer::Refused refusal_for_current_exception() {
  using Kind = answer::Refused::Kind;
  try {
    throw;
  } catch (const InvalidInput& error) {
    return {Kind::invalid_input, error.what()};
  } catch (const Infeasible& error) {
    return {Kind::infeasible, error.what()};
  } catch (const std::exception& error) {
    return {Kind::error, error.what()};
  }
}

}  // namespace

Head::Head(const Topology& topology, const HeadOptions& options)
    : listener_(socket_path()),
      accepting_(loop_, listener_.fd().get(), [this] { accept(); }),
      buffers_(options.store_bytes),
      refs_([this](RefId ref) {
        buffers_.free(ref);
        supervisor_.on_unheld(ref);
      }),
      supervisor_(loop_, topology, options.busy_bytes, folder(), refs_,
                  [this](PeerId peer, const Notice& notice) { send(peer, notice); }) {
  folder_.remove_abandoned();
  raise_descriptor_limit();
  awaiting_stop_.emplace(loop_, stop_signal_.second.fd().get(), [this] {
    awaiting_stop_.reset();
    supervisor_.shut_down();
  });
  drop_idle_spares();
  thread_ = std::thread([this] {
    while (!supervisor_.done()) loop_.run_once();
  });
}

Head::~Head() {
  stop_signal_.first.shut_down();
  thread_.join();
}

void Head::accept() {
  std::optional<Channel> channel = listener_.accept();
  if (!channel) return;
  const PeerId peer = ++last_peer_;
  peers_[peer] = std::make_unique<Connection>(
      loop_, std::move(*channel),
      [this, peer](const std::optional<Packet>& packet) { on_packet(peer, packet); });
}

void Head::on_packet(PeerId peer, const std::optional<Packet>& packet) {
  std::optional<Request> request;
  try {
    if (packet) request = decode<Request>(packet->bytes);
  } catch (const DecodeError&) {
    request.reset();  // Its sender is cut off, as if it had left.
  }
  if (!request) {
    peers_.erase(peer);
    supervisor_.on_peer_left(peer);
    refs_.release_all(peer);
    return;
  }
  try {
    std::vector<Fd> fds;
    AnswerBody body = serve(peer, request->body, fds);
    if (request->ticket != 0) send(peer, Answer{request->ticket, std::move(body)}, std::move(fds));
  } catch (const std::exception&) {
    if (request->ticket != 0) send(peer, Answer{request->ticket, refusal_for_current_exception()});
  }
}

AnswerBody Head::serve(PeerId peer, const RequestBody& body, std::vector<Fd>& fds) {
  AnswerBody reply = answer::Done{};
  std::visit(Overloaded{
                 [&](const request::Join& join) {
                   reply = join.launch == 0 ? answer::Joined{.peer = peer}
                                            : supervisor_.join(peer, join);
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
                 [&](const request::BlameGpu& blame) { supervisor_.blame_gpu(blame); },
                 [&](const request::Allocate& wanted) {
                   reply = answer::Created{allocate(peer, wanted.size_bytes, fds)};
                 },
                 [&](const request::Seal& seal) { refs_.set_children(seal.buffer, seal.children); },
                 [&](const request::Open& open) {
                   const BufferPool::Buffer& buffer = buffers_.at(open.buffer);
                   fds.push_back(buffer.memory.duplicate());
                   refs_.retain(peer, refs_.children_of(open.buffer));
                   reply = answer::Opened{buffer.size_bytes, refs_.children_of(open.buffer)};
                 },
                 [&](const request::Retain& retain) { refs_.retain(peer, retain.refs); },
                 [&](const request::Release& release) { refs_.release(peer, release.ref); },
                 [&](const request::Lend& lend) {
                   if (!peers_.contains(lend.caller)) return;
                   refs_.retain(lend.caller, lend.refs);
                   send(lend.caller, notice::Lent{lend.call, lend.refs});
                 },
             },
             body);
  return reply;
}

RefId Head::allocate(PeerId peer, std::uint64_t size_bytes, std::vector<Fd>& fds) {
  const RefId id = refs_.create(peer);
  try {
    fds.push_back(buffers_.allocate(id, size_bytes).memory.duplicate());
  } catch (const Error&) {
    refs_.release(peer, id);
    throw;
  }
  return id;
}

void Head::send(PeerId peer, const FromHead& message, std::vector<Fd> fds) {
  const auto found = peers_.find(peer);
  if (found != peers_.end()) found->second->send({encode(message), std::move(fds)});
}

void Head::drop_idle_spares() {
  buffers_.drop_spares_older_than(Clock::now() - kSpareLifetime);
  loop_.after(Seconds(1), [this] { drop_idle_spares(); });
}

}  // namespace corral::detail
