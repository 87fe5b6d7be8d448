// Emits Triton source for the three kinds of fusion. Each emitter takes a body that passes CheckComputation, and
// returns an error if it cannot tile it.
#pragma once

#include <vector>

#include "backends/triton/attention.h"
#include "backends/triton/source.h"
#include "base/status.h"

namespace hlofarm::backends::triton {

// The kernels of one fusion, in the order in which they run. Each takes the operands, the results and any scratch.
struct Kernels {
  std::vector<TritonSource> sources;
  int64_t scratch_bytes = 0;
};

// Chooses among the three below.
absl::StatusOr<Kernels> EmitKernels(const Computation& body, const TritonTiling& tiling, int sm);

// Emits dots of one shape, together with their producers and their element-wise epilogue.
absl::StatusOr<Kernels> EmitDots(const Computation& body, const TritonTiling& tiling, int sm);
absl::StatusOr<Kernels> EmitAttention(const Computation& body, const Attention& attention, const TritonTiling& tiling,
                                      int sm);
// Emits element-wise ops and reductions. The kernel finishes reading a row before it stores any of it.
absl::StatusOr<Kernels> EmitRows(const Computation& body, const TritonTiling& tiling);

// The rows that EmitRows iterates over. `count` is 0 if the body has no reduction and all results have one size.
struct Rows {
  int64_t count = 0;
  int64_t length = 1;  // The length of the longest row or reduction.
};
Rows RowsOf(const Computation& body);

Values DotsOf(const Computation& computation);

}  // namespace hlofarm::backends::triton
