#include <algorithm>

#include "compiler/ir/loops.h"
#include "compiler/passes/passes.h"
#include "compiler/passes/simplifier.h"

namespace hlofarm::compiler {
namespace {

using enum Opcode;

// Reducing along a dimension that a broadcast made needs no loop: n equal terms sum to n times one.
std::optional<Values> ReduceBeforeBroadcast(Builder& builder, const Instruction& reduce) {
  const std::optional<Opcode> combiner = CombinerOf(*reduce.bodies[0]);
  const Instruction& broadcast = builder[reduce.operands[0]];
  if (!combiner || broadcast.opcode != kBroadcast) return std::nullopt;
  if (std::ranges::any_of(reduce.dims(), [&](int64_t dim) { return Contains(broadcast.dims(), dim); })) {
    return std::nullopt;
  }
  const Type type = reduce.type();
  const bool sums = *combiner == kAdd && type != Type::kPred;
  if (*combiner == kXor || *combiner == kMultiply || (sums && IsComplex(type))) return std::nullopt;

  const Type wide = sums && IsNarrowFloat(type) ? Type::kF32 : type;
  Value total = builder.Convert(broadcast.operands[0], wide);
  if (sums) {
    Tensor terms(Shape{Type::kS64, {}});
    terms.SetInteger(0, Product(Pick(broadcast.shape.dims, reduce.dims())));
    total = builder.Binary(kMultiply, total, builder.Convert(builder.Constant(terms), wide));
  }
  total = builder.Convert(builder.Binary(*combiner, builder.Convert(reduce.operands[1], wide), total), type);
  Dims placement = broadcast.dims();
  for (int64_t& place : placement) place -= std::ranges::lower_bound(reduce.dims(), place) - reduce.dims().begin();
  return Values{builder.Broadcast(total, reduce.shape.dims, placement)};
}

// The gradient of a pooling whose windows do not overlap sums windows that each hold one element among zeros.
//   before:  p = pad(x, 0), padding=2_2_2   y = reduce(windows(p, 0), 0), window={size=3}, to_apply=add
//   after:   each element of x, three times over
std::optional<Values> RepeatInsteadOfSumming(Builder& builder, const Instruction& reduce) {
  const Instruction& windows = builder[reduce.operands[0]];
  if (windows.opcode != kWindows || CombinerOf(*reduce.bodies[0]) != kAdd || !IsFloat(reduce.type()))
    return std::nullopt;
  const Instruction& pad = builder[windows.operands[0]];
  const Value zero = reduce.operands[1];
  const Tensor* fill = SplatOf(builder, zero);
  const int64_t rank = pad.shape.rank();
  if (pad.opcode != kPad || fill == nullptr || fill->GetDouble(0) != 0 || pad.operands[1] != zero ||
      windows.operands[1] != zero || reduce.dims() != Sequence(rank, rank)) {
    return std::nullopt;
  }
  PadAttr edges = pad.attr<PadAttr>();
  Dims repeated;
  Dims placement;
  Dims merged;
  for (int64_t dim = 0; dim < rank; ++dim) {
    const int64_t gap = std::exchange(edges.interior[dim], 0);
    const int64_t size = builder.dims(pad.operands[0])[dim];
    if (windows.attr<WindowAttr>().window[dim] != WindowDim{.size = gap + 1}) return std::nullopt;
    edges.low[dim] -= gap;
    edges.high[dim] -= gap;
    if (size == 0 || edges.low[dim] < 0 || edges.high[dim] < 0) return std::nullopt;
    placement.push_back(2 * dim);
    repeated.insert(repeated.end(), {size, gap + 1});
    merged.push_back(size * (gap + 1));
  }
  const Value spread = builder.Broadcast(builder.Binary(kAdd, zero, pad.operands[0]), repeated, placement);
  return Values{builder.Pad(builder.Reshape(spread, merged), zero, std::move(edges))};
}

std::optional<Values> SimplifyReduce(Builder& builder, const Instruction& reduce) {
  if (builder.shape(reduce.operands[0]).Count() > 0) {
    const std::optional<Values> repeated = RepeatInsteadOfSumming(builder, reduce);
    return repeated ? repeated : ReduceBeforeBroadcast(builder, reduce);
  }
  auto initial = reduce.operands.begin() + std::ssize(reduce.shapes());
  return ListOf<Values>(reduce.shapes(),
                        [&](const Shape& shape) { return builder.Broadcast(*initial++, shape.dims, {}); });
}

std::optional<Values> SimplifyScatter(const Builder& builder, const Instruction& scatter) {
  if (builder.shape(scatter.operands.back()).Count() > 0 && scatter.shapes()[0].Count() > 0) return std::nullopt;
  return Values(scatter.operands.begin(), scatter.operands.begin() + std::ssize(scatter.shapes()));
}

std::optional<Values> SimplifyConditional(Builder& builder, const Instruction& conditional) {
  const Tensor* index = SplatOf(builder, conditional.operands[0]);
  if (!index) return std::nullopt;
  const size_t branch = std::min<size_t>(index->GetInteger(0), conditional.bodies.size() - 1);
  return builder.Inline(*conditional.bodies[branch], std::span(conditional.operands).subspan(1));
}

// State that the body passes on unchanged is read from outside afterwards. If it is a splat, it moves into the bodies.
std::optional<Values> SimplifyWhile(Builder& builder, const Instruction& loop) {
  const auto moves_in = [&](size_t slot) { return IsInvariant(loop, slot) && SplatOf(builder, loop.operands[slot]); };
  const size_t slots = loop.operands.size();
  Values state;
  for (size_t slot = 0; slot < slots; ++slot) {
    if (!moves_in(slot)) state.push_back(loop.operands[slot]);
  }
  auto shapes = ListOf<std::vector<Shape>>(state, [&](Value value) { return builder.shape(value); });
  const auto specialise = [&](const Computation& original, bool gives_state) {
    Builder inner;
    Values arguments;
    for (size_t slot = 0; slot < slots; ++slot) {
      const Shape& shape = builder.shape(loop.operands[slot]);
      arguments.push_back(moves_in(slot)
                              ? inner.Broadcast(inner.Constant(*SplatOf(builder, loop.operands[slot])), shape.dims, {})
                              : inner.Parameter(shape));
    }
    const Values all = inner.Inline(original, arguments);
    Values results;
    for (size_t slot = 0; slot < all.size(); ++slot) {
      if (!gives_state || !moves_in(slot)) results.push_back(all[slot]);
    }
    return MakeBody(Simplify(inner.Finish(results)));
  };
  std::vector<Body> bodies = loop.bodies;
  if (state.size() < slots) bodies = {specialise(*loop.bodies[0], false), specialise(*loop.bodies[1], true)};
  const Values final_state = builder.AddMulti(kWhile, std::move(shapes), std::move(state), {}, std::move(bodies));
  Values results;
  for (size_t slot = 0, kept = 0; slot < slots; ++slot) {
    results.push_back(IsInvariant(loop, slot) ? loop.operands[slot] : final_state[kept]);
    if (!moves_in(slot)) ++kept;
  }
  return results;
}

}  // namespace

std::optional<Values> SimplifyWithBodies(Builder& builder, const Instruction& instruction) {
  switch (instruction.opcode) {
    case kReduce: return SimplifyReduce(builder, instruction);
    case kScatter: return SimplifyScatter(builder, instruction);
    case kConditional: return SimplifyConditional(builder, instruction);
    case kWhile: return SimplifyWhile(builder, instruction);
    default: return std::nullopt;
  }
}

}  // namespace hlofarm::compiler
