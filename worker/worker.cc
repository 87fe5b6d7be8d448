#include "worker/worker.h"

#include <algorithm>
#include <chrono>

namespace hlofarm::worker {
namespace {

constexpr int kHeartbeatsPerLease = 5;
constexpr std::chrono::milliseconds kMinHeartbeatPeriod{10};

}  // namespace

Worker::Worker(monitoring::Metrics& metrics, const WorkerOptions& options, const Alarm& drain, const Alarm& stop)
    : context_{.drain = drain,
               .stop = stop,
               .options = options,
               .id = protocol::RandomNumber(),
               .metrics = WorkerMetrics(metrics),
               .cache = BlobCache(options.cache, options.cache_limit_bytes, metrics)},
      live_slots_(options.slots) {
  context_.metrics.slots.Set(options.slots);
}

absl::StatusOr<std::unique_ptr<Worker>> Worker::Start(const protocol::FarmAccess& access, monitoring::Metrics& metrics,
                                                      const WorkerOptions& options, const Alarm& drain,
                                                      const Alarm& stop) {
  std::unique_ptr<Worker> worker(new Worker(metrics, options, drain, stop));
  HF_ASSIGN_OR_RETURN(worker->control_, protocol::Session::Open(access, stop));
  for (int i = 0; i < options.slots; ++i) {
    HF_ASSIGN_OR_RETURN(protocol::Session session, protocol::Session::Open(access, stop));
    // Only the first slot offers the hardware, so that timings never overlap.
    worker->slots_.push_back(std::make_unique<Slot>(std::move(session), worker->context_,
                                                    i == 0 ? options.hardware : std::vector<options::Hardware>{}));
  }
  Worker* self = worker.get();
  const auto run = [self](Slot* slot) {
    const absl::Status reason = slot->Run();
    if (--self->live_slots_ == 0 || !absl::IsCancelled(reason)) self->End(reason);
  };
  for (const auto& slot : self->slots_) self->threads_.emplace_back(run, slot.get());
  self->threads_.emplace_back([self] { self->End(self->SendHeartbeats()); });
  return worker;
}

Worker::~Worker() {
  End(absl::OkStatus());
  for (std::thread& thread : threads_) thread.join();
}

absl::Status Worker::SendHeartbeats() {
  while (true) {
    protocol::Heartbeat heartbeat;
    for (const auto& slot : slots_) {
      if (const std::optional<protocol::Lease> lease = slot->lease()) heartbeat.leases.push_back(*lease);
    }
    HF_ASSIGN_OR_RETURN(const protocol::LeaseTerms terms, control_->CallFor<protocol::LeaseTerms>(heartbeat));
    if (context_.options.on_contact) context_.options.on_contact();
    for (const protocol::Lease& lease : terms.revoked) {
      for (const auto& slot : slots_) slot->Revoke(lease);
    }
    const std::chrono::milliseconds period(terms.lease_milliseconds / kHeartbeatsPerLease);
    const auto pause = std::clamp<std::chrono::milliseconds>(period, kMinHeartbeatPeriod, protocol::kRepeatPeriod);
    if (context_.stop.Wait(pause)) return absl::OkStatus();
  }
}

void Worker::End(const absl::Status& reason) {
  if (!absl::IsCancelled(reason)) {
    const MutexLock lock(mutex_);
    failure_.Update(reason);
  }
  context_.stop.Raise();
  context_.drain.Raise();
}

absl::Status Worker::Wait() {
  context_.drain.Wait(std::chrono::milliseconds(-1));
  context_.stop.Wait(context_.options.grace);
  const MutexLock lock(mutex_);
  return failure_;
}

}  // namespace hlofarm::worker
