#include "backends/llvm/split_kernel.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "compiler/fusion/partition.h"
#include "compiler/fusion/plans.h"

namespace hlofarm::backends {
namespace {

// What one of the kernels says about its own buffers.
struct Piece {
  int operands = 0;
  compiler::Overwrites overwrites;
};

// When the last kernel starts, the others have read all that they need. So its results may be in the buffer of any
// operand, unless it reads that itself in a way that forbids this.
compiler::Overwrites OverwritesOfLast(const artifact::LaunchStep& last, const Piece& piece, int operands, int results) {
  compiler::Overwrites overwrites{.operands = std::vector<int>(operands)};
  std::iota(overwrites.operands.begin(), overwrites.operands.end(), 0);
  for (int slot = 0; slot < piece.operands; ++slot) {
    if (!std::ranges::binary_search(piece.overwrites.operands, slot))
      std::erase(overwrites.operands, last.arguments[slot].buffer);
  }
  for (const int slot : piece.overwrites.results) {
    const int result = last.arguments[piece.operands + slot].buffer - operands;
    if (result < results) overwrites.results.push_back(result);
  }
  std::ranges::sort(overwrites.results);
  return overwrites;
}

}  // namespace

absl::StatusOr<BuiltComputation> BuildSplitKernel(
    const CompileUnit& unit, std::span<const Value> stored,
    const std::function<absl::StatusOr<BuiltComputation>(const Computation& piece)>& build_kernel) {
  const Computation& body = unit.computation;
  std::vector<Piece> pieces;  // One for each kernel.
  // Linking is told that no piece shares a buffer. Each result is then written once and in its own place, where the
  // caller has already put any array that is to be updated.
  const auto build = [&](const Instruction& call) -> absl::StatusOr<BuiltComputation> {
    HF_ASSIGN_OR_RETURN(BuiltComputation part, build_kernel(FlattenElementwise(*call.bodies[0])));
    pieces.push_back({static_cast<int>(call.operands.size()), std::exchange(part.overwrites, {})});
    return part;
  };
  HF_ASSIGN_OR_RETURN(BuiltComputation built,
                      BuildCalls(FuseAndStore(body, stored, compiler::CostModel(unit.target())), unit.target(), build));
  if (ShapeOfKernel(body).update) {
    built.overwrites = OverwritesOf(body);
  } else if (const auto* last = std::get_if<artifact::LaunchStep>(&built.compiled.steps.back())) {
    built.overwrites = OverwritesOfLast(*last, pieces[last->kernel], static_cast<int>(body.parameters.size()),
                                        static_cast<int>(body.results.size()));
  }
  return built;
}

}  // namespace hlofarm::backends
