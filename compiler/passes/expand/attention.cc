// Attention in terms of dots and reductions. A loop takes a block of queries at a time, with all their keys, so that
// the memory stays linear in the lengths.
#include "compiler/ir/attention.h"

#include <algorithm>
#include <cmath>

#include "compiler/passes/expand/expansions.h"

namespace hlofarm::compiler::expand {
namespace {

// A block has about as many scores as the queries have elements, within these limits.
constexpr int64_t kMinScoresInBlock = 1 << 16;
constexpr int64_t kMaxScoresInBlock = 1 << 24;

// The dimensions of the scores that a block may divide.
enum Axis : uint8_t { kBatchAxis, kHeadAxis, kQueryAxis, kKeyAxis };

int64_t LargestDivisor(int64_t number, int64_t limit) {
  int64_t divisor = std::clamp<int64_t>(limit, 1, number);
  while (number % divisor != 0) --divisor;
  return divisor;
}

// Returns the sizes of one block. Heads that share their keys stay together.
AttentionSizes BlockOf(const AttentionSizes& whole) {
  const int64_t scores = std::clamp(Product(whole.RowDims()) * whole.features, kMinScoresInBlock, kMaxScoresInBlock);
  const int64_t rows = std::max<int64_t>(scores / (whole.heads_in_group() * whole.keys), 1);
  AttentionSizes block = whole;
  block.queries = CeilDiv(whole.queries, CeilDiv(whole.queries, rows));
  block.key_heads = LargestDivisor(whole.key_heads, rows / whole.queries);
  block.heads = block.key_heads * whole.heads_in_group();
  block.batches = LargestDivisor(whole.batches, rows / (whole.queries * whole.key_heads));
  return block;
}

int64_t CountBlocks(const AttentionSizes& whole, const AttentionSizes& block) {
  return whole.batches / block.batches * (whole.heads / block.heads) * CeilDiv(whole.queries, block.queries);
}

// Reads and writes the parts of arrays that belong to one block, and computes its scores.
class Block {
 public:
  Block(const Instruction& op, const Exprs& operands, const AttentionSizes& whole, Expr trip)
      : op_(op), operands_(operands), whole_(whole), sizes_(BlockOf(whole)), graph_(trip.graph()) {
    const int64_t query_blocks = CeilDiv(whole.queries, sizes_.queries);
    const int64_t head_blocks = whole.heads / sizes_.heads;
    trip = Convert(trip, Type::kS32);
    zero_ = graph_.Scalar(Type::kS32, 0);
    batch_ = trip / (query_blocks * head_blocks) * sizes_.batches;
    key_head_ = trip / query_blocks % head_blocks * sizes_.key_heads;
    head_ = key_head_ * whole.heads_in_group();
    first_new_query_ = trip % query_blocks * sizes_.queries;
    query_ = Min(first_new_query_, whole.queries - sizes_.queries);

    const Dims dims = sizes_.ScoreDims();
    const Exprs starts{batch_, head_, query_, zero_};
    arguments_ = {Products(kQueries, kKeys), graph_.Splat(Type::kF32, dims, 0)};
    for (size_t axis = 0; axis < starts.size(); ++axis) {
      arguments_.push_back(graph_.Iota(Type::kS32, dims, axis) + starts[axis]);
    }
    for (const Expr extra : std::span(operands).subspan(FirstExtraOf(op.opcode))) {
      arguments_.push_back(Broadcast(Read(extra, AmongScores(extra.dims())), dims, Sequence(extra.rank())));
    }
  }

  // Takes the three results so far, and returns them with this block's rows.
  Exprs Forward(const Exprs& results) const {
    const Expr scores = Scores();
    const Expr largest = ReduceInDim(Opcode::kMaximum, scores, -INFINITY, kKeyAxis);
    const Expr powers = Exp(scores - largest);
    const Expr total = ReduceInDim(Opcode::kAdd, powers, 0, kKeyAxis);
    const Expr out = SumOverKeys(powers / total * Call(kDropoutBody)[0], kValues);
    const Expr log_sum_exp = largest + Log(total);
    const Part rows = AmongScores(whole_.RowDims());
    return {Write(results[0], AmongQueries(results[0]), out), Write(results[1], rows, log_sum_exp),
            Write(results[2], rows, largest - log_sum_exp + Log(total))};
  }

