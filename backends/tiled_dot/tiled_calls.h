// Divides a computation among launches of tiled_dot.cuh, and leaves the rest to generated kernels.
#pragma once

#include <vector>

#include "backends/tiled_dot/epilogue.h"
#include "backends/tiled_dot/matmul.h"

namespace hlofarm::backends::tiled_dot {

// One launch. Its matmul's sources and its epilogue's inputs are the numbers of its call's operands, and its epilogue's
// outputs are the call's results.
struct TiledCall {
  Matmul matmul;
  Epilogue epilogue;
};

// A computation whose dots are all in calls. Each of those has an IndexAttr into `calls`.
struct TiledComputation {
  Computation computation;
  std::vector<TiledCall> calls;
};

// Says why the kernel cannot run one of the computation's dots.
std::optional<options::Refusal> CheckDots(const Computation& computation);

// Gives each dot the longest epilogue that pays. That is all the rest of the computation, or else the ops up to a value
// through which all uses of the dot pass. CheckDots must accept the computation.
TiledComputation OutlineTiledCalls(Computation computation);

}  // namespace hlofarm::backends::tiled_dot
