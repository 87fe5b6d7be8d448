// The passes that move or replace the ops that only move data.
#include <algorithm>

#include "compiler/ir/complex_views.h"
#include "compiler/ir/reductions.h"
#include "compiler/passes/passes.h"
#include "compiler/passes/simplifier.h"

namespace hlofarm::compiler {
namespace {

// A fused concatenation looks at every piece for every element.
constexpr size_t kMaxFusedPieces = 8;

Value LowerBitcast(Builder& builder, const Instruction& bitcast) {
  const Value x = bitcast.operands[0];
  const int from = BitWidth(builder.type(x));
  const int to = BitWidth(bitcast.type());
  const Type wide = IntegerType(std::max(from, to), /*is_signed=*/false);
  const Type narrow = IntegerType(std::min(from, to), /*is_signed=*/false);
  const Dims& parts = from > to ? bitcast.shape.dims : builder.dims(x);
  const int64_t last = std::ssize(parts) - 1;
  const Value shifts =
      builder.Binary(Opcode::kMultiply, builder.Iota({wide, parts}, last), builder.Scalar(wide, BitWidth(narrow)));
  if (from > to) {
    const Value whole = builder.Broadcast(builder.BitcastConvert(x, wide), parts, Sequence(last));
    const Value shifted = builder.Binary(Opcode::kShiftRightLogical, whole, shifts);
    return builder.BitcastConvert(builder.Convert(shifted, narrow), bitcast.type());
  }
  const Value placed =
      builder.Binary(Opcode::kShiftLeft, builder.Convert(builder.BitcastConvert(x, narrow), wide), shifts);
  return builder.BitcastConvert(builder.Reduce(Opcode::kOr, placed, builder.Scalar(wide, 0), {last}), bitcast.type());
}

// Each of many columns would touch every cache line of the whole, so they are stacked as rows and then transposed.
Value LowerConcatenate(Builder& builder, const Instruction& concatenate) {
  constexpr int64_t kMinRowsToStack = 1024;
  const Dims& sizes = concatenate.shape.dims;
  const int64_t pieces = std::ssize(concatenate.operands);
  const int64_t last = std::ssize(sizes) - 1;
  const bool has_columns =
      concatenate.index() == last && sizes[last] == pieces && Product(sizes) >= kMinRowsToStack * pieces;
  const Dims order = has_columns ? Join({last}, Sequence(last)) : Sequence(last + 1);
  Value whole = builder.Zeros({concatenate.type(), Pick(sizes, order)});
  Values starts(sizes.size(), builder.Scalar(Type::kS64, 0));
  int64_t start = 0;
  for (const Value piece : concatenate.operands) {
    starts[has_columns ? 0 : concatenate.index()] = builder.Scalar(Type::kS64, static_cast<double>(start));
    whole = builder.DynamicUpdateSlice(whole, builder.Transpose(piece, order), starts);
    start += builder.dims(piece)[concatenate.index()];
  }
  return builder.Transpose(whole, InversePermutation(order));
}

// Turns a long piece between others that repeat one scalar into a pad, which is a view and so is never stored.
std::optional<Value> ConcatenateAsPad(Builder& builder, const Instruction& concatenate) {
  const int64_t dim = concatenate.index();
  PadAttr padding = PadAttr::None(concatenate.shape.rank());
  Value middle = kNoValue;
  Value fill = kNoValue;
  for (const Value piece : concatenate.operands) {
    const Instruction& op = builder[piece];
    if (op.opcode == Opcode::kBroadcast && op.dims().empty() && (fill == kNoValue || fill == op.operands[0])) {
      fill = op.operands[0];
      (middle == kNoValue ? padding.low : padding.high)[dim] += op.shape.dims[dim];
    } else if (middle == kNoValue && op.shape.dims[dim] >= kMinRowLength) {
      middle = piece;
    } else {
      return std::nullopt;
    }
  }
  if (middle == kNoValue || fill == kNoValue) return std::nullopt;
  return builder.Pad(middle, fill, std::move(padding));
}

bool IsScalarStep(const Computation& body, const Instruction& step) {
  if (!step.is_array() || step.shape.Count() != 1) return false;
  switch (step.opcode) {
    case Opcode::kParameter:
    case Opcode::kConstant:
    case Opcode::kReshape:
    case Opcode::kBroadcast: return true;
    case Opcode::kBitcastConvert: return BitWidth(step.type()) == BitWidth(body[step.operands[0]].type());
    default: return Has(step.opcode, kElementwise);
  }
}

// Returns the permutation that the operands share, if each is transposed by it or is a broadcast that can follow it at
// no cost.
const Dims* SharedPermutation(const Builder& builder, const Instruction& op) {
  const Dims* shared = nullptr;
  for (const Value operand : op.operands) {
    const Instruction& source = builder[operand];
    if (source.opcode != Opcode::kTranspose) continue;
    if (builder[source.operands[0]].opcode == Opcode::kDot || (shared && *shared != source.dims())) return nullptr;
    shared = &source.dims();
  }
  const auto can_follow = [&](Value operand) {
    const Instruction& source = builder[operand];
    if (source.opcode == Opcode::kBroadcast) return std::ranges::is_sorted(Pick(*shared, source.dims()));
    return source.opcode == Opcode::kTranspose || source.opcode == Opcode::kIota;
  };
  return shared && std::ranges::all_of(op.operands, can_follow) ? shared : nullptr;
}

}  // namespace

Computation LowerDataMovement(const Computation& computation) {
  return RewriteAndSimplify(computation, [](Builder& builder, const Instruction& op) -> std::optional<Values> {
    if (op.shape.Count() == 0 || IsComplexView(builder, op)) return std::nullopt;
    if (op.opcode == Opcode::kBitcastConvert && BitWidth(op.type()) != BitWidth(builder.type(op.operands[0]))) {
      return Values{LowerBitcast(builder, op)};
    }
    if (op.opcode != Opcode::kConcatenate) return std::nullopt;
    if (const std::optional<Value> padded = ConcatenateAsPad(builder, op)) return Values{*padded};
    if (op.operands.size() > kMaxFusedPieces) return Values{LowerConcatenate(builder, op)};
    return std::nullopt;
  });
}

Computation SinkTransposes(const Computation& computation) {
  return RewriteAndSimplify(computation, [](Builder& builder, const Instruction& op) -> std::optional<Values> {
    const Dims* permutation = Has(op.opcode, kElementwise) ? SharedPermutation(builder, op) : nullptr;
    if (!permutation) return std::nullopt;
    const Dims inverse = InversePermutation(*permutation);
    Instruction before = op;
    before.shape.dims = Pick(op.shape.dims, inverse);
    for (Value& operand : before.operands) operand = builder.Transpose(operand, inverse);
    return Values{builder.Transpose(builder.Add(std::move(before)), *permutation)};
  });
}

absl::Status CheckScalarBodies(const Computation& computation) {
  for (const Instruction& instruction : computation.instructions) {
    for (const Body& body : instruction.bodies) {
      if (Has(instruction.opcode, kControlFlow)) {
        HF_RETURN_IF_ERROR(CheckScalarBodies(*body));
        continue;
      }
      for (const Instruction& step : body->instructions) {
        if (IsScalarStep(*body, step)) continue;
        return At(step.origin.position,
                  Unsupported("this ", Name(step.opcode), " is in the body of a ", Name(instruction.opcode),
                              ", which may hold only element-wise ops on scalars"));
      }
    }
  }
  return absl::OkStatus();
}

}  // namespace hlofarm::compiler
