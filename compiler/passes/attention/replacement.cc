#include "compiler/passes/attention/replacement.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "compiler/ir/attention.h"
#include "compiler/passes/attention/bodies.h"
#include "compiler/passes/attention/masks.h"

namespace hlofarm::compiler::attention {
namespace {

using enum Opcode;

// Very many heads with fewer scores than this are faster as multiplies and sums, as in attention over a graph's edges.
constexpr int64_t kMinScoresOfManyHeads = 128;
constexpr int64_t kManyHeads = 1024;

Dims DimsOf(const Layout& layout) {
  return ListOf<Dims>(layout, [](const Coordinate& coordinate) { return SizeOf(coordinate.digits); });
}

// One of the op's results, and the values that are multiples of it.
struct Result {
  const Chain& chain;
  Layout layout;
  double scale = 1;  // The op gives this multiple of what the chain's factors refer to.

  std::optional<double> FactorOf(const Step& step) const {
    const std::optional<double> factor = AsScalar(step.factor);
    if (!factor || !IsSubset(AxesOf(step.view.layout), AxesOf(layout))) return std::nullopt;
    return AreClose(*factor, scale) ? 1 : *factor / scale;
  }
  // Whether the program rounds the result to this type anyway.
  bool IsRoundedTo(const Graph& graph, Type type) const {
    return std::ranges::any_of(chain, [&](const Step& step) { return graph[step.view.value].type() == type; });
  }
  // It stays f32 if it must still be scaled or summed.
  Shape ShapeFor(const Graph& graph, Type narrow) const {
    const auto is_final = [&](const Step& step) {
      return graph[step.view.value].type() == narrow && FactorOf(step) == 1 &&
             AxesOf(step.view.layout) == AxesOf(layout);
    };
    return {chain.empty() || std::ranges::any_of(chain, is_final) ? narrow : Type::kF32, DimsOf(layout)};
  }
};

// Builds one piece.
class PieceWriter {
 public:
  explicit PieceWriter(const Region& region) : region_(region) {}

  Builder& builder() { return builder_; }

  Value Input(const View& view, Type type, const Layout& layout) {
    inputs_.push_back(view.value);
    const Value array = builder_.Convert(builder_.Parameter(region_.graph[view.value].shape), type);
    return region_.space.Rearrange(builder_, array, view.layout, layout);
  }
  Value Input(const Operand& operand, Type type, const Layout& layout) {
    return builder_.Convert(Input(operand.source, operand.type, layout), type);
  }
  Value Sinks(const Sink& sink, const Roles& roles) {
    const Value offsets = builder_.Splat({Type::kF32, DimsOf(roles.Rows())}, sink.offset);
    return sink.array ? builder_.Binary(kAdd, Input(*sink.array, Type::kF32, roles.Rows()), offsets) : offsets;
  }
  Values Extras(const Bodies& bodies, const Roles& roles) {
    return ListOf<Values>(bodies.extras, [&](const View& extra) {
      return Input(extra, region_.graph[extra.value].type(), roles.Covering(AxesOf(extra.layout)));
    });
  }

  void Replace(const View& view, Value array, const Layout& layout, double factor = 1) {
    if (factor != 1) {
      array = builder_.Binary(kMultiply, builder_.Convert(array, Type::kF32), builder_.Scalar(Type::kF32, factor));
    }
    array = region_.space.Rearrange(builder_, array, layout, view.layout);
    results_.push_back(builder_.Convert(array, region_.graph[view.value].type()));
    replaced_.push_back(view.value);
  }
  // Another attention may have looked through the last steps for its own operand, so each step is replaced.
  void Replace(const Result& result, Value array) {
    for (const Step& step : result.chain) {
      const std::optional<double> factor = result.FactorOf(step);
      const bool is_early = step.view.value <= std::ranges::max(inputs_) && &step != &result.chain.back();
      if (factor && !is_early) Replace(step.view, array, result.layout, *factor);
    }
  }

  // Fails if an input needs the scores, or is computed too late.
  std::optional<Piece> Finish(const Values& more_results) {
    const auto is_unusable = [&](Value input) {
      return region_.members().contains(input) || (!replaced_.empty() && input >= std::ranges::min(replaced_));
    };
    if (std::ranges::any_of(inputs_, is_unusable)) return std::nullopt;
    return Piece{builder_.Finish(Concat(results_, more_results)), inputs_, replaced_};
  }

