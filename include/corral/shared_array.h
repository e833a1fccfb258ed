#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <type_traits>
#include <utility>
#include <vector>

namespace corral {

/// An immutable array that shares its memory with its copies. One that was read from an object or
/// from a large call is a view of shared memory, and keeps that memory alive.
template <class T>
  requires std::is_trivially_copyable_v<T>
class SharedArray {
 public:
  SharedArray() = default;

  explicit SharedArray(std::vector<T> items) {
    auto owned = std::make_shared<const std::vector<T>>(std::move(items));
    items_ = *owned;
    owner_ = std::move(owned);
  }

  /// Views `items`, which must stay valid and unchanged while `owner` lives.
  SharedArray(std::span<const T> items, std::shared_ptr<const void> owner)
      : items_(items), owner_(std::move(owner)) {}

  const T* data() const { return items_.data(); }
  std::size_t size() const { return items_.size(); }
  bool empty() const { return items_.empty(); }
  const T& operator[](std::size_t index) const { return items_[index]; }
  auto begin() const { return items_.begin(); }
  auto end() const { return items_.end(); }
  std::span<const T> span() const { return items_; }
  const std::shared_ptr<const void>& owner() const { return owner_; }

 private:
  std::span<const T> items_;
  std::shared_ptr<const void> owner_;
};

using SharedBytes = SharedArray<std::byte>;

}  // namespace corral
