#include <algorithm>

#include "compiler/passes/simplifier.h"

namespace hlofarm::compiler {
namespace {

using enum Opcode;

Dims DimsLargerThanOne(const Dims& sizes) {
  Dims found;
  for (int64_t dim = 0; dim < std::ssize(sizes); ++dim) {
    if (sizes[dim] != 1) found.push_back(dim);
  }
  return found;
}

bool IsEmpty(const Builder& builder, Value value) { return builder.shape(value).Count() == 0; }

// Leaves broadcasts whose operand is no broadcast and has no dimension of size 1.
std::optional<Value> SimplifyBroadcast(Builder& builder, const Instruction& broadcast) {
  const Value x = broadcast.operands[0];
  const Dims& sizes = broadcast.shape.dims;
  if (builder.shape(x).Count() == broadcast.shape.Count()) return builder.Reshape(x, sizes);
  if (builder[x].opcode == kBroadcast) {
    return builder.Broadcast(builder[x].operands[0], sizes, Pick(broadcast.dims(), builder[x].dims()));
  }
  if (builder[x].opcode == kIota) return builder.Iota(broadcast.shape, broadcast.dims()[builder[x].index()]);
  const Dims kept = DimsLargerThanOne(builder.dims(x));
  if (kept.size() == broadcast.dims().size()) return std::nullopt;
  return builder.Broadcast(builder.Reshape(x, Pick(builder.dims(x), kept)), sizes, Pick(broadcast.dims(), kept));
}

std::optional<Value> SimplifyReshape(Builder& builder, const Instruction& reshape) {
  const Instruction& source = builder[reshape.operands[0]];
  const Dims& sizes = reshape.shape.dims;
  if (source.shape.dims == sizes) return reshape.operands[0];
  if (source.opcode == kReshape) return builder.Reshape(source.operands[0], sizes);
  if (source.opcode != kBroadcast && source.opcode != kIota) return std::nullopt;

  // A reshape that only adds or drops dimensions of size 1 renumbers the others.
  const Dims before = DimsLargerThanOne(source.shape.dims);
  const Dims after = DimsLargerThanOne(sizes);
  if (Pick(source.shape.dims, before) != Pick(sizes, after)) return std::nullopt;
  Dims renumbered(source.shape.rank(), 0);
  for (size_t place = 0; place < before.size(); ++place) renumbered[before[place]] = after[place];
  if (source.opcode == kIota) return builder.Iota(reshape.shape, renumbered[source.index()]);
  return builder.Broadcast(source.operands[0], sizes, Pick(renumbered, source.dims()));
}

std::optional<Value> SimplifyTranspose(Builder& builder, const Instruction& transpose) {
  const Value x = transpose.operands[0];
  const Instruction& source = builder[x];
  if (std::ranges::is_sorted(Pick(transpose.dims(), DimsLargerThanOne(transpose.shape.dims)))) {
    return builder.Reshape(x, transpose.shape.dims);
  }
  if (source.opcode == kTranspose) return builder.Transpose(source.operands[0], Pick(source.dims(), transpose.dims()));
  const Dims inverse = InversePermutation(transpose.dims());
  if (source.opcode == kIota) return builder.Iota(transpose.shape, inverse[source.index()]);
  if (source.opcode != kBroadcast) return std::nullopt;
  return builder.Broadcast(source.operands[0], transpose.shape.dims, Pick(inverse, source.dims()));
}

std::optional<Value> SimplifySlice(Builder& builder, const Instruction& slice) {
  const Instruction& source = builder[slice.operands[0]];
  const auto& [starts, strides] = slice.attr<SliceAttr>();
  const Dims& sizes = slice.shape.dims;
  if (source.shape.dims == sizes) return slice.operands[0];
  if (source.opcode == kSlice) {
    SliceAttr both = source.attr<SliceAttr>();
    for (size_t dim = 0; dim < sizes.size(); ++dim) {
      both.starts[dim] += starts[dim] * both.strides[dim];
      both.strides[dim] = sizes[dim] == 1 ? 1 : both.strides[dim] * strides[dim];
    }
    return builder.Slice(source.operands[0], both.starts, sizes, both.strides);
  }
  if (source.opcode == kBroadcast) {
    const Dims& kept = source.dims();
    const Value part = builder.Slice(source.operands[0], Pick(starts, kept), Pick(sizes, kept), Pick(strides, kept));
    return builder.Broadcast(part, sizes, kept);
  }
  if (source.opcode != kConcatenate) return std::nullopt;
  const int64_t dim = source.index();
  Dims inside = starts;
  for (const Value piece : source.operands) {
    if (inside[dim] < 0) break;
    const int64_t last = inside[dim] + (sizes[dim] - 1) * strides[dim];
    // Only one level deep, so that a chain of concatenations costs no recursion.
    if (last < builder.dims(piece)[dim] && builder[piece].opcode != kConcatenate && builder[piece].opcode != kSlice) {
      return builder.Slice(piece, inside, sizes, strides);
    }
    inside[dim] -= builder.dims(piece)[dim];
  }
  return std::nullopt;
}

std::optional<Value> SimplifyDynamicSlice(Builder& builder, const Instruction& slice) {
  const Value x = slice.operands[0];
  Dims starts;
  for (int dim = 0; dim < slice.shape.rank(); ++dim) {
    const int64_t room = builder.dims(x)[dim] - slice.shape.dims[dim];
    const Tensor* start = SplatOf(builder, slice.operands[1 + dim]);
    if (room > 0 && !start) return std::nullopt;
    const int64_t wanted = room == 0 ? 0 : start->GetInteger(0);
    starts.push_back(wanted < 0 && IsUnsigned(start->type()) ? room : std::clamp<int64_t>(wanted, 0, room));
  }
  return builder.Slice(x, starts, slice.shape.dims);
}

// Returns the array whose columns the pieces are, in order, as when the parts of complex numbers are packed again.
std::optional<Value> SourceOfColumns(const Builder& builder, const Instruction& concatenate) {
  const int64_t columns = std::ssize(concatenate.operands);
  std::optional<Value> source;
  for (int64_t column = 0; column < columns; ++column) {
    const Instruction& piece = builder[concatenate.operands[column]];
    const Instruction& slice = piece.opcode == kReshape ? builder[piece.operands[0]] : piece;
    if (slice.opcode != kSlice || slice.operands[0] != source.value_or(slice.operands[0])) return std::nullopt;
    source = slice.operands[0];
    const bool is_column = builder.dims(*source) == WithDim(slice.shape.dims, slice.shape.rank() - 1, columns) &&
                           slice.shape.dims.back() == 1 && slice.attr<SliceAttr>().starts.back() == column;
    if (!is_column || piece.shape.dims.back() != 1) return std::nullopt;
  }
  return concatenate.index() == concatenate.shape.rank() - 1 ? source : std::nullopt;
}

std::optional<Value> SimplifyConcatenate(Builder& builder, const Instruction& concatenate) {
  if (const std::optional<Value> source = SourceOfColumns(builder, concatenate))
    return builder.Reshape(*source, concatenate.shape.dims);
  Values pieces;
  std::ranges::copy_if(concatenate.operands, std::back_inserter(pieces), [&](Value x) { return !IsEmpty(builder, x); });
  if (pieces.size() > 1 && pieces.size() == concatenate.operands.size()) return std::nullopt;
  return builder.Concatenate(std::move(pieces), concatenate.index());
}

std::optional<Value> SimplifyPad(Builder& builder, const Instruction& pad) {
  const auto& [low, high, interior] = pad.attr<PadAttr>();
  if (std::ranges::any_of(Join(Join(low, high), interior), [](int64_t amount) { return amount > 0; }))
    return std::nullopt;
  return builder.Slice(pad.operands[0], ListOf<Dims>(low, std::negate()), pad.shape.dims);
}

// Windows of one element, or of a whole dimension, are a slice.
std::optional<Value> SimplifyWindows(Builder& builder, const Instruction& windows) {
  const Value x = windows.operands[0];
  Dims sizes;
  Dims strides;
  bool passed_whole_dim = false;
  for (const WindowDim& dim : windows.attr<WindowAttr>().window) {
    if (dim.pad_low != 0 || dim.pad_high != 0 || dim.base_dilation != 1) return std::nullopt;
    const int64_t positions = windows.shape.dims[sizes.size()];
    const bool whole = dim.size > 1;
    if (whole ? dim.size != builder.dims(x)[sizes.size()] : passed_whole_dim && positions > 1) return std::nullopt;
    passed_whole_dim |= whole;
    sizes.push_back(whole ? dim.size : positions);
    strides.push_back(whole ? 1 : dim.stride);
  }
  return builder.Reshape(builder.Slice(x, Dims(sizes.size(), 0), sizes, strides), windows.shape.dims);
}

}  // namespace

std::optional<Value> SimplifyMovement(Builder& builder, const Instruction& op) {
  if (op.opcode == kIota && op.shape.dims[op.index()] == 1) {
    return builder.Convert(builder.Zeros(op.shape.WithType(Type::kS32)), op.type());
  }
  if (op.operands.empty()) return std::nullopt;
  const Value x = op.operands[0];
  constexpr Opcode kPickingOps[] = {kReshape, kTranspose, kSlice, kDynamicSlice, kGather, kReverse};
  if (builder[x].opcode == kBroadcast && builder[x].dims().empty() && std::ranges::count(kPickingOps, op.opcode) > 0) {
    return builder.Broadcast(builder[x].operands[0], op.shape.dims, {});
  }
  if ((op.opcode == kPad || op.opcode == kWindows) && IsEmpty(builder, x)) {
    return builder.Broadcast(op.operands[1], op.shape.dims, {});
  }
  switch (op.opcode) {
    case kBroadcast: return SimplifyBroadcast(builder, op);
    case kReshape: return SimplifyReshape(builder, op);
    case kTranspose: return SimplifyTranspose(builder, op);
    case kSlice: return SimplifySlice(builder, op);
    case kDynamicSlice: return SimplifyDynamicSlice(builder, op);
    case kConcatenate: return SimplifyConcatenate(builder, op);
    case kPad: return SimplifyPad(builder, op);
    case kWindows: return SimplifyWindows(builder, op);
    case kDynamicUpdateSlice:
      if (IsEmpty(builder, op.operands[1])) return x;
      if (builder.shape(op.operands[1]) == op.shape) return op.operands[1];
      return std::nullopt;
    case kGather: return IsEmpty(builder, x) ? std::optional(builder.Zeros(op.shape)) : std::nullopt;
    case kDot:
    case kConvolution:
      if (IsEmpty(builder, x) || IsEmpty(builder, op.operands[1])) return builder.Zeros(op.shape);
      return std::nullopt;
    default: return std::nullopt;
  }
}

}  // namespace hlofarm::compiler
