#include "compiler/passes/attention/bands.h"

#include <algorithm>
#include <cmath>

namespace hlofarm::compiler::attention {
namespace {

using enum Opcode;

// A whole number as a function of the query's and the key's numbers.
struct Affine {
  double query = 0;
  double key = 0;
  double constant = 0;

  bool is_constant() const { return query == 0 && key == 0; }
  Affine operator*(double factor) const { return {query * factor, key * factor, constant * factor}; }
  Affine operator+(const Affine& b) const { return {query + b.query, key + b.key, constant + b.constant}; }
  double Lowest(const Roles& roles) const {
    return constant + std::min(query * (SizeOf(roles.query) - 1), 0.0) + std::min(key * (SizeOf(roles.key) - 1), 0.0);
  }
};

// Whether the type holds each of its values and their negations, so that nothing wraps or rounds.
bool IsExact(const Affine& x, Type type, const Roles& roles) {
  constexpr int kMaxBits = 32;
  if (!IsInteger(type) && !IsAttentionType(type) && type != Type::kF64) return false;
  const int bits = IsFloat(type) ? Info(type).mantissa_bits + 1 : BitWidth(type) - (IsSigned(type) ? 1 : 0);
  const double limit = std::ldexp(1, std::min(bits, kMaxBits)) - 1;
  return x.constant == std::floor(x.constant) && x.Lowest(roles) >= (IsUnsigned(type) ? 0 : -limit) &&
         (x * -1).Lowest(roles) >= -limit;
}

std::optional<Affine> Combine(Opcode opcode, const std::vector<Affine>& x) {
  switch (opcode) {
    case kConvert: return x[0];
    case kNegate: return x[0] * -1;
    case kAdd: return x[0] + x[1];
    case kSubtract: return x[0] + x[1] * -1;
    case kMultiply:
      if (x[0].is_constant()) return x[1] * x[0].constant;
      return x[1].is_constant() ? std::optional(x[0] * x[1].constant) : std::nullopt;
    default: return std::nullopt;
  }
}

std::optional<Affine> AffineOf(const Terms& terms, const Roles& roles, Term root) {
  std::map<Term, Affine> known;
  for (const Term term : terms.Reachable({root})) {
    const TermInfo& info = terms[term];
    std::optional<Affine> form;
    if (const std::optional<double> constant = terms.ConstantOf(term)) form = {.constant = *constant};
    if (info.kind == TermKind::kPosition && Merged(roles.query) == Digits{info.digit}) form = {.query = 1};
    if (info.kind == TermKind::kPosition && roles.key == Digits{info.digit}) form = {.key = 1};
    if (info.kind == TermKind::kOp) {
      form = Combine(info.op.opcode, ListOf<std::vector<Affine>>(info.op.operands, [&](Term x) { return known[x]; }));
    }
    if (!form || !IsExact(*form, terms.type(term), roles)) return std::nullopt;
    known[term] = *form;
  }
  return known[root];
}

// Returns functions that are all at least zero just where the predicate holds.
std::optional<std::vector<Affine>> ConstraintsOf(const Terms& terms, const Roles& roles, Term predicate) {
  const bool negated = terms.Is(predicate, kNot);
  const Term compare = negated ? terms.operands(predicate)[0] : predicate;
  if (!terms.Is(compare, kCompare)) return std::nullopt;
  const auto [direction, total_order] = terms[compare].op.attr<CompareAttr>();
  const bool is_equality = direction == Direction::kEq || direction == Direction::kNe;
  if (total_order || (is_equality && negated == (direction == Direction::kEq))) return std::nullopt;
  const int smaller = (direction == Direction::kLt || direction == Direction::kLe) != negated ? 0 : 1;
  const bool is_strict = !is_equality && (direction == Direction::kLt || direction == Direction::kGt) != negated;
  const Term below = terms.operands(compare)[smaller];
  const bool is_distance = !is_equality && terms.Is(below, kAbs);
  const std::optional<Affine> low = AffineOf(terms, roles, is_distance ? terms.operands(below)[0] : below);
  const std::optional<Affine> high = AffineOf(terms, roles, terms.operands(compare)[1 - smaller]);
  if (!low || !high) return std::nullopt;
  const Affine bound = *high + Affine{.constant = is_strict ? -1.0 : 0.0};
  std::vector<Affine> constraints{bound + *low * -1};
  if (is_equality) constraints.push_back(*low + bound * -1);
  if (is_distance) constraints.push_back(bound + *low);
  return constraints;
}

}  // namespace

std::optional<Band> NarrowBand(const Terms& terms, const Roles& roles, Band band, Term predicate) {
  const std::optional<std::vector<Affine>> constraints = ConstraintsOf(terms, roles, predicate);
  if (!constraints) return std::nullopt;
  for (const Affine& x : *constraints) {
    if (x.Lowest(roles) >= 0) continue;
    if (x.key == 0 || (x.query != -x.key && !roles.query.empty())) return std::nullopt;
    if (x.key > 0) band.min_offset = std::max<int64_t>(band.min_offset, std::ceil(-x.constant / x.key));
    if (x.key < 0) band.max_offset = std::min<int64_t>(band.max_offset, std::floor(-x.constant / x.key));
  }
  return band.min_offset <= band.max_offset ? std::optional(band) : std::nullopt;
}

}  // namespace hlofarm::compiler::attention
