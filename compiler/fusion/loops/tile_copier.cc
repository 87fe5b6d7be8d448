// A sweep from the results up finds the axes along which each value is needed, and a sweep down copies it for each.
#include "compiler/fusion/loops/tile_copier.h"

#include <algorithm>
#include <map>

#include "compiler/passes/excess_precision.h"

namespace hlofarm::compiler {
namespace {

using enum Opcode;

// Returns the place of `dim` in the list, or kWhole.
int64_t PlaceIn(const Dims& dims, int64_t dim) {
  const auto found = std::ranges::find(dims, dim);
  return found == dims.end() ? kWhole : found - dims.begin();
}

std::optional<int64_t> AxisBeforeReshape(const Dims& before, const Dims& after, int64_t axis) {
  const int64_t outer = Product(std::span(after).first(axis));
  for (int64_t dim = 0; dim < std::ssize(before); ++dim) {
    if (before[dim] == after[axis] && Product(std::span(before).first(dim)) == outer) return dim;
  }
  return std::nullopt;
}

// Describes a gather or a scatter, whose `slices` are the result of the one or the updates of the other.
struct Indexing {
  const IndexingAttr& attr;
  const Dims& operand;
  const Dims& slices;
  // For each window dimension of the slices, its dimension of the operand.
  Dims windowed = OtherDims(std::ssize(operand), Join(attr.collapsed_dims, attr.operand_batching_dims));
  // For each dimension of the indices but the last, its dimension of the slices.
  Dims indexed = OtherDims(std::ssize(slices), attr.window_dims);

