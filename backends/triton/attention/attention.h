// Triton's kernels for attention and its gradient.
#pragma once

#include "backends/backend.h"
#include "backends/triton/kernels.h"
#include "compiler/fusion/attention_problem.h"

namespace hlofarm::backends::triton {

// support.cc
// The target must pass CheckCapability.
std::optional<options::Refusal> CheckAttentionProblem(const compiler::AttentionProblem& problem, int sm);
// Lists the configs whose tiles fit the GPU, the likeliest first. Each config's settings are a TritonTiling.
std::vector<Config> AttentionConfigs(const compiler::AttentionProblem& problem, int sm, bool exhaustive);

// emitter.cc
// Returns the side of a tile that covers this many features or rows.
int64_t PaddedSide(int64_t size);

// One kernel, and the places of its pointers.
struct AttentionLaunch {
  TritonSource source;
  std::vector<artifact::Place> arguments;
};

// The kernels of one op, in the order in which they run.
struct AttentionKernels {
  std::vector<AttentionLaunch> launches;
  int64_t scratch_bytes = 0;
};

// A program holds m queries and takes n keys at a time. For the keys' gradient, it holds m keys and takes n queries.
absl::StatusOr<AttentionKernels> EmitAttention(const compiler::AttentionProblem& problem, const TritonTiling& tiling,
                                               int sm);

}  // namespace hlofarm::backends::triton
