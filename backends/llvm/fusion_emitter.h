#pragma once

#include <vector>

#include "backends/llvm/code_builder.h"
#include "backends/llvm/iteration_space.h"

namespace hlofarm::backends {

// Emits the code that computes any element of any value in a kernel's body. A target adds the loops or the thread grid
// around it. The constructor's arguments must outlive the emitter.
class FusionEmitter {
 public:
  // `addresses` are those of the operands, then of the results.
  FusionEmitter(CodeBuilder& code, const Computation& body, const IterationSpace& space,
                std::span<llvm::Value* const> addresses);

  const Computation& body() const { return body_; }

  // Emits the element at a position, which is a row-major linear index.
  Element At(Value value, const Index& position) { return AllAt(value, position)[0]; }
  // Supplies a value that the caller has in registers: a row reduction's result for the current row, or an operand at
  // the current position.
  void Bind(Value value, Elements elements) { bound_[value] = std::move(elements); }

  // Computes and stores the kernel's results at one position, in the lanes of `mask`.
  void EmitResults(const Index& position, Lanes mask);
  // Does one of a scatter's steps at a position. EmitResults does them all.
  void EmitScatterStep(const Index& position, const Index& step, Lanes mask);
  // Computes and stores the results that have one element for each row.
  void EmitRowResults(const Index& row, Lanes mask) { StoreResults(row, space_.rows, mask); }

 private:
  Elements AllAt(Value value, const Index& position);
  Elements Compute(Value value, const Index& position);
  Element AtCoordinates(Value value, const Coordinates& at) {
    return At(value, IndexAlgebra::Flatten(at, body_.shape(value).dims));
  }
  Element EmitDataMovement(const Instruction& op, const Index& position);
  Element Concatenate(const Instruction& op, Coordinates at);
  Element ReadPadded(const Instruction& op, const Coordinates& at);
  Elements ReduceInLoop(const Instruction& op, const Index& position);
  // Sums over the reduced dimensions from number `depth` on, without the initial values.
  LanesList SumInBlocks(const Instruction& op, size_t depth, const Index& start, const LanesList& zeros);

  // Reads a start index and clamps it to [0, limit]. If `mask` is given, the lanes that were clamped are masked off.
  Index ClampedStart(Value starts, const Index& position, int64_t limit, Lanes* mask = nullptr);
  // Maps coordinates in a gather's result or a scatter's updates, whose dimensions are `sizes`, to the operand.
  Coordinates OperandCoordinates(const Instruction& op, Value indices, const Dims& sizes, const Coordinates& at,
                                 Lanes* mask);

  Index UpdatedPosition(const Instruction& update, const Index& position);
  void StoreResults(const Index& position, int64_t count, Lanes mask);
  void StoreUnrolled(const Index& position, Lanes mask);

  CodeBuilder& code_;
  const Computation& body_;
  const IterationSpace& space_;
  const std::vector<bool> rounds_;  // For each value, whether its excess precision is dropped at once.
  std::vector<KernelBuffer> operands_;
  std::vector<KernelBuffer> results_;
  absl::flat_hash_map<Value, Elements> bound_;
};

}  // namespace hlofarm::backends