  bool SpansOperand(int64_t window) const {
    return !Contains(attr.index_map, windowed[window]) && slices[attr.window_dims[window]] == operand[windowed[window]];
  }
};

std::optional<Dims> AxesOfGather(const Indexing& gather, int64_t axis) {
  if (const int64_t window = PlaceIn(gather.attr.window_dims, axis); window != kWhole)
    return gather.SpansOperand(window) ? std::optional(Dims{gather.windowed[window], kWhole}) : std::nullopt;
  const int64_t of_indices = PlaceIn(gather.indexed, axis);
  const int64_t batch = PlaceIn(gather.attr.indices_batching_dims, of_indices);
  return Dims{batch == kWhole ? kWhole : gather.attr.operand_batching_dims[batch], of_indices};
}

std::optional<Dims> AxesOfScatter(const Indexing& scatter, size_t targets, int64_t axis) {
  const auto axes = [&](int64_t of_indices, int64_t of_updates) {
    return Join(Join(Dims(targets, axis), {of_indices}), Dims(targets, of_updates));
  };
  if (const int64_t batch = PlaceIn(scatter.attr.operand_batching_dims, axis); batch != kWhole) {
    const int64_t of_indices = scatter.attr.indices_batching_dims[batch];
    return axes(of_indices, scatter.indexed[of_indices]);
  }
  const int64_t window = PlaceIn(scatter.windowed, axis);
  if (window == kWhole || !scatter.SpansOperand(window)) return std::nullopt;
  return axes(kWhole, scatter.attr.window_dims[window]);
}

Value SliceTile(Builder& builder, Value whole, int64_t axis, const TileBounds& tile) {
  const Values starts = StartsOfTile(builder, tile, builder.shape(whole).rank(), axis);
  return builder.DynamicSlice(whole, starts, WithDim(builder.dims(whole), axis, tile.size));
}

// The copies of one value by axis. The whole value sorts first.
using Copies = std::map<int64_t, Value>;

// Returns the axes of the operands for one copy of an op, or nothing if that copy is a slice of the whole value.
std::optional<Dims> AxesOfCopy(const Computation& source, const Instruction& op, int64_t axis) {
  return axis == kWhole ? Dims(op.operands.size(), kWhole) : OperandAxes(source, op, axis);
}

// Lists the copies that the wanted parts need, or returns nothing if the arguments cannot supply them.
std::optional<std::vector<Copies>> ListCopies(const Computation& source, std::span<const Part> arguments,
                                              std::span<const Part> wanted) {
  std::vector<Copies> copies(source.size());
  for (const Part& part : wanted) copies[part.value].emplace(part.axis, kNoValue);
  for (Value value = source.size() - 1; value >= 0; --value) {
    const Instruction& op = source[value];
    Copies& own = copies[value];
    if (op.opcode == kParameter && arguments[op.index()].axis != kWhole) {
      if (own.size() > own.count(arguments[op.index()].axis)) return std::nullopt;
      continue;
    }
    if (std::ranges::any_of(own, [&](const auto& copy) { return !AxesOfCopy(source, op, copy.first); }))
      own.emplace(kWhole, kNoValue);
    for (const auto& [axis, unset] : own) {
      const Dims axes = AxesOfCopy(source, op, axis).value_or(Dims{});
      for (size_t slot = 0; slot < axes.size(); ++slot) copies[op.operands[slot]].emplace(axes[slot], kNoValue);
    }
  }
  return copies;
}

}  // namespace

std::optional<Dims> OperandAxes(const Computation& computation, const Instruction& op, int64_t axis) {
  if (op.operands.empty() || Has(op.opcode, kControlFlow)) return std::nullopt;
  // Gives the first `count` operands this axis, and leaves the others whole.
  const auto leading = [&](size_t count, int64_t theirs) {
    return Join(Dims(count, theirs), Dims(op.operands.size() - count, kWhole));
  };
  const auto same_if = [&](bool holds, size_t count) {
    return holds ? std::optional(leading(count, axis)) : std::nullopt;
  };
  if (op.opcode == kGetResult)
    return same_if(OperandAxes(computation, computation[op.operands[0]], axis).has_value(), 1);
  const Dims& sizes = op.shapes()[0].dims;
  const Dims& before = computation.shape(op.operands[0]).dims;
  switch (op.opcode) {
    case kBitcastConvert: return same_if(before == sizes, 1);
    case kBroadcast: return Dims{PlaceIn(op.dims(), axis)};
    case kTranspose: return Dims{op.dims()[axis]};
    case kReverse: return same_if(!Contains(op.dims(), axis), 1);
    case kConcatenate: return same_if(op.index() != axis, op.operands.size());
    case kSlice:
    case kDynamicSlice: return same_if(before[axis] == sizes[axis], 1);
    case kDynamicUpdateSlice: return same_if(computation.shape(op.operands[1]).dims[axis] == sizes[axis], 2);
    case kPad: {
      const auto& [low, high, interior] = op.attr<PadAttr>();
      return same_if(low[axis] == 0 && high[axis] == 0 && interior[axis] == 0, 1);
    }
    case kWindows: {
      const std::vector<WindowDim>& window = op.attr<WindowAttr>().window;
      return same_if(axis < std::ssize(window) && window[axis] == WindowDim{}, 1);
    }
    case kReshape: {
      const std::optional<int64_t> earlier = AxisBeforeReshape(before, sizes, axis);
      return earlier ? std::optional(Dims{*earlier}) : std::nullopt;
    }
    case kReduce: return leading(op.shapes().size(), OtherDims(std::ssize(before), op.dims())[axis]);
    case kGather: return AxesOfGather({op.attr<IndexingAttr>(), before, sizes}, axis);
    case kScatter:
      return AxesOfScatter({op.attr<IndexingAttr>(), before, computation.shape(op.operands.back()).dims},
                           op.shapes().size(), axis);
    default: return same_if(Has(op.opcode, kElementwise), op.operands.size());
  }
}

Values StartsOfTile(Builder& builder, const TileBounds& tile, int rank, int64_t axis) {
  Values starts(rank, builder.ZeroFor(tile.start));
  starts[axis] = tile.start;
  return starts;
}

std::optional<Values> CopyTile(Builder& builder, const Computation& source, std::span<const Part> arguments,
                               std::span<const Part> wanted, const TileBounds& tile) {
  std::optional<std::vector<Copies>> listed = ListCopies(source, arguments, wanted);
  if (!listed) return std::nullopt;
  std::vector<Copies>& copies = *listed;
  for (Value value = 0; value < source.size(); ++value) {
    const Instruction& op = source[value];
    for (auto& [axis, copy] : copies[value]) {
      const std::optional<Dims> axes = AxesOfCopy(source, op, axis);
      if (op.opcode == kParameter && arguments[op.index()].axis == axis) {
        copy = arguments[op.index()].value;
      } else if (!axes) {
        copy = SliceTile(builder, copies[value].at(kWhole), axis, tile);
      } else {
        Instruction part = op;
        for (size_t slot = 0; slot < axes->size(); ++slot)
          part.operands[slot] = copies[op.operands[slot]].at((*axes)[slot]);
        part.SetShapes(ListOf<std::vector<Shape>>(op.shapes(), [&](const Shape& shape) {
          return axis == kWhole ? shape : Shape{shape.type, WithDim(shape.dims, axis, tile.size)};
        }));
        copy = copies[value].size() > 1 ? AddRounded(builder, std::move(part)) : builder.Add(std::move(part));
      }
    }
  }
  return ListOf<Values>(wanted, [&](const Part& part) { return copies[part.value].at(part.axis); });
}

}  // namespace hlofarm::compiler
