// Expands select-and-scatter. First each window records the offset of the element that it chooses. Then each element
// collects from the windows over it that recorded its offset. A scatter is used only if too many windows overlap.
#include <limits>

#include "compiler/passes/expand/expansions.h"

namespace hlofarm::compiler::expand {
namespace {

using Window = std::vector<WindowDim>;

// Up to this many elements, a window is searched in straight-line code, in order.
constexpr int64_t kMaxUnrolled = 32;
// An element collects from at most this many windows.
constexpr double kMaxOverlap = 256;
constexpr double kNoChoice = -1;

// Returns the largest number of windows that can cover one element.
int64_t Overlap(const WindowDim& dim) { return CeilDiv((dim.size - 1) * dim.window_dilation + 1, dim.stride); }

// Encodes an offset from a window's corner as one small number that grows in row-major order.
struct OffsetCode {
  explicit OffsetCode(const Window& window) {
    const auto reach = ListOf<Dims>(window, [](const WindowDim& dim) { return Overlap(dim) * dim.stride; });
    weights = Strides(reach);
    type = Product(reach) <= std::numeric_limits<int8_t>::max() ? Type::kS8 : IndexType(Product(reach));
  }

  // Returns the sum over dimensions of index times weight.
  Expr Weighted(Graph& graph, const Dims& dims, const Dims& dim_weights) const {
    Expr sum = graph.Splat(type, dims, 0);
    for (int64_t dim = 0; dim < std::ssize(dims); ++dim) {
      if (dims[dim] > 1 && dim_weights[dim] != 0) sum = sum + graph.Iota(type, dims, dim) * dim_weights[dim];
    }
    return sum;
  }

