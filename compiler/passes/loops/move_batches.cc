// Each op is wrapped in transposes of its own, and the simplifier then cancels those that meet.
#include "compiler/passes/loops/move_batches.h"

#include <algorithm>

#include "compiler/fusion/fusion.h"
#include "compiler/ir/loop_rewrite.h"
#include "compiler/ir/loops.h"
#include "compiler/ir/reductions.h"
#include "compiler/ir/rewrite.h"
#include "compiler/ir/scatters.h"

namespace hlofarm::compiler {
namespace {

using enum Opcode;

// A smaller batch fills too few vectors.
constexpr int64_t kMinBatch = 32;
// A state is tiny up to this many elements for each member of the batch. Values on the way to it may have more.
constexpr int64_t kMaxStateElements = 256;
constexpr int64_t kMaxMemberElements = 2048;
// Fewer trips do not pay for transposing the state twice.
constexpr int64_t kMinTrips = 3;
// The new order must cut the gathered elements by this factor.
constexpr double kMinGain = 2;

bool IsLargerThanOne(int64_t size) { return size > 1; }

// These return the first and the last dimension that are larger than 1. There must be one.
int64_t OuterDim(const Dims& sizes) { return std::ranges::find_if(sizes, IsLargerThanOne) - sizes.begin(); }
int64_t InnerDim(const Dims& sizes) {
  return sizes.rend() - std::find_if(sizes.rbegin(), sizes.rend(), IsLargerThanOne) - 1;
}

bool HasShortRows(const Shape& shape) { return shape.Count() > 1 && shape.dims[InnerDim(shape.dims)] < kMinRowLength; }

// Returns the number of elements that the op reads or writes one by one.
int64_t GatheredElements(const Computation& owner, const Instruction& op) {
  if ((!Has(op.opcode, kMovesData) && !UpdatesInPlace(op.opcode) && op.opcode != kReduce) || op.opcode == kReshape)
    return 0;
  const Shape& source = owner.shape(op.operands[0]);
  const Shape& result = op.shapes()[0];
  if (op.opcode == kBroadcast) return source.Count() > 1 && HasShortRows(result) ? result.Count() : 0;
  const bool turns_rows = op.opcode == kTranspose && op.dims()[InnerDim(result.dims)] != InnerDim(source.dims);
  if (!turns_rows && !HasShortRows(source) && !HasShortRows(result)) return 0;
  if (UpdatesInPlace(op.opcode)) return owner.shape(UpdatesOf(op)).Count();
  return (op.opcode == kReduce ? source : result).Count();
}

double GatheredInBodies(const Computation& computation) {
  double total = 0;
  AnyInstruction(computation, [&](const Computation& owner, const Instruction& op) {
    if (&owner != &computation) total += static_cast<double>(GatheredElements(owner, op));
    return false;
  });
  return total;
}

Dims Sorted(Dims dims) {
  std::ranges::sort(dims);
  return dims;
}

// Returns the permutation that sorts these places.
Dims SortingOrder(const Dims& places) {
  Dims order = Sequence(std::ssize(places));
  std::ranges::sort(order, {}, [&](int64_t index) { return places[index]; });
  return order;
}

// Rewrites ops for arrays whose leading dimension, if it has the size of the batch, comes last instead.
class BatchMover {
 public:
  explicit BatchMover(int64_t batch) : batch_(batch) {}

  std::optional<Values> operator()(Builder& builder, const Instruction& op) const {
    Instruction moved = op;
    auto orders = ListOf<std::vector<Dims>>(op.operands, [&](Value x) { return OrderOf(builder.shape(x)); });
    if (!Adapt(builder, moved, orders)) return std::nullopt;
    for (size_t slot = 0; slot < orders.size(); ++slot)
      moved.operands[slot] = builder.Transpose(moved.operands[slot], orders[slot]);
    moved.SetShapes(ListOf<std::vector<Shape>>(op.shapes(), [&](const Shape& shape) { return Moved(shape); }));
    Values results = builder.ResultsOf(builder.Add(std::move(moved)));
    for (size_t slot = 0; slot < results.size(); ++slot)
      results[slot] = Restore(builder, results[slot], op.shapes()[slot]);
    return results;
  }

