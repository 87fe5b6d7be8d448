#include "compiler/indexing/index.h"

#include <algorithm>
#include <numeric>

namespace hlofarm::compiler {
namespace {

int64_t FloorDiv(int64_t value, int64_t divisor) { return value / divisor - (value % divisor < 0 ? 1 : 0); }

// Splits the index as divisor * quotient + remainder, where the quotient has the terms that the divisor divides.
IndexAlgebra::Division SplitTerms(const Index& index, int64_t divisor) {
  IndexAlgebra::Division split{FloorDiv(index.constant, divisor), 0};
  split.remainder.constant = index.constant - split.quotient.constant * divisor;
  for (const Term& term : index.terms) {
    if (term.factor % divisor == 0) {
      split.quotient.terms.push_back({term.atom, term.factor / divisor});
    } else {
      split.remainder.terms.push_back(term);
    }
  }
  return split;
}

// Succeeds where the terms that the divisor does not divide never carry.
std::optional<IndexAlgebra::Division> DivideExactly(const IndexAlgebra& algebra, const Index& index, int64_t divisor) {
  const auto [quotient, remainder] = SplitTerms(index, divisor);
  const Range range = algebra.RangeOf(remainder);
  const int64_t carry = FloorDiv(range.low, divisor);
  if (carry != FloorDiv(range.high, divisor)) return std::nullopt;
  return IndexAlgebra::Division{quotient + carry, remainder - carry * divisor};
}

}  // namespace

Index operator+(const Index& a, const Index& b) {
  Index sum = a;
  sum.constant += b.constant;
  for (const Term& term : b.terms) {
    const auto place = std::ranges::lower_bound(sum.terms, term.atom, {}, &Term::atom);
    if (place == sum.terms.end() || place->atom != term.atom) {
      sum.terms.insert(place, term);
      continue;
    }
    place->factor += term.factor;
    if (place->factor == 0) sum.terms.erase(place);
  }
  return sum;
}

Index operator*(Index index, int64_t factor) {
  if (factor == 0) return 0;
  index.constant *= factor;
  for (Term& term : index.terms) term.factor *= factor;
  return index;
}

Index Offset(const Coordinates& coordinates, const Dims& strides) {
  Index offset;
  for (size_t dim = 0; dim < strides.size(); ++dim) offset = offset + coordinates[dim] * strides[dim];
  return offset;
}

Index IndexAlgebra::Intern(Atom atom) {
  if (atom.range.low == atom.range.high) return atom.range.low;
  const std::string key =
      Encode(atom.kind, reinterpret_cast<uintptr_t>(atom.handle), atom.operand, atom.divisor, atom.range.high);
  const auto [entry, is_new] = numbers_.try_emplace(key, static_cast<int>(atoms_.size()));
  if (is_new) atoms_.push_back(std::move(atom));
  Index index;
  index.terms.push_back({entry->second, 1});
  return index;
}

Index IndexAlgebra::Assume(const Index& index, int64_t size) {
  if (IsWithin(index, size)) return index;
  const Range range = RangeOf(index);
  const Range assumed{std::clamp<int64_t>(range.low, 0, size - 1), std::clamp<int64_t>(range.high, 0, size - 1)};
  return Intern({Atom::Kind::kAssumed, assumed, Varies(index), nullptr, Unassumed(index), range.low});
}

// Divides first by a factor of the divisor that leaves no division to do. With a lane in [0, 16):
//   (16 j + lane) / 64 = j / 4        (16 j + lane) % 64 = 16 (j % 4) + lane
std::optional<IndexAlgebra::Division> IndexAlgebra::DivideInSteps(const Index& index, int64_t divisor) {
  if (std::optional<Division> exact = DivideExactly(*this, index, divisor)) return exact;
  Dims factors;
  for (const Term& term : index.terms) factors.push_back(std::gcd(term.factor, divisor));
  std::ranges::sort(factors, std::greater{});
  for (const int64_t factor : factors) {
    const std::optional<Division> first = factor > 1 ? DivideExactly(*this, index, factor) : std::nullopt;
    if (!first) continue;
    const Division second = Divide(first->quotient, divisor / factor);
    return Division{second.quotient, second.remainder * factor + first->remainder};
  }
  return std::nullopt;
}

IndexAlgebra::Division IndexAlgebra::Divide(const Index& index, int64_t divisor) {
  if (std::optional<Division> simple = DivideInSteps(index, divisor)) return *simple;
  auto [quotient, rest] = SplitTerms(index, divisor);
  const auto is_assumed = [&](const Term& term) { return atoms_[term.atom].kind == Atom::Kind::kAssumed; };
  if (std::ranges::any_of(rest.terms, is_assumed)) {
    const Division division = Divide(Unassumed(rest), divisor);
    return {quotient + division.quotient, division.remainder};
  }
  const int64_t carry = FloorDiv(RangeOf(rest).low, divisor);
  rest = rest - carry * divisor;
  const bool varies = Varies(rest);
  quotient = quotient + carry +
             Intern({Atom::Kind::kQuotient, {0, RangeOf(rest).high / divisor}, varies, nullptr, rest, divisor});
  return {quotient, Intern({Atom::Kind::kRemainder, {0, divisor - 1}, varies, nullptr, rest, divisor})};
}

Coordinates IndexAlgebra::Unflatten(Index flat, const Dims& sizes) {
  Coordinates coordinates(sizes.size());
  int64_t outer = Product(sizes);
  for (size_t dim = sizes.size(); dim-- > 0;) {
    if (sizes[dim] == 1) continue;
    outer /= sizes[dim];
    if (outer == 1) {
      coordinates[dim] = Assume(flat, sizes[dim]);
      break;
    }
    Division division = Divide(flat, sizes[dim]);
    coordinates[dim] = std::move(division.remainder);
    flat = std::move(division.quotient);
  }
  return coordinates;
}

Index IndexAlgebra::Unassumed(const Index& index) const {
  Index plain = index.constant;
  for (const Term& term : index.terms) {
    Index single;
    single.terms.push_back({term.atom, 1});
    plain = plain + (atoms_[term.atom].kind == Atom::Kind::kAssumed ? atoms_[term.atom].operand : single) * term.factor;
  }
  return Recombined(std::move(plain));
}

// Rewrites d (x / d) + x % d as x.
Index IndexAlgebra::Recombined(Index index) const {
  for (size_t place = index.terms.size(); place-- > 1;) {
    // Divide makes a quotient and its remainder one after the other.
    const Term quotient = index.terms[place - 1];
    const Term remainder = index.terms[place];
    const Atom& atom = atoms_[remainder.atom];
    if (atom.kind != Atom::Kind::kRemainder || quotient.atom + 1 != remainder.atom) continue;
    if (quotient.factor != remainder.factor * atom.divisor) continue;
    index.terms.erase(index.terms.begin() + place - 1, index.terms.begin() + place + 1);
    return Recombined(index + atom.operand * remainder.factor);
  }
  return index;
}

Range IndexAlgebra::RangeOf(const Index& index) const {
  Range range{index.constant, index.constant};
  for (const auto& [atom, factor] : index.terms) {
    range.low += factor * (factor > 0 ? atoms_[atom].range.low : atoms_[atom].range.high);
    range.high += factor * (factor > 0 ? atoms_[atom].range.high : atoms_[atom].range.low);
  }
  return range;
}

bool IndexAlgebra::IsWithin(const Index& index, int64_t size) const {
  const Range range = RangeOf(index);
  return range.low >= 0 && range.high < size;
}

bool IndexAlgebra::Varies(const Index& index) const {
  return std::ranges::any_of(index.terms, [&](const Term& term) { return atoms_[term.atom].varies; });
}

std::optional<Index> IndexAlgebra::FirstOfRun(const Index& index) const {
  Index first = index;
  const auto lane = std::ranges::find_if(
      first.terms, [&](const Term& term) { return atoms_[term.atom].kind == Atom::Kind::kLane && term.factor == 1; });
  if (lane == first.terms.end()) return std::nullopt;
  first.terms.erase(lane);
  return Varies(first) ? std::nullopt : std::optional(first);
}

int64_t IndexAlgebra::Alignment(const Index& index, int64_t limit) {
  int64_t alignment = std::gcd(limit, index.constant);
  for (const Term& term : index.terms) alignment = std::gcd(alignment, term.factor);
  return alignment;
}

}  // namespace hlofarm::compiler
