// Checks a few rows of each result of an attention or its gradient by the definition. The rounding errors of a sum's
// terms are independent, so they add as squares.
#include "compiler/ir/attention.h"

#include <algorithm>
#include <cmath>

#include "absl/container/node_hash_map.h"
#include "autotune/checking/algorithms/families.h"
#include "autotune/checking/error_bounds.h"
#include "compiler/fusion/attention_problem.h"
#include "compiler/interpreter/ops.h"

namespace hlofarm::autotune::algorithms {
namespace {

namespace interpreter = compiler::interpreter;
using compiler::AttentionArray;
using compiler::AttentionProblem;
using enum compiler::AttentionOperand;
using enum compiler::AttentionBody;
using Vector = std::vector<double>;

constexpr int64_t kSampledHeads = 3;
constexpr int64_t kSampledRows = 5;
constexpr int64_t kMaxTermsInFurtherSum = 1 << 18;
// Each term of a sum may be off by this many roundings of its operands' type.
constexpr double kRoundingsInTerm = 8;
constexpr double kRoundoffOfTf32 = 0x1p-10;
// This covers the sums and the exponential of exact f32 arithmetic.
constexpr double kRoundoffOfF32Sums = 2e-6;
// A score is an f32, so its rounding is a relative error in the weight that grows with the score.
constexpr double kErrorPerUnitOfScore = 0x1p-21;
constexpr double kSmallestF16 = 0x1p-24;
// The scores have about this standard deviation, so that every key counts and some count far more.
constexpr double kSpreadOfScores = 1.25;
// A gradient's log-sum-exp is only a guess near this. If a score were far above it, the weights would overflow.
constexpr double kGuessedLogSumExp = 3;
constexpr double kMaxScoreInGradient = 11;

// A pair of a query and a key.
struct Pair {
  int64_t batch = 0;
  int64_t head = 0;
  int64_t query = 0;
  int64_t key = 0;
};

// A number and the size of the error that correct code may have in it.
struct Term {
  double value = 0;
  double error = 0;
};

// Evaluates the op at single pairs, from what its operands repeat.
class Definition {
 public:
  Definition(const AttentionProblem& problem, std::vector<Tensor> periods, bool may_use_tf32)
      : problem_(problem), periods_(std::move(periods)) {
    for (const compiler::Body& body : problem.op->bodies) bodies_.emplace_back(*body);
    for (const Type type : {problem.key_type(), problem.value_type()}) {
      const double of_f32 = may_use_tf32 ? kRoundoffOfTf32 : kRoundoffOfF32Sums;
      roundoff_ = std::max(roundoff_, kRoundingsInTerm * (type == Type::kF32 ? of_f32 : UnitRoundoff(type)));
    }
    if (problem.value_type() == Type::kF16) underflow_ = kSmallestF16;
  }

  double roundoff() const { return roundoff_; }

  const Vector& Features(compiler::AttentionOperand operand, const Pair& at) {
    const AttentionArray& array = problem_.operands[operand];
    const bool of_keys = operand == kKeys || operand == kValues;
    const int64_t first = array.offset + at.batch * array.strides[0] +
                          (of_keys ? at.key : at.query) * array.strides[1] +
                          at.head / (of_keys ? problem_.sizes.heads_in_group() : 1) * array.strides[2];
    Vector& features = features_[{operand, first}];
    while (std::ssize(features) < array.shape.dims.back())
      features.push_back(Number(array, first + std::ssize(features)));
    return features;
  }

  bool IsVisible(const Pair& at) {
    const int64_t offset = at.key - at.query;
    return offset >= problem_.attr().min_offset && offset <= problem_.attr().max_offset &&
           Call(kMaskBody, at)[0].low != 0;
  }
  double ScoreOf(double product, const Pair& at) { return Float(Call(kScoreBody, at, product)[0]); }
  double Score(const Pair& at) {
    return IsVisible(at) ? ScoreOf(Dot(kQueries, kKeys, at).value, at) : problem_.attr().hidden_score;
  }
  double Dropout(const Pair& at) { return Float(Call(kDropoutBody, at)[0]); }

