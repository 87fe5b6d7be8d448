// Attention and its gradient, one row of scores at a time, in f64.
#include "compiler/ir/attention.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "compiler/interpreter/arrays.h"
#include "compiler/interpreter/ops.h"

namespace hlofarm::compiler::interpreter {
namespace {

// Returns the place of a score's element in an array that broadcasts to the scores.
int64_t BroadcastPlace(const Shape& shape, const Dims& score) {
  int64_t place = 0;
  for (int dim = 0; dim < shape.rank(); ++dim) place = place * shape.dims[dim] + score[dim] % shape.dims[dim];
  return place;
}

// Evaluates the op at one pair of a query and a key, whose index is [batch, head, query, key].
class Scores {
 public:
  Scores(const Instruction& op, const Tensors& operands)
      : sizes(AttentionSizes::Of(operands[kQueries].shape(), operands[kValues].shape())),
        q(Widen<double>(operands[kQueries])),
        k(Widen<double>(operands[kKeys])),
        v(Widen<double>(operands[kValues])),
        attr_(op.attr<AttentionAttr>()),
        extras_(std::span(operands).subspan(FirstExtraOf(op.opcode))) {
    for (const Body& body : op.bodies) bodies_.emplace_back(*body);
  }

  // These number the vectors of features in the queries, and in the keys.
  int64_t QueryRow(const Dims& at) const { return (at[0] * sizes.queries + at[2]) * sizes.heads + at[1]; }
  int64_t KeyRow(const Dims& at) const {
    return (at[0] * sizes.keys + at[3]) * sizes.key_heads + at[1] / sizes.heads_in_group();
  }

  bool IsVisible(const Dims& at) {
    return attr_.min_offset <= at[3] - at[2] && at[3] - at[2] <= attr_.max_offset && Call(kMaskBody, at)[0].low != 0;
  }
  double Product(const Dims& at) const {
    const double* query = &q[QueryRow(at) * sizes.features];
    return std::inner_product(query, query + sizes.features, &k[KeyRow(at) * sizes.features], 0.0);
  }
  double Score(const Dims& at) {
    return IsVisible(at) ? FloatValue(Type::kF32, Call(kScoreBody, at, Product(at))[0]) : attr_.hidden_score;
  }
  double Dropout(const Dims& at) { return FloatValue(Type::kF32, Call(kDropoutBody, at)[0]); }

  std::span<const Element> Call(AttentionBody number, const Dims& at, double product = 0, double score_gradient = 0) {
    ScalarFunction& body = bodies_[number];
    body.argument(kProductParameter) = FloatElement(Type::kF32, product);
    body.argument(kScoreGradientParameter) = FloatElement(Type::kF32, score_gradient);
    for (size_t dim = 0; dim < at.size(); ++dim)
      body.argument(kBatchParameter + dim) = IntegerElement(Type::kS32, at[dim]);
    for (size_t i = 0; i < extras_.size(); ++i) {
      body.argument(kFirstExtraParameter + i) = Load(extras_[i], BroadcastPlace(extras_[i].shape(), at));
    }
    return body.Call();
  }

  const AttentionSizes sizes;
  const std::vector<double> q;
  const std::vector<double> k;
  const std::vector<double> v;

 private:
  const AttentionAttr& attr_;
  std::span<const Tensor> extras_;
  std::vector<ScalarFunction> bodies_;
};

// Adds a multiple of one row of `from` to one of `to`.
void AddRow(double factor, const std::vector<double>& from, int64_t from_row, std::vector<double>& to, int64_t to_row,
            int64_t length) {
  for (int64_t i = 0; i < length; ++i) to[to_row * length + i] += factor * from[from_row * length + i];
}

}  // namespace

Tensors Attention(const Instruction& op, const Tensors& operands) {
  Scores scores(op, operands);
  const AttentionSizes& sizes = scores.sizes;
  std::vector<double> out(op.shapes()[0].Count());
  std::vector<double> log_sum_exps;
  std::vector<double> remainders;
  std::vector<double> row(sizes.keys);
  ForEachIndex(sizes.RowDims(), [&](const Dims& query) {
    Dims at = Join(query, {0});
    for (at[3] = 0; at[3] < sizes.keys; ++at[3]) row[at[3]] = scores.Score(at);
    const double largest = std::ranges::max(row);
    double total = 0;
    for (double& score : row) total += score = std::exp(score - largest);
    for (at[3] = 0; at[3] < sizes.keys; ++at[3]) {
      AddRow(row[at[3]] / total * scores.Dropout(at), scores.v, scores.KeyRow(at), out, scores.QueryRow(at),
             sizes.value_features);
    }
    log_sum_exps.push_back(static_cast<float>(largest + std::log(total)));
    remainders.push_back(largest - log_sum_exps.back() + std::log(total));
  });
  return {Narrow(out, op.shapes()[0]), Narrow(log_sum_exps, op.shapes()[1]), Narrow(remainders, op.shapes()[2])};
}

Tensors AttentionGradient(const Instruction& op, const Tensors& operands) {
  Scores scores(op, operands);
  const AttentionSizes& sizes = scores.sizes;
  const std::vector<double> out = Widen<double>(operands[kOut]);
  const std::vector<double> d_out = Widen<double>(operands[kOutGradient]);
  const std::vector<double> log_sum_exps = Widen<double>(operands[kLogSumExp]);
  const std::vector<double> remainders = Widen<double>(operands[kLogSumRemainder]);
  std::vector<std::vector<double>> sums;
  for (const Shape& shape : op.shapes()) sums.emplace_back(shape.Count());
  ForEachIndex(sizes.ScoreDims(), [&](const Dims& at) {
    const int64_t row = (at[0] * sizes.heads + at[1]) * sizes.queries + at[2];
    const int64_t query = scores.QueryRow(at);
    const int64_t key = scores.KeyRow(at);
    const double weight = std::exp(scores.Score(at) - log_sum_exps[row] - remainders[row]);
    const double dropout = scores.Dropout(at);
    AddRow(weight * dropout, d_out, query, sums[kValues], key, sizes.value_features);
    if (!op.attr<AttentionAttr>().hidden_scores_have_gradients && !scores.IsVisible(at)) return;
    const auto times_d_out = [&](const std::vector<double>& rows, int64_t number) {
      const double* gradient = &d_out[query * sizes.value_features];
      return std::inner_product(gradient, gradient + sizes.value_features, &rows[number * sizes.value_features], 0.0);
    };
    const double d_score = weight * (dropout * times_d_out(scores.v, key) - times_d_out(out, query));
    const std::span<const Element> terms = scores.Call(kGradientBody, at, scores.Product(at), d_score);
    const double d_product = FloatValue(Type::kF32, terms[0]);
    AddRow(d_product, scores.k, key, sums[kQueries], query, sizes.features);
    AddRow(d_product, scores.q, query, sums[kKeys], key, sizes.features);
    for (size_t i = kMainGradients; i < sums.size(); ++i) {
      sums[i][BroadcastPlace(op.shapes()[i], at)] += FloatValue(Type::kF32, terms[i - kMainGradients + 1]);
    }
  });
  Tensors results;
  for (size_t i = 0; i < sums.size(); ++i) results.push_back(Narrow(sums[i], op.shapes()[i]));
  return results;
}

}  // namespace hlofarm::compiler::interpreter
