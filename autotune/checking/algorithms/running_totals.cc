// Checks stretches of a few lines. Each stretch is folded in order, from the candidate's own total before it, so that
// the bound on the error stays tight however long the line is.
#include <algorithm>
#include <cmath>

#include "autotune/checking/algorithms/families.h"
#include "autotune/checking/body_with_error.h"

namespace hlofarm::autotune::algorithms {
namespace {

namespace interpreter = compiler::interpreter;
using Tuple = absl::InlinedVector<ValueWithError, 4>;

// A stretch starts at a multiple of this, where the blocks of most code also start.
constexpr int64_t kStretch = 2048;
constexpr int64_t kMaxStretches = 96;
// Floats lie this close to 1 or -1, so that no product overflows or vanishes.
constexpr double kSpread = 1e-3;
constexpr int64_t kSmallIntegers = 8;
// Code that regroups the fold may have this many times the error of folding in order.
constexpr double kErrorOfRegrouping = 4;
// Such code rounds neighbouring totals independently. They may disagree by this many roundings of the largest total.
constexpr double kRoundingsBetweenTotals = 64;

Tuple TupleAt(const std::vector<Tensor>& lines, int64_t position) {
  return compiler::ListOf<Tuple>(lines, [&](const Tensor& line) {
    return ValueWithError::Exactly(line.type(), interpreter::Load(line, position));
  });
}

// Returns how far a total may be from the one that its successors were computed from.
double ErrorOfStart(const Tensor& totals) {
  if (!IsFloat(totals.type())) return 0;
  double largest = 0;
  for (int64_t i = 0; i < totals.shape().dims[0]; ++i) {
    const double total = interpreter::FloatValue(totals.type(), interpreter::Load(totals, i));
    if (std::isfinite(total)) largest = std::max(largest, std::abs(total));
  }
  return kRoundingsBetweenTotals * UnitRoundoff(totals.type()) * largest;
}

Fault CheckLine(const compiler::Instruction& op, const Line& line, int64_t stretches, Arrays& arrays) {
  const bool backward = op.attr<compiler::RunningTotalAttr>().backward;
  const auto position_of = [&](int64_t step) { return backward ? line.length - 1 - step : step; };
  std::vector<Tensor> terms;
  std::vector<Tensor> totals;
  std::vector<double> errors_of_starts;
  for (int slot = 0; slot < std::ssize(op.operands); ++slot) {
    terms.push_back(arrays.Operand(slot, line));
    errors_of_starts.push_back(ErrorOfStart(totals.emplace_back(arrays.Result(slot, line))));
  }
  Tuple total;
  for (const int64_t stretch : SampleNumbers(CeilDiv(line.length, kStretch), stretches)) {
    const int64_t first = stretch * kStretch;
    if (first > 0) {
      total = TupleAt(totals, position_of(first - 1));
      for (size_t slot = 0; slot < total.size(); ++slot) total[slot].error = errors_of_starts[slot];
    }
    for (int64_t step = first; step < std::min(first + kStretch, line.length); ++step) {
      const int64_t position = position_of(step);
      const Tuple term = TupleAt(terms, position);
      total = step == 0 ? term
                        : CallWithError(*op.bodies[0],
                                        backward ? compiler::Concat(term, total) : compiler::Concat(total, term));
      for (size_t slot = 0; slot < total.size(); ++slot) {
        ValueWithError expected = total[slot];
        expected.error *= kErrorOfRegrouping;
        if (expected.Admits(totals[slot].type(), interpreter::Load(totals[slot], position))) continue;
        return Cat("element ", line.first + position * line.stride, " of result ", slot, " is not the total up to it");
      }
      // Sums that happen to be exact in order need not be once they are regrouped, so each counts as rounded.
      for (size_t slot = 0; step == 0 && op.bodies[0]->Count(compiler::Opcode::kAdd) > 0 && slot < total.size();
           ++slot) {
        if (IsFloat(totals[slot].type()))
          total[slot].error = UnitRoundoff(totals[slot].type()) * std::abs(total[slot].value);
      }
    }
  }
  return std::nullopt;
}

}  // namespace

std::vector<Tensor> PeriodsOfRunningTotal(const compiler::Instruction& op) {
  Random random(0);
  return compiler::ListOf<std::vector<Tensor>>(op.shapes(), [&](const Shape& shape) {
    Tensor period(Shape{shape.type, {std::min(shape.Count(), kPeriod)}});
    const bool has_sign = Info(shape.type).specials != Specials::kExponentOnly;
    for (int64_t i = 0; i < period.shape().dims[0]; ++i) {
      if (IsFloat(shape.type)) {
        period.SetDouble(i, (has_sign && random.Below(2) == 0 ? -1 : 1) * std::exp(kSpread * random.Real()));
      } else {
        period.SetInteger(i, random.Below(shape.type == Type::kPred ? 2 : kSmallIntegers));
      }
    }
    return period;
  });
}

Fault CheckRunningTotal(const compiler::Instruction& op, Arrays& arrays) {
  const std::vector<Line> lines = SampleLines(op.shapes()[0], op.attr<compiler::RunningTotalAttr>().dim);
  const int64_t stretches = std::max<int64_t>(kMaxStretches / std::ssize(lines), 2);
  for (const Line& line : lines) {
    if (Fault fault = CheckLine(op, line, stretches, arrays)) return fault;
  }
  return std::nullopt;
}

}  // namespace hlofarm::autotune::algorithms