  // Returns exp(score - shift).
  Term Weight(double score, double shift) const {
    const double weight = std::exp(score - shift);
    if (weight == 0) return {};
    const double error_of_score = score == problem_.attr().hidden_score ? 0 : kErrorPerUnitOfScore * std::abs(score);
    return {weight, weight * (roundoff_ + error_of_score) + underflow_};
  }

  // The rest are for a gradient.
  Term Weight(const Pair& at) {
    const int64_t row = (at.batch * problem_.sizes.heads + at.head) * problem_.sizes.queries + at.query;
    const Term weight = Weight(Score(at), Number(problem_.operands[kLogSumExp], row));
    const double factor = std::exp(-Number(problem_.operands[kLogSumRemainder], row));
    return {weight.value * factor, weight.error * factor + underflow_};
  }
  // Returns one of the results of the gradient's body, which is linear in the score's gradient.
  Term Gradient(const Pair& at, size_t result) {
    if (!problem_.attr().hidden_scores_have_gradients && !IsVisible(at)) return {};
    const Term weight = Weight(at);
    if (weight.value == 0) return {};
    const double dropout = Dropout(at);
    const Term along_value = Dot(kOutGradient, kValues, at);
    const Term along_out = Dot(kOutGradient, kOut, at);
    const double difference = dropout * along_value.value - along_out.value;
    const double error =
        weight.error * std::abs(difference) + weight.value * (std::abs(dropout) * along_value.error + along_out.error);
    const double product = Dot(kQueries, kKeys, at).value;
    const double value = Float(Call(kGradientBody, at, product, weight.value * difference)[result]);
    return {value, std::abs(Float(Call(kGradientBody, at, product, error)[result])) + underflow_};
  }

 private:
  static double Float(interpreter::Element x) { return interpreter::FloatValue(Type::kF32, x); }

  interpreter::Element Element(const AttentionArray& array, int64_t place) const {
    const Tensor& period = periods_[array.buffer];
    return interpreter::Load(period, place % period.shape().dims[0]);
  }
  double Number(const AttentionArray& array, int64_t place) const {
    return interpreter::FloatValue(array.shape.type, Element(array, place));
  }

  Term Dot(compiler::AttentionOperand lhs, compiler::AttentionOperand rhs, const Pair& at) {
    const Vector& a = Features(lhs, at);
    const Vector& b = Features(rhs, at);
    double sum = 0;
    double squares = 0;
    for (size_t i = 0; i < a.size(); ++i) {
      sum += a[i] * b[i];
      squares += a[i] * b[i] * a[i] * b[i];
    }
    return {sum, roundoff_ * std::sqrt(squares)};
  }

  std::span<const interpreter::Element> Call(compiler::AttentionBody number, const Pair& at, double product = 0,
                                             double score_gradient = 0) {
    interpreter::ScalarFunction& body = bodies_[number];
    body.argument(compiler::kProductParameter) = interpreter::FloatElement(Type::kF32, product);
    body.argument(compiler::kScoreGradientParameter) = interpreter::FloatElement(Type::kF32, score_gradient);
    const std::array index{at.batch, at.head, at.query, at.key};
    size_t parameter = compiler::kBatchParameter;
    for (const int64_t position : index) body.argument(parameter++) = interpreter::IntegerElement(Type::kS32, position);
    for (const AttentionArray& extra : problem_.extras()) {
      int64_t place = 0;
      for (size_t dim = 0; dim < index.size(); ++dim)
        place += extra.shape.dims[dim] > 1 ? index[dim] * extra.strides[dim] : 0;
      body.argument(parameter++) = Element(extra, place);
    }
    return body.Call();
  }

  const AttentionProblem& problem_;
  const std::vector<Tensor> periods_;
  std::vector<interpreter::ScalarFunction> bodies_;
  absl::node_hash_map<std::pair<int, int64_t>, Vector> features_;  // By operand and place.
  double roundoff_ = 0;
  double underflow_ = 0;
};

// Consecutive elements of a result, as sums.
class Sums {
 public:
  Sums(int64_t length, double roundoff) : values_(length), squared_errors_(length), roundoff_(roundoff) {}

