// The verifier's rules, one function for each family of ops. A rule may assume that the instruction has the
// operand count of the op table, the right kind of attribute, the right number of bodies, and array operands.
#pragma once

#include <span>
#include <string>

#include "base/status.h"
#include "compiler/ir/computation.h"
#include "compiler/ir/limits.h"

#define HF_REQUIRE(condition, ...)            \
  do {                                        \
    if (!(condition)) [[unlikely]]            \
      return ::hlofarm::Invalid(__VA_ARGS__); \
  } while (false)

namespace hlofarm::compiler {

// An instruction with its operands' shapes.
struct OpView {
  const Instruction& instruction;
  std::span<const Instruction* const> operands;

  const Shape& operator[](size_t operand) const { return operands[operand]->shape; }
  size_t size() const { return operands.size(); }
  const Shape& result() const { return instruction.shape; }
  std::vector<Shape> OperandShapes(size_t first = 0) const;

  absl::Status Gives(const Shape& expected) const { return Gives(std::span(&expected, 1)); }
  absl::Status Gives(std::span<const Shape> expected) const;
  absl::Status BodyIs(size_t body, std::span<const Shape> parameters, std::span<const Shape> results) const;
};

// These format as "[1,2]" and "(f32[2], s32[])".
std::string ToString(const Dims& dims);
std::string ToString(std::span<const Shape> shapes);

// Whether no size is negative, and the element count is within the limit.
bool IsWithinLimit(const Dims& sizes, int64_t limit = kMaxElements);
// Checks that `dims` are distinct dimensions of an array of this rank.
absl::Status CheckDims(std::string_view what, const Dims& dims, int64_t rank);
absl::Status CheckIncreasingDims(std::string_view what, const Dims& dims, int64_t rank);
// Returns the number of positions that the window takes along each dimension of the input.
absl::StatusOr<Dims> WindowPositions(std::span<const WindowDim> window, const Dims& input);

// Checks the op's form and applies its rule. The error starts with the op's name.
absl::Status CheckNamedOp(const OpView& op, int64_t max_elements);

// shape_rules_movement.cc
absl::Status CheckBitcastConvert(const OpView& op);
absl::Status CheckBroadcast(const OpView& op);
absl::Status CheckConcatenate(const OpView& op);
absl::Status CheckDynamicSlice(const OpView& op);
absl::Status CheckDynamicUpdateSlice(const OpView& op);
absl::Status CheckGather(const OpView& op);
absl::Status CheckPad(const OpView& op);
absl::Status CheckReshape(const OpView& op);
absl::Status CheckReverse(const OpView& op);
absl::Status CheckScatter(const OpView& op);
absl::Status CheckSlice(const OpView& op);
absl::Status CheckTranspose(const OpView& op);
absl::Status CheckWindows(const OpView& op);

// shape_rules_math.cc
absl::StatusOr<Type> ComplexOf(Type part);
absl::Status CheckBatchNorm(const OpView& op);
absl::Status CheckConvolution(const OpView& op);
absl::Status CheckDot(const OpView& op);
absl::Status CheckElementwise(const OpView& op);
absl::Status CheckFft(const OpView& op);
absl::Status CheckGroupedDot(const OpView& op);
absl::Status CheckRngBitGenerator(const OpView& op);
absl::Status CheckTopK(const OpView& op);

// shape_rules_attention.cc
absl::Status CheckAttention(const OpView& op);

// shape_rules_linear_algebra.cc
// Returns the shapes of the results of an op that decomposes this batch of matrices, such as lu or svd.
absl::StatusOr<std::vector<Shape>> DecompositionShapes(Opcode opcode, const Attributes& attributes,
                                                       const Shape& matrix);
absl::Status CheckApplyReflectors(const OpView& op);
absl::Status CheckDecomposition(const OpView& op);
absl::Status CheckHouseholderProduct(const OpView& op);
absl::Status CheckTriangularSolve(const OpView& op);
absl::Status CheckTridiagonalSolve(const OpView& op);

}  // namespace hlofarm::compiler
