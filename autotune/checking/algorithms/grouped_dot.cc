// Checks a grouped dot at the edges of its groups, where a tile could take the wrong rows or the wrong matrix.
#include <algorithm>
#include <cmath>

#include "autotune/checking/algorithms/families.h"
#include "autotune/checking/error_bounds.h"

namespace hlofarm::autotune::algorithms {
namespace {

using compiler::GroupedDotKind;

constexpr int64_t kSampledGroups = 8;
constexpr int64_t kSampledColumns = 6;
// The errors of the terms add as squares, and may be this many times as large as that suggests.
constexpr double kDeviations = 8;
constexpr double kRoundoffOfTf32 = 0x1p-10;
constexpr double kRoundoffOfF32Sums = 2e-5;

// Checks that an element of the result is the dot of two lines.
Fault CheckElement(int64_t place, const Line& lhs, const Line& rhs, double roundoff, Arrays& arrays) {
  const Tensor a = arrays.Operand(0, lhs);
  const Tensor b = arrays.Operand(1, rhs);
  double sum = 0;
  double squares = 0;
  for (int64_t i = 0; i < lhs.length; ++i) {
    const double term = a.GetDouble(i) * b.GetDouble(i);
    sum += term;
    squares += term * term;
  }
  const Tensor actual = arrays.Result(0, {place, 1});
  const double error = kDeviations * roundoff * std::sqrt(squares) +
                       2 * UnitRoundoff(actual.type()) * std::max(std::abs(sum), lhs.length > 0 ? 0x1p-6 : 0);
  if (std::abs(actual.GetDouble(0) - sum) <= error) return std::nullopt;
  return Cat("element ", place, " is ", actual.GetDouble(0), ", not ", sum);
}

}  // namespace

std::vector<Tensor> PeriodsOfGroupedDot(const compiler::Computation& computation, const compiler::Instruction& op) {
  Random random(0);
  std::vector<Tensor> periods;
  for (const compiler::Value matrix : std::span(op.operands).first(2)) {
    const Shape& shape = computation.shape(matrix);
    Tensor& period = periods.emplace_back(Shape{shape.type, {std::min(shape.Count(), kPeriod)}});
    for (int64_t i = 0; i < period.shape().Count(); ++i) period.SetDouble(i, random.Real());
  }
  // The groups are uneven, the second is empty, and the last row is in none.
  Tensor& ends = periods.emplace_back(computation.shape(op.operands[2]));
  const int64_t groups = ends.shape().Count();
  const int64_t rows = std::max<int64_t>(computation.shape(op.operands[0]).dims[0] - 1, 1);
  for (int64_t group = 0; group < groups; ++group) {
    const int64_t end = group + 1 == groups ? rows : (rows * (group + 1) - random.Below(CeilDiv(rows, 2))) / groups;
    ends.SetInteger(group, group == 1 && groups > 2 ? ends.GetInteger(0) : end);
  }
  return periods;
}

Fault CheckGroupedDot(const compiler::Computation& computation, const compiler::Instruction& op, bool is_on_gpu,
                      Arrays& arrays) {
  const auto& attr = op.attr<compiler::GroupedDotAttr>();
  const Shape& lhs = computation.shape(op.operands[0]);
  const int64_t inner = lhs.dims[1];
  const int64_t columns = op.shape.dims.back();
  double roundoff =
      lhs.type == Type::kF64 && op.type() == Type::kF64 ? UnitRoundoff(Type::kF64) * 256 : kRoundoffOfF32Sums;
  if (is_on_gpu && lhs.type == Type::kF32 && attr.precision != compiler::Precision::kHighest)
    roundoff = kRoundoffOfTf32;

  const Tensor& ends = arrays.period(2);
  const int64_t groups = ends.shape().Count();
  for (const int64_t column : SampleNumbers(columns, kSampledColumns)) {
    for (const int64_t group : SampleNumbers(groups, kSampledGroups)) {
      const int64_t begin = group == 0 ? 0 : ends.GetInteger(group - 1);
      const int64_t rows = ends.GetInteger(group) - begin;
      const int64_t matrix = group * inner * columns;
      const bool sums_rows = attr.kind == GroupedDotKind::kTerms;
      for (const int64_t row : SampleNumbers(sums_rows ? inner : rows, 3)) {
        const Line terms = attr.kind == GroupedDotKind::kRows ? Line{matrix + column, inner, columns}
                                                              : Line{matrix + column * inner, inner};
        Fault fault = sums_rows ? CheckElement(matrix + row * columns + column, {begin * inner + row, rows, inner},
                                               {begin * columns + column, rows, columns}, roundoff, arrays)
                                : CheckElement((begin + row) * columns + column, {(begin + row) * inner, inner}, terms,
                                               roundoff, arrays);
        if (fault) return fault;
      }
    }
    const int64_t past_groups = ends.GetInteger(groups - 1);
    if (attr.kind == GroupedDotKind::kTerms || past_groups == lhs.dims[0]) continue;
    if (Fault fault = CheckElement(past_groups * columns + column, {}, {}, roundoff, arrays)) return fault;
  }
  return std::nullopt;
}

}  // namespace hlofarm::autotune::algorithms
