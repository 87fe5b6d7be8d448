#include <algorithm>
#include <cmath>

#include "compiler/ir/contractions.h"
#include "compiler/ir/reductions.h"
#include "compiler/passes/merge_reductions.h"
#include "compiler/passes/pairwise.h"
#include "compiler/passes/passes.h"
#include "compiler/passes/simplifier.h"

namespace hlofarm::compiler {
namespace {

constexpr int64_t kMaxPlainLength = 128;
// Rows are cut into pieces of about kRowPiece elements once they are long, which depends on how many there are.
constexpr int64_t kRowPiece = 8192;
constexpr int64_t kLongAmongFewRows = 1 << 15;
constexpr int64_t kLongAmongManyRows = 1 << 18;
// With enough results to occupy every thread, a column up to this long is reduced in one stage.
constexpr int64_t kMaxPlainColumn = 4096;
// Each row of this many elements is a stream of its own to a CPU's prefetcher, which follows only a few at once.
constexpr int64_t kWideRow = 512;
constexpr int64_t kPrefetchedRows = 16;
// With fewer columns than this, a warp's loads would be scattered. This many pieces of each long column then take its
// elements in turn.
constexpr int64_t kInterleavedPieces = 32;
constexpr int64_t kMinInterleavedLength = 1 << 16;
// A reduction of a pairwise array is cut only until it has this many results, which keeps its partial totals small.
constexpr int64_t kPairwiseResultsOnCpu = 1 << 10;
constexpr int64_t kPairwiseResultsOnGpu = 1 << 17;
constexpr int64_t kMinPairwiseResults = 32;
constexpr int64_t kMaxShortRow = 64;
constexpr int64_t kMinPairwisePiece = 32;

// The dimensions of a reduction's input, where neighbours that are all reduced or all kept count as one.
struct Runs {
  Runs(const Dims& dims, const Dims& reduced_dims) {
    for (int64_t dim = 0; dim < std::ssize(dims); ++dim) {
      if (dims[dim] == 1) continue;
      if (sizes.empty() || Contains(reduced_dims, dim) != ends_reduced) {
        ends_reduced = Contains(reduced_dims, dim);
        if (ends_reduced) reduced.push_back(std::ssize(sizes));
        sizes.push_back(1);
      }
      sizes.back() *= dims[dim];
    }
  }
  int64_t length() const { return Product(Pick(sizes, reduced)); }

  Dims sizes;
  Dims reduced;
  bool ends_reduced = false;
};

// Returns a length of about `wanted` for the pieces of a dimension, which needs no padding if possible.
int64_t PreferDivisor(int64_t length, int64_t wanted) {
  for (int64_t piece = wanted; piece > wanted / 4; --piece) {
    if (length % piece == 0) return piece;
  }
  return wanted;
}

// Whether a division is among the last few ops that compute the value. A GPU branches in one, so it cannot load the
// next terms of a sum meanwhile.
bool EndsInDivision(const Builder& builder, Value value, int depth = 0) {
  constexpr int kMaxDepth = 5;
  const Instruction& op = builder[value];
  if (depth > kMaxDepth || (!Has(op.opcode, kElementwise) && op.opcode != Opcode::kReshape)) return false;
  return (op.opcode == Opcode::kDivide && !IsNarrowFloat(op.type())) ||
         std::ranges::any_of(op.operands, [&](Value operand) { return EndsInDivision(builder, operand, depth + 1); });
}

// Returns the number of elements that the first stage reduces together. It is all of them if one stage is best.
int64_t PieceLength(const Runs& runs, const PassOptions& options, bool divides = false) {
  const int64_t length = runs.length();
  if (length <= kMaxPlainLength) return length;
  if (runs.reduced.size() > 1) return runs.sizes[runs.reduced.back()];
  const int64_t results = Product(runs.sizes) / length;
  int64_t wanted = 0;
  if (runs.ends_reduced) {
    const int64_t enough_rows = options.massively_parallel ? 256 : 16;
    if (length < (results < enough_rows ? kLongAmongFewRows : kLongAmongManyRows)) return length;
    wanted = kRowPiece;
  } else {
    constexpr int64_t kEnoughResults = 1 << 18;
    if (results >= kEnoughResults && length <= kMaxPlainColumn) return length;
    wanted = options.massively_parallel ? std::clamp<int64_t>(results * length / kEnoughResults, divides ? 8 : 32, 128)
             : runs.sizes.back() >= kWideRow ? kPrefetchedRows
                                             : 64;
  }
  return PreferDivisor(length, wanted);
}

// Reduces in stages, which keep the elements' order unless the body is commutative. Only the last takes in the initial
// values.
struct Splitter {
  Builder& builder;
  Body body;
  Values identity;
  const PassOptions& options;

