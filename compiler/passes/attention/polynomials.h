// A normal form for the arithmetic of a softmax and its gradient, in which different spellings become equal.
//
// A term is *plain* if it needs no total of a row and nothing that Define names. An attention's bodies can compute such
// a term, so its sums are not multiplied out. These identities hold in the normal form, where c is the same for all the
// keys of a row:
//
//   sum(c * x + y) = c * sum(x) + sum(y)     exp(z - c) = exp(z) / exp(c)     exp(log(c)) = c
//   select(p, x, y) = [p] * x + [not p] * y     [p] * [p] = [p]     round(x) = x
#pragma once

#include <map>
#include <optional>

#include "compiler/passes/attention/terms.h"

namespace hlofarm::compiler::attention {

// A product of powers of terms. A predicate counts as 0 or 1.
using Monomial = std::map<Term, int>;
// A sum of monomials, each with a coefficient that is not zero.
using Polynomial = std::map<Monomial, double>;

inline Polynomial Scalar(double value) { return value == 0 ? Polynomial() : Polynomial{{{}, value}}; }
inline Polynomial Atom(Term term) { return {{{{term, 1}}, 1}}; }
// Coefficients may differ by the rounding of f32.
bool AreClose(double a, double b);
bool AreEqual(const Polynomial& a, const Polynomial& b);
std::optional<double> AsScalar(const Polynomial& polynomial);
Polynomial Plus(Polynomial a, const Polynomial& b, double factor = 1);

// Brings terms into the normal form, and remembers the results. It must not outlive the terms, and is not thread-safe.
class Polynomials {
 public:
  Polynomials(Terms& terms, Digit key) : terms_(terms), key_(key) {}

  // This must come before any other use of the term.
  void Define(Term term, Polynomial polynomial) { forms_[term] = {std::move(polynomial), false}; }
  // Gives the atom of a row's sum another form, and forgets all earlier results and definitions.
  void RedefineSum(Term atom, Polynomial polynomial);
  bool IsKnown(Term term) const { return forms_.contains(term); }
  const Polynomial& Of(Term term) { return FormOf(term).polynomial; }
  bool IsPlain(Term term) { return FormOf(term).is_plain; }
  bool IsPlain(const Monomial& monomial);

  Polynomial Times(const Polynomial& a, const Polynomial& b) const;
  bool IsInvertible(const Polynomial& polynomial) const;
  // The divisor must be one monomial, whose predicates are taken to hold.
  Polynomial Over(const Polynomial& a, const Polynomial& divisor) const;
  Polynomial RowSum(const Polynomial& polynomial);
  // Returns the exponential of something that is the same for all keys.
  Polynomial Exp(const Polynomial& exponent);
  // If the atom is the sum of a row, returns what it sums.
  const Monomial* SummandOf(Term atom) const;
  // Returns an f32 term with the value of `factor` times the monomial.
  Term ToTerm(const Monomial& monomial, Term factor);

 private:
  struct Form {
    Polynomial polynomial;
    bool is_plain = true;
  };

  const Form& FormOf(Term term);
  std::optional<Polynomial> Expand(Term term, bool is_plain);
  std::optional<Polynomial> ExpandExp(Term exponent);
  std::optional<Polynomial> ExpandSelect(const Values& operands, bool is_plain);
  Polynomial Indicator(Term predicate);
  bool IsPositive(const Polynomial& polynomial) const;
  bool IsRowStatistic(Term term) const;
  bool IsPredicate(Term term) const { return terms_.type(term) == Type::kPred; }

  Terms& terms_;
  Digit key_;
  std::map<Term, Form> forms_;
  std::map<Term, Monomial> summands_;
  std::map<Term, Polynomial> redefined_sums_;
};

}  // namespace hlofarm::compiler::attention
