#include "corral/detail/reference.h"

#include <fcntl.h>

#include "actors/driver.h"
#include "actors/peer/endpoint.h"
#include "runtime/error.h"
#include "runtime/shared_memory.h"

namespace corral::detail {
namespace {

/// Unmaps before it releases, since a released buffer may be written again.
struct HeldMapping {
  HeldMapping(Ref held, const Fd& memory, std::size_t size_bytes)
      : buffer(std::move(held)), mapping(memory, size_bytes, Mapping::Access::copy_on_write) {}

  Ref buffer;
  Mapping mapping;
};

void require_descriptor(const Fd& memory) {
  if (!memory) throw Error("this process is out of file descriptors; raise 'ulimit -n'");
}

std::pair<SharedBytes, Attachments> open(const Ref& buffer) {
  Fd memory;
  Endpoint& endpoint = buffer->endpoint();
  const auto opened = endpoint.head().ask<answer::Opened>(request::Open{buffer->id()}, &memory);
  Attachments children = adopt(endpoint, opened.children);
  if (!opened.file.empty()) {
    memory = Fd::checked(::open(opened.file.c_str(), O_RDONLY | O_CLOEXEC),
                         "cannot read " + opened.file.string());
  }
  require_descriptor(memory);
  const auto held = std::make_shared<const HeldMapping>(buffer, memory, opened.size_bytes);
  return {SharedBytes(held->mapping.bytes(), held), std::move(children)};
}

/// A store that is full of this process's own arguments holds it back, as a full window does.
RefId allocate(Endpoint& endpoint, std::size_t size_bytes, Fd& memory) {
  constexpr Seconds kTimeout{30};
  const auto ask = [&] {
    return endpoint.head().ask<answer::Created>(request::Allocate{size_bytes}, &memory).ref;
  };
  while (true) {
    try {
      return ask();
    } catch (const MachineFault&) {
      throw;
    } catch (const Error&) {
      // Another thread may have finished the last such call since the refusal, and so made room.
      if (!endpoint.finish_a_call_with_refs(deadline_after(kTimeout))) return ask();
    }
  }
}

Ref pack_measured(Endpoint& endpoint, std::size_t size_bytes, const Encoder& encode) {
  Attachments children;
  const auto [buffer, fill] = create_buffer(endpoint, size_bytes);
  fill([&](std::span<std::byte> bytes) {
    Sink sink(bytes);
    Writer writer(sink);
    encode(writer);
    if (sink.size() != size_bytes) throw Error("a value changed while it was being sent");
    children = std::move(sink.attachments());
  });
  if (!children.empty())
    endpoint.head().tell(request::Seal{buffer->id(), ids_of(endpoint, children)});
  return buffer;
}

}  // namespace

Reference::~Reference() { endpoint_->release(id_); }

const Reference& require(const Ref& ref, std::string_view what) {
  if (!ref)
    throw InvalidInput("this " + std::string(what) +
                       " is empty: it was never assigned, or has been moved from");
  return *ref;
}

Payload pack(Endpoint& endpoint, const Encoder& encode) {
  Sink sink(Payload::kMostInlineBytes);
  Writer writer(sink);
  encode(writer);
  if (sink.overflowed()) return {.refs = {pack_measured(endpoint, sink.size(), encode)}};
  return {sink.take_bytes(), std::move(sink.attachments())};
}

Ref pack_shared(Endpoint& endpoint, const Encoder& encode) {
  Sink counter(0);
  Writer writer(counter);
  encode(writer);
  return pack_measured(endpoint, counter.size(), encode);
}

Document unpack(const Payload& payload) {
  if (!payload.bytes.empty() || payload.refs.empty())
    return Document(bytes_of(payload.bytes), payload.refs);
  return unpack_shared(std::static_pointer_cast<Reference>(payload.refs[0]));
}

Document unpack_shared(const Ref& buffer) {
  auto [bytes, children] = open(buffer);
  return Document(bytes.span(), std::move(children), bytes.owner());
}

BlankBuffer create_buffer(Endpoint& endpoint, std::size_t size_bytes) {
  const auto memory = std::make_shared<Fd>();
  const RefId id = allocate(endpoint, size_bytes, *memory);
  const Ref buffer = std::make_shared<Reference>(endpoint.shared_from_this(), id);
  require_descriptor(*memory);
  // The function holds the buffer too, or that could be recycled while it is being written.
  return {buffer, [buffer, memory, size_bytes](const FillBytes& write) {
            write(map_for_filling(*memory, size_bytes)->bytes().first(size_bytes));
          }};
}

std::optional<std::vector<std::uint64_t>> write_from_its_node(const Ref& buffer,
                                                              const std::filesystem::path& folder,
                                                              std::vector<BufferSlice> files) {
  AnswerBody body = buffer->endpoint().head().exchange(
      request::WriteFiles{buffer->id(), folder, std::move(files)});
  auto* written = std::get_if<answer::Written>(&body);
  return written == nullptr ? std::nullopt : std::optional(std::move(written->checksums));
}

SharedBytes map_buffer(const Ref& buffer) { return open(buffer).first; }

void require_readable(const Ref& buffer) {
  buffer->endpoint().head().ask<answer::Done>(request::Check{buffer->id()});
}

Attachments adopt(Endpoint& endpoint, const std::vector<std::uint64_t>& ids) {
  Attachments refs;
  for (const RefId id : ids)
    refs.push_back(std::make_shared<Reference>(endpoint.shared_from_this(), id));
  return refs;
}

std::vector<std::uint64_t> ids_of(const Endpoint& endpoint, const Attachments& refs) {
  constexpr std::size_t kMostRefs = 10000;  // Their ids must fit in one control message.
  if (refs.size() > kMostRefs)
    throw InvalidInput("one value may hold at most 10,000 handles and objects; split it");
  std::vector<RefId> ids;
  for (const auto& attachment : refs) {
    const Reference& ref = *std::static_pointer_cast<Reference>(attachment);
    if (&ref.endpoint() != &endpoint)
      throw InvalidInput("a handle or object of one Cluster cannot be sent to another");
    ids.push_back(ref.id());
  }
  return ids;
}

}  // namespace corral::detail
