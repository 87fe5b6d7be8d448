// Ops without an opcode that take many instructions to write.
#include <algorithm>
#include <numbers>

#include "compiler/import/lowering/lowering.h"
#include "compiler/import/seeds.h"
#include "compiler/ir/shape_rules.h"

namespace hlofarm::compiler::text {
namespace {

using enum Opcode;

Value Shifted(Builder& out, Opcode shift, Value x, int bits) {
  return out.Binary(shift, x, out.Scalar(out.type(x), bits));
}

// Returns the high half of the 128-bit product of two u64, from the products of their 32-bit halves.
Value HighProduct(Builder& out, Value a, Value b) {
  const auto high = [&](Value x) { return Shifted(out, kShiftRightLogical, x, 32); };
  const auto low = [&](Value x) { return out.Binary(kAnd, x, out.Scalar(Type::kU64, UINT32_MAX)); };
  const auto product_plus = [&](Value x, Value y, Value z) { return out.Binary(kAdd, out.Binary(kMultiply, x, y), z); };
  const Value first = product_plus(high(a), low(b), high(out.Binary(kMultiply, low(a), low(b))));
  const Value second = product_plus(low(a), high(b), low(first));
  return product_plus(high(a), high(b), out.Binary(kAdd, high(first), high(second)));
}

}  // namespace

Values LowerMultiplyHigh(Op& op) {
  op.Takes(2);
  Builder& out = op.out;
  const Type type = op.shape().type;
  if (!IsInteger(type) || out.shape(op.operands[0]) != op.shape() || out.shape(op.operands[1]) != op.shape()) {
    Fail(op.statement.name, " takes two arrays of integers, of the result's type");
  }
  const Value a = out.Convert(op.operands[0], Type::kU64);
  const Value b = out.Convert(op.operands[1], Type::kU64);
  if (BitWidth(type) < 64)
    return {out.Convert(Shifted(out, kShiftRightLogical, out.Binary(kMultiply, a, b), BitWidth(type)), type)};
  Value high = HighProduct(out, a, b);
  if (IsSigned(type)) {
    high = out.Binary(kSubtract, high, out.Binary(kAnd, Shifted(out, kShiftRightArithmetic, a, 63), b));
    high = out.Binary(kSubtract, high, out.Binary(kAnd, Shifted(out, kShiftRightArithmetic, b, 63), a));
  }
  return {out.Convert(high, type)};
}

// Draws Threefry's bits, with a fresh seed as the key and a counter that starts at zero.
Values LowerRandom(Op& op) {
  op.Takes(op.is_mlir() ? 3 : 2);
  constexpr std::string_view kHloNames[] = {"rng_uniform", "rng_normal"};
  constexpr std::string_view kMlirNames[] = {"UNIFORM", "NORMAL"};
  const bool normal =
      op.attributes.Get({"distribution", "rng_distribution"}).Choice(op.is_mlir() ? kMlirNames : kHloNames) == 1;
  Builder& out = op.out;
  const Type type = op.shape().type;
  const Shape scalar{type, {}};
  if (out.shape(op.operands[0]) != scalar || out.shape(op.operands[1]) != scalar || IsComplex(type) ||
      (normal && !IsFloat(type))) {
    Fail(op.statement.name, " needs two scalars of the result's type, which must suit the distribution");
  }
  const Value key = out.Reshape(FreshSeed(out), {1});
  const Value state = out.Concatenate({key, out.Splat(out.shape(key), 0)}, 0);
  const Value bits = out.AddMulti(kRngBitGenerator, {out.shape(state), op.shape().WithType(Type::kU64)}, {state},
                                  RngAttr{RngAlgorithm::kThreeFry})[1];
  const Type work = IsFloat(type) ? Type::kF64 : Type::kU64;
  const Value a = out.Convert(op.operands[0], work);
  const Value b = out.Convert(op.operands[1], work);
  if (!IsFloat(type)) {
    return {out.Convert(out.Binary(kAdd, a, out.Binary(kRemainder, bits, out.Binary(kSubtract, b, a))), type)};
  }
  const Value steps = out.Convert(Shifted(out, kShiftRightLogical, bits, 12), work);
  const Value fraction =
      out.Binary(kMultiply, out.Binary(kAdd, steps, out.Scalar(work, 0.5)), out.Scalar(work, 0x1p-52));
  if (normal) {
    const Value centred = out.Binary(kSubtract, out.Binary(kAdd, fraction, fraction), out.Scalar(work, 1));
    const Value deviation = out.Binary(kMultiply, b, out.Scalar(work, std::numbers::sqrt2));
    return {out.Convert(out.Binary(kAdd, a, out.Binary(kMultiply, deviation, out.Unary(kErfInv, centred))), type)};
  }
  const Value x = out.Convert(out.Binary(kAdd, a, out.Binary(kMultiply, out.Binary(kSubtract, b, a), fraction)), type);
  // Rounding may reach the upper end, which is excluded.
  return {out.Select(out.Compare(Direction::kLt, x, op.operands[1]), x, op.operands[0])};
}

// A pred is one bit wide here, and a byte in memory. The first of them is the lowest bit.
Values LowerPredBitcast(Op& op) {
  Builder& out = op.out;
  const Value x = op.operands[0];
  const bool unpacks = op.shape().type == Type::kPred;
  const Shape& packed = unpacks ? out.shape(x) : op.shape();
  const Dims bits = Join(packed.dims, {BitWidth(packed.type)});
  if (IsComplex(packed.type) || (unpacks ? op.shape().dims : out.dims(x)) != bits) {
    Fail("bitcast-convert: the bits of ", out.shape(x).ToString(), " do not make ", op.shape().ToString());
  }
  const Type word = IntegerType(BitWidth(packed.type), false);
  const Value place = out.Iota({word, bits}, packed.rank());
  if (unpacks) {
    const Value words = out.Broadcast(out.BitcastConvert(x, word), bits, Sequence(packed.rank()));
    return {
        out.Convert(out.Binary(kAnd, out.Binary(kShiftRightLogical, words, place), out.Scalar(word, 1)), Type::kPred)};
  }
  const Value placed = out.Binary(kShiftLeft, out.Convert(x, word), place);
  return {out.BitcastConvert(out.Reduce(kOr, placed, out.Scalar(word, 0), {packed.rank()}), packed.type)};
}

}  // namespace hlofarm::compiler::text
