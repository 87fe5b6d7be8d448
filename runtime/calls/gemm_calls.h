// Cuts a product with a batch of any rank into calls to a GPU library, which takes one batch dimension.
#pragma once

#include <vector>

#include "runtime/calls/gemm.h"

namespace hlofarm {

enum class Batching : uint8_t {
  kStrided,        // The largest batch dimension is the library's, and a loop of calls covers the others.
  kPointerArrays,  // A table gives the address of every matrix.
  kOneByOne,
};

// One operand's matrices in a call: either one start and the elements between neighbours, or every start.
struct MatrixList {
  std::vector<std::byte*> starts;
  int64_t stride = 0;
};

struct GemmCall {
  int64_t count = 1;
  MatrixList lhs;
  MatrixList rhs;
  MatrixList out;
};

// Fastest first. The later ones ask less of the library, for shapes where it has no algorithm for the earlier.
std::vector<Batching> BatchingsToTry(const Gemm& gemm);
std::vector<GemmCall> SplitIntoCalls(Gemm gemm, Batching batching);

}  // namespace hlofarm
