#include "compiler/passes/attention/polynomials.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "compiler/passes/attention/graph.h"

namespace hlofarm::compiler::attention {
namespace {

using enum Opcode;

constexpr double kCoefficientTolerance = 3e-7;
// Anything larger is no part of a softmax, and stays one atom.
constexpr size_t kMaxMonomials = 16;
constexpr int kMaxPower = 8;

bool IsSmall(const Polynomial& polynomial) {
  const auto is_small = [](const auto& part) {
    return std::isnormal(static_cast<float>(part.second)) &&
           std::ranges::all_of(part.first, [](const auto& power) { return std::abs(power.second) <= kMaxPower; });
  };
  return polynomial.size() <= kMaxMonomials && std::ranges::all_of(polynomial, is_small);
}

void Accumulate(Polynomial& total, const Monomial& monomial, double coefficient) {
  double& sum = total[monomial];
  if (AreClose(sum, -coefficient)) {
    total.erase(monomial);
  } else {
    sum += coefficient;
  }
}

}  // namespace

bool AreClose(double a, double b) { return std::abs(a - b) <= kCoefficientTolerance * std::abs(a); }

bool AreEqual(const Polynomial& a, const Polynomial& b) { return Plus(a, b, -1).empty(); }

std::optional<double> AsScalar(const Polynomial& polynomial) {
  if (polynomial.size() != 1 || !polynomial.begin()->first.empty()) return std::nullopt;
  return polynomial.begin()->second;
}

Polynomial Plus(Polynomial a, const Polynomial& b, double factor) {
  for (const auto& [monomial, coefficient] : b) Accumulate(a, monomial, coefficient * factor);
  return a;
}

void Polynomials::RedefineSum(Term atom, Polynomial polynomial) {
  redefined_sums_[atom] = std::move(polynomial);
  forms_.clear();
}

bool Polynomials::IsPlain(const Monomial& monomial) {
  return std::ranges::all_of(monomial, [&](const auto& power) { return IsPlain(power.first); });
}

Polynomial Polynomials::Times(const Polynomial& a, const Polynomial& b) const {
  Polynomial product;
  for (const auto& [left, left_coefficient] : a) {
    for (const auto& [right, right_coefficient] : b) {
      Monomial both = left;
      for (const auto& [atom, power] : right) {
        both[atom] = IsPredicate(atom) ? std::max(power, 0) : both[atom] + power;
        if (both[atom] == 0) both.erase(atom);
      }
      Accumulate(product, both, left_coefficient * right_coefficient);
    }
  }
  return product;
}

Polynomial Polynomials::Over(const Polynomial& a, const Polynomial& divisor) const {
  Monomial inverse = divisor.begin()->first;
  for (auto& [atom, power] : inverse) power = -power;
  return Times(a, {{inverse, 1 / divisor.begin()->second}});
}

Polynomial Polynomials::RowSum(const Polynomial& polynomial) {
  Polynomial total;
  for (const auto& [monomial, coefficient] : polynomial) {
    Monomial inside;
    Monomial outside;
    // A predicate stays inside, because a sum with such a factor could not be divided by.
    for (const auto& power : monomial) {
      (terms_[power.first].varies & AxesOf(key_) || IsPredicate(power.first) ? inside : outside).insert(power);
    }
    Polynomial sum = Scalar(key_.size);
    if (!inside.empty()) {
      const Term atom = terms_.RowTotal(kAdd, ToTerm(inside, terms_.Constant(Type::kF32, 1)), AxesOf(key_));
      summands_[atom] = inside;
      sum = redefined_sums_.contains(atom) ? redefined_sums_[atom] : Atom(atom);
    }
    total = Plus(std::move(total), Times({{outside, coefficient}}, sum));
  }
  return total;
}

Polynomial Polynomials::Exp(const Polynomial& exponent) {
  Polynomial product = Scalar(1);
  for (const auto& [monomial, coefficient] : exponent) {
    const Term term = ToTerm(monomial, terms_.Constant(Type::kF32, std::abs(coefficient)));
    Polynomial factor = monomial.empty() ? Scalar(std::exp(std::abs(coefficient))) : Atom(terms_.Apply(kExp, {term}));
    const Term atom = terms_.Unrounded(term);
    if (terms_.Is(atom, kLog) && IsKnown(atom) && IsPositive(forms_.at(terms_.operands(atom)[0]).polynomial)) {
      factor = forms_.at(terms_.operands(atom)[0]).polynomial;
    }
    product = coefficient > 0 ? Times(product, factor) : Over(product, factor);
  }
  return product;
}

const Monomial* Polynomials::SummandOf(Term atom) const {
  const auto found = summands_.find(atom);
  return found == summands_.end() ? nullptr : &found->second;
}

Term Polynomials::ToTerm(const Monomial& monomial, Term factor) {
  Values predicates;
  for (const auto& [atom, power] : monomial) {
    if (IsPredicate(atom)) predicates.push_back(atom);
    for (int i = 0; i < std::abs(power) && !IsPredicate(atom); ++i) {
      factor = terms_.Apply(power > 0 ? kMultiply : kDivide, {factor, terms_.Convert(atom, Type::kF32)});
    }
  }
  return terms_.Apply(kSelect, {terms_.All(predicates), factor, terms_.Constant(Type::kF32, 0)});
}

const Polynomials::Form& Polynomials::FormOf(Term term) {
  for (const Term part : terms_.Reachable({term}, [&](Term x) { return IsKnown(x); })) {
    if (IsKnown(part)) continue;
    const bool is_plain = terms_[part].kind != TermKind::kRowTotal &&
                          std::ranges::all_of(terms_.operands(part), [&](Term x) { return forms_.at(x).is_plain; });
    std::optional<Polynomial> expanded = IsAttentionType(terms_.type(part)) ? Expand(part, is_plain) : std::nullopt;
    forms_[part] = {expanded && IsSmall(*expanded) ? *std::move(expanded) : Atom(part), is_plain};
  }
  return forms_.at(term);
}

std::optional<Polynomial> Polynomials::Expand(Term term, bool is_plain) {
  const TermInfo& info = terms_[term];
  const auto operand = [&](int i) -> const Polynomial& { return forms_.at(info.op.operands[i]).polynomial; };
  if (const std::optional<double> constant = terms_.ConstantOf(term)) return Scalar(*constant);
  if (info.kind == TermKind::kRowTotal && info.op.opcode == kAdd) return RowSum(operand(0));
  if (info.kind != TermKind::kOp) return std::nullopt;
  if (terms_.IsRounding(term)) return operand(0);
  switch (info.op.opcode) {
    case kNegate: return Plus({}, operand(0), -1);
    case kMultiply: return Times(operand(0), operand(1));
    case kDivide:
      if (operand(0).empty() && !is_plain) return Polynomial();
      return IsInvertible(operand(1)) ? std::optional(Over(operand(0), operand(1))) : std::nullopt;
    case kAdd:
    case kSubtract:
      return is_plain ? std::nullopt : std::optional(Plus(operand(0), operand(1), info.op.opcode == kAdd ? 1 : -1));
    case kAbs: return IsPositive(operand(0)) ? std::optional(operand(0)) : std::nullopt;
    case kExp: return ExpandExp(info.op.operands[0]);
    case kSelect: return ExpandSelect(info.op.operands, is_plain);
    default: return std::nullopt;
  }
}

// Takes the row's statistics out of the exponent, and leaves the rest as the program wrote it.
std::optional<Polynomial> Polynomials::ExpandExp(Term exponent) {
  if (IsRowStatistic(exponent)) return Exp(forms_.at(exponent).polynomial);
  Polynomial shift;
  Polynomial factor = Scalar(1);
  double scale = 1;
  for (exponent = terms_.Unrounded(exponent); !forms_.at(exponent).is_plain;) {
    const Values& x = terms_.operands(exponent);
    const bool adds = terms_.Is(exponent, kAdd);
    const bool multiplies = terms_.Is(exponent, kMultiply);
    const int side = (adds && IsRowStatistic(x[0])) || (multiplies && terms_.ConstantOf(x[0])) ? 0 : 1;
    if (terms_.Is(exponent, kSelect) && terms_.ConstantOf(x[2]) == -std::numeric_limits<double>::infinity()) {
      factor = Times(factor, Indicator(x[0]));
      exponent = terms_.Unrounded(x[1]);
      continue;
    }
    if ((adds || terms_.Is(exponent, kSubtract)) && IsRowStatistic(x[side])) {
      shift = Plus(std::move(shift), forms_.at(x[side]).polynomial, adds ? scale : -scale);
    } else if ((multiplies || terms_.Is(exponent, kDivide)) && terms_.ConstantOf(x[side]) > 0) {
      scale = multiplies ? scale * *terms_.ConstantOf(x[side]) : scale / *terms_.ConstantOf(x[side]);
    } else {
      return std::nullopt;
    }
    exponent = terms_.Unrounded(x[1 - side]);
  }
  const Term score =
      terms_.Apply(kMultiply, {terms_.Convert(exponent, Type::kF32), terms_.Constant(Type::kF32, scale)});
  return Times(Times(factor, Atom(terms_.Apply(kExp, {score}))), Exp(shift));
}

std::optional<Polynomial> Polynomials::ExpandSelect(const Values& operands, bool is_plain) {
  const Polynomial& on_true = forms_.at(operands[1]).polynomial;
  const Polynomial& on_false = forms_.at(operands[2]).polynomial;
  if (is_plain && !on_true.empty() && !on_false.empty()) return std::nullopt;
  // The gradient of logsumexp asks for the sign of the sum.
  const Instruction& test = terms_[operands[0]].op;
  if (terms_.Is(operands[0], kCompare) && test.attr<CompareAttr>().direction == Direction::kGe &&
      terms_.ConstantOf(test.operands[1]) == 0 && IsPositive(forms_.at(test.operands[0]).polynomial)) {
    return on_true;
  }
  return Plus(Times(Indicator(operands[0]), on_true), Times(Indicator(terms_.Apply(kNot, {operands[0]})), on_false));
}

Polynomial Polynomials::Indicator(Term predicate) {
  Monomial all;
  for (const Term conjunct : terms_.Conjuncts(predicate)) all[conjunct] = 1;
  return {{all, 1}};
}

bool Polynomials::IsPositive(const Polynomial& polynomial) const {
  const auto is_never_negative = [&](const auto& power) {
    return terms_.Is(power.first, kExp) || IsPredicate(power.first);
  };
  const auto is_positive = [&](const auto& power) {
    const Monomial* summand = SummandOf(power.first);
    return summand ? std::ranges::all_of(*summand, is_never_negative) : terms_.Is(power.first, kExp);
  };
  return polynomial.size() == 1 && polynomial.begin()->second > 0 &&
         std::ranges::all_of(polynomial.begin()->first, is_positive);
}

bool Polynomials::IsInvertible(const Polynomial& polynomial) const {
  return polynomial.size() == 1 &&
         std::ranges::none_of(polynomial.begin()->first, [&](const auto& power) { return IsPredicate(power.first); });
}

bool Polynomials::IsRowStatistic(Term term) const {
  return !forms_.at(term).is_plain && (terms_[term].varies & AxesOf(key_)) == 0;
}

}  // namespace hlofarm::compiler::attention