 private:
  bool IsBatched(const Shape& shape) const {
    return shape.Count() > 1 && shape.dims[OuterDim(shape.dims)] == batch_ &&
           shape.Count() / batch_ <= kMaxMemberElements && !IsComplex(shape.type);
  }
  Dims OrderOf(const Shape& shape) const {
    if (!IsBatched(shape)) return Sequence(shape.rank());
    const Dims batch{OuterDim(shape.dims)};
    return Join(OtherDims(shape.rank(), batch), batch);
  }
  Shape Moved(const Shape& shape) const { return {shape.type, Pick(shape.dims, OrderOf(shape))}; }
  Value Restore(Builder& builder, Value moved, const Shape& original) const {
    return builder.Transpose(moved, InversePermutation(OrderOf(original)));
  }

  // Makes the op's attributes and bodies fit the operands in these orders. Returns false if it must keep the old order.
  // Broadcasts, iotas and transposes need nothing, since they absorb their readers' transposes.
  bool Adapt(const Builder& builder, Instruction& op, std::vector<Dims>& orders) const {
    if (Has(op.opcode, kControlFlow)) {
      for (Body& body : op.bodies) body = WithMovedSignature(*body);
      return true;
    }
    if (op.opcode == kOptimizationBarrier) return true;
    if (op.operands.empty() || op.shapes().empty() || !IsBatched(op.shapes()[0])) return false;
    if (op.opcode == kGather || op.opcode == kScatter) return AdaptIndexing(builder, op, orders);
    const auto fits = [&](Value x) { return builder.dims(x).empty() || IsBatched(builder.shape(x)); };
    if (!std::ranges::all_of(op.operands, fits)) return false;
    if (op.opcode == kReshape) return true;
    if (op.opcode == kReduce) {
      if (Contains(op.dims(), orders[0].back())) return false;
      op.SetAttributes(DimsAttr{Pick(InversePermutation(orders[0]), op.dims())});
      return true;
    }
    const Dims order = OrderOf(op.shapes()[0]);
    return std::ranges::all_of(orders, [&](const Dims& own) { return own.empty() || own == order; }) &&
           Permute(op, order);
  }

  // Adapts an op whose arrays all have their dimensions in this new order.
  static bool Permute(Instruction& op, const Dims& order) {
    const Dims places = InversePermutation(order);
    switch (op.opcode) {
      case kConcatenate: op.SetAttributes(IndexAttr{places[op.index()]}); return true;
      case kReverse: op.SetAttributes(DimsAttr{Sorted(Pick(places, op.dims()))}); return true;
      case kSlice: {
        const auto& [starts, strides] = op.attr<SliceAttr>();
        op.SetAttributes(SliceAttr{Pick(starts, order), Pick(strides, order)});
        return true;
      }
      case kPad: {
        const auto& [low, high, interior] = op.attr<PadAttr>();
        op.SetAttributes(PadAttr{Pick(low, order), Pick(high, order), Pick(interior, order)});
        return true;
      }
      case kDynamicSlice:
      case kDynamicUpdateSlice: {
        const auto starts = op.operands.end() - std::ssize(order);
        std::ranges::copy(ListOf<Values>(order, [&](int64_t dim) { return starts[dim]; }), starts);
        return true;
      }
      case kBitcastConvert: return true;
      default: return Has(op.opcode, kElementwise);
    }
  }

