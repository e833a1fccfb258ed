#include "actors/protocol/messages.h"
#include "runtime/error.h"
#include "target.h"
#include "trainers/report_service.h"

using namespace corral;
using namespace corral::detail;

namespace {

template <class Message>
void decode_as(std::string_view bytes) {
  try {
    const std::string again = encode(decode<Message>(bytes));
    invariant(encode(decode<Message>(again)) == again, "a message survives a round trip");
  } catch (const DecodeError&) {
    return;
  }
}

}  // namespace

int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const std::string_view bytes = text_of(data, size);
  decode_as<Value>(bytes);
  decode_as<Request>(bytes);
  decode_as<FromHead>(bytes);
  decode_as<ToCallee>(bytes);
  decode_as<ReplyFrame>(bytes);
  decode_as<ToLauncher>(bytes);
  decode_as<FromLauncher>(bytes);
  decode_as<Submission>(bytes);
  decode_as<Verdict>(bytes);
  return 0;
}
