#include "compiler/passes/lower_scatters.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "base/summation.h"
#include "compiler/ir/contractions.h"
#include "compiler/ir/reductions.h"
#include "compiler/ir/scatters.h"
#include "compiler/passes/expand/expr.h"
#include "compiler/passes/simplifier.h"
#include "compiler/passes/sorted_sums.h"

namespace hlofarm::compiler {
namespace {

using enum Opcode;

// Whether `value` is computed from `array` by a few element-wise ops and views.
bool IsFunctionOf(const Builder& builder, Value value, Value array) {
  constexpr size_t kMaxVisited = 256;
  Values pending{value};
  absl::flat_hash_set<Value> visited;
  while (!pending.empty() && visited.size() < kMaxVisited) {
    const Value next = pending.back();
    pending.pop_back();
    if (next == array) return true;
    const Instruction& op = builder[next];
    if (next > array && (Has(op.opcode, kElementwise) || Has(op.opcode, kMovesData)) && visited.insert(next).second)
      pending.insert(pending.end(), op.operands.begin(), op.operands.end());
  }
  return false;
}

// In place, a stencil must store every slice of the array before it may write. A select needs one kernel.
std::optional<Value> StencilAsSelect(Builder& builder, Value x, Value update, const Dims& starts, const Dims& sizes,
                                     std::optional<Opcode> combiner) {
  if (2 * Product(sizes) < builder.shape(x).Count() || !IsFunctionOf(builder, update, x)) return std::nullopt;
  PadAttr padding = PadAttr::None(sizes.size());
  for (size_t dim = 0; dim < sizes.size(); ++dim) {
    padding.low[dim] = starts[dim];
    padding.high[dim] = builder.dims(x)[dim] - sizes[dim] - starts[dim];
    if (padding.low[dim] < 0 || padding.high[dim] < 0) return std::nullopt;
  }
  const Value inside = builder.Pad(builder.Splat({Type::kPred, sizes}, 1), builder.Scalar(Type::kPred, 0), padding);
  const Value placed = builder.Pad(builder.Reshape(update, sizes), builder.ZeroFor(x), padding);
  return builder.Select(inside, combiner ? builder.Binary(*combiner, x, placed) : placed, x);
}

std::optional<Value> LowerSliceUpdate(Builder& builder, const Instruction& update) {
  Dims starts;
  for (const Value operand : std::span(update.operands).subspan(2)) {
    const Tensor* start = SplatOf(builder, operand);
    if (!start) return std::nullopt;
    starts.push_back(start->GetInteger(0));
  }
  const Value piece = update.operands[1];
  return StencilAsSelect(builder, update.operands[0], piece, starts, builder.dims(piece), std::nullopt);
}

std::optional<Value> LowerFixedWindow(Builder& builder, const Instruction& scatter) {
  const auto& attr = scatter.attr<IndexingAttr>();
  const Instruction& indices = builder[scatter.operands[1]];
  const Tensor* splat = SplatOf(builder, scatter.operands[1]);
  const std::optional<Opcode> combiner = CombinerOf(*scatter.bodies[0]);
  if ((!splat && indices.opcode != kConstant) || indices.shape.Count() != std::ssize(attr.index_map) ||
      attr.index_map.empty() || (!combiner && !ReturnsUpdates(*scatter.bodies[0]))) {
    return std::nullopt;
  }
  Dims starts(scatter.shape.rank(), 0);
  for (int64_t place = 0; place < std::ssize(attr.index_map); ++place)
    starts[attr.index_map[place]] = splat ? splat->GetInteger(0) : indices.attr<Tensor>().GetInteger(place);
  Dims sizes(scatter.shape.rank(), 1);
  const Dims windowed = WindowedDims(attr, scatter.shape.rank());
  for (size_t place = 0; place < windowed.size(); ++place)
    sizes[windowed[place]] = builder.dims(scatter.operands[2])[attr.window_dims[place]];
  return StencilAsSelect(builder, scatter.operands[0], scatter.operands[2], starts, sizes, combiner);
}

// A table records the last update for each place of a window. The others get an index that is out of bounds.
std::optional<Values> KeepLastUpdates(Builder& builder, Instruction scatter, const Collisions& collisions) {
  IndexingAttr attr = scatter.attr<IndexingAttr>();
  if (collisions.in_sequence <= kMaxOrderedUpdates || !collisions.window_dims.empty() || attr.index_map.empty())
    return std::nullopt;
  const Dims& target = scatter.shapes()[0].dims;
  const Dims& updates = builder.dims(scatter.operands.back());
  const Dims windowed = WindowedDims(attr, static_cast<int>(target.size()));
  Dims places(target.size(), 1);
  for (const int64_t dim : Join(attr.index_map, attr.operand_batching_dims)) places[dim] = target[dim];
  for (size_t place = 0; place < windowed.size(); ++place) {
    if (updates[attr.window_dims[place]] > 1) places[windowed[place]] = 1;
  }
  // Racing stores of single elements cannot tear, so they do without a table that is costly to fill.
  constexpr int64_t kSmallTable = 1 << 16;
  const bool can_tear = scatter.shapes().size() > 1 || Product(Pick(updates, attr.window_dims)) > 1;
  if (!can_tear && Product(places) > kSmallTable) return std::nullopt;

  Value& indices = scatter.operands[scatter.shapes().size()];
  const Dims index_sizes = builder.dims(indices);
  const Dims rows(index_sizes.begin(), index_sizes.end() - 1);
  const Type type = Product(rows) <= INT32_MAX ? Type::kS32 : Type::kS64;
  const Value numbers = builder.Reshape(builder.Iota({type, {Product(rows)}}, 0), rows);
  IndexingAttr of_table = attr;
  of_table.window_dims = {};
  of_table.collapsed_dims = OtherDims(std::ssize(target), attr.operand_batching_dims);
  const Value table = builder.Add(kScatter, {type, places}, {builder.Splat({type, places}, -1), indices, numbers},
                                  of_table, {BinaryBody(kMaximum, type)});
  const Value is_last =
      builder.Compare(Direction::kEq, builder.Add(kGather, {type, rows}, {table, indices}, of_table), numbers);
  const Type signed_type = IsSigned(builder.type(indices)) ? builder.type(indices) : Type::kS64;
  indices = builder.Select(builder.Broadcast(is_last, index_sizes, Sequence(std::ssize(rows))),
                           builder.Convert(indices, signed_type), builder.Scalar(signed_type, -1));
  attr.unique_indices = true;
  scatter.SetAttributes(std::move(attr));
  return builder.ResultsOf(builder.Add(std::move(scatter)));
}

bool HasSmallOperand(const Shape& target, int64_t updates) { return target.Count() <= updates / 4; }

// Returns the type in which a scatter that adds keeps its totals.
Type TypeOfTotals(const Shape& target, int64_t updates, int64_t may_meet) {
  if (AccumulatorOf(target.type) != Type::kF32 || may_meet == 1) return target.type;
  // Widening costs a pass over the whole operand, too much to save a few roundings of a small update in a loop.
  constexpr int64_t kFewRoundings = 8;
  constexpr int64_t kSmallerBy = 64;
  if (may_meet <= kFewRoundings && updates * kSmallerBy < target.Count()) return target.type;
  // A running total of f32 drifts. f64 is used where its pass is small beside the updates, or the drift could be large.
  constexpr int64_t kManyTerms = 1 << 16;
  return may_meet > (HasSmallOperand(target, updates) ? kMaxRunningSum : kManyTerms) ? Type::kF64 : Type::kF32;
}

// Returns how many private copies of the operand should share the updates. Fewer than 2 means none.
int64_t CountCopies(const Shape& target, int64_t updates, int64_t window, const PassOptions& options) {
  constexpr int64_t kMinUpdates = 1 << 16;
  constexpr int64_t kUpdatesPerElement = 8;
  // An f8 may lack the infinity that is the identity of a maximum.
  if (updates < kMinUpdates || (IsFloat(target.type) && BitWidth(target.type) <= 8)) return 0;
  if (options.massively_parallel) {
    constexpr int64_t kMaxCopies = 1024;
    constexpr int64_t kUpdatesPerBlock = 2048;
    const int64_t copies = updates / std::max(kUpdatesPerElement * target.Count(), kUpdatesPerBlock);
    return target.Bytes() <= kMaxSharedBinBytes && copies >= kMinSharedBatches ? std::min(copies, kMaxCopies) : 0;
  }
  // Threads can share a wide window by its columns.
  constexpr int64_t kMaxCopies = 16;
  constexpr int64_t kWideWindow = 1024;
  return window >= kWideWindow ? 0 : std::min(updates / (kUpdatesPerElement * target.Count()), kMaxCopies);
}

// Cuts the updates into a batch. Each part goes to a copy of its own, which starts from the combiner's identity.
Value ScatterInCopies(Builder& builder, const Instruction& scatter, Opcode combiner, int64_t copies,
                      const PassOptions& options) {
  const auto& attr = scatter.attr<IndexingAttr>();
  const Dims window = Pick(builder.dims(scatter.operands[2]), attr.window_dims);
  const int64_t rows = builder.shape(scatter.operands[2]).Count() / Product(window);
  const auto in_parts = [&](Value array, Value fill, const Dims& row) {
    PadAttr padding = PadAttr::None(1 + row.size());
    padding.high[0] = RoundUp(rows, copies) - rows;
    const Value padded = builder.Pad(builder.Reshape(array, Join({rows}, row)), fill, std::move(padding));
    return builder.Reshape(padded, Join({copies, CeilDiv(rows, copies)}, row));
  };
  const Value identity = builder.Constant(IdentityOf(combiner, scatter.type()));
  const Value indices =
      in_parts(scatter.operands[1], builder.ZeroFor(scatter.operands[1]), {std::ssize(attr.index_map)});
  const Value updates = in_parts(scatter.operands[2], identity, window);

  // Unused copies in between keep a CPU's threads out of each other's cache lines.
  constexpr int64_t kCacheLineBytes = 64;
  const bool is_small = !options.massively_parallel && scatter.shape.Bytes() < kCacheLineBytes * kCacheLineBytes;
  const Dims all =
      Join({copies, is_small ? 1 + CeilDiv(kCacheLineBytes, scatter.shape.Bytes()) : 1}, scatter.shape.dims);
  const auto shifted = [](const Dims& dims) { return ListOf<Dims>(dims, [](int64_t dim) { return dim + 2; }); };
  const IndexingAttr batched{.window_dims = Sequence(std::ssize(window), 2),
                             .collapsed_dims = Join({1}, shifted(attr.collapsed_dims)),
                             .index_map = shifted(attr.index_map),
                             .operand_batching_dims = {0},
                             .indices_batching_dims = {0}};
  const Value partial = builder.Add(kScatter, {scatter.type(), all},
                                    {builder.Broadcast(identity, all, {}), indices, updates}, batched, scatter.bodies);
  return builder.Binary(combiner, scatter.operands[0], builder.Reduce(combiner, partial, identity, {0, 1}));
}

// Returns the number of passes over the columns that keep a GPU's wide totals small. Updates that are not in memory
// would have to be stored for that, so they get one pass.
int64_t CountPasses(const Builder& builder, const Instruction& scatter, Type wide) {
  constexpr int64_t kMaxTotalsBytes = 32 << 20;
  constexpr int64_t kMinColumns = 32;
  constexpr int64_t kMaxPasses = 8;
  const auto& attr = scatter.attr<IndexingAttr>();
  const Instruction& updates = builder[scatter.operands[2]];
  const int64_t last = scatter.shape.rank() - 1;
  if (wide == scatter.type() || Has(updates.opcode, kElementwise) || Has(updates.opcode, kMovesData) ||
      updates.shape.Count() < scatter.shape.Count() || !Contains(attr.window_dims, updates.shape.rank() - 1) ||
      WindowedDims(attr, scatter.shape.rank()).back() != last || Contains(attr.index_map, last) ||
      updates.shape.dims.back() != scatter.shape.dims.back()) {
    return 1;
  }
  int64_t passes = 1;
  while (passes < kMaxPasses && scatter.shape.WithType(wide).Bytes() > passes * kMaxTotalsBytes &&
         scatter.shape.dims.back() % (2 * passes * kMinColumns) == 0) {
    passes *= 2;
  }
  return passes;
}

// Adds in the type `wide`, in a loop that takes some of the columns on each trip.
Value AddInPasses(Builder& builder, const Instruction& scatter, Type wide, int64_t passes) {
  using expand::Expr;
  expand::Graph graph(builder);
  const int64_t columns = scatter.shape.dims.back() / passes;
  const auto narrowed = [&](const Dims& dims, int64_t size) { return WithDim(dims, std::ssize(dims) - 1, size); };
  const auto in_passes = [&](Value x) {
    return Reshape(graph.Wrap(x), Join(narrowed(builder.dims(x), passes), {columns}));
  };
  const Expr indices = graph.Wrap(scatter.operands[1]);
  const Expr updates = in_passes(scatter.operands[2]);
  const Tensor* splat = SplatOf(builder, scatter.operands[0]);
  const Shape totals{wide, narrowed(scatter.shape.dims, columns)};
  const auto step = [&](Expr pass, const expand::Exprs& state) -> expand::Exprs {
    const auto part_of = [&](Expr x) {
      const Dims dims(x.dims().begin(), x.dims().end() - 1);
      return Reshape(DynamicSliceInDim(x, x.rank() - 2, pass, 1), narrowed(dims, columns));
    };
    const Expr old = splat ? Broadcast(graph.Constant(*splat), totals.dims) : part_of(state[0]);
    const expand::Exprs operands{Convert(old, wide), indices, Convert(part_of(updates), wide)};
    const Expr sums = graph.Wrap(
        graph.builder().Add(kScatter, totals, graph.Use(operands), scatter.any_attributes(), {BinaryBody(kAdd, wide)}));
    const Expr part = Reshape(Convert(sums, scatter.type()), Join(narrowed(totals.dims, 1), {columns}));
    return {UpdateInDim(state[0], part.rank() - 2, pass, part)};
  };
  return graph.Use(Reshape(graph.Loop(passes, {in_passes(scatter.operands[0])}, step)[0], scatter.shape.dims));
}

// Returns the op that gives a result from its own old element and update alone, if there is one.
std::optional<Opcode> OwnOpOf(const Computation& body, size_t slot) {
  const Instruction& op = body[body.results[slot]];
  const Value old = body.parameters[slot];
  const Value update = body.parameters[body.results.size() + slot];
  const bool commutes = Has(op.opcode, kCommutative);
  if (op.operands == Values{old, update} && (commutes || op.opcode == kSubtract)) return op.opcode;
  return commutes && op.operands == Values{update, old} ? std::optional(op.opcode) : std::nullopt;
}

// Returns the scatter of one of the arrays in the type `type`, with the body `opcode`.
Instruction ScatterOfOne(Builder& builder, const Instruction& whole, size_t slot, Opcode opcode, Type type) {
  const size_t targets = whole.shapes().size();
  Value updates = builder.Convert(whole.operands[targets + 1 + slot], type);
  if (opcode == kSubtract && BitWidth(type) > 8) {
    updates = builder.Unary(kNegate, updates);
    opcode = kAdd;
  }
  return {.opcode = kScatter,
          .shape = whole.shapes()[slot].WithType(type),
          .operands = {builder.Convert(whole.operands[slot], type), whole.operands[targets], updates},
          .attributes = whole.attributes,
          .bodies = {BinaryBody(opcode, type)}};
}

// Adds the scatter of one of the arrays, whose body is `opcode`. The result may have a wider type.
Value ScatterWith(Builder& builder, const Instruction& whole, size_t slot, Opcode opcode, const Collisions& collisions,
                  const PassOptions& options) {
  const auto& attr = whole.attr<IndexingAttr>();
  const Shape& target = whole.shapes()[slot];
  const Shape given = builder.shape(whole.operands.back());
  const bool sums = opcode == kAdd || opcode == kSubtract;
  const Type type = sums ? TypeOfTotals(target, given.Count(), collisions.windows) : target.type;
  const Instruction scatter = ScatterOfOne(builder, whole, slot, opcode, type);
  if (const std::optional<Value> selected = LowerFixedWindow(builder, scatter)) return *selected;

  const std::optional<Opcode> combiner = CombinerOf(*scatter.bodies[0]);
  const int64_t window_rank = std::ssize(attr.window_dims);
  const bool can_copy = combiner && collisions.windows > 1 && attr.operand_batching_dims.empty() &&
                        !attr.index_map.empty() &&
                        attr.window_dims == Sequence(window_rank, given.rank() - window_rank);
  const int64_t copies =
      can_copy ? CountCopies(scatter.shape, given.Count(), Product(Pick(given.dims, attr.window_dims)), options) : 0;
  if (copies > 1) return ScatterInCopies(builder, scatter, *combiner, copies, options);

  const int64_t passes =
      options.massively_parallel && whole.is_array() && opcode == kAdd ? CountPasses(builder, whole, type) : 1;
  // Even totals of f32 would be large beside narrow updates that are not much more than their operand.
  const bool needs_passes = passes > 1 && target.type != Type::kF32 && !HasSmallOperand(target, given.Count());
  if (type == Type::kF64 && target.type != type && !needs_passes && ScattersRows(builder, scatter) &&
      IsWorthSorting(builder, scatter, options)) {
    return AddSortedRows(builder, ScatterOfOne(builder, whole, slot, opcode, Type::kF32));
  }
  if (type == Type::kF32 && target.type != type && ScattersRows(builder, scatter) && TouchesFewRows(builder, scatter))
    return AddTouchedRows(builder, scatter);
  return passes > 1 ? AddInPasses(builder, whole, type, passes) : builder.Add(scatter);
}

std::optional<Values> LowerScatter(Builder& builder, const Instruction& scatter, const PassOptions& options) {
  const Computation& body = *scatter.bodies[0];
  const Collisions collisions = FindCollisions(scatter, builder.dims(scatter.operands.back()));
  if (ReturnsUpdates(body)) {
    if (const std::optional<Value> selected = scatter.is_array() ? LowerFixedWindow(builder, scatter) : std::nullopt)
      return Values{*selected};
    return options.massively_parallel ? KeepLastUpdates(builder, scatter, collisions) : std::nullopt;
  }
  const Dims slots = Sequence(std::ssize(body.results));
  if (!std::ranges::all_of(slots, [&](int64_t slot) { return OwnOpOf(body, slot).has_value(); })) return std::nullopt;
  return ListOf<Values>(slots, [&](int64_t slot) {
    return builder.Convert(ScatterWith(builder, scatter, slot, *OwnOpOf(body, slot), collisions, options),
                           scatter.shapes()[slot].type);
  });
}

}  // namespace

Computation LowerScatters(const Computation& computation, const PassOptions& options) {
  return RewriteAndSimplify(computation, [&](Builder& builder, const Instruction& op) -> std::optional<Values> {
    if (op.opcode == kScatter) return LowerScatter(builder, op, options);
    const std::optional<Value> selected =
        op.opcode == kDynamicUpdateSlice ? LowerSliceUpdate(builder, op) : std::nullopt;
    return selected ? std::optional(Values{*selected}) : std::nullopt;
  });
}

}  // namespace hlofarm::compiler