 private:
  const Region& region_;
  Builder builder_;
  Values inputs_;
  Values replaced_;
  Values results_;
};

// Decides the types and the attributes, and writes both pieces.
class ReplacementWriter {
 public:
  ReplacementWriter(Region& region, const Match& match, const Roles& roles, const Mask& mask)
      : region_(region),
        graph_(region.graph),
        terms_(region.terms),
        match_(match),
        roles_(roles),
        mask_(mask),
        out_{match.out, roles.Queries(match.value_features)},
        d_q_{match.d_q, roles.Queries(match.features), ProductScale(match)},
        d_k_{match.d_k, roles.Keys(match.features), ProductScale(match)},
        d_v_{match.d_v, roles.Keys(match.value_features)} {}

  std::optional<Piece> Forward() const;
  std::optional<Piece> Gradient(const Piece& forward) const;

 private:
  // A kernel rounds the other operand of each dot to the type of k or v. The program must do so too, or round the
  // result.
  bool MayRound(bool is_wide, const Result& result, Type type) const {
    return !is_wide || result.chain.empty() ||
           (match_.precision == Precision::kDefault && result.IsRoundedTo(graph_, type));
  }
  Type ValueType(bool for_gradient) const;
  Type KeyType(bool for_gradient) const;
  bool HiddenScoresHaveGradients() const;
  AttentionAttr AttributesFor(Type key_type) const;
  std::vector<Values> ForwardTerms() const;

