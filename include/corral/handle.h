#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "corral/detail/actor_type.h"
#include "corral/future.h"

namespace corral {
namespace detail {

struct MethodName {
  std::string_view actor;
  std::string_view method;
  std::uint32_t index;
};

Call submit(const Ref& group, int rank, const MethodName& method, Payload arguments);

/// What handles and groups have in common: a hold on a group of processes, whatever its type.
class GroupHold {
 public:
  GroupHold() = default;

  /// False if it is empty.
  explicit operator bool() const { return ref_ != nullptr; }

  /// Why it has no resources yet. Empty once it has.
  std::string waiting_for() const;

  /// The GPUs that it has, as nvidia-smi numbers them. Empty while it waits.
  std::vector<int> gpus() const;

  /// Ends all of the group: each rank has 5 seconds to finish its current call and run its
  /// destructor. Pending calls fail. Returns when its processes are gone and its GPUs are free,
  /// or at once if the caller is one of them.
  void stop() const;

  /// As `stop`, with no time to finish.
  void kill() const;

 protected:
  explicit GroupHold(Ref ref) : ref_(std::move(ref)) {}

  template <class T, auto Method>
  static MethodName name_of() {
    constexpr std::uint32_t index = TableOf<T>::template index_of<Method>();
    return {TableOf<T>::kName, TableOf<T>::kMethodNames[index], index};
  }

  template <auto Method, class... Args>
  Payload pack_arguments(const Args&... args) const {
    return pack(require(ref_, "handle").endpoint(), [&](Writer& writer) {
      write_arguments(writer, std::type_identity<typename SignatureOf<Method>::Arguments>(),
                      args...);
    });
  }

  const Ref& ref() const { return ref_; }

 private:
  friend struct Access;

  Ref ref_;
};

template <auto Method>
using FutureOf = Future<typename SignatureOf<Method>::Result>;

}  // namespace detail

/// Calls one actor. It can be copied, and sent to other actors, which then call it directly. An
/// actor that has no name stops when its last handle anywhere is gone and its calls are done.
template <class T>
class Handle : public detail::GroupHold {
 public:
  Handle() = default;

  /// Starts a call. One process's calls to one actor run in order, each at most once. This blocks
  /// only while 1,024 earlier ones are unanswered.
  template <auto Method, class... Args>
  detail::FutureOf<Method> call(const Args&... args) const {
    return detail::Access::make<detail::FutureOf<Method>>(
        detail::submit(ref(), rank_, name_of<T, Method>(), pack_arguments<Method>(args...)));
  }

 private:
  friend struct detail::Access;
  friend struct Codec<Handle>;
  Handle(detail::Ref group, int rank) : GroupHold(std::move(group)), rank_(rank) {}

  int rank_ = 0;
};

/// Actors of one type that are placed together, and that live, die and restart together.
template <class T>
class Group : public detail::GroupHold {
 public:
  Group() = default;

  int size() const { return size_; }

  Handle<T> operator[](int rank) const {
    if (rank < 0 || rank >= size_) {
      throw InvalidInput("a group of " + std::to_string(size_) + " has no rank " +
                         std::to_string(rank));
    }
    return detail::Access::make<Handle<T>>(ref(), rank);
  }

  /// Calls every rank, with arguments that are encoded once. `gather` collects the results.
  template <auto Method, class... Args>
  std::vector<detail::FutureOf<Method>> call_all(const Args&... args) const {
    const detail::Payload arguments = pack_arguments<Method>(args...);
    std::vector<detail::FutureOf<Method>> futures;
    futures.reserve(size_);
    for (int rank = 0; rank < size_; ++rank) {
      futures.push_back(detail::Access::make<detail::FutureOf<Method>>(
          detail::submit(ref(), rank, name_of<T, Method>(), arguments)));
    }
    return futures;
  }

 private:
  friend struct detail::Access;
  friend struct Codec<Group>;
  Group(detail::Ref group, int size) : GroupHold(std::move(group)), size_(size) {}

  int size_ = 0;
};

template <class T>
struct Codec<Handle<T>> {
  static void write(Writer& writer, const Handle<T>& handle) {
    writer.write_array(handle.ref(), handle.rank_);
  }
  static Handle<T> read(const Reader& reader) {
    return {reader[0].read<detail::Ref>(), reader[1].read<int>()};
  }
};

template <class T>
struct Codec<Group<T>> {
  static void write(Writer& writer, const Group<T>& group) {
    writer.write_array(group.ref(), group.size_);
  }
  static Group<T> read(const Reader& reader) {
    return {reader[0].read<detail::Ref>(), reader[1].read<int>()};
  }
};

}  // namespace corral
