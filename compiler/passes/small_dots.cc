#include "compiler/passes/small_dots.h"

#include <algorithm>

#include "compiler/ir/contractions.h"
#include "compiler/ir/matrices.h"
#include "compiler/ir/reductions.h"
#include "compiler/passes/simplifier.h"

namespace hlofarm::compiler {
namespace {

// With fewer matrices or rows than these, a dot takes too little time to matter.
constexpr int64_t kManyMatrices = 64;
constexpr int64_t kManyRows = 1024;
constexpr int64_t kMaxSideForRows = 4;
constexpr int64_t kMaxTinySide = 12;
constexpr int64_t kMaxThinSide = 16;
// With a side up to this, a GPU's library takes longer to start than a kernel takes to read the matrix.
constexpr int64_t kMaxSideOnGpu = 64;

bool IsLongTimesTiny(int64_t rows, int64_t columns, int64_t terms) {
  return rows >= kManyRows && std::max(columns, terms) <= kMaxSideForRows;
}

// Whether the sums are too few to fill a matmul's tile, and are one long sum or belong to many matrices.
bool HasFewSums(const Shape& result, int64_t terms, const PassOptions& options) {
  constexpr int64_t kMaxTerms = 64;
  const int64_t rows = result.dims.end()[-2];
  const int64_t columns = result.dims.back();
  const bool are_many = result.Count() >= kManyMatrices * rows * columns;
  if (rows * columns == 1) return are_many || terms >= kManyRows;
  return !options.massively_parallel && are_many && std::max(rows, columns) <= kMaxSideForRows && terms <= kMaxTerms;
}

bool IsSmall(const Builder& builder, const Instruction& dot, const PassOptions& options) {
  const int64_t rows = dot.shape.dims.end()[-2];
  const int64_t columns = dot.shape.dims.back();
  const int64_t terms = builder.dims(dot.operands[0]).back();
  if (IsLongTimesTiny(rows, columns, terms)) return true;
  // So few terms cost less than storing their sum, which can then be left to the kernel that reads it.
  if (options.massively_parallel && rows >= kManyRows && terms <= kMaxSideForRows) return true;
  if (options.massively_parallel && std::min(rows, columns) == 1 && std::max(rows * columns, terms) >= kManyRows) {
    // Tensor cores would need an aligned copy of a matrix of integers.
    if (!IsFloat(dot.type())) return true;
    if (dot.shape.rank() == 2 && std::min(rows * columns, terms) <= kMaxSideOnGpu) return true;
  }
  return dot.shape.Count() >= kManyMatrices * rows * columns && HasSmallSides(rows, columns, terms);
}

// Whether the matrices lie in memory by columns.
bool IsTransposed(const Builder& builder, Value matrices) {
  const Instruction& op = builder[matrices];
  return op.opcode == Opcode::kTranspose && op.dims().back() < op.dims().end()[-2];
}

// The sum is arranged so that neighbouring lanes read neighbouring elements of the matrix.
Value AddAsReduction(Builder& builder, const Instruction& dot) {
  Values operands = dot.operands;
  if (dot.shape.dims.back() == 1 && IsTransposed(builder, operands[0]))
    operands = {SwapSides(builder, operands[1]), SwapSides(builder, operands[0])};
  const bool along_sums = IsTransposed(builder, operands[1]) && builder.dims(operands[0]).back() >= kMinRowLength;
  Builder alone;
  const Value lhs = alone.Parameter(builder.shape(operands[0]));
  const Value rhs = alone.Parameter(builder.shape(operands[1]));
  const Computation matmul = alone.Finish(AddMatmul(alone, lhs, rhs, dot.type(), Precision::kHighest));
  return builder.Reshape(builder.Inline(DotsToReductions(matmul, along_sums), operands)[0], dot.shape.dims);
}

Computation ExpandDots(const Computation& computation,
                       const std::function<bool(const Builder&, const Instruction&)>& applies) {
  return RewriteAndSimplify(computation, [&](Builder& builder, const Instruction& op) -> std::optional<Values> {
    if (op.opcode != Opcode::kDot || op.shape.Count() == 0 || !applies(builder, op)) return std::nullopt;
    return Values{AddAsReduction(builder, op)};
  });
}

}  // namespace

bool HasSmallSides(int64_t rows, int64_t columns, int64_t terms) {
  return IsLongTimesTiny(std::max(rows, columns), std::min(rows, columns), terms) ||
         std::max({rows, columns, terms}) <= kMaxTinySide ||
         (std::min(rows, columns) == 1 && std::min(rows * columns, terms) <= kMaxThinSide);
}

Computation ExpandSmallDots(const Computation& computation, const PassOptions& options) {
  return ExpandDots(computation, [&](const Builder& builder, const Instruction& dot) {
    return IsSmall(builder, dot, options) || HasFewSums(dot.shape, builder.dims(dot.operands[0]).back(), options);
  });
}

Computation ExpandAllDots(const Computation& computation) {
  return ExpandDots(computation, [](const Builder&, const Instruction&) { return true; });
}

}  // namespace hlofarm::compiler
