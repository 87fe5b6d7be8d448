#pragma once

#include "coordinator/jobs/compilations.h"
#include "coordinator/peers.h"

namespace hlofarm::coordinator {

// Handles the request of a client that waits for one model, and delays its upload while the coordinator is full.
class CompileHandler {
 public:
  CompileHandler(ServerContext& context, Peers& peers, const JobTable& job_table, Compilations& compilations)
      : context_(context), peers_(peers), job_table_(job_table), compilations_(compilations) {}

  absl::Status Handle(const Call& call, const protocol::CompileRequest& request);

 private:
  void AskForModel(const Waiter& waiter, const protocol::BlobRef& model);

  ServerContext& context_;
  Peers& peers_;
  const JobTable& job_table_;
  Compilations& compilations_;
};

}  // namespace hlofarm::coordinator
