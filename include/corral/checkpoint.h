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

/// Whether a checkpoint entry is common to all ranks, or differs between them.
enum class Scope : std::uint8_t {
  shared,    ///< The same on every rank. Rank 0's is stored, and every rank gets it back.
  per_rank,  ///< Each rank stores its own and gets its own back.
};

namespace detail {

/// One rank's entries, side by side in one shared buffer.
struct CheckpointPart {
  using Entry = BufferSlice;  ///< Its path is relative to the checkpoint's folder on disk.

  std::vector<Entry> entries;
  Ref buffer;  ///< Empty if there are no entries.
};

/// A whole checkpoint in memory: one part for each rank that saved it.
using CheckpointParts = std::vector<CheckpointPart>;

using FillEntry = std::function<void(const std::string& path, std::span<std::byte>)>;

/// A part whose buffer has yet to be written.
struct BlankPart {
  CheckpointPart part;

  /// Calls the given function for each entry. Call it once, on any thread.
  std::function<void(const FillEntry&)> fill;
};

/// Lays `entries` out in a new shared buffer.
BlankPart make_part(std::vector<CheckpointPart::Entry> entries, Endpoint& endpoint);

/// An entry that has been put, and not yet copied.
struct PendingEntry {
  std::size_t size_bytes = 0;
  FillBytes fill;

  /// Copies what `fill` will read, within the GPU or within the host, so that the trial may train
  /// on and another thread may call `fill`. Null if that cannot be done.
  std::function<void()> snapshot{};
  std::size_t gpu_bytes = 0;  ///< How much of it is on a GPU.
};

/// The rank whose part holds the entry at `path`. Nothing if no entry can have that path.
std::optional<std::size_t> rank_storing(std::string_view path);

class RawCheckpoint;

}  // namespace detail

/// A trial's state at one iteration, as named entries. corral passes an empty one to
/// `Trainable::save` and a filled one to `Trainable::load`, or to the functions given to
/// `Trial::track`. It is valid only during that call. `get` and `contains` see only restored
/// entries, not those just put.
///
/// A name is a relative path with no "." or ".." in it, and does not start with "ranks/" or
/// "manifest.json".
class Checkpoint {
 public:
  /// Stores a copy of `value`. T is anything that an actor's method could take, except handles and
  /// objects. Throws InvalidInput if the name is invalid or has been put already.
  template <class T>
  void put(const std::string& name, const T& value, Scope scope = Scope::shared) {
    if (stores(scope)) put_bytes(name + ".msgpack", detail::encode(value), scope);
  }

  /// Returns the entry that `put` stored. Throws Error if it is not a T, or, listing the entries,
  /// if there is none of this name.
  template <class T>
  T get(const std::string& name) const {
    return detail::Document(raw(name + ".msgpack").span()).root_of_checkpoint().read<T>();
  }

  /// Stores every regular file below `folder`. The files are read later, so they must not change
  /// until `Trial::report` returns.
  void put_folder(const std::string& name, const std::filesystem::path& folder,
                  Scope scope = Scope::shared);

  /// Writes the files that `put_folder` stored into `folder`, replacing files of the same names.
  /// Throws Error if there is no such entry, or if a file cannot be written.
  void get_folder(const std::string& name, const std::filesystem::path& folder) const;

  /// Whether the restored checkpoint has a value or a folder of this name.
  bool contains(const std::string& name) const;

 private:
  friend class Trial;
  friend class detail::RawCheckpoint;

  explicit Checkpoint(int rank) : rank_(rank) {}

  /// Does `state = get<T>(name)`, unless T's Codec has a `restore` that updates `state` in place.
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
  void put_raw(const std::string& path, Scope scope, detail::PendingEntry entry);
  const SharedBytes& raw(const std::string& path) const;

  int rank_;
  std::map<std::string, detail::PendingEntry> pending_;
  std::map<std::string, SharedBytes> loaded_;
  detail::CheckpointParts parts_;
};

namespace detail {

/// A Checkpoint as bytes, for corral's own layers.
class RawCheckpoint {
 public:
  static Checkpoint create(int rank) { return Checkpoint(rank); }

  /// Maps the shared entries and `rank`'s own. If there are more ranks than saved the checkpoint, a
  /// rank gets the entries of its number modulo the number that saved.
  static Checkpoint open(const CheckpointParts& parts, int rank);

  static void put(Checkpoint& checkpoint, const std::string& path, Scope scope,
                  PendingEntry entry) {
    checkpoint.put_raw(path, scope, std::move(entry));
  }

  /// Takes out all that has been put, by its path in the checkpoint's folder.
  static std::map<std::string, PendingEntry> take_pending(Checkpoint& checkpoint) {
    return std::move(checkpoint.pending_);
  }

  static const SharedBytes& get(const Checkpoint& checkpoint, const std::string& path) {
    return checkpoint.raw(path);
  }

  /// The checkpoint as each of the ranks that saved it would open it, for state that is sharded.
  static std::vector<Checkpoint> of_all_ranks(const Checkpoint& checkpoint);
};

}  // namespace detail
}  // namespace corral
