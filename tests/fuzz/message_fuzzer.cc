// Parses arbitrary bytes as each kind of message and stored record. Whatever parses must also survive a round trip.
#include "protocol/messages.h"

namespace hlofarm {
namespace {

template <typename Message>
void Fuzz(std::string_view bytes) {
  const absl::StatusOr<Message> message = protocol::Parse<Message>(bytes);
  if (!message.ok()) return;
  const absl::StatusOr<Message> again = protocol::Parse<Message>(protocol::Serialize(*message));
  HF_CHECK(again.ok(), again.status().message());
  HF_CHECK(*again == *message);
}

}  // namespace
}  // namespace hlofarm

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace hlofarm;
  const std::string_view bytes(reinterpret_cast<const char*>(data), size);
  Fuzz<protocol::Header>(bytes);
  Fuzz<protocol::Request>(bytes);
  Fuzz<protocol::Reply>(bytes);
  Fuzz<protocol::Record>(bytes);
  Fuzz<protocol::BatchRecord>(bytes);
  Fuzz<protocol::EntryOutcome>(bytes);
  return 0;
}
