#include "compiler/passes/attention/terms.h"

#include <algorithm>
#include <set>

#include "compiler/interpreter/interpreter.h"
#include "compiler/passes/attention/graph.h"

namespace hlofarm::compiler::attention {

using enum Opcode;

std::optional<double> Terms::ConstantOf(Term term) const {
  if (terms_[term].kind != TermKind::kConstant) return std::nullopt;
  return terms_[term].op.attr<Tensor>().GetDouble(0);
}

bool Terms::IsRounding(Term term) const {
  if (!IsAttentionType(type(term))) return false;
  if (Is(term, kConvert)) return IsAttentionType(type(operands(term)[0]));
  if (!Is(term, kReducePrecision)) return false;
  const auto& format = terms_[term].op.attr<ReducePrecisionAttr>();
  return format.exponent_bits >= Info(Type::kF16).exponent_bits &&
         format.mantissa_bits >= Info(Type::kBF16).mantissa_bits;
}

Term Terms::Unrounded(Term term) const {
  while (IsRounding(term)) term = operands(term)[0];
  return term;
}

Term Terms::Intern(TermInfo info, Value identity) {
  Encoder key;
  key.Put(info.kind, info.op, info.digit.stride, info.digit.size, identity);
  for (const Coordinate& coordinate : info.view.layout) {
    key.Put(coordinate.start, std::ssize(coordinate.digits));
    for (const Digit digit : coordinate.digits) key.Put(digit.stride, digit.size);
  }
  const auto [entry, is_new] = numbers_.try_emplace(key.bytes(), size());
  if (is_new) terms_.push_back(std::move(info));
  return entry->second;
}

Term Terms::Constant(const Tensor& scalar) {
  return Intern({TermKind::kConstant, {kConstant, scalar.shape(), {}, ShareAttributes(scalar)}});
}

Term Terms::Position(Digit digit) {
  return Intern({.kind = TermKind::kPosition, .op = {.shape = {Type::kS32}}, .digit = digit, .varies = AxesOf(digit)});
}

Term Terms::Element(const View& view, Type type, Value identity) {
  return Intern({.kind = TermKind::kElement, .op = {.shape = {type}}, .view = view, .varies = AxesOf(view.layout)},
                identity);
}

Term Terms::Symbol(Type type, Axes varies, bool is_product) {
  return Intern({.kind = TermKind::kSymbol, .op = {.shape = {type}}, .varies = varies, .reads_product = is_product},
                size());
}

Term Terms::RowTotal(Opcode combiner, Term term, Axes keys) {
  return Intern({.kind = TermKind::kRowTotal,
                 .op = {combiner, {type(term)}, {term}},
                 .varies = terms_[term].varies & ~keys,
                 .reads_product = terms_[term].reads_product});
}

Term Terms::Fold(const Instruction& op, const Values& constants) {
  const auto scalars = ListOf<std::vector<Tensor>>(constants, [&](Term x) { return terms_[x].op.attr<Tensor>(); });
  return Constant(EvaluateInstruction(op, scalars)[0]);
}

Term Terms::Apply(const Instruction& op, Values operands) {
  TermInfo info{.op = {op.opcode, {op.type()}, std::move(operands), op.attributes}};
  const Values& inputs = info.op.operands;
  if (std::ranges::all_of(inputs, [&](Term x) { return ConstantOf(x).has_value(); })) return Fold(info.op, inputs);
  if (const std::optional<Term> simpler = SimplifyLogic(info.op)) return *simpler;
  if (const std::optional<Term> simpler = SimplifyChoices(info.op)) return *simpler;
  for (const Term input : inputs) {
    info.varies |= terms_[input].varies;
    info.reads_product |= terms_[input].reads_product;
  }
  return Intern(std::move(info));
}

Term Terms::Apply(Opcode opcode, Values operands) {
  const Instruction op{opcode, {type(operands.back())}};
  return Apply(op, std::move(operands));
}

Term Terms::Convert(Term term, Type type) {
  return this->type(term) == type ? term : Apply(Instruction{kConvert, {type}}, {term});
}

Term Terms::Compare(Direction direction, Term a, Term b) {
  return Apply(Instruction{kCompare, {Type::kPred}, {}, ShareAttributes(CompareAttr{direction})}, {a, b});
}

std::optional<Term> Terms::SimplifyLogic(const Instruction& op) {
  const Values& x = op.operands;
  const bool is_predicate = op.type() == Type::kPred;
  if (op.opcode == kNot && Is(x[0], kNot)) return operands(x[0])[0];
  if (op.opcode == kConvert && type(x[0]) == Type::kPred) {
    return Apply(kSelect, {x[0], Constant(op.type(), 1), Constant(op.type(), 0)});
  }
  if (op.opcode == kSelect) {
    if (const std::optional<double> holds = ConstantOf(x[0])) return x[*holds != 0 ? 1 : 2];
    if (x[1] == x[2]) return x[1];
    if (is_predicate && ConstantOf(x[2]) == 0) return Apply(kAnd, {x[0], x[1]});
    if (is_predicate && ConstantOf(x[1]) == 0) return Apply(kAnd, {Apply(kNot, {x[0]}), x[2]});
  }
  if (is_predicate && (op.opcode == kMultiply || op.opcode == kMinimum)) return Apply(kAnd, x);
  // The sign of a zero changes no weight.
  if (op.opcode == kSubtract && ConstantOf(x[1]) == 0) return x[0];
  for (int side = 0; side < 2 && x.size() == 2; ++side) {
    const std::optional<double> constant = ConstantOf(x[side]);
    if ((op.opcode == kAdd && constant == 0) || (op.opcode == kMultiply && constant == 1)) return x[1 - side];
    if (!is_predicate || !constant || (op.opcode != kAnd && op.opcode != kOr)) continue;
    return (*constant != 0) == (op.opcode == kAnd) ? x[1 - side] : x[side];
  }
  return std::nullopt;
}

bool Terms::IsChoice(Term term) const {
  return Is(term, kSelect) && ConstantOf(operands(term)[1]) && ConstantOf(operands(term)[2]);
}

// An op on constants and choices between constants has one result for each case of their predicates. It is a choice too
// if all cases but one agree.
std::optional<Term> Terms::SimplifyChoices(const Instruction& op) {
  Values predicates;
  for (const Term input : op.operands) {
    if (IsChoice(input)) predicates.push_back(operands(input)[0]);
    if (!IsChoice(input) && !ConstantOf(input)) return std::nullopt;
  }
  Values results;
  for (int holds = 0; holds < 1 << predicates.size(); ++holds) {
    int bit = 0;
    const auto in_this_case = [&](Term x) { return IsChoice(x) ? operands(x)[2 - (holds >> bit++ & 1)] : x; };
    results.push_back(Fold(op, ListOf<Values>(op.operands, in_this_case)));
  }
  const int64_t cases = std::ssize(results);
  if (std::ranges::count(results, results[0]) == cases) return results[0];
  for (int64_t holds = cases - 1; holds >= 0; --holds) {
    const Term other = results[holds ^ 1];
    if (other == results[holds] || std::ranges::count(results, other) != cases - 1) continue;
    int bit = 0;
    const auto as_in_this_case = [&](Term x) { return holds >> bit++ & 1 ? x : Apply(kNot, {x}); };
    return Apply(kSelect, {All(ListOf<Values>(predicates, as_in_this_case)), results[holds], other});
  }
  return std::nullopt;
}

void Terms::NoteArray(Term term, const View& view) {
  TermInfo& info = terms_[term];
  if (info.kind == TermKind::kOp && info.view.value == kNoValue && info.varies == AxesOf(view.layout)) info.view = view;
}

std::vector<Term> Terms::Reachable(const Values& roots, const std::function<bool(Term)>& is_leaf) const {
  std::set<Term> found;
  for (Values pending = roots; !pending.empty();) {
    const Term term = pending.back();
    pending.pop_back();
    if (found.insert(term).second && !(is_leaf && is_leaf(term))) pending = Concat(std::move(pending), operands(term));
  }
  return {found.begin(), found.end()};
}

Values Terms::Conjuncts(Term predicate) {
  Values conjuncts;
  std::set<Term> seen;
  for (Values pending{predicate}; !pending.empty();) {
    const Term term = pending.back();
    pending.pop_back();
    if (!seen.insert(term).second || ConstantOf(term) == 1) continue;
    if (Is(term, kAnd)) {
      pending = Concat(std::move(pending), operands(term));
    } else if (Is(term, kNot) && Is(operands(term)[0], kOr)) {
      for (const Term either : operands(operands(term)[0])) pending.push_back(Apply(kNot, {either}));
    } else {
      conjuncts.push_back(term);
    }
  }
  return conjuncts;
}

Term Terms::All(const Values& predicates) {
  Term all = Constant(Type::kPred, 1);
  for (const Term predicate : predicates) all = Apply(kAnd, {all, predicate});
  return all;
}

Term Terms::Substitute(Term term, std::map<Term, Term> replacements) {
  for (const Term part : Reachable({term}, [&](Term x) { return replacements.contains(x); })) {
    if (replacements.contains(part)) continue;
    const auto inputs = ListOf<Values>(operands(part), [&](Term x) { return replacements.at(x); });
    replacements[part] = terms_[part].kind == TermKind::kOp ? Apply(terms_[part].op, inputs) : part;
  }
  return replacements.at(term);
}

Term Terms::Assuming(Term term, const Values& conjuncts) {
  std::map<Term, Term> known;
  for (const Term conjunct : conjuncts) {
    known[conjunct] = Constant(Type::kPred, 1);
    known[Apply(kNot, {conjunct})] = Constant(Type::kPred, 0);
  }
  return Substitute(term, std::move(known));
}

}  // namespace hlofarm::compiler::attention
