// Expands sort as a sorting network in one loop, and top-k as k searches where that is cheaper.

#include "compiler/passes/expand/expansions.h"

namespace hlofarm::compiler::expand {
namespace {

// Describes a bitonic network in which stage s pairs element i with element i ^ masks[s], and the lesser always goes to
// the lower place. It sorts any length, because a missing partner acts as the greatest element, which never moves.
Dims PartnerMasks(int64_t length) {
  Dims masks;
  for (int64_t sorted = 1; sorted < length; sorted *= 2) {
    masks.push_back(2 * sorted - 1);
    for (int64_t distance = sorted / 2; distance > 0; distance /= 2) masks.push_back(distance);
  }
  return masks;
}

// Returns the numbers of the operands that the comparator looks at.
Dims KeysOf(const Computation& comparator) {
  std::vector<bool> used(comparator.size());
  used[comparator.results[0]] = true;
  for (const Instruction& op : comparator.instructions) {
    for (const Value operand : op.operands) used[operand] = true;
  }
  Dims keys;
  for (int64_t k = 0; k < std::ssize(comparator.parameters) / 2; ++k) {
    if (used[comparator.parameters[2 * k]] || used[comparator.parameters[2 * k + 1]]) keys.push_back(k);
  }
  return keys;
}

// Returns s32 or s64 keys that are ordered like the total order of x.
Expr OrderKeys(Expr x) {
  if (IsFloat(x.type()) && BitWidth(x.type()) < 16) x = Widened(x);
  const int width = BitWidth(x.type());
  const Type wide = width == 64 ? Type::kS64 : Type::kS32;
  if (!IsFloat(x.type()) && (IsSigned(x.type()) || width < 32)) return Convert(x, wide);
  const Expr bits = Bitcast(x, IntegerType(width, true));
  const Expr sign_bit = x.graph().Bits(bits.type(), uint64_t{1} << (width - 1));
  return Convert(IsFloat(x.type()) ? Select(bits < 0, bits ^ ~sign_bit, bits) : bits ^ sign_bit, wide);
}

// Each trip finds the greatest key that comes after the one found before, so the keys are only ever read.
Expr PlacesOfLargest(Expr keys, int64_t k) {
  Graph& graph = keys.graph();
  const int last = keys.rank() - 1;
  const Dims one_each = WithDim(keys.dims(), last, 1);
  const uint64_t sign_bit = uint64_t{1} << (BitWidth(keys.type()) - 1);
  const Exprs start{graph.Splat(Type::kS32, WithDim(keys.dims(), last, k), 0),
                    Broadcast(graph.Bits(keys.type(), sign_bit - 1), one_each), graph.Splat(Type::kS32, one_each, -1)};
  return graph.Loop(k, start, [&](Expr trip, const Exprs& state) -> Exprs {
    const Expr previous_key = state[1];
    const Expr previous_place = state[2];
    const Expr places = graph.Iota(Type::kS32, keys.dims(), last);
    const Expr remains = (keys < previous_key) | (Eq(keys, previous_key) & (places > previous_place));
    const Expr lowest = graph.Bits(keys.type(), sign_bit);
    const Expr key = ReduceInDim(Opcode::kMaximum, Select(remains, keys, lowest), lowest, last);
    const Expr nowhere = graph.Bits(Type::kS32, 0x7fffffff);
    const Expr place = ReduceInDim(Opcode::kMinimum, Select(remains & Eq(keys, key), places, nowhere), nowhere, last);
    return {UpdateInDim(state[0], last, trip, place), key, place};
  })[0];
}

// Returns the sorted keys, followed by the place that each element came from.
Exprs RunNetwork(const Computation& comparator, const Exprs& operands, const Dims& keys, int64_t dim) {
  Graph& graph = operands[0].graph();
  const Dims& dims = operands[0].dims();
  const Type index_type = IndexType(dims[dim]);
  const Dims masks = PartnerMasks(dims[dim]);
  Tensor mask_table(Shape{index_type, {std::ssize(masks)}});
  for (int64_t stage = 0; stage < std::ssize(masks); ++stage) mask_table.SetInteger(stage, masks[stage]);
  auto start = ListOf<Exprs>(keys, [&](int64_t key) { return operands[key]; });
  start.push_back(graph.Iota(index_type, dims, dim));

  return graph.Loop(std::ssize(masks), start, [&](Expr stage, const Exprs& own) {
    const Expr place = graph.Iota(index_type, {dims[dim]}, 0);
    Expr partner = place ^ DynamicSliceInDim(graph.Constant(mask_table), 0, stage, 1);
    partner = Select(partner < dims[dim], partner, place);
    Exprs other = Each(own, [&](Expr x) { return Take(x, dim, partner, {dim}); });
    const auto precedes = [&](const Exprs& a, const Exprs& b) {
      Exprs arguments;
      for (const Expr x : operands) arguments.insert(arguments.end(), 2, graph.Splat(x.type(), dims, 0));
      for (size_t i = 0; i < keys.size(); ++i) {
        arguments[2 * keys[i]] = a[i];
        arguments[2 * keys[i] + 1] = b[i];
      }
      return Map(comparator, arguments)[0];
    };
    // Both elements of a pair make the same decision whatever the comparator does, so neither is ever lost.
    const Expr forward = precedes(own, other);
    const Expr is_first = Select(forward ^ precedes(other, own), forward, own.back() < other.back());
    const Expr moves = is_first ^ Broadcast(place < partner, dims, {dim});
    for (size_t i = 0; i < own.size(); ++i) other[i] = Select(moves, other[i], own[i]);
    return other;
  });
}

}  // namespace

// The places follow the sorted operands.
Exprs Sort(const Computation& comparator, const Exprs& operands, int64_t dim) {
  const Dims keys = KeysOf(comparator);
  const Exprs sorted = RunNetwork(comparator, operands, keys, dim);
  Exprs results;
  for (size_t k = 0, next_key = 0; k < operands.size(); ++k) {
    results.push_back(Contains(keys, k) ? sorted[next_key++]
                                        : Take(operands[k], dim, sorted.back(), Sequence(operands[k].rank())));
  }
  results.push_back(sorted.back());
  return results;
}

Exprs TopK(Expr x, int64_t k, bool largest) {
  const int last = x.rank() - 1;
  const Expr keys = largest ? OrderKeys(x) : ~OrderKeys(x);
  Expr places;
  // A search reads the keys twice, which is cheaper than a stage of the network.
  if (k <= std::ssize(PartnerMasks(x.dim(last)))) {
    places = PlacesOfLargest(keys, k);
  } else {
    const Body greater = ScalarBody({keys.type(), keys.type()}, [](const Exprs& p) -> Exprs { return {p[0] > p[1]}; });
    places = SliceInDim(RunNetwork(*greater, {keys}, {0}, last).back(), last, 0, k);
  }
  return {Take(x, last, places, Sequence(x.rank())), places};
}

}  // namespace hlofarm::compiler::expand
