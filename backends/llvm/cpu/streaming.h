// A few rows take as long as reading their right operand does, so an unpacked matmul kernel *streams* a large one: it
// reads it once, in long runs. Memory is fastest if each thread follows a few such runs that lie far apart.
//
// If the operand's rows are contiguous, a work item takes a few of them at a time across a wide strip of columns, and
// the threads share the terms. If it is transposed, the lanes run along the sums (see matmul_along_sums.cc).
#pragma once

#include <optional>

#include "backends/ir.h"

namespace hlofarm::backends {

enum class Side : uint8_t { kLeft, kRight };

// The sizes of a dot, and how its right operand lies in memory.
struct StreamedDot {
  int64_t matrices = 1;
  int64_t m = 1;
  int64_t n = 1;
  int64_t k = 1;
  int bits = 0;  // What each element takes.
  bool is_transposed = false;

  bool Streams() const;
  int64_t Strips() const;
};

// Takes a dot of a computation that is not fused yet. Returns nothing unless it has floats, and would stream the
// operand on that side if that were the right one.
std::optional<StreamedDot> FindStreamedDot(const Computation& computation, Value dot, Side side);

// Turns the dots that stream too few strips into a batch of shorter ones and a sum.
Computation ShareTermsOfStreamedDots(const Computation& computation);

}  // namespace hlofarm::backends
