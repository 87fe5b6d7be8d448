#include "compiler/passes/attention/constant_patterns.h"

#include <cmath>
#include <limits>

namespace hlofarm::compiler::attention {
namespace {

using enum Opcode;

Term Integer(Terms& terms, int64_t value) { return terms.Constant(Type::kS32, value); }

std::optional<Term> Progression(Terms& terms, const Tensor& constant, Term index) {
  constexpr double kMaxValue = std::numeric_limits<int32_t>::max() / 2.0;
  if (constant.type() == Type::kPred) return std::nullopt;
  const double first = constant.GetDouble(0);
  const double step = constant.GetDouble(1) - first;
  for (int64_t i = 0; i < constant.shape().Count(); ++i) {
    const double value = constant.GetDouble(i);
    if (value != first + i * step || value != std::floor(value) || std::abs(value) > kMaxValue) return std::nullopt;
  }
  const Term steps = terms.Apply(kMultiply, {index, Integer(terms, step)});
  return terms.Convert(terms.Apply(kAdd, {steps, Integer(terms, first)}), constant.type());
}

// `offset` is the column less the row.
std::optional<Term> Band(Terms& terms, const Tensor& constant, int64_t rows, int64_t columns, Term offset) {
  const auto elements = [&](int64_t first, int64_t count) {
    return constant.bytes().substr(first * ByteWidth(constant.type()), count * ByteWidth(constant.type()));
  };
  for (int64_t row = 1; row < rows; ++row) {
    if (elements(row * columns + 1, columns - 1) != elements((row - 1) * columns, columns - 1)) return std::nullopt;
  }
  const auto diagonal = [&](int64_t number) { return elements(number < 0 ? -number * columns : number, 1); };
  const auto value_on = [&](int64_t number) { return terms.Constant(Tensor({constant.type()}, diagonal(number))); };
  Dims changes;
  for (int64_t number = 2 - rows; number < columns; ++number) {
    if (diagonal(number) != diagonal(number - 1)) changes.push_back(number);
  }
  const bool has_two_edges = changes.size() == 2 && diagonal(changes[1]) == diagonal(1 - rows);
  if (changes.size() != 1 && !has_two_edges) return std::nullopt;
  Values inside{terms.Compare(Direction::kGe, offset, Integer(terms, changes[0]))};
  if (has_two_edges) inside.push_back(terms.Compare(Direction::kLt, offset, Integer(terms, changes[1])));
  return terms.Apply(kSelect, {terms.All(inside), value_on(changes[0]), value_on(1 - rows)});
}

}  // namespace

Term IndexTerm(Terms& terms, const Coordinate& coordinate) {
  Term index = Integer(terms, 0);
  for (const Digit digit : coordinate.digits) {
    index = terms.Apply(kAdd, {terms.Apply(kMultiply, {index, Integer(terms, digit.size)}), terms.Position(digit)});
  }
  return terms.Apply(kAdd, {index, Integer(terms, coordinate.start)});
}

std::optional<Term> FormulaOfConstant(Terms& terms, const Tensor& constant, const Layout& layout) {
  Dims sizes;
  Values indices;
  for (int dim = 0; dim < constant.shape().rank(); ++dim) {
    if (constant.shape().dims[dim] == 1) continue;
    sizes.push_back(constant.shape().dims[dim]);
    indices.push_back(IndexTerm(terms, layout[dim]));
  }
  if (sizes.size() == 1) return Progression(terms, constant, indices[0]);
  if (sizes.size() != 2) return std::nullopt;
  return Band(terms, constant, sizes[0], sizes[1], terms.Apply(kSubtract, {indices[1], indices[0]}));
}

}  // namespace hlofarm::compiler::attention
