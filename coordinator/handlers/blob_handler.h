#pragma once

#include "coordinator/peers.h"

namespace hlofarm {

// Moves blobs between peers and the coordinator's memory or store.
class BlobHandler {
 public:
  BlobHandler(Commons& commons, Peers& peers) : commons_(commons), peers_(peers) {}

  absl::Status Handle(const Call& call, const PutChunks& request);
  absl::Status Handle(const Call& call, const DepositChunks& request);
  absl::Status Handle(const Call& call, const GetChunks& request);
  absl::Status Handle(const Call& call, const FindBlobs& request);
  absl::Status Handle(const Call& call, const FindKernel& request);

 private:
  void DropDamaged(const Waiter& waiter, const GetChunks& request, const std::vector<size_t>& unheld);

  Commons& commons_;
  Peers& peers_;
};

}  // namespace hlofarm
