#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "corral/codec.h"

namespace corral::detail {

class Endpoint;

/// This process's hold on a group or a buffer. Destruction releases it, from any thread.
class Reference final : public Attachment {
 public:
  /// Takes over a hold that the head has already counted.
  Reference(std::shared_ptr<Endpoint> endpoint, std::uint64_t id)
      : endpoint_(std::move(endpoint)), id_(id) {}
  Reference(const Reference&) = delete;
  Reference& operator=(const Reference&) = delete;
  ~Reference() override;

  Endpoint& endpoint() const { return *endpoint_; }
  std::uint64_t id() const { return id_; }

 private:
  std::shared_ptr<Endpoint> endpoint_;
  std::uint64_t id_;
};

using Ref = std::shared_ptr<Reference>;

/// Throws InvalidInput if `ref` is empty. `what` names it in the message.
const Reference& require(const Ref& ref, std::string_view what);

/// An encoded value, and what it keeps alive.
struct Payload {
  /// Larger values travel in a shared buffer.
  static constexpr std::size_t kMostInlineBytes = std::size_t{64} << 10U;

  std::string bytes;  ///< Empty if the value is in the buffer `refs[0]`.
  Attachments refs;
};

using Encoder = std::function<void(Writer&)>;

Payload pack(Endpoint& endpoint, const Encoder& encode);

/// Encodes straight into a new shared buffer.
Ref pack_shared(Endpoint& endpoint, const Encoder& encode);

/// The result may point into `payload`.
Document unpack(const Payload& payload);
Document unpack_shared(const Ref& buffer);

using FillBytes = std::function<void(std::span<std::byte>)>;

/// A new shared buffer of raw bytes.
struct BlankBuffer {
  Ref buffer;

  /// Maps it for the given function to write. Call it once, on any thread, before anyone reads.
  std::function<void(const FillBytes&)> fill;
};

BlankBuffer create_buffer(Endpoint& endpoint, std::size_t size_bytes);

/// Part of a buffer, and the relative path of the file that it is stored in.
struct BufferSlice {
  std::string path;
  std::uint64_t offset = 0;
  std::uint64_t size_bytes = 0;
};

/// Maps it, without a copy. The view keeps the buffer from being recycled.
SharedBytes map_buffer(const Ref& buffer);

/// Throws ObjectLost, as `map_buffer` would, if it went with its node.
void require_readable(const Ref& buffer);

Attachments adopt(Endpoint& endpoint, const std::vector<std::uint64_t>& ids);

/// Throws InvalidInput if any of `refs` belongs to another cluster than `endpoint`'s.
std::vector<std::uint64_t> ids_of(const Endpoint& endpoint, const Attachments& refs);

}  // namespace corral::detail

template <>
struct corral::Codec<corral::detail::Ref> {
  static void write(Writer& writer, const detail::Ref& ref) {
    if (ref) {
      writer.attach(ref);
    } else {
      writer.nil();
    }
  }
  static detail::Ref read(const Reader& reader) {
    return reader.is_nil() ? nullptr
                           : std::static_pointer_cast<detail::Reference>(reader.attachment());
  }
};