  // Takes the results so far, and returns them with this block's terms.
  Exprs Backward(const Exprs& results) {
    const auto of_rows = [&](Expr x) { return Reshape(x, Join(sizes_.RowDims(), {1})); };
    const Part rows = AmongScores(whole_.RowDims());
    const Expr weights =
        Exp(Scores() - of_rows(Read(operands_[kLogSumExp], rows)) - of_rows(Read(operands_[kLogSumRemainder], rows)));
    const Expr dropout = Call(kDropoutBody)[0];
    const auto widened = [&](Expr x) { return Widened(Read(x, AmongQueries(x))); };
    const Expr along_out = Reduce(Opcode::kAdd, widened(operands_[kOut]) * widened(operands_[kOutGradient]), 0, {3});
    arguments_[kScoreGradientParameter] =
        weights * (dropout * Products(kOutGradient, kValues) - of_rows(Transpose(along_out, {0, 2, 1})));
    Exprs terms = Call(kGradientBody);
    if (!attr().hidden_scores_have_gradients) terms = Each(terms, [&](Expr x) { return Select(Visible(), x, 0); });

    Exprs next{
        Write(results[kQueries], AmongQueries(results[kQueries]), SumOverKeys(terms[0], kKeys)),
        Add(results[kKeys], AmongKeys(results[kKeys]), SumOverQueries(OnlyNew(terms[0]), kQueries)),
        Add(results[kValues], AmongKeys(results[kValues]), SumOverQueries(OnlyNew(weights * dropout), kOutGradient))};
    for (size_t i = 1; i < terms.size(); ++i) {
      const Expr sum = results[next.size()];
      Dims summed;
      std::ranges::copy_if(Sequence(sum.rank()), std::back_inserter(summed),
                           [&](int64_t dim) { return sum.dim(dim) == 1; });
      next.push_back(Add(sum, AmongScores(sum.dims()), Reduce(Opcode::kAdd, OnlyNew(terms[i]), 0, summed)));
    }
    return next;
  }

 private:
  // A box within an array.
  struct Part {
    Exprs starts;
    Dims sizes;
  };

  const AttentionAttr& attr() const { return op_.attr<AttentionAttr>(); }

  Part AmongQueries(Expr x) const {
    return {{batch_, query_, head_, zero_}, {sizes_.batches, sizes_.queries, sizes_.heads, x.dim(3)}};
  }
  Part AmongKeys(Expr x) const {
    return {{batch_, zero_, key_head_, zero_}, {sizes_.batches, sizes_.keys, sizes_.key_heads, x.dim(3)}};
  }
  // This is for an array that broadcasts to the scores, or to their rows.
  Part AmongScores(const Dims& dims) const {
    const Exprs starts{batch_, head_, query_, zero_};
    Part part;
    for (size_t axis = 0; axis < dims.size(); ++axis) {
      part.starts.push_back(dims[axis] == 1 ? zero_ : starts[axis]);
      part.sizes.push_back(std::min(dims[axis], sizes_.ScoreDims()[axis]));
    }
    return part;
  }

  Expr Read(Expr x, const Part& part) const {
    return part.sizes == x.dims() ? x : Build(&Builder::DynamicSlice, x, graph_.Use(part.starts), part.sizes);
  }
  Expr Write(Expr x, const Part& part, Expr update) const {
    update = Reshape(Convert(update, x.type()), part.sizes);
    if (part.sizes == x.dims()) return update;
    const Value new_part = graph_.Use(update);
    return Build(&Builder::DynamicUpdateSlice, x, new_part, graph_.Use(part.starts));
  }
  Expr Add(Expr x, const Part& part, Expr terms) const {
    return Write(x, part, Read(x, part) + Reshape(terms, part.sizes));
  }

