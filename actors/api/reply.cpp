#include "corral/detail/reply.h"

#include "actors/peer/endpoint.h"

namespace corral::detail {

Responder::~Responder() {
  try {
    if (!answered_) fail("the call was dropped without an answer");
  } catch (const std::exception& error) {
    std::fprintf(stderr, "corral: cannot answer a call: %s\n", error.what());
  }
}

void Responder::succeed(const Encoder& encode) {
  if (!answered_) succeed(pack(*endpoint_, encode));
}

void Responder::succeed(Payload result) {
  if (answered_) return;
  const bool lends = !result.refs.empty();
  if (lends) endpoint_->head().tell(request::Lend{caller_, call_, ids_of(*endpoint_, result.refs)});
  answered_ = true;
  endpoint_->reply(sender_, caller_,
                   {call_, ReplyFrame::Outcome::returned, std::move(result.bytes), lends});
}

void Responder::fail(std::string message) {
  if (std::exchange(answered_, true)) return;
  if (message.size() > Payload::kMostInlineBytes)
    message = message.substr(0, Payload::kMostInlineBytes) + " [cut short]";
  endpoint_->reply(sender_, caller_, {call_, ReplyFrame::Outcome::threw, std::move(message)});
}

}  // namespace corral::detail
