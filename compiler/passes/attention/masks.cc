#include "compiler/passes/attention/masks.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace hlofarm::compiler::attention {
namespace {

using enum Opcode;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
// A select of a constant is a mask up to here. The op treats it exactly, whatever the scores are.
constexpr double kMaxSelectedScore = -1e3;
// Beside a visible key, a score this low has no weight. It is above the lowest f16, which is as low as f16 masks go.
constexpr double kMaxWeightlessScore = -6e4;
// Adding a score to this changes nothing, so even a row with no visible key gets the same weights.
constexpr double kMaxAbsorbingScore = -1e30;
// A constant within the score must be this much smaller than the hidden score, for each of those two cases.
constexpr double kWeightlessRatio = 1e-3;
constexpr double kAbsorbedRatio = 0x1p-26;

// One place at which a program hides scores.
struct Hiding {
  Term visible = kNoValue;
  double score = 0;
  bool is_added = false;  // Whether anything is added to that constant.
};

std::optional<Hiding> AsHiding(Terms& terms, Term term) {
  if (!terms.Is(term, kSelect) || terms[terms.operands(term)[0]].reads_product) return std::nullopt;
  const Values& x = terms.operands(term);
  for (const int side : {2, 1}) {
    const double score = terms.ConstantOf(x[side]).value_or(0);
    if (score <= kMaxSelectedScore) return Hiding{side == 2 ? x[0] : terms.Apply(kNot, {x[0]}), score};
  }
  return std::nullopt;
}

// Whether the term multiplies or divides by a positive constant.
bool IsScaling(const Terms& terms, Term term) {
  const auto is_positive = [&](int side) { return terms.ConstantOf(terms.operands(term)[side]) > 0; };
  return terms.Is(term, kMultiply) ? is_positive(0) || is_positive(1) : terms.Is(term, kDivide) && is_positive(1);
}

// Lists the masks among the terms of a sum.
std::vector<Hiding> AddedHidings(Terms& terms, Term sum) {
  std::vector<Hiding> found;
  for (const Term term : terms.Reachable({sum}, [&](Term x) { return !terms.Is(x, kAdd) && !terms.IsRounding(x); })) {
    if (const std::optional<Hiding> hiding = AsHiding(terms, term)) found.push_back(*hiding);
  }
  return found;
}

// Returns what a hidden score becomes in the ops above it, which are listed from the outermost.
double AfterOps(const Terms& terms, const Values& ops, double score) {
  for (auto op = ops.rbegin(); op != ops.rend(); ++op) {
    for (const Term operand : terms.operands(*op)) {
      if (terms.Is(*op, kMultiply)) score *= terms.ConstantOf(operand).value_or(1);
      if (terms.Is(*op, kDivide)) score /= terms.ConstantOf(operand).value_or(1);
    }
    score = Tensor::Scalar(terms.type(*op), score).GetDouble(0);
  }
  return score;
}

// Walks from the score towards the product, and lists the masks on the way.
std::vector<Hiding> FindHidings(Terms& terms, Term score) {
  std::vector<Hiding> found;
  Values above;
  bool is_added = false;
  while (terms[score].kind == TermKind::kOp && IsAttentionType(terms.type(score))) {
    const Values& x = terms.operands(score);
    const auto reads_product = [&](Term operand) { return terms[operand].reads_product; };
    if (std::ranges::count_if(x, reads_product) != 1) break;
    const int64_t side = std::ranges::find_if(x, reads_product) - x.begin();
    std::vector<Hiding> here;
    if (const std::optional<Hiding> hiding = AsHiding(terms, score)) {
      here = {*hiding};
    } else if (terms.Is(score, kAdd)) {
      is_added = true;
      here = AddedHidings(terms, x[1 - side]);
    } else if (terms.Is(score, kSubtract) && side == 0) {
      is_added = true;
      here = AddedHidings(terms, terms.Apply(kNegate, {x[1]}));
    } else if (!IsScaling(terms, score) && !terms.IsRounding(score)) {
      break;
    }
    above.push_back(score);
    for (const Hiding& hiding : here) found.push_back({hiding.visible, AfterOps(terms, above, hiding.score), is_added});
    score = x[side];
  }
  return found;
}

Mask WithConjuncts(Terms& terms, const Roles& roles, Mask mask, const Values& conjuncts) {
  for (const Term conjunct : conjuncts) {
    if (std::ranges::count(mask.conjuncts, conjunct) > 0) continue;
    mask.conjuncts.push_back(conjunct);
    const std::optional<Band> band = NarrowBand(terms, roles, mask.band, conjunct);
    mask.band = band.value_or(mask.band);
    if (!band) mask.rest.push_back(conjunct);
  }
  mask.may_hide_rows =
      !mask.rest.empty() || mask.band.max_offset < 0 || mask.band.min_offset > SizeOf(roles.key) - SizeOf(roles.query);
  return mask;
}

// Whether the hidden score dwarfs the rest of the score. That fails if the rest holds another mask. An array of floats
// that is the same for all heads may be one.
bool Dominates(Terms& terms, const Roles& roles, const Mask& mask, Term score) {
  if (std::isinf(mask.hidden_score)) return true;
  if (mask.hidden_score > (mask.may_hide_rows ? kMaxAbsorbingScore : kMaxWeightlessScore)) return false;
  const double limit = -mask.hidden_score * (mask.may_hide_rows ? kAbsorbedRatio : kWeightlessRatio);
  const auto may_be_mask = [&](Term term) {
    const TermInfo& info = terms[term];
    if (!IsFloat(terms.type(term))) return false;
    if (info.kind == TermKind::kElement) return info.varies != 0 && !(info.varies & AxesOf(roles.head()));
    return std::abs(terms.ConstantOf(term).value_or(0)) > limit;
  };
  const auto is_not_float = [&](Term term) { return !IsFloat(terms.type(term)); };
  return std::ranges::none_of(terms.Reachable({terms.Assuming(score, mask.conjuncts)}, is_not_float), may_be_mask);
}

// Returns conjuncts that hold just where the score of a finite product is not -inf.
std::optional<Values> FiniteWhere(Region& region, Term score) {
  Terms& terms = region.terms;
  for (const Term term : terms.Reachable({score})) {
    if (!terms[term].reads_product || term == region.product() || terms.IsRounding(term)) continue;
    constexpr Opcode kKeepingFinite[] = {kAdd, kSubtract, kSelect, kTanh};
    if (std::ranges::count(kKeepingFinite, terms[term].op.opcode) == 0 && !IsScaling(terms, term)) return std::nullopt;
  }
  Values conjuncts;
  for (const Hiding& hiding : FindHidings(terms, score)) {
    if (!std::isinf(hiding.score)) break;
    conjuncts = Concat(conjuncts, terms.Conjuncts(hiding.visible));
  }
  const Term zero = terms.Constant(terms.type(region.product()), 0);
  const Term bias = terms.Substitute(terms.Assuming(score, conjuncts), {{region.product(), zero}});
  return Concat(conjuncts,
                terms.Conjuncts(terms.Compare(Direction::kNe, bias, terms.Constant(Type::kF32, -kInfinity))));
}

Mask HideWhereTheScoreDoes(Terms& terms, const Roles& roles, Mask mask, Term score) {
  for (const Hiding& hiding : FindHidings(terms, score)) {
    Mask wider = WithConjuncts(terms, roles, mask, terms.Conjuncts(hiding.visible));
    wider.hidden_score = hiding.score;
    // Two masks are one only if a key that both hide gets the same score as the others.
    const bool joins = hiding.score == mask.hidden_score && (!hiding.is_added || std::isinf(hiding.score));
    if (!mask.conjuncts.empty() && !joins) break;
    if (hiding.is_added && !Dominates(terms, roles, wider, score)) break;
    mask = wider;
  }
  return mask;
}

}  // namespace

