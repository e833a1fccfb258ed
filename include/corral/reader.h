#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>

#include "corral/error.h"
#include "corral/shared_array.h"
#include "corral/writer.h"

namespace corral {

/// Bytes that are not MessagePack, exceed a limit, or do not hold the type that was asked for.
class DecodeError : public Error {
 public:
  using Error::Error;
};

namespace detail {
class Document;
}

/// One value of a parsed message. Every accessor throws DecodeError on a mismatch.
class Reader {
 public:
  template <class T>
  T read() const {
    return Codec<T>::read(*this);
  }

  bool is_nil() const;
  bool boolean() const;
  std::int64_t integer() const;
  std::uint64_t unsigned_integer() const;
  double floating() const;
  std::string_view text() const;

  /// The number of items of an array, and one of them.
  std::size_t size() const;
  Reader operator[](std::size_t index) const;
  void expect_size(std::size_t count) const;

  /// Valid only until the Codec returns.
  std::span<const std::byte> blob() const;

  /// An aligned blob that may be kept. It is a view, not a copy, if the message is in shared
  /// memory.
  SharedBytes shared_blob() const;

  const std::shared_ptr<detail::Attachment>& attachment() const;

  /// Whether the value comes from a checkpoint, and not from a call or an object.
  bool is_checkpoint() const;

 private:
  friend class detail::Document;
  Reader(const detail::Document& document, const void* node) : document_(&document), node_(node) {}

  const detail::Document* document_;
  const void* node_;
};

namespace detail {

inline constexpr std::size_t kMaxDepth = 128;

/// A parsed message. It points into `bytes`, which must outlive it.
class Document {
 public:
  /// `owner`, if given, keeps `bytes` alive, and lets blobs be views.
  explicit Document(std::span<const std::byte> bytes, Attachments attachments = {},
                    std::shared_ptr<const void> owner = nullptr);
  Document(const Document&) = delete;
  Document& operator=(const Document&) = delete;
  ~Document();

  Reader root() const;

  /// The same, for a message that is an entry of a checkpoint.
  Reader root_of_checkpoint();

 private:
  friend class corral::Reader;
  struct Tree;

  std::unique_ptr<Tree> tree_;
  Attachments attachments_;
  std::shared_ptr<const void> owner_;
  bool is_checkpoint_ = false;
};

}  // namespace detail
}  // namespace corral