  // The results have the right elements, but the caller must reshape them.
  Values Reduce(Values inputs, const Values& initial, const Dims& reduced) {
    const Runs runs(builder.dims(inputs[0]), reduced);
    const int64_t piece = PieceLength(runs, options, EndsInDivision(builder, inputs[0]));
    if (piece == runs.length()) return builder.Reduce(body, inputs, initial, reduced);

    Dims sizes = runs.sizes;
    const int64_t dim = runs.reduced.back();
    inputs = Reshaped(inputs, sizes);
    if (runs.reduced.size() > 1) {
      sizes[dim] = 1;
      return Reduce(Reshaped(Reduce(inputs, identity, {dim}), sizes), initial, runs.reduced);
    }
    return Reduce(ReducePieces(inputs, dim, piece), initial, {dim});
  }

  // Reduces each piece of dimension `dim`, without the initial values.
  Values ReducePieces(Values inputs, int64_t dim, int64_t piece) {
    Dims sizes = builder.dims(inputs[0]);
    const int64_t columns = Strides(sizes)[dim];
    const bool interleaves = options.massively_parallel && columns > 1 && columns < kInterleavedPieces &&
                             sizes[dim] >= std::max(kMinInterleavedLength, kInterleavedPieces * piece) &&
                             IsCommutative(*body);
    const int64_t together = interleaves ? kInterleavedPieces : 1;
    PadAttr padding = PadAttr::None(sizes.size());
    padding.high[dim] = RoundUp(sizes[dim], together * piece) - sizes[dim];
    for (size_t input = 0; input < inputs.size(); ++input) {
      inputs[input] = builder.Pad(inputs[input], identity[input], padding);
    }
    const int64_t blocks = CeilDiv(sizes[dim], together * piece);
    const Dims totals = WithDim(sizes, dim, blocks * together);
    sizes[dim] = blocks;
    sizes.back() *= together;
    sizes.insert(sizes.begin() + dim + 1, piece);
    return Reshaped(builder.Reduce(body, Reshaped(inputs, sizes), identity, {dim + 1}), totals);
  }

