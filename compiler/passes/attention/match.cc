#include "compiler/passes/attention/match.h"

#include <algorithm>
#include <limits>
#include <ranges>

#include "compiler/passes/attention/score_gradient.h"

namespace hlofarm::compiler::attention {
namespace {

using enum Opcode;

// Outside these bounds, dots and a softmax of their own are at least as fast.
constexpr int64_t kMinKeys = 16;
constexpr int64_t kMinFeatures = 8;
constexpr int64_t kMaxFeatures = 256;

// A dot that reads scores, and the term that it reads.
struct Reader {
  Value dot = kNoValue;
  int side = 0;
  Term term = kNoValue;
  Axes contracted = 0;
  int64_t features = 0;
  bool reads_f32 = false;
};

// Holds what has been proved so far. Each array and factor is set by the first dot that shows it, and later dots must
// agree.
class Matcher {
 public:
  Matcher(Region& region, const PassOptions& options)
      : region_(region),
        graph_(region.graph),
        terms_(region.terms),
        polynomials_(terms_, *region.key()),
        options_(options) {}

  std::optional<Match> Run(Value dot);

 private:
  bool MatchProduct(Value dot);
  bool MatchSoftmax(const View& total);
  std::optional<Reader> ReadDot(Value dot);
  void MatchWeights(const Reader& reader);
  void MatchProductGradient(const Reader& reader);
  bool MatchRow(const View& member);
  void MatchMember(const View& member);

  std::optional<Term> Read(const View& view);
  void DefineWeightGradient(Term element);
  void DefineRowCorrection(Term element);
  std::optional<Term> AsGradient(Term term);
  bool Agree(std::optional<Operand>& known, const Operand& operand);
  bool HasValueFeatures(int64_t size);
  bool AsksForFiniteScore(Term predicate);
  void Accept(Chain& result, Step first, Axes repeated);

  Polynomial DOutTimesOut() {
    return polynomials_.RowSum(polynomials_.Times(polynomials_.Times(softmax_, *dropout_), Atom(d_out_times_v_)));
  }
  Axes keys() const { return AxesOf(*region_.key()); }
  Axes RepeatedAxes() const { return match_.key_operand_axes & ~AxesOf(match_.k.source.layout); }
  Operand Read(Value dot, const View& view, Factors factors) {
    return ReadOperand(region_, polynomials_, dot, view, factors);
  }

