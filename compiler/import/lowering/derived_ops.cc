// Ops that have no opcode of their own, written in terms of those that do.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "compiler/import/lowering/lowering.h"
#include "compiler/import/seeds.h"
#include "compiler/ir/limits.h"
#include "compiler/ir/shape_rules.h"

namespace hlofarm::compiler::text {
namespace {

using enum Opcode;

template <Opcode kOpcode>
Values Alias(Op& op) {
  return LowerTableOp(op, kOpcode);
}

Values Nothing(Op&) { return {}; }

Values PassThrough(Op& op) { return op.operands; }

Values Fusion(Op& op) {
  op.attributes.Ignore({"kind"});
  return op.Emit(kCall);
}

// A JAX export wraps each CHLO op in a composite. The op itself is faster than its decomposition.
Values Composite(Op& op) {
  const std::string_view name = op.attributes.Get({"", "name"}).Word();
  const auto fields = op.attributes.Find({"composite_attributes"});
  const auto known = std::ranges::find(AllOps(), name, &OpInfo::mlir_name);
  if (op.attributes.IntegerOr({"version"}, 0) != 1 || !name.starts_with("chlo.") || known == AllOps().end())
    return op.Emit(kCall);
  if (fields) op.attributes.AddFieldsOf(*fields);
  op.statement.regions.clear();
  return LowerTableOp(op, known->opcode);
}

Values Domain(Op& op) {
  op.attributes.Ignore({"domain"});
  return op.operands;
}

Values DimensionSize(Op& op) {
  op.Takes(1);
  const Dims dim = op.attributes.Get({"dimensions", "dimension", "dim"}).Integers();
  const Dims& sizes = op.out.dims(op.operands[0]);
  FailIfError(CheckDims(op.statement.name, dim, std::ssize(sizes)));
  if (dim.size() != 1 || sizes[dim[0]] > INT32_MAX)
    Fail(op.statement.name, " needs one dimension, whose size fits s32");
  return {op.out.Scalar(Type::kS32, static_cast<double>(sizes[dim[0]]))};
}

// Aligns the last dimensions, as NumPy does.
Value BroadcastTrailing(Op& op, Value x) {
  const int rank = op.out.shape(x).rank();
  return op.out.CheckedBroadcast(x, op.shape().dims, Sequence(rank, op.shape().rank() - rank));
}

Values PrependDimensions(Op& op) {
  op.Takes(1);
  const Dims sizes = op.attributes.Get({"sizes", "broadcast_sizes"}).Integers();
  if (Join(sizes, op.out.dims(op.operands[0])) != op.shape().dims) Fail("these sizes do not give the result's type");
  return {BroadcastTrailing(op, op.operands[0])};
}

template <Opcode kOpcode>
Values Broadcasting(Op& op) {
  const auto placement = op.attributes.Find({"broadcast_dimensions"});
  for (Value& operand : op.operands) {
    operand = placement && op.out.shape(operand).rank() < op.shape().rank()
                  ? op.out.CheckedBroadcast(operand, op.shape().dims, placement->Integers())
                  : BroadcastTrailing(op, operand);
  }
  return LowerTableOp(op, kOpcode);
}

Values Matmul(Op& op) {
  op.Takes(2);
  return op.Emit(kDot, DotAttr{.lhs_contracting = {op.out.shape(op.operands[0]).rank() - 1},
                               .rhs_contracting = {0},
                               .precision = ReadPrecision(op)});
}

Values Square(Op& op) {
  op.Takes(1);
  return {op.out.Binary(kMultiply, op.operands[0], op.operands[0])};
}

Values Conjugate(Op& op) {
  op.Takes(1);
  const Value z = op.operands[0];
  if (!IsComplex(op.out.type(z))) return {z};
  const Value real = op.out.Unary(kReal, z);
  return {op.out.Binary(kComplex, real, op.out.Unary(kNegate, op.out.Unary(kImag, z)))};
}

// A sign of 0 stands for both.
template <int kSign>
Values IsInfinite(Op& op) {
  op.Takes(1);
  const Value x = op.operands[0];
  if (!IsFloat(op.out.type(x))) Fail(op.statement.name, " takes floats");
  const Value infinity = op.out.Scalar(op.out.type(x), kSign < 0 ? -INFINITY : INFINITY);
  return {op.out.Compare(Direction::kEq, kSign == 0 ? op.out.Unary(kAbs, x) : x, infinity)};
}

Values ConstantLike(Op& op) {
  op.Takes(1);
  std::string_view value = op.attributes.Get({"value"}).text();
  if (value.starts_with('#')) Refuse("a complex ", op.statement.name, " is not supported");
  value = value.substr(0, value.find(':'));
  const Value scalar = op.out.Constant(op.out.context().Literal(value, Syntax::kMlir, {op.shape().type, {}}));
  return {op.out.Broadcast(scalar, op.out.dims(op.operands[0]), {})};
}

// The last operand gives the result's sizes, which its static type already does.
template <Opcode kOpcode>
Values WithShapeOperand(Op& op) {
  op.Takes(Info(kOpcode).operands + 1);
  op.operands.pop_back();
  op.attributes.Ignore({"known_expanding_dimensions", "known_nonexpanding_dimensions"});
  return LowerTableOp(op, kOpcode);
}

// Removes the last operand, which stands for an attribute of the static form of the op.
Dims TakeConstant(Op& op) {
  const Instruction* source = &op.out[op.operands.back()];
  const int64_t count = source->shape.Count();
  if (source->opcode == kBroadcast && op.out.dims(source->operands[0]).empty()) source = &op.out[source->operands[0]];
  if (source->opcode == kReshape) source = &op.out[source->operands[0]];
  if (source->opcode != kConstant)
    Refuse(op.statement.name, " with sizes that are not constants needs dynamic shapes, which are not supported");
  if (!IsInteger(source->type()) || count > 2 * kMaxRank)
    Fail(op.statement.name, " takes a few integers for each dimension");
  op.operands.pop_back();
  Dims values;
  for (int64_t i = 0; i < count; ++i)
    values.push_back(source->attr<Tensor>().GetInteger(source->shape.Count() == 1 ? 0 : i));
  return values;
}

Values DynamicPad(Op& op) {
  op.Takes(5);
  PadAttr attr;
  for (Dims* amounts : {&attr.interior, &attr.high, &attr.low}) *amounts = TakeConstant(op);
  return op.Emit(kPad, std::move(attr));
}

Values DynamicGather(Op& op) {
  op.Takes(3);
  return LowerGather(op, TakeConstant(op));
}

Values DynamicConvolution(Op& op) {
  op.Takes(3);
  ConvolutionAttr attr = ReadConvolution(op);
  const Dims padding = TakeConstant(op);
  if (padding.size() != 2 * attr.window.size()) Fail("the padding needs two numbers for each spatial dimension");
  for (size_t dim = 0; dim < attr.window.size(); ++dim) {
    attr.window[dim].pad_low = padding[2 * dim];
    attr.window[dim].pad_high = padding[2 * dim + 1];
  }
  return op.Emit(kConvolution, std::move(attr));
}

Values RealDynamicSlice(Op& op) {
  op.Takes(4);
  SliceAttr attr;
  Dims limits;
  for (Dims* values : {&attr.strides, &limits, &attr.starts}) *values = TakeConstant(op);
  return EmitSlice(op, attr, limits);
}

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

Values MultiplyHigh(Op& op) {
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
Values Random(Op& op) {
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

constexpr DerivedOp kOps[] = {
    {"add-dependency", "stablehlo.add_dependency", PassThrough},
    {"after-all", "stablehlo.after_all", Nothing},
    {"", "stablehlo.create_token", Nothing},
    {"copy", "mhlo.copy", PassThrough},
    {"domain", "", Domain},
    {"fusion", "", Fusion},
    {"", "stablehlo.composite", Composite},
    {"mulhi", "chlo.mulhi", MultiplyHigh},
    {"ragged-dot", "chlo.ragged_dot", LowerRaggedDot},
    {"rng", "stablehlo.rng", Random},
    {"scan", "chlo.scan", LowerScan},
    {"get-dimension-size", "stablehlo.get_dimension_size", DimensionSize},
    {"", "stablehlo.if", Alias<kConditional>},
    {"", "stablehlo.broadcast", PrependDimensions},
    {"", "stablehlo.dot", Matmul},
    {"", "stablehlo.dynamic_broadcast_in_dim", WithShapeOperand<kBroadcast>},
    {"", "stablehlo.dynamic_iota", WithShapeOperand<kIota>},
    {"", "stablehlo.dynamic_reshape", WithShapeOperand<kReshape>},
    {"", "stablehlo.dynamic_conv", DynamicConvolution},
    {"", "stablehlo.dynamic_gather", DynamicGather},
    {"", "stablehlo.dynamic_pad", DynamicPad},
    {"", "stablehlo.real_dynamic_slice", RealDynamicSlice},
    {"", "arith.constant", Alias<kConstant>},
    {"", "tensor.cast", PassThrough},
    {"", "mhlo.topk", Alias<kTopK>},
    {"", "chlo.constant", Alias<kConstant>},
    {"", "chlo.constant_like", ConstantLike},
    {"", "chlo.conj", Conjugate},
    {"", "chlo.is_inf", IsInfinite<0>},
    {"", "chlo.is_neg_inf", IsInfinite<-1>},
    {"", "chlo.is_pos_inf", IsInfinite<1>},
    {"", "chlo.square", Square},
    {"", "chlo.tan", Alias<kTan>},
    {"", "chlo.broadcast_add", Broadcasting<kAdd>},
    {"", "chlo.broadcast_and", Broadcasting<kAnd>},
    {"", "chlo.broadcast_atan2", Broadcasting<kAtan2>},
    {"", "chlo.broadcast_compare", Broadcasting<kCompare>},
    {"", "chlo.broadcast_complex", Broadcasting<kComplex>},
    {"", "chlo.broadcast_divide", Broadcasting<kDivide>},
    {"", "chlo.broadcast_maximum", Broadcasting<kMaximum>},
    {"", "chlo.broadcast_minimum", Broadcasting<kMinimum>},
    {"", "chlo.broadcast_multiply", Broadcasting<kMultiply>},
    {"", "chlo.broadcast_next_after", Broadcasting<kNextAfter>},
    {"", "chlo.broadcast_or", Broadcasting<kOr>},
    {"", "chlo.broadcast_polygamma", Broadcasting<kPolygamma>},
    {"", "chlo.broadcast_power", Broadcasting<kPower>},
    {"", "chlo.broadcast_remainder", Broadcasting<kRemainder>},
    {"", "chlo.broadcast_select", Broadcasting<kSelect>},
    {"", "chlo.broadcast_shift_left", Broadcasting<kShiftLeft>},
    {"", "chlo.broadcast_shift_right_arithmetic", Broadcasting<kShiftRightArithmetic>},
    {"", "chlo.broadcast_shift_right_logical", Broadcasting<kShiftRightLogical>},
    {"", "chlo.broadcast_subtract", Broadcasting<kSubtract>},
    {"", "chlo.broadcast_xor", Broadcasting<kXor>},
    {"", "chlo.broadcast_zeta", Broadcasting<kZeta>},
};

}  // namespace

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

std::span<const DerivedOp> DerivedOps() { return kOps; }

}  // namespace hlofarm::compiler::text
