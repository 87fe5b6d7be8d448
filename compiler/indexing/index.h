// Positions in arrays, kept as sums of terms with known ranges. That lets most divisions vanish, and shows which
// accesses are contiguous across the lanes of a vector, which are the same for all lanes, and how they are aligned.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "base/shape.h"

namespace hlofarm::compiler {

// An atom, named by its number in an IndexAlgebra, times a factor.
struct Term {
  int atom = 0;
  int64_t factor = 0;
  HF_FIELDS(Term, atom, factor);
};

// A position, as a constant plus a sum of terms.
struct Index {
  Index(int64_t value = 0) : constant(value) {}  // NOLINT(google-explicit-constructor): a number is an index.

  int64_t constant;
  absl::InlinedVector<Term, 4> terms;  // They are sorted by atom, and no factor is 0.
  HF_FIELDS(Index, constant, terms);
};
using Coordinates = std::vector<Index>;

Index operator+(const Index& a, const Index& b);
Index operator*(Index index, int64_t factor);
inline Index operator-(const Index& a, const Index& b) { return a + b * -1; }
// Returns the sum of each coordinate times its stride.
Index Offset(const Coordinates& coordinates, const Dims& strides);

// An interval that includes both ends.
struct Range {
  int64_t low = 0;
  int64_t high = 0;
};

// A quantity that is not a sum: a run-time value, the lane's number, or a function of another index.
struct Atom {
  enum class Kind : uint8_t { kValue, kLane, kQuotient, kRemainder, kAssumed };
  Kind kind = Kind::kValue;
  Range range;
  bool varies = false;     // Whether it differs from lane to lane.
  void* handle = nullptr;  // The emitter's own name for a run-time value.
  Index operand;           // If it is divided, it is never negative.
  int64_t divisor = 1;
};

// Owns the atoms of one kernel's indices, and simplifies arithmetic on them. It is not thread-safe.
class IndexAlgebra {
 public:
  // Returns an index for a run-time value that always lies in `range`. The handle is only compared.
  Index Variable(void* handle, Range range, bool varies = false) {
    return Intern({Atom::Kind::kValue, range, varies, handle});
  }
  Index Lane(int lanes) { return Intern({Atom::Kind::kLane, {0, lanes - 1}, true}); }
  // Returns an equal index that is assumed to lie in [0, size). The caller must discard whatever is computed where the
  // assumption is false.
  Index Assume(const Index& index, int64_t size);

  struct Division {
    Index quotient;  // It is rounded down.
    Index remainder;
  };
  Division Divide(const Index& index, int64_t divisor);
  Coordinates Unflatten(Index flat, const Dims& sizes);
  static Index Flatten(const Coordinates& at, const Dims& sizes) { return Offset(at, Strides(sizes)); }

  // Returns the same index without assumptions, so that its range holds for every lane.
  Index Unassumed(const Index& index) const;
  Range RangeOf(const Index& index) const;
  bool IsWithin(const Index& index, int64_t size) const;
  bool Varies(const Index& index) const;
  // If an index without assumptions is consecutive across the lanes, returns that of lane 0.
  std::optional<Index> FirstOfRun(const Index& index) const;
  // Returns the largest power of two, up to `limit`, that always divides the index.
  static int64_t Alignment(const Index& index, int64_t limit);

  const Atom& atom(int number) const { return atoms_[number]; }

 private:
  Index Intern(Atom atom);
  Index Recombined(Index index) const;
  std::optional<Division> DivideInSteps(const Index& index, int64_t divisor);

  std::vector<Atom> atoms_;
  absl::flat_hash_map<std::string, int> numbers_;
};

}  // namespace hlofarm::compiler
