// Programs of one attention and its gradient, with every feature of the ops, and their check against the interpreter.
#pragma once

#include <string>
#include <vector>

#include "artifact/artifact.h"
#include "compiler/ir/attention.h"

namespace hlofarm {

// Describes a program. Its parameters are q, k and v, then d_out if it has the gradient, and then the extras.
// Its results are out and the log-sum-exp, and then d_q, d_k, d_v and the bias's gradient.
struct AttentionCase {
  // A mask from memory. Each leaves some rows that see no key.
  enum class Mask : uint8_t { kNone, kPadding, kSegments, kScattered };
  // How q, k and v lie in their parameters: as the op takes them, with the heads first, or among other features.
  enum class Layout : uint8_t { kDense, kHeadsFirst, kSliced };

  compiler::AttentionSizes sizes;
  Type key_type = Type::kF32;
  Type value_type = Type::kF32;
  bool is_causal = false;  // The last query sees the last key. If there are more queries than keys, the first see none.
  int64_t window = 0;      // If set, a query sees no key that is this far or more before its own.
  Mask mask = Mask::kNone;
  double hidden_score = -1e30;
  bool adds_mask = false;
  Dims bias;  // If set, these are the dimensions of a bias.
  bool has_soft_cap = false;
  bool has_dropout = false;
  Layout layout = Layout::kDense;
  bool has_f32_results = false;
  bool has_gradient = true;
};

// Returns the program as HLO text.
std::string AttentionText(const AttentionCase& test);

// Returns small cases in these types that have each feature, and sizes that are no multiples of a tile. The interpreter
// takes a few tenths of a second for each.
std::vector<AttentionCase> AttentionCases(Type key_type, Type value_type, int64_t features);
// Returns a case that the seed chooses, with any types and up to about that many queries and keys.
AttentionCase RandomAttentionCase(uint64_t seed, int64_t max_length);

// Runs an artifact of the case's text. Each row of features must be near the interpreter's, as its types allow.
void CheckAttention(const AttentionCase& test, const artifact::Artifact& artifact, bool may_use_tf32 = false);
// Returns the names of the back ends that run the artifact's attention ops.
std::vector<std::string> BackendsOfAttention(const artifact::Artifact& artifact);

}  // namespace hlofarm