  // The dots' operands are [batches, key heads, rows, columns], where the queries of a group's heads are consecutive
  // rows.
  Dims MatricesOfQueries(int64_t columns) const {
    return {sizes_.batches, sizes_.key_heads, sizes_.heads_in_group() * sizes_.queries, columns};
  }
  Expr QueriesOf(AttentionOperand operand) const {
    const Expr x = operands_[operand];
    return Reshape(Transpose(Read(x, AmongQueries(x)), {0, 2, 1, 3}), MatricesOfQueries(x.dim(3)));
  }
  Expr KeysOf(AttentionOperand operand) const {
    return Transpose(Read(operands_[operand], AmongKeys(operands_[operand])), {0, 2, 1, 3});
  }
  Expr Multiply(Expr lhs, int64_t lhs_dim, Expr rhs, int64_t rhs_dim) const {
    const Value right = graph_.Use(rhs);
    return Build(&Builder::Dot, Convert(lhs, rhs.type()), right,
                 DotAttr{{0, 1}, {0, 1}, {lhs_dim}, {rhs_dim}, attr().precision}, Type::kF32);
  }

  Expr Products(AttentionOperand of_queries, AttentionOperand of_keys) const {
    return Reshape(Multiply(QueriesOf(of_queries), 3, KeysOf(of_keys), 3), sizes_.ScoreDims());
  }
  Expr SumOverKeys(Expr weights, AttentionOperand operand) const {
    const Expr sums = Multiply(Reshape(weights, MatricesOfQueries(sizes_.keys)), 3, KeysOf(operand), 2);
    return Transpose(Reshape(sums, Join(sizes_.RowDims(), {sums.dim(3)})), {0, 2, 1, 3});
  }
  Expr SumOverQueries(Expr weights, AttentionOperand operand) const {
    return Transpose(Multiply(Reshape(weights, MatricesOfQueries(sizes_.keys)), 2, QueriesOf(operand), 2),
                     {0, 2, 1, 3});
  }

  Exprs Call(AttentionBody body) const { return Map(*op_.bodies[body], arguments_); }
  Expr Visible() const {
    const Expr mask = Call(kMaskBody)[0];
    if (!HasBand(attr(), whole_)) return mask;
    const Expr offset = arguments_[kKeyParameter] - arguments_[kQueryParameter];
    return mask & (offset >= attr().min_offset) & (offset <= attr().max_offset);
  }
  Expr Scores() const { return Select(Visible(), Call(kScoreBody)[0], attr().hidden_score); }
  // The last block of queries may overlap the one before it, whose terms must not be added again.
  Expr OnlyNew(Expr terms) const {
    if (whole_.queries % sizes_.queries == 0) return terms;
    return Select(arguments_[kQueryParameter] >= first_new_query_, terms, 0);
  }

  const Instruction& op_;
  const Exprs& operands_;
  const AttentionSizes whole_;
  const AttentionSizes sizes_;
  Graph& graph_;
  // These scalars say where the block starts.
  Expr zero_;
  Expr batch_;
  Expr key_head_;
  Expr head_;
  Expr query_;
  Expr first_new_query_;
  Exprs arguments_;  // They are those of the bodies, with an element for each score.
};

}  // namespace

Exprs Attention(const Instruction& op, const Exprs& operands) {
  Graph& graph = operands[0].graph();
  const AttentionSizes whole = AttentionSizes::Of(operands[kQueries].shape(), operands[kValues].shape());
  const bool is_gradient = op.opcode == Opcode::kAttentionGradient;
  Exprs results;
  for (const Shape& shape : op.shapes()) {
    // Each trip writes whole rows of the first result, and adds to the gradient's others.
    results.push_back(graph.Splat(results.empty() ? shape.type : Type::kF32, shape.dims, 0));
  }
  return graph.Loop(CountBlocks(whole, BlockOf(whole)), results, [&](Expr trip, const Exprs& state) {
    Block block(op, operands, whole, trip);
    return is_gradient ? block.Backward(state) : block.Forward(state);
  });
}

}  // namespace hlofarm::compiler::expand
