#pragma once

#include "coordinator/jobs/batches.h"
#include "coordinator/peers.h"
#include "coordinator/store/garbage_collector.h"

namespace hlofarm::coordinator {

// Has a handler for each kind of request, which answers the call at once or later. Each family has its own source file.
class Handlers {
 public:
  Handlers(ServerContext& context, Peers& peers, JobTable& job_table, Compilations& compilations,
           GarbageCollector& collector)
      : context_(context), peers_(peers), job_table_(job_table), compilations_(compilations), collector_(collector) {}

  // These upload, download, look up and maintain blobs, in the coordinator's memory and in its store.
  void Handle(const Call& call, const protocol::PutChunks& request);
  void Handle(const Call& call, const protocol::PutModelChunks& request);
  void Handle(const Call& call, const protocol::GetChunks& request);
  void Handle(const Call& call, const protocol::FindBlobs& request);
  void Handle(const Call& call, const protocol::FindKernel& request);
  void Handle(const Call& call, protocol::MaintainStore request);

  // These turn requests into events for the scheduler, and the scheduler's actions into replies.
  void Handle(const Call& call, const protocol::AskForWork& request);
  void Handle(const Call& call, protocol::Report& request);
  void Handle(const Call& call, const protocol::Heartbeat& request);
  void Handle(const Call& call, const protocol::ListWorkers& request);
  void Handle(const Call& call, const protocol::Leave& request);
  void Step(const Scheduler::Event& event) {
    for (const Scheduler::Action& action : context_.scheduler.Step(context_.now, event)) Perform(action);
  }

  // This serves a client that waits for one model, and delays its upload while the coordinator is full.
  void Handle(const Call& call, const protocol::CompileRequest& request);

  // These decide which batches to accept, and show and change them.
  void Handle(const Call& call, const protocol::SubmitBatch& request);
  void Handle(const Call& call, const protocol::GetBatch& request);
  void Handle(const Call& call, const protocol::AwaitBatch& request);
  void Handle(const Call& call, const protocol::ChangeBatch& request);
  void Handle(const Call& call, const protocol::GetArtifact& request);
  void Handle(const Call& call, const protocol::ListBatches& request);
  Batches& batches() { return batches_; }
  void Forget(uint64_t peer) { awaiting_.erase(peer); }

 private:
  void DropDamaged(const Waiter& waiter, const protocol::GetChunks& request, const std::vector<size_t>& non_resident);
  void Perform(const Scheduler::Action& action);
  void Assign(const Scheduler::StartAttempt& attempt);
  void AskForModel(const Waiter& waiter, const protocol::BlobRef& model);
  absl::Status CheckRoom(const protocol::BatchSpec& spec) const;
  void OnBatchFinished(const std::string& id);

  ServerContext& context_;
  Peers& peers_;
  JobTable& job_table_;
  Compilations& compilations_;
  GarbageCollector& collector_;
  Batches batches_{context_, job_table_, compilations_,
                   Batches::Hooks{.on_finished = [this](const std::string& id) { OnBatchFinished(id); },
                                  .on_removed = [this] { collector_.OnUnpinned(); }}};
  std::map<uint64_t, std::pair<std::string, Waiter>> awaiting_;  // It holds the batch that each peer waits for.
  int64_t batches_being_written_ = 0;
  int64_t entries_being_written_ = 0;
};

}  // namespace hlofarm::coordinator
