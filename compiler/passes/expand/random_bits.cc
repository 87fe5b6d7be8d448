// Threefry-2x32 and Philox-4x32 (Salmon et al., 2011), with the layout of state and output that XLA gives them.
#include <algorithm>

#include "compiler/passes/expand/expansions.h"

namespace hlofarm::compiler::expand {
namespace {

Expr Low(Expr x) { return Convert(x, Type::kU32); }
Expr High(Expr x) { return Low(x >> 32); }
Expr Pair(Expr low, Expr high) { return Convert(low, Type::kU64) | (Convert(high, Type::kU64) << 32); }

Exprs ThreeFry(Expr key, Expr counter) {
  constexpr int kRotations[2][4] = {{13, 15, 26, 6}, {17, 29, 16, 24}};
  Exprs schedule{Low(key), High(key)};
  schedule.push_back(schedule[0] ^ schedule[1] ^ 0x1BD11BDA);
  Expr a = Low(counter) + schedule[0];
  Expr b = High(counter) + schedule[1];
  for (int group = 0; group < 5; ++group) {
    for (const int rotation : kRotations[group % 2]) {
      a = a + b;
      b = a ^ ((b << rotation) | (b >> (32 - rotation)));
    }
    a = a + schedule[(group + 1) % 3];
    b = b + (schedule[(group + 2) % 3] + (group + 1));
  }
  return {a, b};
}

Exprs Philox(Expr key, Expr counter_low, Expr counter_high) {
  Exprs x{Low(counter_low), High(counter_low), Low(counter_high), High(counter_high)};
  for (uint32_t round = 0; round < 10; ++round) {
    const Expr first = Convert(x[0], Type::kU64) * 0xD2511F53;
    const Expr second = Convert(x[2], Type::kU64) * 0xCD9E8D57;
    x = {High(second) ^ x[1] ^ (Low(key) + round * 0x9E3779B9U), Low(second),
         High(first) ^ x[3] ^ (High(key) + round * 0xBB67AE85U), Low(first)};
  }
  return x;
}

// Takes `run` elements from each stream in turn, and returns an array [groups, count, run].
Expr Interleave(const Exprs& streams, int64_t groups, int64_t count, int64_t run) {
  const int64_t turns = CeilDiv(count, std::ssize(streams));
  const Expr all = Concatenate(Each(streams, [&](Expr x) { return Reshape(x, {groups, turns, 1, run}); }), 2);
  return SliceInDim(Reshape(all, {groups, turns * std::ssize(streams), run}), 1, 0, count);
}

// Returns the next `count` values of the counter, and moves it past them.
Expr Draw(Expr& counter, int64_t count) {
  const Expr values = counter + counter.graph().Iota(Type::kU64, {count}, 0);
  counter = counter + count;
  return values;
}

// Below 64 bits, one counter serves two neighbours along the first even dimension, or else along the longest.
Expr ThreeFryBits(Exprs& words, const Shape& shape) {
  if (BitWidth(shape.type) == 64) {
    const Exprs halves = ThreeFry(words[0], Draw(words[1], shape.Count()));
    return Pair(halves[0], halves[1]);
  }
  const Dims dims = shape.rank() == 0 ? Dims{1} : shape.dims;
  auto split = std::ranges::find_if(dims, [](int64_t size) { return size % 2 == 0; });
  if (split == dims.end()) split = std::ranges::max_element(dims);
  const int64_t run = Strides(dims)[split - dims.begin()];
  const int64_t groups = shape.Count() / *split / run;
  return Interleave(ThreeFry(words[0], Draw(words[1], groups * CeilDiv(*split, 2) * run)), groups, *split, run);
}

// With a state of two words, the key also serves as the upper half of the counter.
Expr PhiloxBits(Exprs& words, const Shape& shape) {
  const bool wide = BitWidth(shape.type) == 64;
  const Expr first = words[1];
  const Expr upper = words[words.size() > 2 ? 2 : 0];
  const auto carried = [&](Expr lower) { return upper + Convert(lower < first, Type::kU64); };
  const Expr counters = Draw(words[1], CeilDiv(shape.Count(), wide ? 2 : 4));
  if (words.size() > 2) words[2] = carried(words[1]);
  Exprs streams = Philox(words[0], counters, carried(counters));
  if (wide) streams = {Pair(streams[0], streams[1]), Pair(streams[2], streams[3])};
  return Interleave(streams, 1, shape.Count(), 1);
}

}  // namespace

Exprs RandomBits(RngAlgorithm algorithm, Expr state, const Shape& shape) {
  if (shape.Count() == 0) return {state, state.graph().Splat(shape.type, shape.dims, 0)};
  auto words = ListOf<Exprs>(Sequence(state.dim(0)), [&](int64_t i) { return SliceInDim(state, 0, i, 1); });
  const Expr bits = algorithm == RngAlgorithm::kThreeFry ? ThreeFryBits(words, shape) : PhiloxBits(words, shape);
  return {Concatenate(words, 0), Bitcast(Convert(bits, IntegerType(BitWidth(shape.type), false)), shape.type)};
}

}  // namespace hlofarm::compiler::expand
