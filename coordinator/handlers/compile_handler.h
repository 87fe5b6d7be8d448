#pragma once

#include "coordinator/jobs/compilations.h"
#include "coordinator/peers.h"

namespace hlofarm {

// Serves clients that wait for one model.
class CompileHandler {
 public:
  CompileHandler(Commons& commons, Peers& peers, const JobBoard& board, Compilations& compilations)
      : commons_(commons), peers_(peers), board_(board), compilations_(compilations) {}

  absl::Status Handle(const Call& call, const CompileRequest& request);

 private:
  void AskForModel(const Waiter& waiter, const BlobRef& model);

  Commons& commons_;
  Peers& peers_;
  const JobBoard& board_;
  Compilations& compilations_;
};

}  // namespace hlofarm
