#pragma once

#include <map>

#include "coordinator/jobs/batches.h"
#include "coordinator/peers.h"
#include "coordinator/store/store_keeper.h"

namespace hlofarm {

// Answers clients about batches, and decides which to accept.
class BatchHandler {
 public:
  BatchHandler(Commons& commons, Peers& peers, const JobBoard& board, Compilations& compilations, StoreKeeper& keeper);

  // Takes up the batches of the store. Call it before any store call is worked off.
  absl::Status Resume();
  Batches& batches() { return batches_; }

  absl::Status Handle(const Call& call, const SubmitBatch& request);
  absl::Status Handle(const Call& call, const GetBatch& request);
  absl::Status Handle(const Call& call, const AwaitBatch& request);
  absl::Status Handle(const Call& call, const ChangeBatch& request);
  absl::Status Handle(const Call& call, const GetArtifact& request);
  absl::Status Handle(const Call& call, const ListBatches& request);
  void Forget(uint64_t peer) { awaiting_.erase(peer); }

 private:
  absl::StatusOr<const BatchRecord*> Find(const std::string& id) const;
  absl::Status CheckRoom(const BatchSpec& spec) const;
  void OnFinished(const std::string& id);

  Commons& commons_;
  Peers& peers_;
  StoreKeeper& keeper_;
  Batches batches_;
  std::map<uint64_t, std::pair<std::string, Waiter>> awaiting_;  // By peer.
  int64_t batches_being_written_ = 0;
  int64_t entries_being_written_ = 0;
};

}  // namespace hlofarm
