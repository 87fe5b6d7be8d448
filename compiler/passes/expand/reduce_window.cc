// reduce-window is a reduction of windows(x), unless the windows overlap so much that running totals are cheaper.
#include <algorithm>

#include "compiler/interpreter/interpreter.h"
#include "compiler/ir/reductions.h"
#include "compiler/passes/expand/expansions.h"

namespace hlofarm::compiler::expand {
namespace {

using Window = std::vector<WindowDim>;

// A shorter window is reduced by a plain loop, in order.
constexpr int64_t kMinRunningTotal = 16;
// The approximate cost of Slide for each element, in units of one element of a plain reduction.
constexpr double kSlideCost = 256;

std::optional<RunningTotalAttr> AsRunningTotal(const Window& window, const Dims& dims) {
  for (int64_t dim = 0; dim < std::ssize(dims); ++dim) {
    if (dims[dim] < kMinRunningTotal) continue;
    for (const bool backward : {false, true}) {
      Window wanted(dims.size());
      wanted[dim].size = dims[dim];
      (backward ? wanted[dim].pad_high : wanted[dim].pad_low) = dims[dim] - 1;
      if (window == wanted) return RunningTotalAttr{dim, backward};
    }
  }
  return std::nullopt;
}

// Whether combining the initial values with themselves leaves them as they are, so that padding counts only once.
bool AbsorbsItself(const Computation& body, const Exprs& initial) {
  const std::optional<Opcode> combiner = CombinerOf(body);
  if (combiner == Opcode::kMaximum || combiner == Opcode::kMinimum) return true;
  std::vector<Tensor> twice;
  for (const Expr x : Concat(initial, initial)) {
    if (x.instruction().opcode != Opcode::kConstant) return false;
    twice.push_back(x.instruction().attr<Tensor>());
  }
  // A body that holds a loop might never end.
  if (!IsStraightLine(body)) return false;
  const absl::StatusOr<std::vector<Tensor>> once = Evaluate(body, twice);
  return once.ok() && std::ranges::equal(*once, std::span(twice).first(initial.size()));
}

// Returns the number of elements of the dilated and padded operand that the windows reach.
int64_t Reach(const WindowDim& window, int64_t size) {
  return (window.Positions(size) - 1) * window.stride + (window.size - 1) * window.window_dilation + 1;
}

bool SlidingIsCheaper(const Window& window, const Dims& dims) {
  double overlap = 1;
  double cost = 0;
  for (size_t dim = 0; dim < dims.size(); ++dim) {
    const auto visits = static_cast<double>(window[dim].Positions(dims[dim])) * static_cast<double>(window[dim].size);
    overlap *= visits / static_cast<double>(Reach(window[dim], dims[dim]));
    if (window[dim].size > 1) cost += kSlideCost;
  }
  return cost > 0 && overlap > cost;
}

// Reduces the windows along one dimension of padded inputs, after van Herk (1992). Cut into blocks as long as a window,
// a window is either one block, or the end of one and the start of the next.
Exprs Slide(const Computation& body, const Exprs& inputs, int64_t dim, const WindowDim& window) {
  const Dims& dims = inputs[0].dims();
  const int64_t outer = Product(std::span(dims).first(dim));
  const int64_t inner = Product(std::span(dims).subspan(dim + 1));
  const int64_t period = window.size * window.window_dilation;
  const int64_t length = RoundUp(dims[dim], period);
  const int64_t last = period - window.window_dilation;
  const int64_t positions = (dims[dim] - last - 1) / window.stride + 1;
  const Exprs blocks = Each(inputs, [&](Expr x) {
    return Reshape(PadInDim(x, 0, dim, 0, length - dims[dim]),
                   {outer * (length / period), window.size, window.window_dilation * inner});
  });
  const auto totals_at = [&](int64_t offset, bool backward) {
    return Each(RunningTotals(body, blocks, 1, backward), [&](Expr x) {
      return Slice(Reshape(x, {outer, length, inner}), {0, offset, 0}, {outer, positions, inner},
                   {1, window.stride, 1});
    });
  };
  const Exprs ends = totals_at(0, /*backward=*/true);
  Exprs totals = Map(body, Concat(ends, totals_at(last, /*backward=*/false)));
  const Expr start = inputs[0].graph().Iota(IndexType(length + window.stride), ends[0].dims(), 1) * window.stride;
  const Expr is_one_block = start % period < window.window_dilation;
  for (size_t k = 0; k < totals.size(); ++k) {
    totals[k] = Reshape(Select(is_one_block, ends[k], totals[k]), WithDim(dims, dim, positions));
  }
  return totals;
}

// The last dimension goes first, which keeps the row-major order of a window's elements.
Exprs SlideInEachDim(const Computation& body, Exprs inputs, const Exprs& fill, const Window& window) {
  const Dims dims = inputs[0].dims();
  PadAttr padding;
  Dims kept;
  Dims strides;
  for (size_t dim = 0; dim < dims.size(); ++dim) {
    const WindowDim& own = window[dim];
    const int64_t dilated = std::max<int64_t>((dims[dim] - 1) * own.base_dilation + 1, 0);
    const int64_t reach = Reach(own, dims[dim]);
    padding.low.push_back(own.pad_low);
    padding.high.push_back(reach - dilated - own.pad_low);
    padding.interior.push_back(own.base_dilation - 1);
    kept.push_back(own.size > 1 ? reach : own.Positions(dims[dim]));
    strides.push_back(own.size > 1 ? 1 : own.stride);
  }
  for (size_t k = 0; k < inputs.size(); ++k) {
    inputs[k] = Slice(Pad(inputs[k], fill[k], padding), Dims(dims.size(), 0), kept, strides);
  }
  for (int64_t dim = std::ssize(dims) - 1; dim >= 0; --dim) {
    if (window[dim].size > 1) inputs = Slide(body, inputs, dim, window[dim]);
  }
  return inputs;
}

Exprs Spread(const Exprs& scalars, const Dims& dims) {
  return Each(scalars, [&](Expr x) { return Broadcast(x, dims); });
}

Exprs ReduceBySliding(const Body& body, const Exprs& inputs, const Exprs& initial, const Window& window) {
  const std::optional<Opcode> combiner = CombinerOf(*body);
  if (combiner && IsNarrowFloat(inputs[0].type()))
    return ReduceBySliding(BinaryBody(*combiner, Type::kF32), Each(inputs, Widened), Each(initial, Widened), window);
  const Exprs totals = SlideInEachDim(*body, inputs, initial, window);
  return Map(*body, Concat(Spread(initial, totals[0].dims()), totals));
}

// Whether the op running-total already gives what a fold from this initial value does.
bool IsImplied(Opcode combiner, Expr initial) {
  const Type type = initial.type();
  if (initial.instruction().opcode != Opcode::kConstant) return false;
  const auto& value = initial.instruction().attr<Tensor>();
  if (combiner == Opcode::kAdd) return value == Tensor(initial.shape());
  // Some 8-bit floats lack the infinity that is the identity of a maximum.
  return !IsComplex(type) && !(IsFloat(type) && BitWidth(type) < 16) && value == IdentityOf(combiner, type);
}

Exprs ReduceByRunningTotals(const Body& body, const Exprs& inputs, const Exprs& initial, const RunningTotalAttr& attr) {
  const std::optional<Opcode> combiner = CombinerOf(*body);
  const bool is_implied = combiner && IsImplied(*combiner, initial[0]);
  const Dims& dims = inputs[0].dims();
  if (combiner == Opcode::kAdd && !is_implied) {
    // The op counts from +0, which would lose the sign of a sum from -0.
    const Expr x = Widened(inputs[0]);
    return {Widened(initial[0]) + RunningTotals(*BinaryBody(*combiner, x.type()), {x}, attr.dim, attr.backward)[0]};
  }
  Graph& graph = inputs[0].graph();
  const auto shapes = ListOf<std::vector<Shape>>(inputs, [](Expr x) { return x.shape(); });
  Exprs totals = graph.Wrap(graph.builder().AddMulti(Opcode::kRunningTotal, shapes, graph.Use(inputs), attr, {body}));
  if (is_implied) return totals;
  const Exprs starts = Spread(initial, dims);
  totals = Map(*body, Concat(starts, totals));
  if (!attr.backward || combiner) return totals;
  // Every window but the first ends in padding, which only a body that commutes can take for its start.
  const Expr is_padded = graph.Iota(IndexType(dims[attr.dim]), dims, attr.dim) > 0;
  const Exprs padded = Map(*body, Concat(totals, starts));
  for (size_t k = 0; k < totals.size(); ++k) totals[k] = Select(is_padded, padded[k], totals[k]);
  return totals;
}

}  // namespace

Exprs ReduceWindow(const Body& body, Exprs inputs, const Exprs& initial, const Window& window) {
  const std::optional<RunningTotalAttr> running = AsRunningTotal(window, inputs[0].dims());
  if (running && AbsorbsItself(*body, initial)) return ReduceByRunningTotals(body, inputs, initial, *running);
  if (SlidingIsCheaper(window, inputs[0].dims())) return ReduceBySliding(body, inputs, initial, window);
  for (size_t k = 0; k < inputs.size(); ++k) inputs[k] = Windows(inputs[k], initial[k], window);
  return Reduce(body, inputs, initial, Sequence(std::ssize(window), std::ssize(window)));
}

}  // namespace hlofarm::compiler::expand
