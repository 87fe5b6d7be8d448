// Looks through the code around the dots of an attention, for the arrays that they really read and give.
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "compiler/passes/attention/polynomials.h"
#include "compiler/passes/attention/region.h"

namespace hlofarm::compiler::attention {

// What a dot reads: `factor` times the source, with the precision of `type`.
struct Operand {
  View source;
  Type type = Type::kF32;
  Polynomial factor = Scalar(1);
};

// The factors that may be taken out of an operand.
enum class Factors : uint8_t { kNone, kConstants, kRowStatistics };

// A value that is `factor` times one of the op's results.
struct Step {
  View view;
  Polynomial factor;
};
// The result of a dot, and then each value that only moves, rounds, scales or sums the one before.
using Chain = std::vector<Step>;

// A dot that reads a member of the region, with the layouts of its other operand and of its result.
struct Contraction {
  View other;
  View result;
};

// Whether an attention can honour the dot's types and algorithm on a GPU of this compute capability, or 0 for a CPU.
bool FitsAttention(const Graph& graph, Value dot, int sm);
// Returns the precision that serves the dot's own precision and algorithm.
Precision PrecisionOf(const Instruction& dot);
const Dims& ContractingDims(const Instruction& dot, int side);
Dims FreeDims(const Graph& graph, Value dot, int side);

// Returns both operands of a dot that sums along `contracted`.
std::optional<std::array<View, 2>> OperandsOfDot(Region& region, const View& result, Digit contracted);
// The operand on `side` is a member, and the free dimensions of the other one hold `features`.
std::optional<Contraction> ContractionOf(Region& region, Value dot, int side, Digit features);

Operand FactorOut(Region& region, Polynomials& polynomials, const View& view, Factors factors);
// This also applies the rounding that the dot's algorithm asks for.
Operand ReadOperand(Region& region, Polynomials& polynomials, Value dot, const View& view, Factors factors);
// Follows a result for as long as nothing else reads it. It may be summed along the axes `repeated`.
Chain FollowResult(Region& region, Polynomials& polynomials, Step first, Axes repeated = 0);

}  // namespace hlofarm::compiler::attention
