// Computes running totals in linear work. The elements form a tree of blocks. An element's total is the fold of its own
// block up to it, combined with what precedes that block in its parent, then with what precedes the parent, and so on.
//
// Every fold is written out in order, and a block's total is the very number that its last element gets. So a float sum
// never moves at a zero and never falls at a positive term, which sampling by a search of the totals depends on.
#include <algorithm>

#include "compiler/passes/expand/expansions.h"

namespace hlofarm::compiler::expand {
namespace {

// Each element costs this many steps and one for each level, and each level costs a kernel or two.
constexpr int64_t kBlock = 16;

Exprs SelectEach(Expr condition, const Exprs& if_true, Exprs if_false) {
  for (size_t k = 0; k < if_false.size(); ++k) if_false[k] = Select(condition, if_true[k], if_false[k]);
  return if_false;
}

// The functions below work on arrays [outer, length, inner], and on their blocks [outer, blocks, block length, inner].
using Combine = std::function<Exprs(const Exprs& earlier, const Exprs& later)>;

// The padding of the last block reaches only totals that are cut off again.
Expr Blocked(Expr x) {
  const int64_t length = std::min(x.dim(1), kBlock);
  const int64_t count = CeilDiv(x.dim(1), length);
  return Reshape(PadInDim(x, 0, 1, 0, count * length - x.dim(1)), {x.dim(0), count, length, x.dim(2)});
}

Expr Unblocked(Expr x, int64_t length) {
  return SliceInDim(Reshape(x, {x.dim(0), x.dim(1) * x.dim(2), x.dim(3)}), 1, 0, length);
}

Exprs Member(const Exprs& blocks, int64_t number) {
  return Each(blocks, [&](Expr x) { return Reshape(SliceInDim(x, 2, number, 1), {x.dim(0), x.dim(1), x.dim(3)}); });
}

Exprs FoldWhole(const Combine& combine, const Exprs& blocks) {
  Exprs total = Member(blocks, 0);
  for (int64_t number = 1; number < blocks[0].dim(2); ++number) total = combine(total, Member(blocks, number));
  return total;
}

// Returns for each member the fold of its block up to it. Unless `inclusive`, that of the first member has no meaning.
Exprs FoldUpTo(const Combine& combine, const Exprs& blocks, bool inclusive) {
  const Dims& dims = blocks[0].dims();
  const auto spread = [&](int64_t number) {
    return Each(Member(blocks, number), [&](Expr x) { return Broadcast(x, dims, {0, 1, 3}); });
  };
  const Expr place = blocks[0].graph().Iota(Type::kS32, dims, 2);
  const int64_t lag = inclusive ? 0 : 1;
  Exprs total = spread(0);
  for (int64_t number = 1; number + lag < dims[2]; ++number) {
    total = SelectEach(place >= number + lag, combine(total, spread(number)), total);
  }
  return total;
}

Exprs Accumulate(const Combine& combine, const Exprs& inputs) {
  const Dims& dims = inputs[0].dims();
  Exprs blocks = Each(inputs, Blocked);
  const Dims leaf_dims = blocks[0].dims();
  const Expr leaf = inputs[0].graph().Iota(IndexType(dims[1]), leaf_dims, 1);
  Exprs totals = FoldUpTo(combine, blocks, /*inclusive=*/true);
  // A member of the current level's blocks stands for `span` leaf blocks.
  for (int64_t span = 1; blocks[0].dim(1) > 1; span *= kBlock) {
    blocks = Each(FoldWhole(combine, blocks), Blocked);
    const Exprs before = Each(FoldUpTo(combine, blocks, /*inclusive=*/false), [&](Expr x) {
      const int64_t members = CeilDiv(leaf_dims[1], span);
      const Expr spread = Broadcast(Unblocked(x, members), {dims[0], members, span, dims[2]}, {0, 1, 3});
      return Broadcast(Unblocked(spread, leaf_dims[1]), leaf_dims, {0, 1, 3});
    });
    totals = SelectEach(Ne(leaf & ((kBlock - 1) * span), 0), combine(before, totals), totals);
  }
  return Each(totals, [&](Expr x) { return Unblocked(x, dims[1]); });
}

}  // namespace

Exprs RunningTotals(const Computation& body, const Exprs& inputs, int64_t dim, bool backward) {
  const Dims& dims = inputs[0].dims();
  const Dims lines{Product(std::span(dims).first(dim)), dims[dim], Product(std::span(dims).subspan(dim + 1))};
  const Dims reversed = backward ? Dims{1} : Dims{};
  const Combine combine = [&](const Exprs& earlier, const Exprs& later) {
    return Map(body, backward ? Concat(later, earlier) : Concat(earlier, later));
  };
  const Exprs totals = Accumulate(combine, Each(inputs, [&](Expr x) { return Reverse(Reshape(x, lines), reversed); }));
  return Each(totals, [&](Expr x) { return Reshape(Reverse(x, reversed), dims); });
}

}  // namespace hlofarm::compiler::expand
