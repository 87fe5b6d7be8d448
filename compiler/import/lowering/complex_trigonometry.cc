#include "compiler/import/lowering/complex_trigonometry.h"

#include <algorithm>
#include <functional>

namespace hlofarm::compiler::text {
namespace {

using enum Opcode;
using Pattern = std::function<bool(const Builder&, Value)>;

Pattern Op(Opcode opcode, std::vector<Pattern> operands) {
  return [opcode, operands = std::move(operands)](const Builder& builder, Value value) {
    const auto matches = [&](const Pattern& pattern, Value operand) { return pattern(builder, operand); };
    return builder[value].opcode == opcode && std::ranges::equal(operands, builder[value].operands, matches);
  };
}

Pattern Splat(double number) {
  return [number](const Builder& builder, Value value) {
    if (builder[value].opcode == kBroadcast || builder[value].opcode == kReshape) value = builder[value].operands[0];
    const Instruction& source = builder[value];
    return source.opcode == kConstant && source.shape.Count() == 1 && source.attr<Tensor>().GetDouble(0) == number;
  };
}

}  // namespace

std::optional<Value> RecognizeComplexSineOrCosine(Builder& builder, const Instruction& select) {
  if (select.opcode != kSelect || !IsComplex(select.type())) return std::nullopt;
  const Value is_on_axis = select.operands[0];
  const Instruction& compare = builder[is_on_axis];
  if (compare.opcode != kCompare || compare.attr<CompareAttr>().direction != Direction::kEq ||
      builder[compare.operands[0]].opcode != kReal) {
    return std::nullopt;
  }
  const Value z = builder[compare.operands[0]].operands[0];
  if (builder.shape(z) != select.shape || !Splat(0)(builder, compare.operands[1])) return std::nullopt;

  const Pattern is_z = [z](const Builder&, Value value) { return value == z; };
  const Pattern sine = Op(kSin, {Op(kReal, {is_z})});
  const Pattern cosine = Op(kCos, {Op(kReal, {is_z})});
  const Pattern rising = Op(kExpm1, {Op(kImag, {is_z})});
  const Pattern falling = Op(kExpm1, {Op(kNegate, {Op(kImag, {is_z})})});
  const Pattern sinh = Op(kDivide, {Op(kSubtract, {rising, falling}), Splat(2)});
  const Pattern cosh = Op(kDivide, {Op(kAdd, {Op(kAdd, {rising, falling}), Splat(2)}), Splat(2)});
  const auto selects = [&](const Pattern& on_axis, const Pattern& elsewhere) {
    return on_axis(builder, select.operands[1]) && elsewhere(builder, select.operands[2]);
  };

  // The select stays, since it decides the sign of a zero.
  const Pattern sine_im = Op(kMultiply, {cosine, sinh});
  if (selects(Op(kComplex, {Splat(0), sine_im}), Op(kComplex, {Op(kMultiply, {sine, cosh}), sine_im}))) {
    const Value whole = builder.Unary(kSin, z);
    const Value re = builder[select.operands[1]].operands[0];
    return builder.Select(is_on_axis, builder.Binary(kComplex, re, builder.Unary(kImag, whole)), whole);
  }
  const Pattern cosine_re = Op(kMultiply, {cosine, cosh});
  const Pattern cosine_im = Op(kMultiply, {Op(kNegate, {sine}), sinh});
  if (selects(Op(kComplex, {cosine_re, Splat(0)}), Op(kComplex, {cosine_re, cosine_im}))) {
    const Value whole = builder.Unary(kCos, z);
    const Value im = builder[select.operands[1]].operands[1];
    return builder.Select(is_on_axis, builder.Binary(kComplex, builder.Unary(kReal, whole), im), whole);
  }
  return std::nullopt;
}

}  // namespace hlofarm::compiler::text
