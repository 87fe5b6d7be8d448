#include "compiler/passes/excess_precision.h"

#include <algorithm>

#include "absl/functional/function_ref.h"

namespace hlofarm::compiler {
namespace {

using enum Opcode;

bool GivesNarrowFloat(const Instruction& op) { return op.is_array() && IsNarrowFloat(op.type()); }
bool IsSum(const Instruction& op) { return (op.opcode == kAdd || op.opcode == kSubtract) && IsFloat(op.type()); }

// Whether the result is one of the operands' elements, up to its sign.
bool PassesElementsOn(Opcode opcode) {
  return (Has(opcode, kMovesData) && opcode != kBitcastConvert) || opcode == kAbs || opcode == kClamp ||
         opcode == kMaximum || opcode == kMinimum || opcode == kNegate || opcode == kSelect;
}

// Whether the op gives a narrow float that, computed in f32 from exact operands, may not fit its type.
bool AddsExcessPrecision(const Instruction& op) {
  constexpr Opcode kExact[] = {kBitcastConvert,  kCeil,      kConstant,  kConvert, kFloor, kIota, kParameter,
                               kReducePrecision, kRoundAway, kRoundEven, kSign};
  return GivesNarrowFloat(op) && !PassesElementsOn(op.opcode) && std::ranges::count(kExact, op.opcode) == 0;
}

// Describes the terms of the sums that lead to a value.
struct Terms {
  bool has_minus = false;
  int scalars = 0;  // Two of them can cancel without a minus, as in (x + 192) + -192.

  bool MayCancel() const { return has_minus || scalars > 1; }
};

bool LinksSums(const Instruction& op) {
  return op.is_array() && IsFloat(op.type()) && (IsSum(op) || op.opcode == kConvert || PassesElementsOn(op.opcode));
}

// Says for each value whether it is a sum of narrow floats and also a term of a sum for which `counts` is true.
std::vector<bool> FindInnerSums(const Computation& computation, absl::FunctionRef<bool(Value)> counts) {
  std::vector<bool> is_term(computation.size());
  for (Value value = computation.size() - 1; value >= 0; --value) {
    const Instruction& op = computation[value];
    if (LinksSums(op) && (is_term[value] || (IsSum(op) && counts(value)))) {
      for (const Value operand : op.operands) is_term[operand] = true;
    }
    is_term[value] = is_term[value] && IsSum(op) && GivesNarrowFloat(op);
  }
  return is_term;
}

}  // namespace

std::vector<bool> FindCancelledSums(const Computation& computation) {
  std::vector<Terms> terms(computation.size());
  for (Value value = 0; value < computation.size(); ++value) {
    const Instruction& op = computation[value];
    Terms& own = terms[value];
    if (!LinksSums(op)) {
      own.scalars = op.is_array() && op.shape.Count() == 1 ? 1 : 0;
      continue;
    }
    own.has_minus = op.opcode == kSubtract || op.opcode == kNegate;
    for (const Value operand : op.operands) {
      own.has_minus |= terms[operand].has_minus;
      own.scalars = std::min(own.scalars + terms[operand].scalars, 2);
    }
  }
  return FindInnerSums(computation, [&](Value sum) { return terms[sum].MayCancel(); });
}

std::vector<bool> FindValuesToRound(const Computation& body) {
  std::vector<Value> last_reader(body.size(), kNoValue);
  std::vector<bool> is_shared(body.size());
  const auto note_read = [&](Value value, Value reader) {
    if (last_reader[value] != kNoValue && last_reader[value] != reader) is_shared[value] = true;
    last_reader[value] = reader;
  };
  for (Value value = 0; value < body.size(); ++value) {
    for (const Value operand : body[value].operands) note_read(operand, value);
  }
  for (const Value result : body.results) note_read(result, body.size());

  // Rounding costs a kernel little, so it need not guess which sums cancel.
  std::vector<bool> rounds = FindInnerSums(body, [](Value) { return true; });
  // A widened value may get more readers outside this kernel, and one of them may narrow it again.
  for (Value value = 0; value < body.size(); ++value) {
    if (body[value].opcode == kConvert) rounds[body[value].operands[0]] = true;
  }
  std::vector<bool> has_excess(body.size());
  for (Value value = 0; value < body.size(); ++value) {
    const Instruction& op = body[value];
    if (!GivesNarrowFloat(op)) {
      rounds[value] = false;
      continue;
    }
    // The body of a reduction gets its arguments from registers.
    const bool is_scalar_argument = op.opcode == kParameter && op.shape.rank() == 0;
    const bool inherits =
        PassesElementsOn(op.opcode) && std::ranges::any_of(op.operands, [&](Value from) { return has_excess[from]; });
    const bool is_inexact = AddsExcessPrecision(op) || is_scalar_argument || inherits;
    rounds[value] = is_inexact && (rounds[value] || is_shared[value]);
    has_excess[value] = is_inexact && !rounds[value];
  }
  return rounds;
}

Value AddRounded(Builder& builder, Instruction op) {
  if (!AddsExcessPrecision(op)) return builder.Add(std::move(op));
  Instruction rounding{.opcode = kReducePrecision, .shape = op.shape, .origin = op.origin};
  rounding.SetAttributes(ReducePrecisionAttr{Info(op.type()).exponent_bits, Info(op.type()).mantissa_bits});
  rounding.operands = {builder.Add(std::move(op))};
  return builder.Add(std::move(rounding));
}

bool RoundsToOwnType(const Instruction& op) {
  if (op.opcode != kReducePrecision) return false;
  const auto& wanted = op.attr<ReducePrecisionAttr>();
  return wanted.exponent_bits >= Info(op.type()).exponent_bits && wanted.mantissa_bits >= Info(op.type()).mantissa_bits;
}

}  // namespace hlofarm::compiler
