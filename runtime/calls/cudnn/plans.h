// Binds a graph to one of cuDNN's plans.
#pragma once

#include <string>

#include "runtime/calls/cudnn/operations.h"

namespace hlofarm::runtime {

// A graph, and what a plan for it must meet.
struct CudnnRequest {
  CudnnOperations operations;
  std::string key;  // Requests with equal keys have equal graphs but for their addresses, and share their plans.
  Workspace workspace;
  bool may_use_tensor_cores = true;
  bool may_vary_between_runs = false;
  std::string subject;  // What an error calls the graph.
  std::string remedy;   // The options that an error suggests if there is no plan.
};

// Binds the plan that the call names or ranks.
absl::StatusOr<Action> BindCudnnPlan(const CudnnRequest& request, const artifact::ExternalCall& call,
                                     const CallSite& site);

}  // namespace hlofarm::runtime
