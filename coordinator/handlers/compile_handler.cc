#include "coordinator/handlers/compile_handler.h"

namespace hlofarm {

absl::Status CompileHandler::Handle(const Call& call, const CompileRequest& request) {
  const Identity& identity = call.peer.identity;
  if (request.model.size > commons_.options.max_model_bytes) {
    return Invalid("the file is larger than the limit of ", commons_.options.max_model_bytes, " bytes");
  }
  if (!request.dump_folder.empty() && identity.role) {
    return Invalid("a running farm writes no dumps; leave out --coordinator");
  }
  // Within one process there is only one user, whose models are best finished in order.
  const Share share{.client = IdOf(identity.key, 0), .flow = identity.role ? call.waiter.peer : 0};
  const auto answer = [this, waiter = call.waiter, model = request.model](const Reply& reply) {
    std::holds_alternative<SendModel>(reply) ? AskForModel(waiter, model) : peers_.Answer(waiter, reply);
  };
  compilations_.Request({call.waiter.peer, share, answer}, request);
  call.peer.upload = {};
  call.peer.expected_model.reset();
  call.peer.pinned.clear();
  return absl::OkStatus();
}

void CompileHandler::AskForModel(const Waiter& waiter, const BlobRef& model) {
  if (commons_.options.on_work) commons_.options.on_work();
  if (!peers_.IsOpen(waiter)) return;
  const int64_t committed = commons_.blobs.bytes() + peers_.ExpectedBytes();
  if (board_.is_full() || (committed > 0 && committed + model.size > commons_.options.max_held_bytes)) {
    return peers_.Answer(waiter, Progress{});
  }
  peers_.Find(waiter.peer)->expected_model = model;
  peers_.Answer(waiter, SendModel{});
}

}  // namespace hlofarm