  // Computes pairwise inputs with the reduced dimensions first. Each lane then keeps a total and its own operands in
  // registers, and all lanes share the loads of the others. The results of a short last dimension, such as the
  // components of a force, are reduced in one loop, since they have most of their work in common.
  std::optional<Values> ReducePairwise(Values inputs, const Values& initial, const Dims& reduced) {
    Dims sizes = builder.dims(inputs[0]);
    if (Product(Pick(sizes, reduced)) < kMinRowLength) return std::nullopt;
    const int64_t last = std::ssize(sizes) - 1;
    Splitter first = *this;
    const bool has_components = inputs.size() == 1 && sizes[last] < kMinRowLength && reduced.back() != last;
    if (has_components) {
      const std::optional<Values> components = UnrollPairwise(builder, inputs[0], last);
      if (!components) return std::nullopt;
      inputs = *components;
      first.body = SideBySide(*body, inputs.size());
      first.identity.assign(inputs.size(), identity[0]);
      sizes.pop_back();
    }
    const Dims kept = OtherDims(std::ssize(sizes), reduced);
    // If there are too few results for the lanes, the last reduced dimension waits for the second stage.
    const bool defers = Product(Pick(sizes, kept)) < kMinPairwiseResults && reduced.size() > 1 && IsCommutative(*body);
    const int64_t deferred = defers ? sizes[reduced.back()] : 1;
    const int64_t results = deferred * Product(Pick(sizes, kept));
    if (results < kMinPairwiseResults) return std::nullopt;
    // Merging the lanes is most of a short row's work, so even the distances to a few centres gain from columns.
    const bool has_few_centres = reduced == Dims{last} && sizes[last] <= kMaxShortRow &&
                                 sizes[last - 1] < kMinPairsOfElement && sizes[last - 1] >= kMinRowLength;
    const std::optional<Values> transposed =
        TransposePairwise(builder, inputs, Join(reduced, kept), has_few_centres ? kMinRowLength : kMinPairsOfElement);
    if (!transposed) return std::nullopt;

    const int64_t length = Product(sizes) / results;
    const int64_t pieces = CeilDiv(options.massively_parallel ? kPairwiseResultsOnGpu : kPairwiseResultsOnCpu, results);
    const int64_t piece = PreferDivisor(length, std::max(CeilDiv(length, pieces), std::min(kMinPairwisePiece, length)));
    const int64_t parts = CeilDiv(length, piece) * deferred;
    inputs = Reshaped(*transposed, {length, results});
    if (parts == 1 && !has_components) return builder.Reduce(body, inputs, initial, {0});
    Values totals = first.ReducePieces(inputs, 0, piece);
    totals = Reshaped(totals, {parts, results / deferred, 1});
    if (has_components) totals = {builder.Concatenate(totals, 2)};
    return Reduce(totals, initial, {0});
  }

  Values Run(const Values& inputs, const Values& initial, const Dims& reduced) {
    const std::optional<Values> pairwise = ReducePairwise(inputs, initial, reduced);
    return pairwise ? *pairwise : Reduce(inputs, initial, reduced);
  }

