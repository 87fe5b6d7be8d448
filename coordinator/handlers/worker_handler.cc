#include <algorithm>

#include "coordinator/handlers/handlers.h"

namespace hlofarm::coordinator {
namespace {

Scheduler::Outcome Classify(const protocol::JobResult& result, const protocol::Job* job, const ResidentBlobs& blobs) {
  using Cause = protocol::Failure::Cause;
  using Result = Scheduler::Result;
  if (const auto* failure = std::get_if<protocol::Failure>(&result.outcome)) {
    if (failure->cause == Cause::kLostData || failure->cause == Cause::kStore)
      return {result.key, Result::kMissingInput};
    return {result.key, failure->cause == Cause::kJob ? Result::kRefused : Result::kInterrupted, failure->message};
  }
  if (job == nullptr || result.outcome.index() != 1 + job->task.index()) {
    return {result.key, Result::kInterrupted, "its result was of the wrong kind"};
  }
  // Constants come last, and are not uploaded if the store has them.
  std::vector<protocol::BlobRef> outputs = result.Outputs();
  if (const auto* plan = std::get_if<protocol::Planned>(&result.outcome))
    outputs.resize(outputs.size() - plan->constants.size());
  const bool has_arrived = blobs.FindAll(outputs).size() == outputs.size();
  if (!has_arrived) return {result.key, Result::kInterrupted, "its output did not arrive"};
  return {.key = result.key, .seconds = result.seconds};
}

}  // namespace

void Handlers::Handle(const Call& call, const protocol::AskForWork& request) {
  const protocol::Identity& identity = call.peer.identity;
  if (identity.role) {
    if (!protocol::IsPlainName(request.name))
      return peers_.Fail(call.waiter, absl::PermissionDeniedError("a worker's name must be short, without a slash"));
    call.peer.worker_name = Cat(identity.name, "/", request.name);
  }
  const Scheduler::SlotReady ready{.slot = call.waiter.peer,
                                   .serial = call.waiter.serial,
                                   .hardware = request.hardware,
                                   .worker = IdOf(identity.key, request.worker),
                                   .worker_name = call.peer.worker_name,
                                   .capabilities = request.capabilities};
  const auto actions = context_.scheduler.Step(context_.now, ready);
  const auto is_for_caller = [&](const Scheduler::Action& action) {
    const auto* attempt = std::get_if<Scheduler::StartAttempt>(&action);
    return attempt != nullptr && attempt->slot == call.waiter.peer;
  };
  call.peer.upload = {};
  call.peer.attempt_inputs.clear();
  call.peer.pinned.clear();
  if (std::ranges::none_of(actions, is_for_caller)) peers_.Answer(call.waiter, protocol::Progress{});
  for (const Scheduler::Action& action : actions) Perform(action);
}

void Handlers::Handle(const Call& call, protocol::Report& request) {
  Scheduler::AttemptFinished event{call.waiter.peer, request.attempt};
  absl::flat_hash_map<Digest, protocol::JobResult*> results;
  for (protocol::JobResult& result : request.results) {
    if (!results.emplace(result.key, &result).second) continue;
    event.outcomes.push_back(Classify(result, job_table_.Find(result.key), context_.blobs));
  }
  protocol::Receipt receipt;
  std::vector<protocol::JobResult> accepted;
  std::vector<Scheduler::Action> others;
  for (Scheduler::Action& action : context_.scheduler.Step(context_.now, event)) {
    const auto* accept = std::get_if<Scheduler::AcceptResult>(&action);
    if (accept == nullptr) {
      others.push_back(std::move(action));
    } else if (const protocol::Job* job = job_table_.Find(accept->key)) {
      protocol::JobResult& result = accepted.emplace_back(std::move(*results.at(accept->key)));
      const double end = std::max(ToSeconds(context_.now) - result.seconds_since_end, 0.0);
      result.placement = {.worker = call.peer.worker_name, .slot = call.waiter.peer, .end_seconds = end};
      context_.metrics.CountJob(job->kind(), result);
      receipt.accepted.push_back(result.key);
    }
  }
  // The embedded farm does not promise durability, so its slots need not wait for the disk.
  if (!context_.options.is_durable) peers_.Answer(call.waiter, receipt);
  job_table_.Finish(std::move(accepted), request.kernels, call.peer.worker_name,
                    [this, waiter = call.waiter, receipt](const absl::Status& stored) {
                      peers_.Answer(waiter, stored.ok() ? protocol::Reply(receipt) : protocol::ToFailure(stored));
                    });
  call.peer.upload = {};
  call.peer.attempt_inputs.clear();
  for (const Scheduler::Action& action : others) Perform(action);
}

void Handlers::Handle(const Call& call, const protocol::Heartbeat& request) {
  protocol::LeaseTerms terms{context_.options.scheduler.lease.count()};
  for (const protocol::Lease& lease : request.leases) {
    const SlotId slot = IdOf(call.peer.identity.key, lease.slot);
    peers_.MarkAlive(slot);
    for (const auto& action : context_.scheduler.Step(context_.now, Scheduler::LeaseRenewed{slot, lease.attempt})) {
      if (std::holds_alternative<Scheduler::RevokeAttempt>(action)) {
        terms.revoked.push_back(lease);
      } else {
        Perform(action);
      }
    }
  }
  peers_.Answer(call.waiter, std::move(terms));
}

void Handlers::Handle(const Call& call, const protocol::ListWorkers&) {
  peers_.Answer(call.waiter, protocol::WorkerList{context_.scheduler.ListWorkers()});
}

void Handlers::Handle(const Call& call, const protocol::Leave&) {
  context_.events.emplace_back(Scheduler::SlotLeft{call.waiter.peer});
  peers_.Drop(call.waiter.peer);
}

void Handlers::Perform(const Scheduler::Action& action) {
  if (const auto* attempt = std::get_if<Scheduler::StartAttempt>(&action)) return Assign(*attempt);
  const auto& failed = std::get<Scheduler::FailJob>(action);
  const protocol::Job* job = job_table_.Find(failed.key);
  if (job == nullptr) return;
  context_.metrics.jobs[static_cast<int>(job->kind())].failed.Add();
  context_.log.Warn(
      failed.reason,
      {{"batch", job_table_.BatchOf(failed.key)}, {"job", failed.key.Hex()}, {"kind", Cat(Name(job->kind()))}});
  job_table_.Fail(failed.key, {protocol::Failure::Cause::kWorker, failed.reason});
}

void Handlers::Assign(const Scheduler::StartAttempt& attempt) {
  Peer* peer = peers_.Find(attempt.slot);
  if (peer == nullptr) return context_.events.push_back(Scheduler::SlotLeft{attempt.slot});
  protocol::Assignment assignment{attempt.attempt};
  peer->attempt_inputs.clear();
  for (const Digest& key : attempt.jobs) {
    const protocol::Job* job = job_table_.Find(key);
    if (job == nullptr) continue;  // It was abandoned by an event that the scheduler has yet to see.
    if (assignment.jobs.empty()) assignment.batch = job_table_.BatchOf(key);
    assignment.jobs.push_back(*job);
    std::ranges::move(context_.blobs.FindAll(job->Inputs()), std::back_inserter(peer->attempt_inputs));
  }
  peers_.Answer({attempt.slot, attempt.serial}, std::move(assignment));
}

}  // namespace hlofarm::coordinator
