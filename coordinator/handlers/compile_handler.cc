#include "coordinator/handlers/handlers.h"

namespace hlofarm::coordinator {

void Handlers::Handle(const Call& call, const protocol::CompileRequest& request) {
  const protocol::Identity& identity = call.peer.identity;
  const int64_t limit = context_.options.max_model_bytes;
  if (request.model.size > limit)
    return peers_.Fail(call.waiter, Invalid("the file is larger than the limit of ", limit, " bytes"));
  if (!request.diagnostics.dump_folder.empty() && identity.role) {
    return peers_.Fail(call.waiter, Invalid("a running farm writes no dumps; leave out --coordinator"));
  }
  // Within one process there is only one user, whose models are best finished in order.
  const Share share{.client = IdOf(identity.key, 0), .flow = identity.role ? call.waiter.peer : 0};
  const auto answer = [this, share, waiter = call.waiter, model = request.model,
                       target = request.options.target](protocol::Reply reply) {
    if (std::holds_alternative<protocol::SendModel>(reply)) return AskForModel(waiter, model);
    if (auto* progress = std::get_if<protocol::Progress>(&reply)) {
      const bool is_tuning = progress->stage == protocol::Progress::Stage::kTuning;
      progress->waiting_for = context_.scheduler.MissingResource(share, is_tuning ? &target : nullptr);
    }
    peers_.Answer(waiter, std::move(reply));
  };
  compilations_.Request({.id = call.waiter.peer, .share = share, .answer = answer}, request);
  call.peer.upload = {};
  call.peer.expected_model.reset();
  call.peer.pinned.clear();
}

void Handlers::AskForModel(const Waiter& waiter, const protocol::BlobRef& model) {
  if (context_.options.on_work) context_.options.on_work();
  if (!peers_.IsOpen(waiter)) return;
  const int64_t committed = context_.blobs.bytes() + peers_.ExpectedBytes();
  if (job_table_.is_full() || (committed > 0 && committed + model.size > context_.options.max_resident_bytes)) {
    return peers_.Answer(waiter, protocol::Progress{});
  }
  peers_.Find(waiter.peer)->expected_model = model;
  peers_.Answer(waiter, protocol::SendModel{});
}

}  // namespace hlofarm::coordinator
