// Seeded random programs, for checking compiled code against the interpreter. They need no test framework.
#pragma once

#include <span>
#include <vector>

#include "base/status.h"
#include "compiler/ir/computation.h"
#include "tests/support/random/error_bounds.h"

namespace hlofarm::compiler {

// Bounds the size of a random program, and says how much error to allow.
struct RandomProgramOptions {
  int max_steps = 24;             // Each adds an op, and whatever it needs to make its operands fit.
  int64_t max_elements = 20'000;  // The approximate limit for one array.
  bool allow_tf32 = false;        // Whether f32 dots and convolutions of default precision may round their operands.
};

// A program, arguments for it, and the results that they should give.
struct RandomProgram {
  Module module;  // Print(module) is a model that reads back.
  std::vector<Tensor> arguments;
  std::vector<Estimate> expected;
};

// Equal seeds and options give equal programs.
RandomProgram MakeRandomProgram(uint64_t seed, const RandomProgramOptions& options = {});

// An error names the first element that is outside its bound.
absl::Status CheckResults(const RandomProgram& program, std::span<const Tensor> results);

}  // namespace hlofarm::compiler
