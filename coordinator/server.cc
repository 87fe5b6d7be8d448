#include "coordinator/server.h"

namespace hlofarm::coordinator {
namespace {

// Workers run the code that other workers built, so no other role may post results.
bool IsAllowed(protocol::Role role, const protocol::Request& request) {
  if (IsOneOf<protocol::PutChunks, protocol::GetChunks, protocol::Leave>(request)) return true;
  if (IsOneOf<protocol::FindBlobs, protocol::FindKernel, protocol::AskForWork, protocol::Report, protocol::Heartbeat>(
          request))
    return role == protocol::Role::kWorker;
  return IsOneOf<protocol::MaintainStore>(request) ? role == protocol::Role::kAdmin : role != protocol::Role::kWorker;
}

absl::Status CheckEnvelope(const Envelope& envelope) {
  const protocol::Identity& sender = envelope.sender;
  if (sender.is_revoked) return absl::PermissionDeniedError("the coordinator refused the key: it has been revoked");
  if (sender.role && !IsAllowed(*sender.role, envelope.request)) {
    return absl::PermissionDeniedError(Cat("the key has the role '", Name(*sender.role), "', which may not do this"));
  }
  size_t chunks = 0;
  if (const auto* put = std::get_if<protocol::PutChunks>(&envelope.request)) chunks = put->chunks.size();
  if (const auto* put = std::get_if<protocol::PutModelChunks>(&envelope.request)) chunks = put->chunks.size();
  return envelope.chunks.size() == chunks ? absl::OkStatus() : Invalid("malformed message: wrong number of frames");
}

absl::Status ParseFrames(const protocol::Frames& frames, const std::string& compiler, Envelope& envelope) {
  if (frames.size() < 2) return Invalid("malformed message: wrong number of frames");
  HF_ASSIGN_OR_RETURN(envelope.header, protocol::Parse<protocol::Header>(frames[0].view()));
  HF_RETURN_IF_ERROR(protocol::CheckVersions({.compiler = compiler}, envelope.header));
  HF_ASSIGN_OR_RETURN(envelope.request, protocol::Parse<protocol::Request>(frames[1].view()));
  envelope.chunks.assign(frames.begin() + 2, frames.end());
  return absl::OkStatus();
}

}  // namespace

Server::Server(CoordinatorOptions options, CoordinatorMetrics& metrics, std::unique_ptr<storage::Store> store,
               ReplySender send_reply, Time time)
    : context_{.options = std::move(options), .metrics = metrics, .store = StoreQueue(std::move(store))},
      peers_(context_, std::move(send_reply)),
      last_time_(time.steady) {
  context_.date = time.date;
  metrics.exported = {};
  metrics.store_limit_bytes.Set(context_.options.store_limit_bytes);
}

absl::StatusOr<std::unique_ptr<Server>> Server::Start(CoordinatorOptions options, CoordinatorMetrics& metrics,
                                                      std::unique_ptr<storage::Store> store, ReplySender send_reply,
                                                      Time time) {
  if (options.is_durable) HF_RETURN_IF_ERROR(store->PrepareToWrite());
  std::unique_ptr<Server> server(
      new Server(std::move(options), metrics, std::move(store), std::move(send_reply), time));
  if (server->context_.options.is_durable) HF_RETURN_IF_ERROR(server->handlers_.batches().Resume());
  return server;
}

void Server::Receive(protocol::Listener::Message message) {
  Envelope envelope{std::move(message.route), std::move(message.sender)};
  const absl::Status parsed = ParseFrames(message.frames, context_.options.compiler, envelope);
  if (!parsed.ok()) return peers_.Refuse(envelope.route, envelope.header.serial, parsed);
  Receive(std::move(envelope));
}

void Server::Receive(Envelope envelope) {
  const absl::Status valid = CheckEnvelope(envelope);
  if (!valid.ok()) return peers_.Refuse(envelope.route, envelope.header.serial, valid);
  const std::optional<Call> call = peers_.Admit(envelope);
  if (!call) return;
  const bool is_about_batches =
      IsOneOf<protocol::SubmitBatch, protocol::GetBatch, protocol::AwaitBatch, protocol::ChangeBatch,
              protocol::GetArtifact, protocol::ListBatches>(envelope.request);
  if (!context_.options.is_durable && is_about_batches) {
    peers_.Fail(call->waiter, Invalid("this farm takes no batches"));
  } else {
    std::visit([&](auto& request) { handlers_.Handle(*call, request); }, envelope.request);
  }
  RunScheduler();
}

void Server::Poll() {
  context_.store.RunContinuations();
  if (context_.now >= next_tick_) {
    next_tick_ = context_.now + kTickPeriod;
    if (context_.options.on_tick) context_.options.on_tick();
    peers_.DropSilent();
    context_.events.emplace_back(Scheduler::Tick{});
    compilations_.Tick();
    handlers_.batches().Tick();
  }
  RunScheduler();
  handlers_.batches().Advance();
  RunScheduler();
  collector_.EvictIfDue();
  context_.metrics.Export(context_.scheduler, context_.now);
  context_.metrics.held_bytes.Set(context_.blobs.bytes());
}

void Server::RunScheduler() {
  while (true) {
    for (const uint64_t id : peers_.TakeDropped()) {
      compilations_.Forget(id);
      handlers_.Forget(id);
      // If the peer sent Leave, its slot is gone already and the scheduler ignores this.
      context_.events.emplace_back(Scheduler::SlotLeft{id, /*is_lost=*/true});
    }
    if (context_.events.empty()) return;
    const Scheduler::Event event = std::move(context_.events.front());
    context_.events.pop_front();
    handlers_.Step(event);
  }
}

}  // namespace hlofarm::coordinator