  Dims weights;
  Type type;
};

Expr ChooseInOrder(const Computation& keeps_first, Expr x, const Window& window, const Dims& positions) {
  Graph& graph = x.graph();
  const OffsetCode code(window);
  PadAttr padding;
  const auto strides = ListOf<Dims>(window, std::mem_fn(&WindowDim::stride));
  bool has_gaps = false;
  for (const WindowDim& dim : window) {
    padding.low.push_back(dim.pad_low);
    padding.high.push_back(dim.pad_high);
    padding.interior.push_back(dim.base_dilation - 1);
    has_gaps |= dim.pad_low > 0 || dim.pad_high > 0 || dim.base_dilation > 1;
  }
  const Expr padded = Pad(x, 0, padding);
  const Expr present = Pad(graph.Splat(Type::kPred, x.dims(), 1), 0, padding);
  const Dims sizes = WindowSizes(window);
  const Dims steps = Strides(sizes);
  Expr choice = graph.Splat(code.type, positions, kNoChoice);
  Expr best;
  for (int64_t number = 0; number < Product(sizes); ++number) {
    Dims offset;
    int64_t offset_code = 0;
    for (size_t dim = 0; dim < sizes.size(); ++dim) {
      offset.push_back(number / steps[dim] % sizes[dim] * window[dim].window_dilation);
      offset_code += offset[dim] * code.weights[dim];
    }
    const Expr next = Slice(padded, offset, positions, strides);
    Expr wins = number == 0 ? graph.Scalar(Type::kPred, 1) : ~Map(keeps_first, {best, next})[0];
    if (has_gaps) wins = Slice(present, offset, positions, strides) & (wins | (choice < 0));
    best = number == 0 ? next : Select(wins, next, best);
    choice = Select(wins, offset_code, choice);
  }
  return choice;
}

// Reduces pairs of an element and its place, which is negative for padding.
Body BetterOfTwo(const Computation& keeps_first, Type element, Type place) {
  // A reduction may meet the two in either order, so the places say which came first.
  return ScalarBody({element, place, element, place}, [&](const Exprs& p) -> Exprs {
    const Expr in_order = p[1] < p[3];
    const Expr first_stays = Map(keeps_first, {Select(in_order, p[0], p[2]), Select(in_order, p[2], p[0])})[0];
    const Expr stays = (p[3] < 0) | ((p[1] >= 0) & Eq(first_stays, in_order));
    return {Select(stays, p[0], p[2]), Select(stays, p[1], p[3])};
  });
}

Expr ChooseByReduction(const Computation& keeps_first, Expr x, const Window& window) {
  Graph& graph = x.graph();
  const OffsetCode code(window);
  const Expr elements = Windows(x, 0, window);
  Dims weights(x.rank(), 0);
  for (int dim = 0; dim < x.rank(); ++dim) weights.push_back(code.weights[dim] * window[dim].window_dilation);
  const Expr present = Windows(graph.Splat(Type::kPred, x.dims(), 1), 0, window);
  const Expr offsets = Select(present, code.Weighted(graph, elements.dims(), weights), kNoChoice);
  const Body better = BetterOfTwo(keeps_first, x.type(), code.type);
  return Reduce(better, {elements, offsets}, {graph.Scalar(x.type(), 0), graph.Scalar(code.type, kNoChoice)},
                Sequence(x.rank(), x.rank()))[1];
}

// Folds the values that are marked, and no others, into `initial`.
Expr ReduceMarked(const Body& body, Expr values, Expr marked, Expr initial, const Dims& dims) {
  if (CombinerOf(*body) == Opcode::kAdd) return Reduce(body, {Select(marked, values, 0)}, {initial}, dims)[0];
  const Type type = values.type();
  const Body skipping = ScalarBody({type, Type::kPred, type, Type::kPred}, [&](const Exprs& p) -> Exprs {
    return {Select(p[1] & p[3], Map(*body, {p[0], p[2]})[0], Select(p[1], p[0], p[2])), p[1] | p[3]};
  });
  const Exprs folded = Reduce(skipping, {values, marked}, {initial, values.graph().Scalar(Type::kPred, 0)}, dims);
  return Select(folded[1], Map(*body, {Broadcast(initial, folded[0].dims()), folded[0]})[0], initial);
}

// Element q * stride + r of the padded operand lies under the windows q - t for 0 <= t < overlap, at the offset
// r + t * stride. The work is laid out as [q0, r0, q1, r1, ..., taps...], a tap being overlap - 1 - t.
Expr Collect(const Body& combine, Expr choices, Expr source, Expr initial, const Window& window, const Dims& dims) {
  const OffsetCode code(window);
  const int64_t rank = std::ssize(dims);
  Window covering;
  Dims work_dims;
  Dims weights;
  Dims placement;
  Dims padded_dims;
  for (int64_t dim = 0; dim < rank; ++dim) {
    const int64_t taps = Overlap(window[dim]);
    const int64_t groups = source.dim(dim) + taps - 1;
    covering.push_back({.size = taps, .pad_low = taps - 1, .pad_high = taps - 1});
    placement.push_back(std::ssize(work_dims));
    work_dims.push_back(groups);
    weights.push_back(0);
    if (window[dim].stride > 1) {
      work_dims.push_back(window[dim].stride);
      weights.push_back(code.weights[dim]);
    }
    padded_dims.push_back(groups * window[dim].stride);
  }
  const Dims tap_dims = Sequence(rank, std::ssize(work_dims));
  int64_t first_tap_code = 0;
  for (int64_t dim = 0; dim < rank; ++dim) {
    work_dims.push_back(covering[dim].size);
    weights.push_back(-window[dim].stride * code.weights[dim]);
    first_tap_code -= (covering[dim].size - 1) * weights.back();
  }
  placement = Join(placement, tap_dims);
  const Expr own_offset = code.Weighted(source.graph(), work_dims, weights) + first_tap_code;
  const Expr chosen = Eq(own_offset, Broadcast(Windows(choices, kNoChoice, covering), work_dims, placement));
  const Expr offered = Broadcast(Windows(source, 0, covering), work_dims, placement);
  const Expr padded = Reshape(ReduceMarked(combine, offered, chosen, initial, tap_dims), padded_dims);

  PadAttr unpadding;
  const auto dilations = ListOf<Dims>(window, std::mem_fn(&WindowDim::base_dilation));
  for (int64_t dim = 0; dim < rank; ++dim) {
    unpadding.low.push_back(-window[dim].pad_low);
    unpadding.high.push_back((dims[dim] - 1) * dilations[dim] + 1 + window[dim].pad_low - padded_dims[dim]);
  }
  return Slice(Pad(padded, initial, unpadding), Dims(rank, 0), dims, dilations);
}

// The work is linear in the size of x, however the windows overlap.
Expr ChooseAndScatter(const Instruction& op, Expr x, Expr source, Expr initial) {
  Graph& graph = x.graph();
  const Dims flat{x.shape().Count()};
  const Type index = IndexType(flat[0]);
  const Expr chosen =
      ReduceWindow(BetterOfTwo(*op.bodies[0], x.type(), index), {x, Reshape(graph.Iota(index, flat, 0), x.dims())},
                   {graph.Scalar(x.type(), 0), graph.Scalar(index, kNoChoice)}, op.attr<WindowAttr>().window)[1];
  const int64_t count = source.shape().Count();
  Exprs operands{Broadcast(initial, flat), Reshape(chosen, {count, 1}), Reshape(source, {count})};
  Body combine = op.bodies[1];
  if (CombinerOf(*combine) == Opcode::kAdd && IsNarrowFloat(x.type())) {
    operands = Each(operands, Widened);
    combine = BinaryBody(Opcode::kAdd, Type::kF32);
  }
  return graph.Wrap(graph.builder().Add(Opcode::kScatter, operands[0].shape(), graph.Use(operands),
                                        IndexingAttr{.collapsed_dims = {0}, .index_map = {0}}, {combine}));
}

}  // namespace

Expr SelectAndScatter(const Instruction& op, Expr x, Expr source, Expr initial) {
  const Window& window = op.attr<WindowAttr>().window;
  if (source.shape().Count() == 0) return Broadcast(initial, x.dims());
  double overlap = 1;
  for (const WindowDim& dim : window) overlap *= static_cast<double>(Overlap(dim));
  if (overlap > kMaxOverlap) return ChooseAndScatter(op, x, source, initial);
  const Expr choices = Product(WindowSizes(window)) <= kMaxUnrolled
                           ? ChooseInOrder(*op.bodies[0], x, window, source.dims())
                           : ChooseByReduction(*op.bodies[0], x, window);
  return Collect(op.bodies[1], choices, source, initial, window, x.dims());
}

}  // namespace hlofarm::compiler::expand
