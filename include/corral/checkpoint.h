#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "corral/detail/reference.h"

namespace corral {

/// Whose state an entry is.
enum class Scope : std::uint8_t {
  shared,    ///< The same on every rank. Rank 0's is stored, and every rank gets it back.
  per_rank,  ///< Each rank stores its own and gets its own back.
};

namespace detail {

/// One rank's entries, side by side in one shared buffer.
struct CheckpointPart {
  struct Entry {
    std::string path;  ///< Its place in the checkpoint's folder on disk.
    std::uint64_t offset = 0;
    std::uint64_t size_bytes = 0;
  };

  std::vector<Entry> entries;
  Ref buffer;  ///< Empty if there are no entries.
};

/// By rank.
using CheckpointParts = std::vector<CheckpointPart>;

using FillEntry = std::function<void(const std::string& path, std::span<std::byte>)>;

/// Lays `entries` out in a new shared buffer, and has `fill` write each.
CheckpointPart make_part(std::vector<CheckpointPart::Entry> entries, Endpoint& endpoint,
                         const FillEntry& fill);

/// The rank whose part holds the entry at `path`. Nothing if no entry can have that path.
std::optional<std::size_t> rank_storing(std::string_view path);

class RawCheckpoint;

}  // namespace detail

/// A trial's state at one iteration, as named entries. A name is a relative path.
class Checkpoint {
 public:
  /// T is anything that an actor's method could take, except handles and objects.
  template <class T>
  void put(const std::string& name, const T& value, Scope scope = Scope::shared) {
    if (stores(scope)) put_bytes(name + ".msgpack", detail::encode(value), scope);
  }

  /// Throws Error, listing the entries, if there is none of this name.
  template <class T>
  T get(const std::string& name) const {
    return detail::Document(raw(name + ".msgpack").span()).root_of_checkpoint().read<T>();
  }

  /// Stores every file below `folder`, which must not change until `report` returns.
  void put_folder(const std::string& name, const std::filesystem::path& folder,
                  Scope scope = Scope::shared);

  /// Writes the files back, into `folder`.
  void get_folder(const std::string& name, const std::filesystem::path& folder) const;

  bool contains(const std::string& name) const;

 private:
  friend class Trial;
  friend class detail::RawCheckpoint;
  using Fill = std::function<void(std::span<std::byte>)>;

  struct Pending {
    std::size_t size_bytes;
    Fill fill;
  };

  explicit Checkpoint(int rank) : rank_(rank) {}

  /// As `state = get<T>(name)`, unless T's Codec knows better what to keep of `state`.
  template <class T>
  void restore(const std::string& name, T& state) const {
    if constexpr (requires(Reader reader) { Codec<T>::restore(reader, state); }) {
      Codec<T>::restore(detail::Document(raw(name + ".msgpack").span()).root_of_checkpoint(),
                        state);
    } else {
      state = get<T>(name);
    }
  }

  bool stores(Scope scope) const { return scope == Scope::per_rank || rank_ == 0; }
  void put_bytes(const std::string& path, std::string bytes, Scope scope);
  void put_raw(const std::string& path, Scope scope, Pending entry);
  const SharedBytes& raw(const std::string& path) const;

  int rank_;
  std::map<std::string, Pending> pending_;
  std::map<std::string, SharedBytes> loaded_;
  detail::CheckpointParts parts_;
};

namespace detail {

/// A Checkpoint as bytes, for corral's own layers.
class RawCheckpoint {
 public:
  static Checkpoint create(int rank) { return Checkpoint(rank); }

  /// Maps the shared entries and `rank`'s own. With more ranks than saved it, they are dealt round.
  static Checkpoint open(const CheckpointParts& parts, int rank);

  /// Copies every entry, once, into a shared buffer.
  static CheckpointPart seal(const Checkpoint& checkpoint, Endpoint& endpoint);

  /// `fill` is called by `seal`.
  static void put(Checkpoint& checkpoint, const std::string& path, Scope scope,
                  std::size_t size_bytes, Checkpoint::Fill fill) {
    checkpoint.put_raw(path, scope, {size_bytes, std::move(fill)});
  }

  static const SharedBytes& get(const Checkpoint& checkpoint, const std::string& path) {
    return checkpoint.raw(path);
  }

  /// The checkpoint as each of the ranks that saved it would open it, for state that is sharded.
  static std::vector<Checkpoint> of_all_ranks(const Checkpoint& checkpoint);
};

}  // namespace detail
}  // namespace corral
