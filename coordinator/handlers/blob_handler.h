#pragma once

#include "coordinator/peers.h"

namespace hlofarm::coordinator {

// Handles uploads, downloads and lookups of blobs, in the coordinator's memory and in its store.
class BlobHandler {
 public:
  BlobHandler(ServerContext& context, Peers& peers) : context_(context), peers_(peers) {}

  absl::Status Handle(const Call& call, const protocol::PutChunks& request);
  absl::Status Handle(const Call& call, const protocol::PutModelChunks& request);
  absl::Status Handle(const Call& call, const protocol::GetChunks& request);
  absl::Status Handle(const Call& call, const protocol::FindBlobs& request);
  absl::Status Handle(const Call& call, const protocol::FindKernel& request);

 private:
  void DropDamaged(const Waiter& waiter, const protocol::GetChunks& request, const std::vector<size_t>& non_resident);

  ServerContext& context_;
  Peers& peers_;
};

}  // namespace hlofarm::coordinator
