#pragma once

#include <utility>

#include "corral/future.h"

namespace corral {

/// An immutable value in shared memory, made by `Cluster::put`. Sending one sends only its name. It
/// is freed when the last process that holds it lets go or dies.
template <class T>
class Object {
 public:
  Object() = default;

  /// Decodes the value. SharedArrays and CPU tensors in it are views of the shared memory.
  T get() const {
    detail::require(ref_, "Object");
    return detail::unpack_shared(ref_).root().template read<T>();
  }

 private:
  friend struct detail::Access;
  friend struct Codec<Object>;
  explicit Object(detail::Ref ref) : ref_(std::move(ref)) {}

  detail::Ref ref_;
};

template <class T>
struct Codec<Object<T>> {
  static void write(Writer& writer, const Object<T>& object) { writer.write(object.ref_); }
  static Object<T> read(const Reader& reader) { return Object<T>(reader.read<detail::Ref>()); }
};

}  // namespace corral
