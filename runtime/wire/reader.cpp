#include "corral/reader.h"

#include <array>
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

/// Builds a tree whose text and bytes point into the message. msgpack-cxx's own builder allocates
/// for every *declared* item, so five bytes could ask it for gigabytes.
// NOLINTBEGIN(bugprone-derived-method-shadowing-base-method): msgpack-cxx dispatches statically.
class TreeBuilder : public msgpack::null_visitor {
 public:
  TreeBuilder(msgpack::zone& zone, msgpack::object& root, std::size_t message_bytes)
      : zone_(zone), most_items_(message_bytes) {
    next_[0] = &root;
  }

  bool visit_nil() { return put(Type::NIL, {}); }
  bool visit_boolean(bool flag) { return put(Type::BOOLEAN, {.boolean = flag}); }
  bool visit_positive_integer(std::uint64_t number) {
    return put(Type::POSITIVE_INTEGER, {.u64 = number});
  }
  bool visit_negative_integer(std::int64_t number) {
    return put(number < 0 ? Type::NEGATIVE_INTEGER : Type::POSITIVE_INTEGER, {.i64 = number});
  }
  bool visit_float64(double number) { return put(Type::FLOAT64, {.f64 = number}); }
  bool visit_str(const char* text, std::uint32_t size) {
    return put(Type::STR, {.str = {size, text}});
  }
  bool visit_bin(const char* bytes, std::uint32_t size) {
    return put(Type::BIN, {.bin = {size, bytes}});
  }

  bool start_array(std::uint32_t count) {
    if (depth_ == detail::kMaxDepth)
      throw DecodeError(fmt::format("a value is nested more than {} deep", detail::kMaxDepth));
    if (count > most_items_) return false;  // Each takes a byte at least.
    most_items_ -= count;
    auto* const items =
        static_cast<msgpack::object*>(zone_.allocate_align(count * sizeof(msgpack::object)));
    put(Type::ARRAY, {.array = {count, items}});
    next_[++depth_] = items;
    return true;
  }
  bool end_array() {
    --depth_;
    return true;
  }

  // A Writer makes none of these.
  static bool visit_float32(float /*number*/) { return false; }
  static bool start_map(std::uint32_t /*count*/) { return false; }
  static bool visit_ext(const char* /*bytes*/, std::uint32_t /*size*/) { return false; }

 private:
  bool put(Type type, msgpack::object::union_type value) {
    msgpack::object& object = *next_[depth_]++;
    object.type = type;
    object.via = value;
    return true;
  }

  msgpack::zone& zone_;
  std::size_t most_items_;
  std::size_t depth_ = 0;
  std::array<msgpack::object*, detail::kMaxDepth + 1> next_;  ///< At each depth.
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
  TreeBuilder builder(tree_->zone, tree_->root, bytes.size());
  std::size_t parsed = 0;
  if (!msgpack::parse(data, bytes.size(), parsed, builder) || parsed != bytes.size()) {
    throw DecodeError("the message is not one whole MessagePack value");
  }
}

detail::Document::~Document() = default;

Reader detail::Document::root_of_checkpoint() {
  is_checkpoint_ = true;
  return root();
}

Reader detail::Document::root() const { return {*this, &tree_->root}; }

bool Reader::is_checkpoint() const { return document_->is_checkpoint_; }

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
