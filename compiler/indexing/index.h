// Positions in arrays, kept as sums of terms with known ranges. That lets most divisions vanish, and shows which
// accesses are contiguous across the lanes of a vector, which are the same for all lanes, and how they are aligned.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "base/shape.h"

namespace llvm {
class Value;
}

namespace hlofarm {

struct Term {
  int atom = 0;
  int64_t factor = 0;
  HF_FIELDS(Term, atom, factor);
};

struct Index {
  Index(int64_t value = 0) : constant(value) {}  // NOLINT(google-explicit-constructor): a number is an index.

  int64_t constant;
  absl::InlinedVector<Term, 4> terms;  // By atom; no factor is 0.
  HF_FIELDS(Index, constant, terms);
};
using Coordinates = std::vector<Index>;

Index operator+(const Index& a, const Index& b);
Index operator*(Index index, int64_t factor);
inline Index operator-(const Index& a, const Index& b) { return a + b * -1; }

// Both ends included.
struct Range {
  int64_t low = 0;
  int64_t high = 0;
};

struct Atom {
  enum class Kind : uint8_t { kValue, kLane, kQuotient, kRemainder, kAssumed };
  Kind kind = Kind::kValue;
  Range range;
  bool varies = false;  // From lane to lane.
  llvm::Value* value = nullptr;
  Index operand;  // Never negative, where it is divided.
  int64_t divisor = 1;
};

class IndexAlgebra {
 public:
  // A value computed at run time, which always lies in `range`.
  Index Variable(llvm::Value* value, Range range, bool varies = false);
  Index Lane(int lanes);
  // Equal to `index`, but taken to lie in [0, size). Whatever is computed where it does not must be discarded.
  Index Assume(const Index& index, int64_t size);

  struct Division {
    Index quotient;  // Rounded down.
    Index remainder;
  };
  Division Divide(const Index& index, int64_t divisor);
  Coordinates Unflatten(Index flat, const Dims& sizes);
  static Index Flatten(const Coordinates& coordinates, const Dims& sizes);

  // The same index with no assumptions, so that its range is true of every lane.
  Index Unassumed(const Index& index) const;
  Range RangeOf(const Index& index) const;
  bool IsWithin(const Index& index, int64_t size) const;
  bool Varies(const Index& index) const;
  // For an index without assumptions: that of lane 0, if each further lane has the next.
  std::optional<Index> FirstOfRun(const Index& index) const;
  // The largest power of two, up to `limit`, that always divides the index.
  static int64_t Alignment(const Index& index, int64_t limit);

  const Atom& atom(int number) const { return atoms_[number]; }

 private:
  Index Intern(Atom atom);
  Index Recombined(Index index) const;
  std::optional<Division> DivideInSteps(const Index& index, int64_t divisor);

  std::vector<Atom> atoms_;
  absl::flat_hash_map<std::string, int> numbers_;
};

}  // namespace hlofarm
