#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <utility>

#include "corral/detail/reference.h"

namespace corral::detail {

/// The duty to answer one call. Only the first answer counts, and if there is none by destruction
/// the caller gets an error.
class Responder {
 public:
  Responder(std::shared_ptr<Endpoint> endpoint, std::string sender, std::uint64_t caller,
            std::uint64_t call)
      : endpoint_(std::move(endpoint)), sender_(std::move(sender)), caller_(caller), call_(call) {}
  Responder(const Responder&) = delete;
  Responder& operator=(const Responder&) = delete;
  ~Responder();

  void succeed(const Encoder& encode);
  void succeed(Payload result);
  void fail(std::string message);

 private:
  std::shared_ptr<Endpoint> endpoint_;
  std::string sender_;
  std::uint64_t caller_;
  std::uint64_t call_;
  bool answered_ = false;
};

/// A method that takes this as its first parameter may answer later, after it has returned.
template <class T>
class Reply {
 public:
  explicit Reply(std::shared_ptr<Responder> responder) : responder_(std::move(responder)) {}

  void send(const T& value) const {
    responder_->succeed([&](Writer& writer) { writer.write(value); });
  }

 private:
  std::shared_ptr<Responder> responder_;
};

}  // namespace corral::detail
