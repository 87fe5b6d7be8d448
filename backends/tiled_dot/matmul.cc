#include "backends/tiled_dot/matmul.h"

#include <algorithm>
#include <tuple>

#include "backends/backend.h"
#include "compiler/fusion/fusion.h"
#include "compiler/fusion/matrix_views.h"

namespace hlofarm::backends::tiled_dot {
namespace {

using enum options::Refusal::Kind;

// The tensor memory accelerator needs addresses and strides that are multiples of 16 bytes.
constexpr int64_t kAlignment = 8;
// The kernel counts rows, columns, terms and tiles in 32 bits.
constexpr int64_t kMaxCount = 1 << 30;
// A tile's sums fill at most this much shared memory.
constexpr int64_t kMaxSumBytes = 64 << 10;
// Each addend has its own loop in the kernel, and its own tensor maps.
constexpr size_t kMaxAddends = 4;

// Whether one kernel's code serves both.
bool AreAlike(const Matmul& a, const Matmul& b) {
  const auto key = [](const Matmul& matmul) {
    const auto& [terms, lhs, rhs] = matmul.addends[0];
    return std::tuple(matmul.operand_type, matmul.sum_type, matmul.batch, matmul.m, matmul.n, lhs.runs_along_terms,
                      rhs[0].runs_along_terms, lhs.batch_stride == 0, rhs[0].batch_stride == 0);
  };
  return key(a) == key(b);
}

// Describes a value that is a dot or a sum of dots, looking through reshapes.
std::optional<Matmul> DescribeTerms(const Computation& computation, const std::vector<Value>& only_users, Value value) {
  const Instruction& op = computation[value];
  if (op.opcode == Opcode::kDot) return DescribeDot(computation, value);
  if (op.opcode != Opcode::kReshape && op.opcode != Opcode::kAdd) return std::nullopt;
  std::optional<Matmul> sum;
  for (const Value operand : op.operands) {
    const std::optional<Matmul> term =
        only_users[operand] == value ? DescribeTerms(computation, only_users, operand) : std::nullopt;
    if (!term || (sum && !AreAlike(*sum, *term))) return std::nullopt;
    if (sum) {
      sum->addends = compiler::Concat(sum->addends, term->addends);
    } else {
      sum = term;
    }
  }
  if (sum->addends.size() > kMaxAddends) return std::nullopt;
  sum->sums = {value};
  return sum;
}

}  // namespace

int64_t Matmul::Steps() const {
  int64_t steps = 0;
  for (const Addend& addend : addends) steps += CeilDiv(addend.terms, kSide);
  return steps;
}

std::optional<options::Refusal> CheckMatmul(const Matmul& matmul) {
  if (!IsHalf(matmul.operand_type))
    return MakeRefusal(kRefusedType, "it multiplies bf16 and f16, not ", Name(matmul.operand_type));
  if (matmul.sum_type != matmul.operand_type && matmul.sum_type != Type::kF32)
    return MakeRefusal(kRefusedType, "its sums are f32 or of the operands' type, not ", Name(matmul.sum_type));
  const int64_t tiles = matmul.batch * CeilDiv(matmul.m, kSide) * CeilDiv(matmul.n, kSide);
  if (std::max({tiles, matmul.m, matmul.n, matmul.Steps() * kSide}) > kMaxCount)
    return MakeRefusal(kRefusedShape, "the dot is too large for one kernel");
  const auto is_aligned = [](const Operand& operand) {
    return (operand.offset | operand.line_stride | operand.batch_stride) % kAlignment == 0;
  };
  const auto are_aligned = [&](const Addend& addend) {
    return is_aligned(addend.lhs) && std::ranges::all_of(addend.rhs, is_aligned);
  };
  if (matmul.n % kStripLength != 0 || !std::ranges::all_of(matmul.addends, are_aligned))
    return MakeRefusal(kRefusedShape, "the rows of its arrays must start at multiples of ", kAlignment, " elements");
  return std::nullopt;
}

Dims TileWidthsOf(const Matmul& matmul) {
  Dims widths;
  const int64_t widest = kMaxSumBytes / kTileRows / ByteWidth(matmul.sum_type) / matmul.Siblings();
  for (int64_t width = widest; width > 0; width -= kSide) widths.push_back(width);
  return widths;
}

std::optional<Matmul> DescribeDot(const Computation& computation, Value dot) {
  const compiler::ViewedDot viewed = compiler::ViewOperands(computation, dot, dot);
  const std::optional<compiler::DotLayout> layout = LayoutOf(computation, viewed);
  if (!layout || layout->batch.size() > 1) return std::nullopt;
  const auto describe = [](Value source, const compiler::MatrixLayout& matrix, int64_t term_stride) {
    return Operand{source, matrix.offset, term_stride == 1, std::max(matrix.row_stride, matrix.column_stride),
                   matrix.batch_strides.empty() ? 0 : matrix.batch_strides[0]};
  };
  const Instruction& op = computation[dot];
  const Shape& lhs = computation.shape(op.operands[0]);
  return Matmul{.operand_type = lhs.type,
                .sum_type = op.type(),
                .batch = Product(layout->batch),
                .m = op.shape.dims.end()[-2],
                .n = op.shape.dims.back(),
                .addends = {{lhs.dims.back(),
                             describe(viewed.lhs, layout->lhs, layout->lhs.column_stride),
                             {describe(viewed.rhs, layout->rhs, layout->rhs.row_stride)}}},
                .sums = {dot}};
}

Matmul DescribeGroupedDot(const Computation& computation, const Instruction& dot) {
  using enum compiler::GroupedDotKind;
  const compiler::GroupedDotKind kind = dot.attr<compiler::GroupedDotAttr>().kind;
  const auto& [type, lhs] = computation.shape(dot.operands[0]);
  const Dims& rhs = computation.shape(dot.operands[1]).dims;
  const bool has_groups_of_terms = kind == kTerms;
  const Addend addend{.terms = lhs[has_groups_of_terms ? 0 : 1],
                      .lhs = {.source = 0, .runs_along_terms = !has_groups_of_terms, .line_stride = lhs[1]},
                      .rhs = {{.source = 1,
                               .runs_along_terms = kind == kRowsByTransposes,
                               .line_stride = rhs.back(),
                               .batch_stride = has_groups_of_terms ? 0 : rhs[1] * rhs[2]}}};
  return {.operand_type = type,
          .sum_type = dot.type(),
          .batch = computation.shape(dot.operands[2]).Count(),
          .m = lhs[has_groups_of_terms ? 1 : 0],
          .n = dot.shape.dims.back(),
          .addends = {addend}};
}

Matmul DescribeSumOfDots(const Computation& computation, Value dot) {
  Matmul largest = *DescribeDot(computation, dot);
  // Dots of f32 may be the parts of a dot algorithm, whose small terms tensor cores would cut short.
  if (largest.sum_type == Type::kF32) return largest;
  const std::vector<Value> only_users = compiler::FindOnlyUsers(computation);
  for (Value user = only_users[dot]; user >= 0; user = only_users[user]) {
    const std::optional<Matmul> sum = DescribeTerms(computation, only_users, user);
    if (!sum) break;
    if (sum->addends.size() > largest.addends.size()) largest = *sum;
  }
  return largest;
}

std::optional<Matmul> JoinSiblings(Matmul first, const Matmul& second) {
  if (first.addends.size() > 1 || second.addends.size() > 1 || !AreAlike(first, second)) return std::nullopt;
  Addend& addend = first.addends[0];
  if (addend.terms != second.addends[0].terms || addend.lhs != second.addends[0].lhs) return std::nullopt;
  addend.rhs.push_back(second.addends[0].rhs[0]);
  first.sums.push_back(second.sums[0]);
  return first;
}

Matmul Transposed(Matmul matmul) {
  std::swap(matmul.m, matmul.n);
  for (Addend& addend : matmul.addends) std::swap(addend.lhs, addend.rhs[0]);
  matmul.is_transposed = !matmul.is_transposed;
  return matmul;
}

}  // namespace hlofarm::backends::tiled_dot
