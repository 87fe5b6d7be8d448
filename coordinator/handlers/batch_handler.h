#pragma once

#include "coordinator/jobs/batches.h"
#include "coordinator/peers.h"
#include "coordinator/store/garbage_collector.h"

namespace hlofarm::coordinator {

// Handles the requests about batches, and decides which batches to accept.
class BatchHandler {
 public:
  BatchHandler(ServerContext& context, Peers& peers, const JobTable& job_table, Compilations& compilations,
               GarbageCollector& collector);

  // Resumes the batches that the store holds. Call it before any thread runs the store's queue.
  absl::Status Resume();
  Batches& batches() { return batches_; }

  absl::Status Handle(const Call& call, const protocol::SubmitBatch& request);
  absl::Status Handle(const Call& call, const protocol::GetBatch& request);
  absl::Status Handle(const Call& call, const protocol::AwaitBatch& request);
  absl::Status Handle(const Call& call, const protocol::ChangeBatch& request);
  absl::Status Handle(const Call& call, const protocol::GetArtifact& request);
  absl::Status Handle(const Call& call, const protocol::ListBatches& request);
  void Forget(uint64_t peer) { awaiting_.erase(peer); }

 private:
  absl::StatusOr<const protocol::BatchRecord*> Find(const std::string& id) const;
  absl::Status CheckRoom(const protocol::BatchSpec& spec) const;
  void OnFinished(const std::string& id);

  ServerContext& context_;
  Peers& peers_;
  GarbageCollector& collector_;
  Batches batches_;
  std::map<uint64_t, std::pair<std::string, Waiter>> awaiting_;  // It holds the batch that each peer waits for.
  int64_t batches_being_written_ = 0;
  int64_t entries_being_written_ = 0;
};

}  // namespace hlofarm::coordinator
