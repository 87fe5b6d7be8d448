// Seeded programs at the sizes of real models, with long axes, large windows, masks, NaNs and gradients. Most are too
// large for the interpreter, so only a sample of their results' elements is evaluated, and the others are unchecked.
#pragma once

#include "tests/support/random_program.h"

namespace hlofarm {

// One layer of a model, without arguments.
struct LargeComputation {
  compiler::Computation computation;
  // Whether all of the first result must lie between 0 and 1. That can be checked even where rounding errors are so
  // large that no sample has a bound.
  bool gives_probabilities = false;
};

LargeComputation MakeLargeComputation(uint64_t seed);

// Returns that computation together with its arguments and its expected results.
compiler::RandomProgram MakeLargeProgram(uint64_t seed, bool allow_tf32);

}  // namespace hlofarm
