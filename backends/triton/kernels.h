// Emits Triton source for the three kinds of fusion. Each emitter takes a body that passes CheckComputation, and
// returns an error if it cannot tile it.
#pragma once

#include <string>
#include <vector>

#include "backends/triton/attention.h"
#include "base/encoding.h"
#include "base/status.h"

namespace hlofarm::backends::triton {

// One kernel in Triton's language, with all that its compiler needs.
struct TritonSource {
  std::string text;                   // Defines `kernel`.
  std::vector<std::string> pointers;  // The types of its parameters, such as "*bf16".
  int64_t programs = 1;
  int warps = 4;
  int stages = 1;
  HF_FIELDS(TritonSource, text, pointers, programs, warps, stages);
};

// Triton gives every kernel two further pointers, to scratch that ours do not use.
inline constexpr int kHiddenTritonArguments = 2;

// The work of one program, which is Triton's name for a thread block. For a dot, it computes m by n results, k terms at
// a time. For attention, it takes m queries, n keys at a time. Otherwise it takes m rows, or n elements if there are no
// rows.
struct TritonTiling {
  int m = 1;
  int n = 1;
  int k = 1;
  int stages = 1;  // The depth of the software pipeline of loads.
  int warps = 4;
  HF_FIELDS(TritonTiling, m, n, k, stages, warps);
};

// The kernels of one fusion, in the order in which they run. Each takes the operands, the results and any scratch.
struct Kernels {
  std::vector<TritonSource> sources;
  int64_t scratch_bytes = 0;
};

// Emits a fusion of any kind: attention, dots or rows.
absl::StatusOr<Kernels> EmitKernels(const Computation& body, const TritonTiling& tiling, int sm);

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
