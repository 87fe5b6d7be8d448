#pragma once

#include "coordinator/peers.h"

namespace hlofarm {

// Handles uploads, downloads and lookups of blobs, in the coordinator's memory and in its store.
class BlobHandler {
 public:
  BlobHandler(ServerContext& context, Peers& peers) : context_(context), peers_(peers) {}

  absl::Status Handle(const Call& call, const PutChunks& request);
  absl::Status Handle(const Call& call, const PutModelChunks& request);
  absl::Status Handle(const Call& call, const GetChunks& request);
  absl::Status Handle(const Call& call, const FindBlobs& request);
  absl::Status Handle(const Call& call, const FindKernel& request);

 private:
  void DropDamaged(const Waiter& waiter, const GetChunks& request, const std::vector<size_t>& non_resident);

  ServerContext& context_;
  Peers& peers_;
};

}  // namespace hlofarm
