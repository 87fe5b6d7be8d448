// Does one routine on one matrix at a time with LAPACK, and keeps the contracts of compiler/ir/attributes.h.
#pragma once

#include <span>

#include "runtime/calls/lapack/api.h"
#include "runtime/calls/matrix_problem.h"

namespace hlofarm::runtime {

// Solves the matrices from `begin` up to `end`. `copies` is memory that it may use. Parts of a large eigh or svd go to
// `threads` of the pool, however many the library has. Thread-safe.
void SolveWithLapack(const Lapack& lapack, const MatrixProblem& problem, const MatrixArrays& arrays,
                     std::span<std::byte> copies, int64_t begin, int64_t end, int threads);

}  // namespace hlofarm::runtime