std::optional<Mask> SplitMask(Region& region, const Roles& roles, const Match& match) {
  Terms& terms = region.terms;
  const std::optional<Values> finite = match.zeroes_infinite_rows ? FiniteWhere(region, match.score) : Values();
  if (!finite) return std::nullopt;
  Mask mask{.band = WholeBand(roles), .hidden_score = -kInfinity};
  mask = WithConjuncts(terms, roles, mask, Concat(match.summed_where, *finite));
  mask.zeroes_hidden_keys = !mask.conjuncts.empty();
  if (!mask.zeroes_hidden_keys) mask = HideWhereTheScoreDoes(terms, roles, mask, match.score);
  mask.visible_score = terms.Assuming(match.score, mask.conjuncts);
  mask.has_zero_weights = !mask.may_hide_rows && Dominates(terms, roles, mask, match.score);
  if ((mask.zeroes_hidden_keys && mask.may_hide_rows) || (match.sink && std::isinf(mask.hidden_score))) {
    // The dropout or the sink can only zero a finite weight. So the hidden score is finite, and below each visible one.
    constexpr float kLowest = std::numeric_limits<float>::lowest();
    mask.hidden_score = kLowest;
    if (!Dominates(terms, roles, mask, match.score)) {
      const Term floor = terms.Constant(Type::kF32, std::nextafter(kLowest, 0.0F));
      mask.visible_score = terms.Apply(kMaximum, {mask.visible_score, floor});
    }
  }
  return mask;
}

}  // namespace hlofarm::compiler::attention
