// Scalar expressions for one pair of a query and a key. They have no shapes, so code that differs only in its layouts
// gives the same term.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "compiler/passes/attention/score_space.h"

namespace hlofarm::compiler::attention {

// The number of a term, which is larger than those of its operands.
using Term = Value;

enum class TermKind : uint8_t {
  kConstant,
  kPosition,  // A digit of the score's number, as an s32.
  kElement,   // An element of an array.
  kSymbol,    // A number that the attention op provides, such as the product of the query and the key.
  kOp,        // An element-wise op.
  kRowTotal,  // A reduction over all keys. Its opcode is the combiner.
};

// A term's definition, and what follows from it.
struct TermInfo {
  TermKind kind = TermKind::kOp;
  Instruction op;  // It is a scalar, and its operands are terms.
  Digit digit;
  View view;  // For an op it is optional, and is an array of the program that holds just this term.
  Axes varies = 0;
  bool reads_product = false;
};

// Owns terms, and gives equal ones the same number. It folds constants, and reduces whatever is computed from one
// predicate and constants to a select of two constants. It is not thread-safe.
class Terms {
 public:
  const TermInfo& operator[](Term term) const { return terms_[term]; }
  int64_t size() const { return std::ssize(terms_); }
  Type type(Term term) const { return terms_[term].op.type(); }
  const Values& operands(Term term) const { return terms_[term].op.operands; }
  bool Is(Term term, Opcode opcode) const {
    return terms_[term].kind == TermKind::kOp && terms_[term].op.opcode == opcode;
  }
  std::optional<double> ConstantOf(Term term) const;
  // Whether the term only changes the precision of its operand, among those that attention computes in.
  bool IsRounding(Term term) const;
  Term Unrounded(Term term) const;
  // Whether the term selects between two constants.
  bool IsChoice(Term term) const;

  Term Constant(const Tensor& scalar);
  Term Constant(Type type, double value) { return Constant(Tensor::Scalar(type, value)); }
  Term Position(Digit digit);
  // Elements of arrays with one `identity` are equal.
  Term Element(const View& view, Type type, Value identity);
  Term Symbol(Type type, Axes varies, bool is_product = false);
  Term RowTotal(Opcode combiner, Term term, Axes keys);
  // Applies an element-wise instruction, whatever its shape and operands were.
  Term Apply(const Instruction& op, Values operands);
  Term Apply(Opcode opcode, Values operands);
  Term Convert(Term term, Type type);
  Term Compare(Direction direction, Term a, Term b);
  void NoteArray(Term term, const View& view);

  // Lists the terms that the roots need, operands first. It does not look into those for which `is_leaf` holds.
  std::vector<Term> Reachable(const Values& roots, const std::function<bool(Term)>& is_leaf = nullptr) const;
  // Returns the simplest predicates that all hold just if this one does.
  Values Conjuncts(Term predicate);
  Term All(const Values& predicates);
  Term Substitute(Term term, std::map<Term, Term> replacements);
  // Simplifies a term for the places where all these conjuncts hold.
  Term Assuming(Term term, const Values& conjuncts);

 private:
  Term Intern(TermInfo info, Value identity = kNoValue);
  Term Fold(const Instruction& op, const Values& constants);
  std::optional<Term> SimplifyLogic(const Instruction& op);
  std::optional<Term> SimplifyChoices(const Instruction& op);

  std::deque<TermInfo> terms_;
  absl::flat_hash_map<std::string, Term> numbers_;
};

}  // namespace hlofarm::compiler::attention
