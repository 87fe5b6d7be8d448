#pragma once

#include <string>
#include <vector>

#include "base/encoding.h"

namespace hlofarm::backends {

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

}  // namespace hlofarm::backends
