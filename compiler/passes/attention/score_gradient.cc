#include "compiler/passes/attention/score_gradient.h"

#include "compiler/passes/attention/graph.h"

namespace hlofarm::compiler::attention {
namespace {

using enum Opcode;

// Returns the plain monomial that `divisor` must be multiplied by.
std::optional<Polynomial> PlainQuotient(Polynomials& polynomials, const Polynomial& a, const Polynomial& divisor) {
  if (a.size() != divisor.size()) return std::nullopt;
  for (const auto& above : a) {
    for (const auto& below : divisor) {
      Polynomial quotient = polynomials.Over({above}, {below});
      if (polynomials.IsPlain(quotient.begin()->first) && AreEqual(polynomials.Times(quotient, divisor), a)) {
        return quotient;
      }
    }
  }
  return std::nullopt;
}

// Whether the op is linear in the operands that are flagged, if the others are fixed.
bool IsLinear(Opcode opcode, const std::vector<bool>& flags) {
  switch (opcode) {
    case kNegate: return flags[0];
    case kAdd:
    case kSubtract: return flags[0] && flags[1];
    case kMultiply: return flags[0] != flags[1];
    case kDivide: return flags[0] && !flags[1];
    case kSelect: return !flags[0] && flags[1] && flags[2];
    default: return false;
  }
}

}  // namespace

Polynomial ScoreGradient(Polynomials& polynomials, const Polynomial& softmax, const Polynomial& d_weight) {
  return polynomials.Times(softmax, Plus(d_weight, polynomials.RowSum(polynomials.Times(softmax, d_weight)), -1));
}

std::optional<Term> AsFunctionOfGradient(Terms& terms, Polynomials& polynomials, Term term, const Polynomial& gradient,
                                         Term symbol) {
  std::map<Term, Term> linear;
  const auto is_leaf = [&](Term part) {
    const Polynomial& polynomial = polynomials.Of(part);
    if (polynomial.empty()) {
      linear[part] = terms.Constant(Type::kF32, 0);
    } else if (const std::optional<Polynomial> quotient = PlainQuotient(polynomials, polynomial, gradient)) {
      const auto& [monomial, coefficient] = *quotient->begin();
      linear[part] =
          polynomials.ToTerm(monomial, terms.Apply(kMultiply, {symbol, terms.Constant(Type::kF32, coefficient)}));
    }
    return linear.contains(part) || polynomials.IsPlain(part);
  };
  for (const Term part : terms.Reachable({term}, is_leaf)) {
    if (linear.contains(part) || polynomials.IsPlain(part)) continue;
    if (terms[part].kind != TermKind::kOp || !IsAttentionType(terms.type(part))) return std::nullopt;
    Values operands;
    std::vector<bool> is_linear;
    for (const Term operand : terms.operands(part)) {
      is_linear.push_back(linear.contains(operand));
      const bool is_predicate = terms.type(operand) == Type::kPred;
      operands.push_back(is_linear.back() ? linear[operand]
                         : is_predicate   ? operand
                                          : terms.Convert(operand, Type::kF32));
    }
    const Opcode opcode = terms[part].op.opcode;
    if (!terms.IsRounding(part) && !IsLinear(opcode, is_linear)) return std::nullopt;
    linear[part] = terms.IsRounding(part) ? operands[0] : terms.Apply(opcode, operands);
  }
  return linear.contains(term) ? std::optional(linear[term]) : std::nullopt;
}

}  // namespace hlofarm::compiler::attention
