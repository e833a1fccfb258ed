#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace corral::detail {

/// SplitMix64 (Steele, Lea and Flood 2014). Unlike <random>'s distributions it gives the same draws
/// with every standard library, which a stored study relies on.
class Random {
 public:
  explicit Random(std::uint64_t seed) : state_(seed) {}

  /// An independent stream that depends only on this one's state and on `key`.
  Random branch(std::uint64_t key) const {
    return Random(Random(Random(state_).next() ^ key).next());
  }

  Random branch(std::string_view key) const {
    Random stream = *this;
    for (const char letter : key) stream = stream.branch(static_cast<unsigned char>(letter));
    return stream;
  }

  std::uint64_t next() {
    std::uint64_t mixed = state_ += 0x9e3779b97f4a7c15U;
    mixed = (mixed ^ (mixed >> 30U)) * 0xbf58476d1ce4e5b9U;
    mixed = (mixed ^ (mixed >> 27U)) * 0x94d049bb133111ebU;
    return mixed ^ (mixed >> 31U);
  }

  /// In [0, 1).
  double unit() { return static_cast<double>(next() >> 11U) * 0x1p-53; }

  /// In [0, count).
  std::size_t index(std::size_t count) { return next() % count; }

 private:
  std::uint64_t state_;
};

}  // namespace corral::detail
