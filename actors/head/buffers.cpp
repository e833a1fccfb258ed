#include "actors/head/buffers.h"

#include "corral/actor_errors.h"

namespace corral::detail {

Buffers::Buffers(EventLoop& loop, std::optional<std::uint64_t> cap_bytes, RefCounts& refs,
                 Agents* agents, Send send, std::function<void()> on_spill)
    : pool_(loop, cap_bytes, std::move(on_spill)),
      refs_(refs),
      agents_(agents),
      send_(std::move(send)) {}

void Buffers::allocate(Requester requester, std::uint64_t size_bytes) {
  const RefId id = refs_.create(requester.peer);
  entries_[id] = {agent_of(requester.peer), size_bytes};
  try {
    answer_with_descriptor(requester, {requester.request_id, answer::Created{id}}, id, size_bytes);
  } catch (const Error&) {
    refs_.release(requester.peer, id);
    throw;
  }
}

void Buffers::open(Requester requester, RefId id) {
  require_readable(id);
  Entry& entry = entries_.at(id);
  if (entry.home == agent_of(requester.peer)) {
    answer_with_descriptor(requester, opened(requester, id), id);
    return;
  }
  const std::filesystem::path file = agents_->transit_file(id);
  waiters_.emplace(id, requester);
  if (entry.copy == Entry::Copy::written) answer_waiters(id, std::nullopt);
  if (entry.copy != Entry::Copy::none) return;
  entry.copy = Entry::Copy::writing;
  if (entry.home) {
    agents_->send(*entry.home, to_agent::Export{id, file});
  } else {
    pool_.write_out(id, file, [this, id](const std::string& error) { on_exported(id, error); });
  }
}

void Buffers::write_files(Requester requester, const request::WriteFiles& request) {
  require_readable(request.buffer);
  const Entry& entry = entries_.at(request.buffer);
  // A copy that has been made for a clone can be read even if the node is lost.
  if (!entry.home || entry.home == agent_of(requester.peer) || entry.copy == Entry::Copy::written) {
    send_(requester.peer, {requester.request_id, answer::Done{}}, {});
    return;
  }
  agents_->send(*entry.home, to_agent::WriteFiles{++last_write_, request});
  writes_[last_write_] = {requester, *entry.home};
}

void Buffers::on_files_written(const from_agent::FilesWritten& written) {
  if (const auto write = writes_.extract(written.number)) {
    const Requester requester = write.mapped().requester;
    send_(requester.peer, {requester.request_id, written.result}, {});
  }
}

void Buffers::require_readable(RefId id) const {
  const auto found = entries_.find(id);
  if (found == entries_.end()) throw Error("the object has been freed");
  if (!found->second.loss.empty()) throw ObjectLost(found->second.loss);
}

void Buffers::free(RefId id) {
  const auto freed = entries_.extract(id);
  if (!freed) return;
  const Entry& entry = freed.mapped();
  if (entry.home) {
    agents_->send(*entry.home, to_agent::Free{id});
  } else {
    pool_.free(id);
  }
  if (entry.copy == Entry::Copy::written) pool_.remove_copy(agents_->transit_file(id));
}

void Buffers::on_exported(RefId id, const std::string& error) {
  const auto found = entries_.find(id);
  if (found == entries_.end() || !error.empty()) pool_.remove_copy(agents_->transit_file(id));
  if (found == entries_.end()) return;
  found->second.copy = error.empty() ? Entry::Copy::written : Entry::Copy::none;
  answer_waiters(id,
                 error.empty() ? std::nullopt : std::optional(answer::Refused{.message = error}));
}

void Buffers::on_peer_left(PeerId peer) {
  std::erase_if(waiters_, [&](const auto& waiter) { return waiter.second.peer == peer; });
}

void Buffers::on_node_lost(std::size_t node, const std::string& cause) {
  for (auto& [id, entry] : entries_) {
    if (entry.home != node || entry.copy == Entry::Copy::written) continue;
    entry.loss = cause;
    answer_waiters(id, answer::Refused{answer::Refused::Kind::lost, cause});
  }
  for (auto next = writes_.begin(); next != writes_.end();) {
    const auto [number, write] = *next++;
    if (write.node == node)
      on_files_written({number, answer::Refused{answer::Refused::Kind::lost, cause}});
  }
}

Answer Buffers::opened(Requester requester, RefId id, std::filesystem::path file) {
  refs_.retain(requester.peer, refs_.children_of(id));
  return {requester.request_id,
          answer::Opened{entries_.at(id).size_bytes, refs_.children_of(id), std::move(file)}};
}

/// To a peer on the buffer's own machine.
void Buffers::answer_with_descriptor(Requester requester, const Answer& answer, RefId id,
                                     std::optional<std::uint64_t> new_bytes) {
  if (const std::optional<std::size_t> agent = agent_of(requester.peer)) {
    const bool may_spill = new_bytes && !spill_folder_.empty();
    agents_->send(*agent, to_agent::WithBuffer{requester.peer, answer, id, new_bytes,
                                               may_spill ? agents_->transit_folder() : ""});
    return;
  }
  if (new_bytes) pool_.allocate(id, *new_bytes, spill_folder_);
  std::vector<Fd> fds;
  fds.push_back(pool_.descriptor_of(id));
  send_(requester.peer, answer, std::move(fds));
}

void Buffers::answer_waiters(RefId id, const std::optional<answer::Refused>& refusal) {
  while (const auto waiter = waiters_.extract(id)) {
    const Requester requester = waiter.mapped();
    send_(requester.peer,
          refusal ? Answer{requester.request_id, *refusal}
                  : opened(requester, id, agents_->transit_file(id)),
          {});
  }
}

}  // namespace corral::detail
