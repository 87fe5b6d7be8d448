#include "tests/support/attention.h"

#include <algorithm>
#include <cmath>
#include <random>

#include "compiler/interpreter/interpreter.h"
#include "compiler/ir/printer.h"
#include "compiler/ir/rewrite.h"
#include "compiler/passes/expand/expr.h"
#include "tests/support/compiled.h"
#include "tests/support/programs.h"

namespace hlofarm {
namespace {

using namespace compiler;  // NOLINT(google-build-using-namespace): this file builds its programs as a pass does.
using expand::Expr;
using expand::Exprs;
using Mask = AttentionCase::Mask;
using Layout = AttentionCase::Layout;

constexpr double kSoftCap = 3;
constexpr int64_t kOtherFeatures = 8;

std::vector<Shape> ExtrasOf(const AttentionCase& test) {
  const AttentionSizes& sizes = test.sizes;
  std::vector<Shape> extras;
  if (test.mask == Mask::kPadding) extras = {{Type::kS32, {sizes.batches, 1, 1, 1}}};
  if (test.mask == Mask::kSegments) {
    extras = {{Type::kS32, {sizes.batches, 1, sizes.queries, 1}}, {Type::kS32, {sizes.batches, 1, 1, sizes.keys}}};
  }
  if (test.mask == Mask::kScattered) extras = {{Type::kPred, {1, sizes.heads, sizes.queries, sizes.keys}}};
  if (!test.bias.empty()) extras.push_back({test.value_type, test.bias});
  return extras;
}

std::vector<Body> BodiesOf(const AttentionCase& test) {
  const auto types =
      ListOf<std::vector<Type>>(AttentionBodyParameters(ExtrasOf(test)), [](const Shape& x) { return x.type; });
  const double scale = static_cast<float>(3 / std::sqrt(test.sizes.features));
  const auto mask = [&](const Exprs& in) -> Exprs {
    switch (test.mask) {
      case Mask::kNone: break;
      case Mask::kPadding: return {in[kKeyParameter] < in[kFirstExtraParameter]};
      case Mask::kSegments: return {Eq(in[kFirstExtraParameter], in[kFirstExtraParameter + 1])};
      case Mask::kScattered: return {in[kFirstExtraParameter]};
    }
    return {in[0].graph().Scalar(Type::kPred, 1)};
  };
  const auto capped = [&](const Exprs& in) { return Unary(Opcode::kTanh, in[kProductParameter] * scale / kSoftCap); };
  const auto score = [&](const Exprs& in) -> Exprs {
    const Expr scaled = test.has_soft_cap ? capped(in) * kSoftCap : in[kProductParameter] * scale;
    return {test.bias.empty() ? scaled : scaled + Widened(in.back())};
  };
  const auto dropout = [&](const Exprs& in) -> Exprs {
    const Expr one = in[0].graph().Scalar(Type::kF32, 1);
    if (!test.has_dropout) return {one};
    const Expr place =
        ((in[kBatchParameter] * 31 + in[kHeadParameter]) * 8191 + in[kQueryParameter]) * 131'071 + in[kKeyParameter];
    return {Select(Eq((Convert(place, Type::kU32) * 2'654'435'761.0) >> 30, 0), 0, one * 4 / 3)};
  };
  const auto gradient = [&](const Exprs& in) {
    const Expr d_score = in[kScoreGradientParameter];
    const auto square = [](const Expr& x) { return x * x; };
    Exprs terms{(test.has_soft_cap ? d_score * (1 - square(capped(in))) : d_score) * scale};
    if (!test.bias.empty()) terms.push_back(d_score);
    return terms;
  };
  return {expand::ScalarBody(types, mask), expand::ScalarBody(types, score), expand::ScalarBody(types, dropout),
          expand::ScalarBody(types, gradient)};
}

AttentionAttr AttributesOf(const AttentionCase& test) {
  const AttentionSizes& sizes = test.sizes;
  const int64_t diagonal = sizes.keys - sizes.queries;
  return {.min_offset = std::max(1 - sizes.queries, test.window > 0 ? diagonal - test.window + 1 : -sizes.queries),
          .max_offset = test.is_causal ? diagonal : sizes.keys - 1,
          .hidden_score = static_cast<float>(test.hidden_score),
          .hidden_scores_have_gradients = test.adds_mask};
}

Value AddOperand(Builder& builder, Layout layout, const Shape& shape) {
  const Dims swap{0, 2, 1, 3};
  if (layout == Layout::kDense) return builder.Parameter(shape);
  if (layout == Layout::kHeadsFirst)
    return builder.Transpose(builder.Parameter({shape.type, Pick(shape.dims, swap)}), swap);
  const int64_t width = shape.dims[2] * shape.dims[3];
  const Value whole = builder.Parameter({shape.type, {shape.dims[0], shape.dims[1], width + 2 * kOtherFeatures}});
  return builder.Reshape(builder.SliceInDim(whole, 2, kOtherFeatures, width), shape.dims);
}

// The masks hide long runs of keys, so that whole blocks can be skipped.
void SetMask(const AttentionCase& test, std::span<Tensor> extras) {
  const AttentionSizes& sizes = test.sizes;
  if (test.mask == Mask::kPadding) {
    for (int64_t batch = 0; batch < sizes.batches; ++batch)
      extras[0].SetInteger(batch, batch == 1 ? 0 : sizes.keys / (batch + 2) + 1);
  } else if (test.mask == Mask::kSegments) {
    for (int64_t i = 0; i < extras[0].shape().Count(); ++i)
      extras[0].SetInteger(i, i % 97 == 5 ? -1 : i % sizes.queries * 3 / sizes.queries);
    for (int64_t i = 0; i < extras[1].shape().Count(); ++i) extras[1].SetInteger(i, i % sizes.keys * 3 / sizes.keys);
  } else if (test.mask == Mask::kScattered) {
    for (int64_t key = 0; key < sizes.keys; ++key) extras[0].SetInteger((sizes.queries - 1) * sizes.keys + key, 0);
  }
}

double ToleranceOf(const AttentionCase& test, bool may_use_tf32) {
  if (test.value_type == Type::kBF16) return 3e-2;
  return test.value_type == Type::kF16 || may_use_tf32 ? 6e-3 : 2e-5;
}

// Compares each row with its own size and with that of a usual row, since a gradient's terms may cancel.
void CheckRows(const Tensor& actual, const Tensor& expected, double tolerance, double least_size) {
  const int64_t count = expected.shape().Count();
  const int64_t length = expected.shape().dims.back();
  std::vector<double> sizes(count / length);
  for (int64_t i = 0; i < count; ++i) {
    if (std::abs(expected.GetDouble(i)) < 1e3)
      sizes[i / length] = std::max(sizes[i / length], std::abs(expected.GetDouble(i)));
  }
  double usual = 0;
  for (const double size : sizes) usual += size / std::ssize(sizes);
  for (int64_t i = 0; i < count; ++i) {
    const double want = expected.GetDouble(i);
    const double got = actual.GetDouble(i);
    const double allowed = tolerance * (std::max(sizes[i / length], std::abs(want)) + std::max(usual, least_size));
    if (std::isnan(want) ? std::isnan(got) : std::abs(got - want) <= allowed) continue;
    FAIL("element " << i << " of " << expected.shape().ToString() << " is " << got << ", not " << want);
  }
}

}  // namespace

std::string AttentionText(const AttentionCase& test) {
  const AttentionSizes& sizes = test.sizes;
  const std::vector<Shape> shapes{
      {test.key_type, {sizes.batches, sizes.queries, sizes.heads, sizes.features}},
      {test.key_type, {sizes.batches, sizes.keys, sizes.key_heads, sizes.features}},
      {test.value_type, {sizes.batches, sizes.keys, sizes.key_heads, sizes.value_features}}};
  const auto as_result = [&](const Shape& shape) { return test.has_f32_results ? shape.WithType(Type::kF32) : shape; };
  const Shape out{test.value_type, sizes.OutDims()};
  const Shape rows{Type::kF32, sizes.RowDims()};
  Builder builder;
  const auto qkv = ListOf<Values>(shapes, [&](const Shape& shape) { return AddOperand(builder, test.layout, shape); });
  const Value d_out = test.has_gradient ? AddOperand(builder, test.layout, out) : kNoValue;
  const auto extras = ListOf<Values>(ExtrasOf(test), [&](const Shape& shape) { return builder.Parameter(shape); });
  const std::vector<Body> bodies = BodiesOf(test);
  const Values forward = builder.AddMulti(Opcode::kAttention, {as_result(out), rows, rows}, Concat(qkv, extras),
                                          AttributesOf(test), {bodies.begin(), bodies.begin() + kGradientBody});
  Values results{forward[0], forward[1]};
  if (test.has_gradient) {
    auto gradients = ListOf<std::vector<Shape>>(shapes, as_result);
    if (!test.bias.empty()) gradients.push_back({Type::kF32, test.bias});
    results = Concat(
        results, builder.AddMulti(Opcode::kAttentionGradient, gradients,
                                  Concat(Concat(qkv, forward), Concat({d_out}, extras)), AttributesOf(test), bodies));
  }
  return Print(Rewrite(builder.Finish(results), nullptr));
}

std::vector<AttentionCase> AttentionCases(Type key_type, Type value_type, int64_t features) {
  const auto sized = [&](int64_t batches, int64_t heads, int64_t key_heads, int64_t queries, int64_t keys) {
    return AttentionSizes{batches, heads, key_heads, queries, keys, features, features};
  };
  std::vector<AttentionCase> cases{
      {.sizes = sized(2, 2, 2, 37, 150), .layout = Layout::kHeadsFirst},
      {.sizes = sized(1, 4, 2, 200, 200), .is_causal = true, .hidden_score = -INFINITY, .layout = Layout::kSliced},
      {.sizes = sized(1, 1, 1, 300, 140), .is_causal = true, .hidden_score = -3e38, .has_f32_results = true},
      {.sizes = sized(1, 1, 1, 330, 400), .is_causal = true, .window = 70, .has_soft_cap = true},
      {.sizes = sized(3, 1, 1, 70, 270), .mask = Mask::kPadding, .adds_mask = true},
      {.sizes = sized(1, 2, 1, 260, 260), .is_causal = true, .mask = Mask::kSegments, .hidden_score = -1e4},
      {.sizes = sized(1, 2, 2, 66, 131), .mask = Mask::kScattered, .hidden_score = -INFINITY, .has_gradient = false},
      {.sizes = sized(2, 2, 1, 129, 65), .bias = {1, 2, 129, 65}, .has_dropout = true},
      {.sizes = sized(3, 6, 2, 1, 700), .mask = Mask::kPadding, .bias = {3, 1, 1, 700}},
  };
  for (AttentionCase& test : cases) {
    test.key_type = key_type;
    test.value_type = value_type;
  }
  return cases;
}

AttentionCase RandomAttentionCase(uint64_t seed, int64_t max_length) {
  std::mt19937_64 random(seed);
  const auto below = [&](int64_t limit) { return static_cast<int64_t>(random() % limit); };
  const auto one_of = [&]<typename T>(std::initializer_list<T> choices) {
    return choices.begin()[below(std::ssize(choices))];
  };
  const auto length = [&] { return 1 + below(below(4) == 0 ? 4 : max_length); };
  AttentionCase test;
  AttentionSizes& sizes = test.sizes;
  sizes = {.batches = 1 + below(3), .key_heads = 1 + below(2), .queries = length(), .keys = 1 + length()};
  sizes.heads = sizes.key_heads * (1 + below(3));
  sizes.features = one_of({3, 8, 20, 32, 64, 80, 128});
  sizes.value_features = below(4) == 0 ? one_of({5, 16, 64}) : sizes.features;
  test.value_type = one_of({Type::kF32, Type::kBF16, Type::kF16});
  test.key_type = below(4) == 0 ? Type::kF32 : test.value_type;
  test.is_causal = below(2) == 0;
  test.window = below(4) == 0 ? 1 + below(sizes.keys) : 0;
  test.mask = one_of({Mask::kNone, Mask::kNone, Mask::kPadding, Mask::kSegments, Mask::kScattered});
  test.hidden_score = one_of({-1e30, -3e38, -1e9, -1e4, -20.0});
  test.adds_mask = below(3) == 0;
  if (below(3) == 0)
    test.bias = ListOf<Dims>(sizes.ScoreDims(), [&](int64_t size) { return below(3) == 0 ? 1 : size; });
  // The gradient of a bias that is the same for all keys is only rounding noise.
  if (!test.bias.empty()) test.bias.back() = sizes.keys;
  test.has_soft_cap = below(4) == 0;
  test.has_dropout = below(4) == 0;
  test.layout = one_of({Layout::kDense, Layout::kHeadsFirst, Layout::kSliced});
  test.has_f32_results = below(4) == 0;
  return test;
}

void CheckAttention(const AttentionCase& test, const artifact::Artifact& artifact, bool may_use_tf32) {
  std::vector<Tensor> arguments = SeededArguments(artifact, /*seed=*/1);
  SetMask(test, std::span(arguments).last(ExtrasOf(test).size()));
  const std::vector<Tensor> expected = Must(Evaluate(Parse(AttentionText(test)), arguments));
  const std::vector<Tensor> actual = Must(RunArtifact(artifact, arguments));
  for (size_t result = 0; result < expected.size(); ++result) {
    CAPTURE(result);
    // Where one key has all the weight, the gradient of its score is the difference of two rounded numbers.
    const bool is_weighted_sum = result == 0 || result == 2 + kValues;
    CheckRows(actual[result], expected[result], ToleranceOf(test, may_use_tf32), is_weighted_sum ? 0.01 : 0.3);
  }
}

std::vector<std::string> BackendsOfAttention(const artifact::Artifact& artifact) {
  std::vector<std::string> names;
  for (const artifact::CompiledComputation& computation : artifact.computations) {
    const auto is_attention = [](const std::string& op) { return op.starts_with("attention"); };
    if (std::ranges::any_of(computation.ops, is_attention)) names.push_back(computation.choice.winner.backend);
  }
  return names;
}

}  // namespace hlofarm
