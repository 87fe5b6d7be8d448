#include "coordinator/handlers/compile_handler.h"

namespace hlofarm {

absl::Status CompileHandler::Handle(const Call& call, const CompileRequest& request) {
  const Identity& identity = call.peer.identity;
  if (request.model.size > context_.options.max_model_bytes) {
    return Invalid("the file is larger than the limit of ", context_.options.max_model_bytes, " bytes");
  }
  if (!request.diagnostics.dump_folder.empty() && identity.role) {
    return Invalid("a running farm writes no dumps; leave out --coordinator");
  }
  // Within one process there is only one user, whose models are best finished in order.
  const Share share{.client = IdOf(identity.key, 0), .flow = identity.role ? call.waiter.peer : 0};
  const auto answer = [this, share, waiter = call.waiter, model = request.model,
                       target = request.options.target](Reply reply) {
    if (std::holds_alternative<SendModel>(reply)) return AskForModel(waiter, model);
    if (auto* progress = std::get_if<Progress>(&reply)) {
      const bool is_tuning = progress->stage == Progress::Stage::kTuning;
      progress->waiting_for = context_.scheduler.MissingResource(share, is_tuning ? &target : nullptr);
    }
    peers_.Answer(waiter, std::move(reply));
  };
  compilations_.Request({.id = call.waiter.peer, .share = share, .answer = answer}, request);
  call.peer.upload = {};
  call.peer.expected_model.reset();
  call.peer.pinned.clear();
  return absl::OkStatus();
}

void CompileHandler::AskForModel(const Waiter& waiter, const BlobRef& model) {
  if (context_.options.on_work) context_.options.on_work();
  if (!peers_.IsOpen(waiter)) return;
  const int64_t committed = context_.blobs.bytes() + peers_.ExpectedBytes();
  if (job_table_.is_full() || (committed > 0 && committed + model.size > context_.options.max_resident_bytes)) {
    return peers_.Answer(waiter, Progress{});
  }
  peers_.Find(waiter.peer)->expected_model = model;
  peers_.Answer(waiter, SendModel{});
}

}  // namespace hlofarm
