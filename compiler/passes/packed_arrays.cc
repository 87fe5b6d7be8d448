#include "compiler/passes/packed_arrays.h"

#include <algorithm>

#include "compiler/ir/loop_rewrite.h"
#include "compiler/ir/loops.h"
#include "compiler/ir/rewrite.h"
#include "compiler/passes/passes.h"

namespace hlofarm::compiler {
namespace {

using enum Opcode;

constexpr int64_t kElementsInByte = 2;

bool IsPacked(const Shape& shape) { return BitWidth(shape.type) == 4; }

Value Unpack(Builder& builder, Value bytes, const Shape& shape) {
  Value elements = builder.Add(kBitcastConvert, {shape.type, Join(builder.dims(bytes), {kElementsInByte})}, {bytes});
  if (const int64_t count = builder.shape(elements).Count(); count > shape.Count())
    elements = builder.SliceInDim(builder.Reshape(elements, {count}), 0, 0, shape.Count());
  return builder.Reshape(elements, shape.dims);
}

Value Pack(Builder& builder, Value elements) {
  const int64_t count = builder.shape(elements).Count();
  const int64_t bytes = CeilDiv(count, kElementsInByte);
  PadAttr padding = PadAttr::None(1);
  padding.high[0] = count % kElementsInByte;
  const Value even = builder.Pad(builder.Reshape(elements, {count}), builder.ZeroFor(elements), std::move(padding));
  return builder.Add(kBitcastConvert, {Type::kU8, {bytes}}, {builder.Reshape(even, {bytes, kElementsInByte})});
}

Dims WithRowsInBytes(const Dims& dims) { return WithDim(dims, std::ssize(dims) - 1, dims.back() / kElementsInByte); }

bool UnpacksBytes(const auto& owner, const Instruction& op) {
  return op.opcode == kBitcastConvert && IsPacked(op.shape) && owner[op.operands[0]].type() == Type::kU8;
}

// Returns the bytes that the value is unpacked from, if each of its rows is whole bytes. They have its rank.
std::optional<Value> BytesOf(Builder& builder, Value value) {
  const Dims& dims = builder.dims(value);
  const Instruction& op = builder[builder[value].opcode == kReshape ? builder[value].operands[0] : value];
  if (!UnpacksBytes(builder, op) || dims.back() % kElementsInByte != 0) return std::nullopt;
  return builder.Reshape(op.operands[0], WithRowsInBytes(dims));
}

bool PicksWholeRows(const Builder& builder, const Instruction& op) {
  if (op.opcode != kSlice && op.opcode != kDynamicSlice && op.opcode != kGather) return false;
  const Shape& source = builder.shape(op.operands[0]);
  if (source.rank() == 0 || op.shape.rank() == 0 || op.shape.dims.back() != source.dims.back()) return false;
  if (op.opcode != kGather) return true;
  const auto& attr = op.attr<IndexingAttr>();
  return Contains(attr.window_dims, op.shape.rank() - 1) &&
         !Contains(Join(attr.collapsed_dims, attr.operand_batching_dims), source.rank() - 1);
}

std::optional<Values> PickBeforeUnpacking(Builder& builder, Instruction op) {
  const std::optional<Value> bytes = BytesOf(builder, op.operands[0]);
  if (!bytes) return std::nullopt;
  op.operands[0] = *bytes;
  const Shape shape = std::exchange(op.shape, {Type::kU8, WithRowsInBytes(op.shape.dims)});
  return Values{Unpack(builder, builder.Add(std::move(op)), shape)};
}

Computation Sink(const Computation& computation);

std::optional<Values> UnpackInLoop(Builder& builder, const Instruction& loop) {
  Values state = loop.operands;
  for (size_t slot = 0; slot < state.size(); ++slot) {
    if (IsInvariant(loop, slot)) state[slot] = BytesOf(builder, state[slot]).value_or(state[slot]);
  }
  if (state == loop.operands) return std::nullopt;
  const auto with_packed = [&](Values values, const Values& packed) {
    for (size_t slot = 0; slot < state.size(); ++slot) {
      if (state[slot] != loop.operands[slot]) values[slot] = packed[slot];
    }
    return values;
  };
  const auto fill = [&](Builder& inner, size_t part, const Values& parameters) {
    Builder unpacking;
    const auto own = ListOf<Values>(parameters, [&](Value value) { return unpacking.Parameter(inner.shape(value)); });
    Values arguments = own;
    for (size_t slot = 0; slot < state.size(); ++slot) {
      if (state[slot] != loop.operands[slot]) arguments[slot] = Unpack(unpacking, own[slot], loop.shapes()[slot]);
    }
    const Values results = unpacking.Inline(*loop.bodies[part], arguments);
    return inner.Inline(Sink(unpacking.Finish(part == kLoopBody ? with_packed(results, own) : results)), parameters);
  };
  return with_packed(AddLoop(builder, state, fill), loop.operands);
}

Computation Sink(const Computation& computation) {
  return Rewrite(computation, [](Builder& builder, const Instruction& op) -> std::optional<Values> {
    if (op.opcode == kWhile) return UnpackInLoop(builder, op);
    // Unpacking stays easy to recognize if it has one reshape.
    if (op.opcode == kReshape && builder[op.operands[0]].opcode == kReshape)
      return Values{builder.Reshape(builder[op.operands[0]].operands[0], op.shape.dims)};
    return PicksWholeRows(builder, op) ? PickBeforeUnpacking(builder, op) : std::nullopt;
  });
}

}  // namespace

bool PackInterface(Module& module) {
  const Computation& entry = module.entry;
  if (std::ranges::none_of(entry.ShapesOf(Concat(entry.parameters, entry.results)), IsPacked)) return false;
  Builder builder;
  const auto arguments = ListOf<Values>(entry.ShapesOf(entry.parameters), [&](const Shape& shape) {
    if (!IsPacked(shape)) return builder.Parameter(shape);
    return Unpack(builder, builder.Parameter({Type::kU8, {CeilDiv(shape.Count(), kElementsInByte)}}), shape);
  });
  Values results = builder.Inline(entry, arguments);
  for (Value& result : results) {
    if (IsPacked(builder.shape(result))) result = Pack(builder, result);
  }
  module.entry = builder.Finish(results);
  std::erase_if(module.donations, [&](const Donation& donation) {
    return entry.shape(entry.parameters[donation.parameter]).Bytes() !=
           entry.shape(entry.results[donation.result]).Bytes();
  });
  return true;
}

Computation SinkUnpacking(const Computation& computation) {
  const auto unpacks = [&](const Instruction& op) { return UnpacksBytes(computation, op); };
  return std::ranges::any_of(computation.instructions, unpacks) ? Simplify(Sink(computation)) : computation;
}

}  // namespace hlofarm::compiler
