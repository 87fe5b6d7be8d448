// Cuts a matmul with a batch of any rank into calls to a GPU library, which takes one batch dimension.
#pragma once

#include <vector>

#include "runtime/calls/gemm.h"

namespace hlofarm::runtime {

// The ways to cut a batch. Tuned artifacts store these numbers in their algorithms.
enum class Batching : uint8_t {
  kStrided,        // The largest batch dimension is the library's, and a loop of calls covers the others.
  kPointerArrays,  // A table gives the address of every matrix.
  kOneByOne,       // Each matrix gets a call of its own.
};

// The matrices of one operand in a call. It has either every start, or the first start and a stride in elements.
struct MatrixList {
  std::vector<std::byte*> starts;
  int64_t stride = 0;
};

// One call of the library, which multiplies `count` pairs of matrices.
struct GemmCall {
  int64_t count = 1;
  MatrixList lhs;
  MatrixList rhs;
  MatrixList out;
};

// Lists the fastest way first. The later ones ask less of the library, for shapes where it has no other algorithm.
std::vector<Batching> BatchingsToTry(const Gemm& gemm);
std::vector<GemmCall> SplitIntoCalls(Gemm gemm, Batching batching);

}  // namespace hlofarm::runtime
