// Parses arbitrary bytes as each kind of message and stored record. Whatever parses must also survive a round trip.
#include "protocol/messages.h"

namespace hlofarm {
namespace {

template <typename Message>
void Fuzz(std::string_view bytes) {
  const absl::StatusOr<Message> message = Parse<Message>(bytes);
  if (!message.ok()) return;
  const absl::StatusOr<Message> again = Parse<Message>(Serialize(*message));
  HF_CHECK(again.ok(), again.status().message());
  HF_CHECK(*again == *message);
}

}  // namespace
}  // namespace hlofarm

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace hlofarm;
  const std::string_view bytes(reinterpret_cast<const char*>(data), size);
  Fuzz<Header>(bytes);
  Fuzz<Request>(bytes);
  Fuzz<Reply>(bytes);
  Fuzz<Record>(bytes);
  Fuzz<BatchRecord>(bytes);
  Fuzz<EntryOutcome>(bytes);
  return 0;
}