  const Region& region_;
  const Graph& graph_;
  Terms& terms_;
  const Match& match_;
  const Roles& roles_;
  const Mask& mask_;
  const Result out_;
  const Result d_q_;
  const Result d_k_;
  const Result d_v_;
};

Type ReplacementWriter::ValueType(bool for_gradient) const {
  const Type type = match_.v->type;
  const bool fits = for_gradient
                        ? match_.d_out->type == type && MayRound(match_.has_wide_weights_in_gradient, d_v_, type)
                        : MayRound(match_.has_wide_weights, out_, type);
  return fits ? type : Type::kF32;
}

Type ReplacementWriter::KeyType(bool for_gradient) const {
  const Type type = ValueType(for_gradient);
  const bool is_wide = for_gradient && match_.has_wide_d_product;
  const bool fits =
      match_.q.type == type && match_.k.type == type && MayRound(is_wide, d_q_, type) && MayRound(is_wide, d_k_, type);
  return fits ? type : Type::kF32;
}

bool ReplacementWriter::HiddenScoresHaveGradients() const {
  if (mask_.has_zero_weights || mask_.zeroes_hidden_keys) return false;
  for (const Polynomial& gradient : match_.gradients) {
    for (const auto& part : gradient) {
      if (!std::ranges::all_of(mask_.conjuncts, [&](Term x) { return part.first.contains(x); })) return true;
    }
  }
  return false;
}

AttentionAttr ReplacementWriter::AttributesFor(Type key_type) const {
  return {.min_offset = mask_.band.min_offset,
          .max_offset = mask_.band.max_offset,
          .hidden_score = mask_.hidden_score,
          .precision = key_type == Type::kF32 ? match_.precision : Precision::kDefault};
}

std::vector<Values> ReplacementWriter::ForwardTerms() const {
  Term dropout = match_.dropout;
  if (mask_.has_zero_weights) {
    dropout = terms_.Assuming(dropout, mask_.conjuncts);
  } else if (mask_.zeroes_hidden_keys) {
    dropout = terms_.Apply(kSelect, {terms_.All(mask_.conjuncts), dropout, terms_.Constant(Type::kF32, 0)});
  }
  return {{terms_.All(mask_.rest)}, {mask_.visible_score}, {dropout}};
}

std::optional<Piece> ReplacementWriter::Forward() const {
  // A program gives -inf for a row with only such scores, and the op NaN.
  const bool has_other_totals = mask_.may_hide_rows && (std::isinf(mask_.hidden_score) || mask_.zeroes_hidden_keys);
  if (has_other_totals && !match_.log_sum_exps.empty()) return std::nullopt;
  const Bodies bodies = WriteBodies(region_, match_, roles_, ForwardTerms(), *region_.reading_dots().begin());
  PieceWriter writer(region_);
  const Type key_type = KeyType(/*for_gradient=*/false);
  const Type type = ValueType(/*for_gradient=*/false);
  const Values operands{writer.Input(match_.q, key_type, d_q_.layout), writer.Input(match_.k, key_type, d_k_.layout),
                        writer.Input(*match_.v, type, d_v_.layout)};
  const bool is_read_wide = match_.has_gradient() && ValueType(/*for_gradient=*/true) != type;
  const Shape rows{Type::kF32, DimsOf(roles_.Rows())};
  const Shape out = out_.ShapeFor(graph_, is_read_wide ? Type::kF32 : type);
  Values results = writer.builder().AddMulti(kAttention, {match_.sink ? out.WithType(Type::kF32) : out, rows, rows},
                                             Concat(operands, writer.Extras(bodies, roles_)), AttributesFor(key_type),
                                             bodies.bodies);
  if (match_.sink) results = AddSinks(writer.builder(), results, writer.Sinks(*match_.sink, roles_));
  results[0] = writer.builder().Convert(results[0], out.type);
  writer.Replace(out_, results[0]);
  for (const View& view : match_.log_sum_exps) writer.Replace(view, results[1], roles_.Rows());
  return writer.Finish(results);
}

std::optional<Piece> ReplacementWriter::Gradient(const Piece& forward) const {
  const Type key_type = KeyType(/*for_gradient=*/true);
  const Type type = ValueType(/*for_gradient=*/true);
  AttentionAttr attr = AttributesFor(key_type);
  attr.hidden_scores_have_gradients = HiddenScoresHaveGradients();
  const Term d_product = match_.d_product == kNoValue ? match_.d_score : match_.d_product;
  Values sums{terms_.Apply(kMultiply, {d_product, terms_.Constant(Type::kF32, ProductScale(match_))})};
  std::vector<Shape> shapes{d_q_.ShapeFor(graph_, key_type), d_k_.ShapeFor(graph_, key_type),
                            d_v_.ShapeFor(graph_, type)};
  for (const FurtherSum& sum : match_.further_sums) {
    sums.push_back(sum.term);
    shapes.push_back({Type::kF32, DimsOf(roles_.Covering(AxesOf(sum.view.layout)))});
  }
  for (Term& sum : sums) sum = attr.hidden_scores_have_gradients ? sum : terms_.Assuming(sum, mask_.conjuncts);
  const Bodies bodies =
      WriteBodies(region_, match_, roles_, Concat(ForwardTerms(), {sums}), *region_.reading_dots().begin());

  PieceWriter writer(region_);
  const auto saved = ListOf<Values>(std::span(forward.code.results).last(kAttentionResults), [&](Value result) {
    return writer.builder().Parameter(forward.code.shape(result));
  });
  Values operands{writer.Input(match_.q, key_type, d_q_.layout),
                  writer.Input(match_.k, key_type, d_k_.layout),
                  writer.Input(*match_.v, type, d_v_.layout),
                  saved[0],
                  saved[1],
                  saved[2],
                  writer.Input(*match_.d_out, type, out_.layout)};
  operands = Concat(operands, writer.Extras(bodies, roles_));
  const Values results = writer.builder().AddMulti(kAttentionGradient, shapes, operands, attr, bodies.bodies);
  for (const Step& step : match_.d_sinks) {
    const Value sinks = writer.Sinks(*match_.sink, roles_);
    const Value d_sinks = AddSinkGradients(writer.builder(), saved, sinks, operands[kOutGradient]);
    writer.Replace(step.view, d_sinks, roles_.Rows(), AsScalar(step.factor).value_or(0));
  }
  writer.Replace(d_q_, results[kQueries]);
  writer.Replace(d_k_, results[kKeys]);
  writer.Replace(d_v_, results[kValues]);
  auto next = results.begin() + kMainGradients;
  for (const FurtherSum& sum : match_.further_sums) {
    writer.Replace(sum.view, *next++, roles_.Covering(AxesOf(sum.view.layout)));
  }
  return writer.Finish({});
}

}  // namespace

std::optional<Replacement> WriteReplacement(Region& region, const Match& match) {
  const std::optional<Roles> roles = AssignRoles(region, match);
  if (!roles || std::ranges::max(DimsOf(roles->Scores())) > std::numeric_limits<int32_t>::max()) return std::nullopt;
  const int64_t key_heads = SizeOf(roles->batch) * SizeOf(roles->key_head);
  if (key_heads >= kManyHeads && SizeOf(DigitsOf(roles->Scores())) < key_heads * kMinScoresOfManyHeads)
    return std::nullopt;
  const std::optional<Mask> mask = SplitMask(region, *roles, match);
  if (!mask) return std::nullopt;
  const ReplacementWriter writer(region, match, *roles, *mask);
  std::optional<Piece> forward = writer.Forward();
  if (!forward) return std::nullopt;
  std::optional<Piece> gradient = match.has_gradient() ? writer.Gradient(*forward) : std::nullopt;
  if (match.has_gradient() && !gradient) return std::nullopt;
  return Replacement{*std::move(forward), std::move(gradient)};
}

}  // namespace hlofarm::compiler::attention