  void Add(Term factor, const Vector& features) {
    for (size_t i = 0; i < values_.size(); ++i) {
      values_[i] += factor.value * features[i];
      squared_errors_[i] += factor.error * features[i] * factor.error * features[i];
    }
  }

  Fault Check(int result, int64_t first, Arrays& arrays) const {
    const Tensor actual = arrays.Result(result, {first, std::ssize(values_)});
    for (int64_t i = 0; i < std::ssize(values_); ++i) {
      const double got = actual.GetDouble(i);
      const double error = std::sqrt(squared_errors_[i]) + roundoff_ * std::abs(values_[i]) +
                           (actual.type() == Type::kF16 ? kSmallestF16 : std::numeric_limits<float>::min());
      if (std::isnan(values_[i]) ? std::isnan(got) : std::abs(got - values_[i]) <= error) continue;
      return Cat("element ", first + i, " of result ", result, " is ", got, ", not ", values_[i]);
    }
    return std::nullopt;
  }

 private:
  Vector values_;
  Vector squared_errors_;
  double roundoff_;
};

// Returns the starts of a few rows of scores.
std::vector<Pair> SampleQueries(const compiler::AttentionSizes& sizes) {
  std::vector<Pair> rows;
  for (const int64_t head : SampleNumbers(sizes.batches * sizes.heads, kSampledHeads)) {
    for (const int64_t query : SampleNumbers(sizes.queries, kSampledRows)) {
      rows.push_back({head / sizes.heads, head % sizes.heads, query});
    }
  }
  return rows;
}

Vector RowOfScores(Definition& definition, Pair at, int64_t keys) {
  Vector scores;
  for (at.key = 0; at.key < keys; ++at.key) scores.push_back(definition.Score(at));
  return scores;
}

int64_t RowAmongQueries(const compiler::AttentionSizes& sizes, const Pair& at) {
  return (at.batch * sizes.queries + at.query) * sizes.heads + at.head;
}

Fault CheckForwardRow(const compiler::AttentionSizes& sizes, Pair at, Definition& definition, Arrays& arrays) {
  const Vector scores = RowOfScores(definition, at, sizes.keys);
  const double largest = std::ranges::max(scores);
  Term total;
  for (const double score : scores) {
    const Term power = definition.Weight(score, largest);
    total = {total.value + power.value, total.error + power.error};
  }
  Sums out(sizes.value_features, total.error / total.value);
  for (at.key = 0; at.key < sizes.keys; ++at.key) {
    const Term power = definition.Weight(scores[at.key], largest);
    const double factor = definition.Dropout(at) / total.value;
    if (power.value != 0) out.Add({power.value * factor, power.error * factor}, definition.Features(kValues, at));
  }
  if (Fault fault = out.Check(0, RowAmongQueries(sizes, at) * sizes.value_features, arrays)) return fault;

  const Line row{(at.batch * sizes.heads + at.head) * sizes.queries + at.query, 1};
  const double log_total = arrays.Result(1, row).GetDouble(0) - largest + arrays.Result(2, row).GetDouble(0);
  const double error = std::abs(log_total - std::log(total.value));
  // A back end may give no remainder, where that is as small as the scores' own errors.
  const double allowed = total.error / total.value + kErrorPerUnitOfScore * std::log(sizes.keys);
  if (std::isnan(total.value) ? std::isnan(log_total) : error <= allowed) return std::nullopt;
  return Cat("the log-sum-exp of row ", row.first, " is off by ", error);
}

Fault CheckQueryGradient(const compiler::AttentionSizes& sizes, Pair at, Definition& definition, Arrays& arrays) {
  Sums d_q(sizes.features, definition.roundoff());
  for (at.key = 0; at.key < sizes.keys; ++at.key) {
    if (const Term term = definition.Gradient(at, 0); term.error != 0) d_q.Add(term, definition.Features(kKeys, at));
  }
  return d_q.Check(kQueries, RowAmongQueries(sizes, at) * sizes.features, arrays);
}

// `row` numbers the vectors of the keys.
Fault CheckKeyGradients(const compiler::AttentionSizes& sizes, int64_t row, Definition& definition, Arrays& arrays) {
  Sums d_k(sizes.features, definition.roundoff());
  Sums d_v(sizes.value_features, definition.roundoff());
  Pair at{.batch = row / sizes.key_heads / sizes.keys, .key = row / sizes.key_heads % sizes.keys};
  for (int64_t in_group = 0; in_group < sizes.heads_in_group(); ++in_group) {
    at.head = row % sizes.key_heads * sizes.heads_in_group() + in_group;
    for (at.query = 0; at.query < sizes.queries; ++at.query) {
      const Term weight = definition.Weight(at);
      if (weight.value == 0) continue;
      const double dropout = definition.Dropout(at);
      d_v.Add({weight.value * dropout, weight.error * dropout}, definition.Features(kOutGradient, at));
      d_k.Add(definition.Gradient(at, 0), definition.Features(kQueries, at));
    }
  }
  if (Fault fault = d_k.Check(kKeys, row * sizes.features, arrays)) return fault;
  return d_v.Check(kValues, row * sizes.value_features, arrays);
}

int64_t TermsInEachElement(const AttentionProblem& problem, const Shape& further_sum) {
  return Product(problem.sizes.ScoreDims()) / further_sum.Count();
}

Fault CheckFurtherSum(const AttentionProblem& problem, int result, Definition& definition, Arrays& arrays) {
  const Shape& shape = problem.op->shapes()[result];
  const Dims scores = problem.sizes.ScoreDims();
  const int64_t terms = TermsInEachElement(problem, shape);
  for (const int64_t element :
       SampleNumbers(shape.Count(), terms > problem.sizes.keys ? 2 : kSampledHeads * kSampledRows)) {
    Sums sum(1, definition.roundoff());
    for (int64_t term = 0; term < terms; ++term) {
      Dims index(scores.size());
      int64_t kept = element;
      int64_t summed = term;
      for (int dim = shape.rank() - 1; dim >= 0; --dim) {
        int64_t& rest = shape.dims[dim] == 1 ? summed : kept;
        index[dim] = rest % scores[dim];
        rest /= scores[dim];
      }
      sum.Add(definition.Gradient({index[0], index[1], index[2], index[3]}, result - compiler::kMainGradients + 1),
              {1});
    }
    if (Fault fault = sum.Check(result, element, arrays)) return fault;
  }
  return std::nullopt;
}

// What an extra means is not known. A mask should hide little, and the first keys, so that some rows see none. A single
// integer for all queries and keys is usually a length or a position.
Tensor PeriodOfExtra(const Shape& shape, int64_t keys, Random& random) {
  constexpr int64_t kOneHiddenIn = 8;
  Tensor period(Shape{shape.type, {std::min(shape.Count(), kPeriod)}});
  const bool is_single = shape.dims[2] == 1 && shape.dims[3] == 1;
  const int64_t count = period.shape().Count();
  for (int64_t i = is_single ? 0 : std::min(keys, count / 2); i < count; ++i) {
    if (IsFloat(shape.type)) {
      period.SetDouble(i, (3 + random.Real()) / 4);
    } else if (is_single && shape.type != Type::kPred) {
      period.SetInteger(i, keys - 1 - random.Below(CeilDiv(keys, kOneHiddenIn)));
    } else {
      period.SetInteger(i, random.Below(kOneHiddenIn) != 0 ? 1 : 0);
    }
  }
  return period;
}

Tensor UniformPeriod(Type type, int64_t count, double middle, double reach, Random& random) {
  Tensor period(Shape{type, {count}});
  for (int64_t i = 0; i < count; ++i) period.SetDouble(i, middle + reach * random.Real());
  return period;
}

}  // namespace

std::vector<Tensor> PeriodsOfAttention(const compiler::Computation& computation) {
  const AttentionProblem problem = compiler::DescribeAttention(computation).value();
  const compiler::AttentionSizes& sizes = problem.sizes;
  Random random(0);
  std::vector<Tensor> periods(computation.parameters.size());
  const auto draw = [&](compiler::AttentionOperand operand, double middle, double reach) {
    const int buffer = problem.operands[operand].buffer;
    const Shape& shape = computation.shape(computation.parameters[buffer]);
    const bool is_of_rows = operand == kLogSumExp || operand == kLogSumRemainder;
    periods[buffer] =
        UniformPeriod(shape.type, is_of_rows ? shape.Count() : std::min(shape.Count(), kPeriod), middle, reach, random);
  };
  for (const AttentionArray& extra : problem.extras())
    periods[extra.buffer] = PeriodOfExtra(extra.shape, sizes.keys, random);

  Definition bodies(problem, periods, /*may_use_tf32=*/false);
  const Pair last{sizes.batches - 1, sizes.heads - 1, sizes.queries - 1, sizes.keys - 1};
  const double slope = std::abs(bodies.ScoreOf(1, last) - bodies.ScoreOf(0, last));
  // The product of two uniform numbers up to `reach` has a standard deviation of reach^2 / 3.
  const double reach =
      std::sqrt(3 * kSpreadOfScores / std::sqrt(sizes.features) / (slope > 0 ? std::clamp(slope, 0.01, 100.0) : 1));
  draw(kQueries, 0, reach);
  draw(kKeys, 0, reach);
  draw(kValues, 0, 1);
  if (!problem.is_gradient()) return periods;

  draw(kOut, 0, 0.5);
  draw(kOutGradient, 0, 1);
  draw(kLogSumExp, kGuessedLogSumExp, 0.5);
  draw(kLogSumRemainder, 0, 0);
  const double hidden_score = problem.attr().hidden_score;
  const auto sees = [&](int64_t key) { return bodies.IsVisible({.key = key}); };
  if (std::isfinite(hidden_score) && std::ranges::none_of(Sequence(sizes.keys), sees)) {
    Tensor& log_sum_exps = periods[problem.operands[kLogSumExp].buffer];
    log_sum_exps.SetDouble(0, hidden_score + std::log(sizes.keys));
    periods[problem.operands[kLogSumRemainder].buffer].SetDouble(
        0, hidden_score - log_sum_exps.GetDouble(0) + std::log(sizes.keys));
  }
  return periods;
}

std::optional<std::string> WhyAttentionIsNotChecked(const compiler::Computation& computation) {
  const AttentionProblem problem = compiler::DescribeAttention(computation).value();
  if (!problem.is_gradient()) return std::nullopt;
  for (const Shape& sum : problem.op->shapes().subspan(compiler::kMainGradients)) {
    if (TermsInEachElement(problem, sum) > kMaxTermsInFurtherSum) return "its sums are too long for the reference";
  }
  Definition definition(problem, PeriodsOfAttention(computation), /*may_use_tf32=*/false);
  const auto is_tame = [](double score) { return score <= kMaxScoreInGradient; };
  for (const Pair& row : SampleQueries(problem.sizes)) {
    if (!std::ranges::all_of(RowOfScores(definition, row, problem.sizes.keys), is_tame)) {
      return "its weights overflow on seeded inputs";
    }
  }
  return std::nullopt;
}

Fault CheckAttention(const compiler::Computation& computation, bool is_on_gpu, Arrays& arrays) {
  const AttentionProblem problem = compiler::DescribeAttention(computation).value();
  const compiler::AttentionSizes& sizes = problem.sizes;
  std::vector<Tensor> periods;
  for (int operand = 0; operand < problem.first_result_buffer; ++operand) periods.push_back(arrays.period(operand));
  Definition definition(problem, std::move(periods),
                        is_on_gpu && problem.attr().precision != compiler::Precision::kHighest);
  for (const Pair& row : SampleQueries(sizes)) {
    const auto check = problem.is_gradient() ? CheckQueryGradient : CheckForwardRow;
    if (Fault fault = check(sizes, row, definition, arrays)) return fault;
  }
  if (!problem.is_gradient()) return std::nullopt;
  for (const int64_t row : SampleNumbers(sizes.batches * sizes.keys * sizes.key_heads, kSampledRows)) {
    if (Fault fault = CheckKeyGradients(sizes, row, definition, arrays)) return fault;
  }
  for (int result = compiler::kMainGradients; result < std::ssize(problem.op->shapes()); ++result) {
    if (Fault fault = CheckFurtherSum(problem, result, definition, arrays)) return fault;
  }
  return std::nullopt;
}

}  // namespace hlofarm::autotune::algorithms