  // The indices follow the order of the slices, which are a gather's result or a scatter's updates.
  bool AdaptIndexing(const Builder& builder, Instruction& op, std::vector<Dims>& orders) const {
    IndexingAttr attr = op.attr<IndexingAttr>();
    const Shape& operand = builder.shape(op.operands[0]);
    const Shape& slices = op.opcode == kGather ? op.shape : builder.shape(op.operands.back());
    // Long rows of a table are read as vectors already.
    if (!IsBatched(operand) && !HasShortRows(slices)) return false;
    const Dims in_operand = InversePermutation(orders[0]);
    const Dims in_slices = InversePermutation(OrderOf(slices));
    const Dims windows = Pick(in_slices, attr.window_dims);
    if (SortingOrder(windows) != SortingOrder(Pick(in_operand, WindowedDims(attr, operand.rank())))) return false;
    const Dims indexed = Pick(in_slices, OtherDims(slices.rank(), attr.window_dims));
    const Dims colliding = Pick(indexed, OtherDims(std::ssize(indexed), attr.indices_batching_dims));
    if (op.opcode == kScatter && !std::ranges::is_sorted(colliding)) return false;

    Dims& of_indices = orders[op.shapes().size()];
    of_indices = Join(SortingOrder(indexed), {std::ssize(indexed)});
    attr.window_dims = Sorted(windows);
    attr.collapsed_dims = Sorted(Pick(in_operand, attr.collapsed_dims));
    attr.index_map = Pick(in_operand, attr.index_map);
    const Dims batching = Pick(in_operand, attr.operand_batching_dims);
    attr.operand_batching_dims = Sorted(batching);
    attr.indices_batching_dims =
        Pick(Pick(InversePermutation(of_indices), attr.indices_batching_dims), SortingOrder(batching));
    op.SetAttributes(std::move(attr));
    return true;
  }

  Body WithMovedSignature(const Computation& body) const {
    Builder builder;
    const auto parameters = ListOf<Values>(body.parameters, [&](Value x) {
      return Restore(builder, builder.Parameter(Moved(body.shape(x))), body.shape(x));
    });
    Values results = builder.Inline(body, parameters);
    for (Value& result : results) result = builder.Transpose(result, OrderOf(builder.shape(result)));
    return MakeBody(builder.Finish(results));
  }

  int64_t batch_;
};

// Returns the leading size of the largest part of the state that changes and is a batch of short rows.
std::optional<int64_t> FindBatch(const Instruction& loop) {
  std::optional<int64_t> batch;
  int64_t largest = 0;
  for (size_t slot = 0; slot < loop.operands.size(); ++slot) {
    const Shape& shape = loop.shapes()[slot];
    if (IsInvariant(loop, slot) || !HasShortRows(shape) || shape.Count() <= largest) continue;
    // The results that a scan stacks begin with the trips instead.
    const Computation& body = *loop.bodies[kLoopBody];
    const Instruction& next = body[body.results[slot]];
    const int64_t outer = OuterDim(shape.dims);
    const int64_t size = shape.dims[outer];
    if (next.opcode == kDynamicUpdateSlice && body.shape(UpdatesOf(next)).dims[outer] != size) continue;
    if (size < kMinBatch || shape.Count() / size > kMaxStateElements) continue;
    batch = size;
    largest = shape.Count();
  }
  return batch;
}

std::optional<Values> MoveInLoop(Builder& builder, const Instruction& loop, const LoopContext& context) {
  const std::optional<int64_t> batch = FindBatch(loop);
  if (!batch || context.trips.value_or(kMinTrips) < kMinTrips) return std::nullopt;
  Builder alone;
  Instruction copy = loop;
  for (Value& operand : copy.operands) operand = alone.Parameter(builder.shape(operand));
  const Computation before = alone.Finish(alone.ResultsOf(alone.Add(std::move(copy))));
  const Computation after = Simplify(ApplyEverywhere(
      before, /*control_flow_only=*/true, [&](const Computation& part) { return Rewrite(part, BatchMover(*batch)); }));
  if (kMinGain * GatheredInBodies(after) >= GatheredInBodies(before)) return std::nullopt;
  return builder.Inline(after, loop.operands);
}

// Outer loops come first, so that their inner loops need no transposes.
Computation MoveFromOutside(const Computation& computation) {
  Computation moved = RewriteLoops(computation, MoveInLoop);
  for (Instruction& op : moved.instructions) {
    if (!Has(op.opcode, kControlFlow)) continue;
    for (Body& body : op.bodies) {
      if (HasLoops(*body)) body = MakeBody(MoveFromOutside(*body));
    }
  }
  return moved;
}

}  // namespace

Computation MoveBatchesLast(const Computation& computation, const PassOptions& options) {
  if (options.massively_parallel || !HasLoops(computation)) return computation;
  return Simplify(MoveFromOutside(computation));
}

}  // namespace hlofarm::compiler
