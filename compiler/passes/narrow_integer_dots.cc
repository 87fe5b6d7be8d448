#include "compiler/passes/narrow_integer_dots.h"

#include <algorithm>
#include <cmath>

#include "compiler/ir/contractions.h"
#include "compiler/passes/simplifier.h"

namespace hlofarm::compiler {
namespace {

using enum Opcode;

constexpr size_t kMaxChain = 16;

// Whether each element of the result is zero or equals an element of the first operand, which is no float.
bool KeepsIntegers(const Builder& builder, const Instruction& op) {
  switch (op.opcode) {
    case kBroadcast:
    case kReshape:
    case kReverse:
    case kSlice:
    case kTranspose: return true;
    case kConvert: return HoldsEveryValueOf(op.type(), builder.type(op.operands[0]));
    case kPad:
    case kWindows: {
      const Tensor* fill = SplatOf(builder, op.operands[1]);
      return fill && fill->GetInteger(0) == 0;
    }
    default: return false;
  }
}

// Returns `value`, and then each value that the one before takes its integers from.
Values ChainOf(const Builder& builder, Value value) {
  Values chain{value};
  while (chain.size() < kMaxChain && KeepsIntegers(builder, builder[chain.back()]))
    chain.push_back(builder[chain.back()].operands[0]);
  return chain;
}

// Converts the source of a chain, and repeats the chain's data movement on that.
Value ConvertAtSource(Builder& builder, const Values& chain, Type type) {
  if (builder.type(chain.front()) == type) return chain.front();
  Value value = builder.Convert(chain.back(), type);
  for (size_t link = chain.size() - 1; link-- > 0;) {
    Instruction op = builder[chain[link]];
    if (op.opcode == kConvert) continue;
    op.shape.type = type;
    op.operands[0] = value;
    if (op.operands.size() > 1) op.operands[1] = builder.ZeroFor(value);
    value = builder.Add(std::move(op));
  }
  return value;
}

double MaxMagnitude(Type type) {
  return type == Type::kPred ? 1 : std::ldexp(1.0, BitWidth(type) - (IsSigned(type) ? 1 : 0));
}

std::optional<Values> NarrowDot(Builder& builder, const Instruction& dot) {
  if (dot.opcode != kDot || IsFloat(dot.type())) return std::nullopt;
  const Values lhs = ChainOf(builder, dot.operands[0]);
  const Values rhs = ChainOf(builder, dot.operands[1]);
  const Type left = builder.type(lhs.back());
  const Type right = builder.type(rhs.back());
  // Sums wrap, so the bits of an operand or a sum that lie above those of the result do not matter.
  const auto covers_result = [&](Type type) { return IsInteger(dot.type()) && BitWidth(dot.type()) <= BitWidth(type); };
  const auto terms = static_cast<double>(builder.dims(dot.operands[0]).back());
  if (!covers_result(Type::kS32) && terms * MaxMagnitude(left) * MaxMagnitude(right) >= MaxMagnitude(Type::kS32))
    return std::nullopt;
  for (const Type narrow : {Type::kS8, Type::kS16}) {
    if (!covers_result(narrow) && !(HoldsEveryValueOf(narrow, left) && HoldsEveryValueOf(narrow, right))) continue;
    const Value a = ConvertAtSource(builder, lhs, narrow);
    const Value b = ConvertAtSource(builder, rhs, narrow);
    return Values{builder.Convert(AddMatmul(builder, a, b, Type::kS32, Precision::kDefault), dot.type())};
  }
  return std::nullopt;
}

}  // namespace

Computation NarrowIntegerDots(const Computation& computation) { return RewriteAndSimplify(computation, NarrowDot); }

Computation ContractionsToNarrowDots(const Computation& computation) {
  return Rewrite(ConvolutionsToDots(computation), NarrowDot);
}

}  // namespace hlofarm::compiler
