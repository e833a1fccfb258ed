#include "corral/runtime/wire/reader.h"

#include <msgpack/null_visitor.hpp>
#include <msgpack/unpack.hpp>
#include <utility>

#include <fmt/core.h>

namespace corral {
namespace {

using Type = msgpack::type::object_type;

const msgpack::object& object_at(const void* node) {
  return *static_cast<const msgpack::object*>(node);
}

const msgpack::object& expect(const void* node, Type type, std::string_view wanted) {
  if (object_at(node).type != type) throw DecodeError(fmt::format("expected {}", wanted));
  return object_at(node);
}

/// Walks a message without building it. The tree builder allocates for every *declared* item, so
/// it is given only messages whose items are all there.
// NOLINTBEGIN(bugprone-derived-method-shadowing-base-method): msgpack-cxx dispatches statically.
struct DepthCheck : msgpack::null_visitor {
  std::size_t depth = 0;

  bool start_array(std::uint32_t /*count*/) {
    if (++depth > detail::kMaxDepth) {
      throw DecodeError(fmt::format("a value is nested more than {} deep", detail::kMaxDepth));
    }
    return true;
  }
  bool end_array() {
    --depth;
    return true;
  }
  static bool start_map(std::uint32_t /*count*/) { return false; }  // A Writer makes none.
  static bool visit_ext(const char* /*bytes*/, std::uint32_t /*size*/) { return false; }
};
// NOLINTEND(bugprone-derived-method-shadowing-base-method)

}  // namespace

struct detail::Document::Tree {
  static constexpr std::size_t kChunkBytes = 512;
  msgpack::zone zone{kChunkBytes};
  msgpack::object root;
};

detail::Document::Document(std::span<const std::byte> bytes, Attachments attachments,
                           std::shared_ptr<const void> owner)
    : tree_(std::make_unique<Tree>()),
      attachments_(std::move(attachments)),
      owner_(std::move(owner)) {
  const auto* data = reinterpret_cast<const char*>(bytes.data());
  DepthCheck check;
  std::size_t parsed = 0;
  if (!msgpack::parse(data, bytes.size(), parsed, check) || parsed != bytes.size()) {
    throw DecodeError("the message is not one whole MessagePack value");
  }
  const auto in_place = [](Type, std::size_t, void*) { return true; };
  tree_->root = msgpack::unpack(tree_->zone, data, bytes.size(), in_place);
}

detail::Document::~Document() = default;

Reader detail::Document::root() const { return {*this, &tree_->root}; }

bool Reader::is_nil() const { return object_at(node_).is_nil(); }

bool Reader::boolean() const { return expect(node_, Type::BOOLEAN, "true or false").via.boolean; }

std::int64_t Reader::integer() const {
  if (object_at(node_).type == Type::NEGATIVE_INTEGER) return object_at(node_).via.i64;
  const std::uint64_t number = unsigned_integer();
  if (!std::in_range<std::int64_t>(number)) throw DecodeError("an integer is out of range");
  return static_cast<std::int64_t>(number);
}

std::uint64_t Reader::unsigned_integer() const {
  return expect(node_, Type::POSITIVE_INTEGER, "an integer").via.u64;
}

double Reader::floating() const { return expect(node_, Type::FLOAT64, "a float").via.f64; }

std::string_view Reader::text() const {
  const msgpack::object_str& text = expect(node_, Type::STR, "text").via.str;
  return {text.ptr, text.size};
}

std::size_t Reader::size() const { return expect(node_, Type::ARRAY, "an array").via.array.size; }

Reader Reader::operator[](std::size_t index) const {
  if (index >= size()) throw DecodeError(fmt::format("expected more than {} items", size()));
  return {*document_, object_at(node_).via.array.ptr + index};
}

void Reader::expect_size(std::size_t count) const {
  if (size() != count) throw DecodeError(fmt::format("expected {} items, not {}", count, size()));
}

std::span<const std::byte> Reader::blob() const {
  const msgpack::object_bin& blob = expect((*this)[1].node_, Type::BIN, "bytes").via.bin;
  return {reinterpret_cast<const std::byte*>(blob.ptr), blob.size};
}

SharedBytes Reader::shared_blob() const {
  const std::span<const std::byte> bytes = blob();
  const bool aligned = reinterpret_cast<std::uintptr_t>(bytes.data()) % detail::kBlobAlignment == 0;
  if (document_->owner_ && aligned) return {bytes, document_->owner_};
  return SharedBytes(std::vector<std::byte>(bytes.begin(), bytes.end()));
}

const std::shared_ptr<detail::Attachment>& Reader::attachment() const {
  const std::uint64_t index = unsigned_integer();
  if (index >= document_->attachments_.size()) throw DecodeError("a handle or object is missing");
  return document_->attachments_[index];
}

}  // namespace corral
