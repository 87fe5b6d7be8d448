// Recognises the three kinds of fusion, and emits Triton source for them. Each emitter takes a body that passes
// CheckComputation, and returns an error if it cannot tile it.
#pragma once

#include <optional>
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

// The instructions of one attention block.
struct Attention {
  Value first_dot = compiler::kNoValue;
  Value scores = compiler::kNoValue;
  Value maximum = compiler::kNoValue;
  Value sum = compiler::kNoValue;
  Value weights = compiler::kNoValue;
  Value second_dot = compiler::kNoValue;
  int weights_side = 0;      // The operand of the second dot that the weights become.
  int64_t keys = 0;          // The length of a softmax row.
  bool has_factors = false;  // Whether the weights are multiplied by anything but a finite constant.
};

// Recognises attention as models spell it out:
//   scores  = any element-wise function of dot(queries, keys), such as a scale, a mask, a bias or a cap
//   weights = exp(scores - max(scores)) / sum(exp(scores - max(scores)))
//   result  = dot(weights, values), where the weights may first be scaled or dropped
// Converts, reshapes and transposes may stand between the steps, and either dot may have its operands either way round.
std::optional<Attention> FindAttention(const Computation& computation);

// Proves that the scores are masked wherever the key comes after the query, however the mask is spelled.
// Returns a bound on the first dot: if no element's magnitude exceeds it and none is NaN, every key after the query has
// a weight of exactly zero. Returns nothing if there is no causal mask. `position` is that of the score for `query` and
// `key`.
std::optional<double> LargestDotHiddenByCausalMask(IndexAlgebra& algebra, const Computation& body,
                                                   const Attention& attention, const Index& position,
                                                   const Index& query, const Index& key);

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
