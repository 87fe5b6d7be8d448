// Emits Triton source for the two kinds of fusion, dots and rows. Each emitter takes a body that passes
// CheckComputation, and returns an error if it cannot tile it.
#pragma once

#include <string>
#include <vector>

#include "artifact/artifact.h"
#include "backends/ir.h"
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
  // Its tensor descriptors, which follow the pointers. Each has its whole tile as its box, and no swizzle.
  std::vector<artifact::TensorMap> descriptors;
  HF_FIELDS(TritonSource, text, pointers, programs, warps, stages, descriptors);
};

inline constexpr std::string_view kTritonImports =
    "import triton\nimport triton.language as tl\nfrom triton.language.extra import libdevice\n\n";

// Triton gives every kernel two further pointers, to scratch that ours do not use. A kernel with descriptors loses
// them.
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

// Emits a fusion of either kind. The kernel takes the operands and then the results.
absl::StatusOr<TritonSource> EmitKernel(const Computation& body, const TritonTiling& tiling, int sm);
// Emits element-wise ops and reductions. The kernel finishes reading a row before it stores any of it.
absl::StatusOr<TritonSource> EmitRows(const Computation& body, const TritonTiling& tiling);

// The rows that EmitRows iterates over. `count` is 0 if the body has no reduction and all results have one size.
struct Rows {
  int64_t count = 0;
  int64_t length = 1;  // The length of the longest row or reduction.
};
Rows RowsOf(const Computation& body);

Values DotsOf(const Computation& computation);

}  // namespace hlofarm::backends::triton
