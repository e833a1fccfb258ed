#pragma once

#include <span>

#include "corral/cluster.h"

namespace corral::detail {

/// Lets actors call an object that lives in the driver. A cluster serves one at a time.
class Service {
 public:
  template <class T>
  Service(const Cluster& cluster, T& object) : Service(cluster, &object, TableOf<T>::kInvokers) {}

  template <class T>
  Handle<T> handle() const {
    return Access::make<Handle<T>>(group_, 0);
  }

  /// Runs the next call, on this thread. If there is none, first waits until one comes,
  /// a future of this process becomes ready, a group changes, or the timeout passes. True if it ran
  /// one.
  bool poll(Duration timeout) const;

  /// Whether a call of this process has completed, or a group has changed, since the last time.
  bool take_changes() const;

  /// Ends the current or the next wait in `poll`. Any thread may call it.
  void wake() const;

 private:
  Service(const Cluster& cluster, void* object, std::span<const Invoker> methods);

  void* object_;
  std::span<const Invoker> methods_;
  Ref group_;
};

}  // namespace corral::detail