  Region& region_;
  const Graph& graph_;
  Terms& terms_;
  Polynomials polynomials_;
  const PassOptions& options_;
  Match match_;
  Polynomial row_sum_;
  Polynomial softmax_;
  std::optional<Polynomial> dropout_;
  Term d_out_times_v_ = kNoValue;
};

bool Matcher::MatchProduct(Value dot) {
  const int64_t features = Product(Pick(graph_.dims(graph_[dot].operands[0]), ContractingDims(graph_[dot], 0)));
  if (region_.key()->size < kMinKeys || features < kMinFeatures || features > kMaxFeatures) return false;
  match_.features = region_.space.Extend(features);
  const auto operands = OperandsOfDot(region_, {dot, region_.members().at(dot)}, match_.features);
  if (!operands) return false;
  const int key_side = AxesOf((*operands)[0].layout) & keys() ? 0 : 1;
  if (AxesOf((*operands)[1 - key_side].layout) & keys()) return false;
  match_.q = Read(dot, (*operands)[1 - key_side], Factors::kConstants);
  match_.k = Read(dot, (*operands)[key_side], Factors::kConstants);
  match_.key_operand_axes = AxesOf((*operands)[key_side].layout) & region_.score_axes();
  match_.precision = options_.highest_precision ? Precision::kHighest : PrecisionOf(graph_[dot]);
  return AsScalar(polynomials_.Times(match_.q.factor, match_.k.factor)).has_value();
}

// Looks for sum([where] * exp(score)) among the factors of a row's total.
bool Matcher::MatchSoftmax(const View& total) {
  const std::optional<Term> term = region_.Read(total);
  if (!term) return false;
  Monomial atoms;
  for (const Monomial& monomial : std::views::keys(polynomials_.Of(*term)))
    atoms.insert(monomial.begin(), monomial.end());
  for (const Term atom : std::views::keys(atoms)) {
    const Monomial* summand = polynomials_.SummandOf(atom);
    if (!summand || !polynomials_.IsPlain(*summand)) continue;
    Values others;
    match_.summed_where.clear();
    for (const Term factor : std::views::keys(*summand)) {
      const bool is_mask = terms_.type(factor) == Type::kPred && !terms_[factor].reads_product;
      (is_mask ? match_.summed_where : others).push_back(factor);
    }
    if (others.size() != 1 || summand->at(others[0]) != 1 || !terms_.Is(others[0], kExp)) continue;
    match_.score = terms_.operands(others[0])[0];
    row_sum_ = Atom(atom);
    match_.sink = FindSink(region_, atom);
    if (match_.sink) {
      const Term with_sink = terms_.Symbol(Type::kF32, region_.row_axes());
      row_sum_ = Atom(with_sink);
      polynomials_.RedefineSum(atom, Plus(row_sum_, match_.sink->exponential, -1));
      polynomials_.Define(with_sink, row_sum_);
    }
    softmax_ = polynomials_.Over({{*summand, 1}}, row_sum_);
    const auto is_f64 = [&](Term x) { return terms_[x].reads_product && terms_.type(x) == Type::kF64; };
    return terms_[match_.score].reads_product && std::ranges::none_of(terms_.Reachable({match_.score}), is_f64);
  }
  return false;
}

bool Matcher::HasValueFeatures(int64_t size) {
  if (size < kMinFeatures || size > kMaxFeatures) return false;
  if (match_.value_features.size == 1) match_.value_features = region_.space.Extend(size);
  return match_.value_features.size == size;
}

bool Matcher::Agree(std::optional<Operand>& known, const Operand& operand) {
  if (!known) known = operand;
  if (!region_.AreEqual(known->source, operand.source)) return false;
  if (known->type != operand.type) known->type = Type::kF32;
  return true;
}

// Reads a term, and names the arrays in it that only a backward pass has.
std::optional<Term> Matcher::Read(const View& view) {
  const std::optional<Term> term = region_.Read(view);
  if (!term) return std::nullopt;
  for (const Term part : terms_.Reachable({*term}, [&](Term x) { return polynomials_.IsKnown(x); })) {
    if (terms_[part].kind != TermKind::kElement || polynomials_.IsKnown(part)) continue;
    if (FitsAttention(graph_, terms_[part].view.value, options_.sm)) DefineWeightGradient(part);
    if (graph_.IsSum(terms_[part].view.value)) DefineRowCorrection(part);
  }
  return term;
}

// Looks for d_out . v.
void Matcher::DefineWeightGradient(Term element) {
  const View& view = terms_[element].view;
  const Instruction& dot = graph_[view.value];
  if (terms_[element].varies != region_.score_axes() ||
      !HasValueFeatures(Product(Pick(graph_.dims(dot.operands[0]), ContractingDims(dot, 0))))) {
    return;
  }
  const auto operands = OperandsOfDot(region_, view, match_.value_features);
  if (!operands) return;
  const int side = AxesOf((*operands)[0].layout) & keys() ? 0 : 1;
  if (AxesOf((*operands)[1 - side].layout) & keys()) return;
  if (!Agree(match_.v, Read(view.value, (*operands)[side], Factors::kNone))) return;
  const Operand d_out = Read(view.value, (*operands)[1 - side], Factors::kRowStatistics);
  if (!Agree(match_.d_out, d_out)) return;
  polynomials_.Define(element, polynomials_.Times(d_out.factor, Atom(d_out_times_v_)));
  match_.precision = std::max(match_.precision, PrecisionOf(dot));
  region_.liveness.Track(view.value);
}

// Looks for d_out . out, which is the row's sum of each weight times d_out . v.
void Matcher::DefineRowCorrection(Term element) {
  const View& view = terms_[element].view;
  if (match_.out.empty() || terms_[element].varies != region_.row_axes()) return;
  const std::optional<View> summed = region_.OperandOfReduction(view, match_.value_features);
  if (!summed) return;
  const Operand product = FactorOut(region_, polynomials_, *summed, Factors::kRowStatistics);
  const Instruction& multiply = graph_[product.source.value];
  if (multiply.opcode != kMultiply) return;
  const auto factor_out = [&](Value x) {
    return FactorOut(region_, polynomials_, {x, product.source.layout}, Factors::kRowStatistics);
  };
  auto sides = ListOf<std::vector<Operand>>(multiply.operands, factor_out);
  const Step& out = match_.out.front();
  if (!region_.AreEqual(sides[0].source, out.view)) std::swap(sides[0], sides[1]);
  if (match_.d_out) sides[1].type = match_.d_out->type;
  if (!region_.AreEqual(sides[0].source, out.view) || !Agree(match_.d_out, sides[1])) return;
  Polynomial total = DOutTimesOut();
  for (const Polynomial& factor : {product.factor, sides[0].factor, sides[1].factor, out.factor}) {
    total = polynomials_.Times(total, factor);
  }
  polynomials_.Define(element, total);
  region_.liveness.Track(view.value);
  region_.liveness.Track(product.source.value);
}

std::optional<Reader> Matcher::ReadDot(Value dot) {
  const Instruction& op = graph_[dot];
  const int side = region_.members().contains(op.operands[0]) ? 0 : 1;
  if (region_.members().contains(op.operands[1 - side]) || !FitsAttention(graph_, dot, options_.sm))
    return std::nullopt;
  const View scores{op.operands[side], region_.members().at(op.operands[side])};
  const std::optional<Term> term = IsWhole(scores.layout, graph_.dims(scores.value)) ? Read(scores) : std::nullopt;
  if (!term) return std::nullopt;
  return Reader{.dot = dot,
                .side = side,
                .term = *term,
                .contracted = AxesOf(PickCoordinates(scores.layout, ContractingDims(op, side))),
                .features = Product(Pick(graph_.dims(op.operands[1 - side]), FreeDims(graph_, dot, 1 - side))),
                .reads_f32 = Read(dot, scores, Factors::kNone).type == Type::kF32};
}

void Matcher::Accept(Chain& result, Step first, Axes repeated) {
  match_.precision = std::max(match_.precision, PrecisionOf(graph_[first.view.value]));
  result = FollowResult(region_, polynomials_, std::move(first), repeated);
}

// Whether the term says that some score of the row is not -inf.
bool Matcher::AsksForFiniteScore(Term predicate) {
  const bool is_negated = terms_.Is(predicate, kNot);
  const TermInfo& total = terms_[is_negated ? terms_.operands(predicate)[0] : predicate];
  if (total.kind != TermKind::kRowTotal || total.op.opcode != (is_negated ? kAnd : kOr)) return false;
  const Term is_infinite = is_negated ? total.op.operands[0] : terms_.Apply(kNot, total.op.operands);
  const Instruction& compare = terms_[is_infinite].op;
  return terms_.Is(is_infinite, kCompare) && compare.attr<CompareAttr>().direction == Direction::kEq &&
         terms_.Unrounded(compare.operands[0]) == terms_.Unrounded(match_.score) &&
         terms_.ConstantOf(compare.operands[1]) == -std::numeric_limits<double>::infinity();
}

// Looks for the dots that give out and d_v.
void Matcher::MatchWeights(const Reader& reader) {
  const bool gives_out = reader.contracted == keys();
  Chain& result = gives_out ? match_.out : match_.d_v;
  Polynomial weight = polynomials_.Of(reader.term);
  if (!result.empty() || (!gives_out && reader.contracted & keys()) || weight.size() != 1) return;
  if (!HasValueFeatures(reader.features)) return;
  const std::optional<Contraction> dot = ContractionOf(region_, reader.dot, reader.side, match_.value_features);
  if (!dot) return;
  const Operand other = Read(reader.dot, dot->other, gives_out ? Factors::kNone : Factors::kRowStatistics);
  if (!gives_out && AxesOf(other.source.layout) & keys()) return;
  weight = polynomials_.Times(weight, other.factor);
  bool zeroes_infinite_rows = false;
  for (const Term atom : std::views::keys(polynomials_.Of(reader.term).begin()->first)) {
    if (!gives_out || !AsksForFiniteScore(atom)) continue;
    zeroes_infinite_rows = true;
    weight = polynomials_.Over(weight, Atom(atom));
  }
  // What is left of the weight is the dropout, and the statistics that a later op must divide out.
  const Polynomial rest = polynomials_.Over(weight, softmax_);
  Monomial plain;
  Monomial statistics;
  for (const auto& power : rest.begin()->first) {
    const bool is_plain = polynomials_.IsPlain(power.first);
    if (is_plain ? terms_[power.first].reads_product : !gives_out || terms_[power.first].varies & keys()) return;
    (is_plain ? plain : statistics).insert(power);
  }
  const Polynomial dropout = dropout_.value_or(Polynomial{{plain, rest.begin()->second}});
  const Polynomial factor{{statistics, rest.begin()->second / dropout.begin()->second}};
  if (!AreEqual(polynomials_.Times(polynomials_.Times(softmax_, dropout), factor), weight)) return;
  if (!Agree(gives_out ? match_.v : match_.d_out, other)) return;
  dropout_ = dropout;
  match_.zeroes_infinite_rows |= zeroes_infinite_rows;
  (gives_out ? match_.has_wide_weights : match_.has_wide_weights_in_gradient) = reader.reads_f32;
  Accept(result, {dot->result, factor}, gives_out ? 0 : RepeatedAxes());
}

std::optional<Term> Matcher::AsGradient(Term term) {
  if (!match_.v || !match_.d_out) return std::nullopt;
  // If no dot reads the weights, only the gradient's own sum shows the dropout.
  for (const Monomial& monomial : std::views::keys(polynomials_.Of(term))) {
    for (const Term atom : std::views::keys(monomial)) {
      const Monomial* summand = polynomials_.SummandOf(atom);
      if (dropout_ || !summand || !summand->contains(d_out_times_v_)) continue;
      const Polynomial others = polynomials_.Times(polynomials_.Times(softmax_, row_sum_), Atom(d_out_times_v_));
      const Polynomial dropout = polynomials_.Over({{*summand, 1}}, others);
      if (polynomials_.IsPlain(dropout.begin()->first)) dropout_ = dropout;
    }
  }
  if (!dropout_) return std::nullopt;
  const Polynomial gradient =
      ScoreGradient(polynomials_, softmax_, polynomials_.Times(*dropout_, Atom(d_out_times_v_)));
  return AsFunctionOfGradient(terms_, polynomials_, term, gradient, match_.d_score);
}

// Looks for the dots that give d_q and d_k.
void Matcher::MatchProductGradient(const Reader& reader) {
  const bool gives_d_q = IsSubset(keys(), reader.contracted);
  Chain& result = gives_d_q ? match_.d_q : match_.d_k;
  if (!result.empty() || (!gives_d_q && reader.contracted & keys())) return;
  const std::optional<Term> term = AsGradient(reader.term);
  if (!term || (match_.d_product != kNoValue && match_.d_product != *term)) return;
  const std::optional<Contraction> dot = ContractionOf(region_, reader.dot, reader.side, match_.features);
  if (!dot) return;
  const Operand other = Read(reader.dot, dot->other, Factors::kConstants);
  const Operand& expected = gives_d_q ? match_.k : match_.q;
  if (!region_.AreEqual(other.source, expected.source) || other.type != expected.type) return;
  match_.d_product = *term;
  match_.gradients.push_back(polynomials_.Of(reader.term));
  match_.has_wide_d_product |= reader.reads_f32;
  Accept(result, {dot->result, other.factor}, gives_d_q ? 0 : RepeatedAxes());
}

// Looks for the log-sum-exp, and for the gradient of the sink.
bool Matcher::MatchRow(const View& member) {
  const std::optional<Term> term = Read(member);
  if (!term) return false;
  const Polynomial& row = polynomials_.Of(*term);
  if (AreEqual(polynomials_.Exp(row), row_sum_)) {
    match_.log_sum_exps.push_back(member);
    return true;
  }
  if (!match_.sink || !match_.d_out || !dropout_) return false;
  const Polynomial gradient =
      Plus({}, polynomials_.Over(polynomials_.Times(DOutTimesOut(), match_.sink->exponential), row_sum_), -1);
  const Polynomial factor = polynomials_.Over(row, gradient);
  if (!factor.empty() && !AsScalar(factor)) return false;
  match_.d_sinks.push_back({member, factor});
  return true;
}

// Replaces a member that something outside still reads, if the op can give it.
void Matcher::MatchMember(const View& member) {
  const Instruction& op = graph_[member.value];
  if (!IsAttentionType(op.type()) || !IsWhole(member.layout, op.shape.dims)) return;
  if (AxesOf(member.layout) == region_.row_axes() && MatchRow(member)) return region_.liveness.Replace(member.value);
  const Value summed = graph_.IsSum(member.value) ? op.operands[0] : member.value;
  const auto scores = region_.members().find(summed);
  if (scores == region_.members().end() || AxesOf(scores->second) != region_.score_axes()) return;
  if (!IsWhole(scores->second, graph_.dims(summed))) return;
  const std::optional<Term> term = Read({summed, scores->second});
  const std::optional<Term> gradient = term ? AsGradient(*term) : std::nullopt;
  if (!gradient) return;
  match_.further_sums.push_back({member, *gradient});
  match_.gradients.push_back(polynomials_.Of(*term));
  region_.liveness.Replace(member.value);
}

std::optional<Match> Matcher::Run(Value dot) {
  const auto is_softmax = [&](const auto& member) {
    return region_.IsRowTotal(member.first) && MatchSoftmax({member.first, member.second});
  };
  if (!MatchProduct(dot) || std::ranges::none_of(region_.members(), is_softmax)) return std::nullopt;
  match_.d_score = terms_.Symbol(Type::kF32, region_.score_axes());
  d_out_times_v_ = terms_.Symbol(Type::kF32, region_.score_axes());
  polynomials_.Define(d_out_times_v_, Atom(d_out_times_v_));

  std::vector<Reader> readers;
  for (const Value reading_dot : region_.reading_dots()) {
    if (const std::optional<Reader> reader = ReadDot(reading_dot)) MatchWeights(readers.emplace_back(*reader));
  }
  for (const Reader& reader : readers) MatchProductGradient(reader);
  for (const Chain* chain : {&match_.out, &match_.d_q, &match_.d_k, &match_.d_v}) {
    if (chain->empty()) continue;
    if (!AsScalar(chain->back().factor)) return std::nullopt;
    region_.liveness.Replace(chain->back().view.value);
  }
  for (const auto& [value, layout] : std::views::reverse(region_.members())) {
    if (!region_.liveness.IsUnused(value)) MatchMember({value, layout});
  }
  if (!match_.v || !dropout_ || !region_.liveness.IsUnused(dot)) return std::nullopt;

  const auto& [factors, coefficient] = *dropout_->begin();
  match_.dropout = polynomials_.ToTerm(factors, terms_.Constant(Type::kF32, coefficient));
  return terms_[match_.dropout].reads_product ? std::nullopt : std::optional(std::move(match_));
}

}  // namespace

std::optional<Match> MatchAttention(Region& region, Value dot, const PassOptions& options) {
  return region.key() && !region.reading_dots().empty() ? Matcher(region, options).Run(dot) : std::nullopt;
}

}  // namespace hlofarm::compiler::attention