  Values Reshaped(const Values& arrays, const Dims& sizes) {
    return ListOf<Values>(arrays, [&](Value array) { return builder.Reshape(array, sizes); });
  }
};

// Reduces a short dimension of a pairwise array by element-wise ops, and takes it out of `reduced`.
Value UnrollShortDim(Builder& builder, Value x, Opcode combiner, Dims& reduced) {
  const Dims& sizes = builder.dims(x);
  const auto dim =
      std::ranges::find_if(reduced, [&](int64_t one) { return sizes[one] > 1 && sizes[one] < kMinRowLength; });
  const std::optional<Values> terms = dim == reduced.end() ? std::nullopt : UnrollPairwise(builder, x, *dim);
  if (!terms) return x;
  for (auto later = reduced.erase(dim); later != reduced.end(); ++later) --*later;
  Value total = terms->front();
  for (const Value term : std::span(*terms).subspan(1)) total = builder.Binary(combiner, total, term);
  return total;
}

Value SplitWithCombiner(Builder& builder, const Instruction& reduce, Opcode combiner, const PassOptions& options) {
  const Type wide = AccumulatorOf(reduce.type());
  Dims dims = reduce.dims();
  const Value x = UnrollShortDim(builder, builder.Convert(reduce.operands[0], wide), combiner, dims);
  const Value initial = builder.Convert(reduce.operands[1], wide);
  Splitter splitter{builder, BinaryBody(combiner, wide), {builder.Constant(IdentityOf(combiner, wide))}, options};
  const Value reduced = builder.shape(x).Count() == reduce.shape.Count() ? builder.Binary(combiner, initial, x)
                                                                         : splitter.Run({x}, {initial}, dims)[0];
  return builder.Convert(builder.Reshape(reduced, reduce.shape.dims), reduce.type());
}

// Whether the indices count up along the one reduced dimension, and the initial value is neither a NaN nor a zero. Then
// the indices settle every tie as the order of the elements would.
bool IndicesGiveOrder(const Builder& builder, const Instruction& reduce) {
  const Instruction& indices = builder[reduce.operands[1]];
  const bool is_spread = indices.opcode == Opcode::kBroadcast;
  const Instruction& iota = is_spread ? builder[indices.operands[0]] : indices;
  if (iota.opcode != Opcode::kIota || BitWidth(iota.type()) < 32 || iota.shape.dims[iota.index()] > INT32_MAX)
    return false;
  if (reduce.dims() != Dims{is_spread ? indices.dims()[iota.index()] : iota.index()}) return false;
  const Tensor* initial = SplatOf(builder, reduce.operands[2]);
  return initial != nullptr && (!IsFloat(initial->type()) || std::abs(initial->GetDouble(0)) > 0);
}

// Gives an argmax or argmin a commutative body, which has an identity and frees kernels from keeping its order.
std::optional<Values> SplitArgExtreme(Builder& builder, const Instruction& reduce, const PassOptions& options) {
  const std::optional<Opcode> extreme = ArgExtremeOf(*reduce.bodies[0]);
  if (!extreme || !IndicesGiveOrder(builder, reduce)) return std::nullopt;
  const Shape& result = reduce.shapes()[0];
  const Type wide = AccumulatorOf(result.type);
  const Body body = CommutativeArgExtreme(*extreme, wide, reduce.shapes()[1].type);
  const auto identity = ListOf<Values>(IdentityOf(*body), [&](const Tensor& x) { return builder.Constant(x); });
  const Values inputs{builder.Convert(reduce.operands[0], wide), reduce.operands[1]};
  const Values initial{builder.Convert(reduce.operands[2], wide), reduce.operands[3]};
  const Values found = Splitter{builder, body, identity, options}.Run(inputs, initial, reduce.dims());
  return Values{builder.Convert(builder.Reshape(found[0], result.dims), result.type),
                builder.Reshape(found[1], result.dims)};
}

// Any other body needs a flag in place of an identity, which is only worthwhile where there are many threads to occupy.
std::optional<Values> SplitWithFlag(Builder& builder, const Instruction& reduce, const PassOptions& options) {
  const Dims& sizes = builder.dims(reduce.operands[0]);
  const Runs runs(sizes, reduce.dims());
  if (!options.massively_parallel || PieceLength(runs, options) == runs.length()) return std::nullopt;
  const auto middle = reduce.operands.begin() + std::ssize(reduce.shapes());
  const Values given(middle, reduce.operands.end());
  const Values inputs = Concat(Values(reduce.operands.begin(), middle), {builder.Splat({Type::kPred, sizes}, 1)});
  const Values initial = Concat(given, {builder.Scalar(Type::kPred, 1)});
  const Values absent = Concat(given, {builder.Scalar(Type::kPred, 0)});
  Splitter splitter{builder, WithPresenceFlag(*reduce.bodies[0]), absent, options};
  Values results = splitter.Reduce(inputs, initial, reduce.dims());
  results.pop_back();
  return splitter.Reshaped(results, reduce.shapes()[0].dims);
}

}  // namespace

Computation SplitReductions(const Computation& computation, const PassOptions& options) {
  const Rule split = [&](Builder& builder, const Instruction& op) -> std::optional<Values> {
    if (op.opcode != Opcode::kReduce) return std::nullopt;
    if (const std::optional<Opcode> combiner = CombinerOf(*op.bodies[0]))
      return Values{SplitWithCombiner(builder, op, *combiner, options)};
    const std::optional<Values> found = SplitArgExtreme(builder, op, options);
    return found ? found : SplitWithFlag(builder, op, options);
  };
  return MergeReductions(RewriteAndSimplify(computation, split), /*merges_columns=*/options.massively_parallel);
}

}  // namespace hlofarm::compiler
