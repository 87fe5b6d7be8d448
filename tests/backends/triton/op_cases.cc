#include "tests/backends/triton/op_cases.h"

#include "backends/ir.h"
#include "compiler/passes/passes.h"

namespace hlofarm::backends {
namespace {

using enum Opcode;

constexpr Opcode kCombiners[] = {kAdd, kMultiply, kMaximum, kMinimum, kAnd, kOr, kXor};

bool Takes(Opcode opcode, Type type) { return (Info(opcode).kinds >> static_cast<int>(Info(type).kind) & 1) != 0; }

Value AddOp(compiler::Builder& builder, const OpCase& op_case, const Values& operands) {
  const Value a = operands[0];
  const Value b = operands[1];
  const Shape shape = builder.shape(a);
  const auto scalar = [&](Value x) { return builder.Reshape(builder.Slice(x, {5, 7}, {1, 1}), {}); };
  switch (op_case.opcode) {
    case kConvert: return builder.Convert(a, op_case.to);
    case kBitcastConvert: return builder.BitcastConvert(a, op_case.to);
    case kCompare: return builder.Compare(static_cast<compiler::Direction>(op_case.variant), a, b);
    case kReducePrecision: return builder.Add(op_case.opcode, shape, {a}, compiler::ReducePrecisionAttr{8, 5});
    case kClamp: return builder.Clamp(a, b, operands[2]);
    case kSelect:
      return builder.Select(builder.Convert(builder.Iota(shape.WithType(Type::kS32), 1), Type::kPred), a, b);
    case kBroadcast:
      return builder.Broadcast(builder.Reshape(builder.SliceInDim(b, 0, 3, 1), {kCaseColumns}), shape.dims, {1});
    case kConcatenate:
      return builder.Concatenate({builder.SliceInDim(b, 1, 0, 9), builder.SliceInDim(a, 1, 9, kCaseColumns - 9)}, 1);
    case kConstant: return builder.Splat(shape, 1);
    case kIota: return builder.Iota(shape, 1);
    case kPad: return builder.Pad(b, scalar(a), {{2, -3}, {-2, 3}, {0, 0}});
    case kReshape: return builder.Reshape(a, {2, kCaseRows / 2, kCaseColumns});
    case kReverse: return builder.Reverse(b, {0, 1});
    case kSlice: {
      const Value twice =
          builder.Reshape(builder.Broadcast(b, Join({2}, shape.dims), {1, 2}), {kCaseRows, 2 * kCaseColumns});
      return builder.Slice(twice, {0, 1}, shape.dims, {1, 2});
    }
    case kTranspose: return builder.Transpose(a, {1, 0});
    case kReduce:
      return builder.Reduce(kCombiners[op_case.variant], operands[2], scalar(operands[2]), {op_case.variant % 2});
    default:
      return Info(op_case.opcode).operands == 1 ? builder.Unary(op_case.opcode, a)
                                                : builder.Binary(op_case.opcode, a, b);
  }
}

}  // namespace

std::vector<OpCase> AllOpCases() {
  std::vector<OpCase> op_cases;
  for (const TypeInfo& info : AllTypes()) {
    const Type type = info.type;
    for (const compiler::OpInfo& op : compiler::AllOps()) {
      if (!compiler::Has(op.opcode, compiler::kElementwise) || op.opcode == kConvert || !Takes(op.opcode, type))
        continue;
      for (int variant = 0; variant < (op.opcode == kCompare ? 6 : 1); ++variant)
        op_cases.push_back({op.opcode, type, type, variant});
    }
    for (const TypeInfo& other : AllTypes()) {
      if (other.type != type) op_cases.push_back({kConvert, type, other.type});
      if (other.type != type && other.bits == info.bits) op_cases.push_back({kBitcastConvert, type, other.type});
    }
    for (const Opcode opcode : {kBroadcast, kConcatenate, kConstant, kPad, kReshape, kReverse, kSlice, kTranspose})
      op_cases.push_back({opcode, type, type});
    if (type != Type::kPred) op_cases.push_back({kIota, type, type});
    for (int variant = 0; variant < std::ssize(kCombiners); ++variant) {
      if (Takes(kCombiners[variant], type)) op_cases.push_back({kReduce, type, type, variant});
    }
  }
  return op_cases;
}

Computation Pack(std::span<const OpCase> op_cases) {
  compiler::Builder builder;
  Values operands;
  for (int i = 0; i < 3; ++i) operands.push_back(builder.Parameter({op_cases[0].type, {kCaseRows, kCaseColumns}}));
  Values results;
  for (const OpCase& op_case : op_cases) results.push_back(AddOp(builder, op_case, operands));
  return compiler::RemoveDeadCode(builder.Finish(results));
}

}  // namespace hlofarm::backends
