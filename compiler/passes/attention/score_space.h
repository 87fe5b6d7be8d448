// Says which element of an array belongs to which score, whatever transposes and reshapes lie between them.
//
// The scores are numbered in the row-major order of the dot that makes them, and the features continue that numbering
// upwards. Each coordinate of an array is then written with digits of that one number.
#pragma once

#include <compare>
#include <optional>
#include <set>
#include <vector>

#include "compiler/ir/builder.h"

namespace hlofarm::compiler::attention {

// The part of a score's number that is `number / stride % size`.
struct Digit {
  int64_t stride = 1;
  int64_t size = 1;
  auto operator<=>(const Digit&) const = default;
};
// The most significant comes first, and none has size 1.
using Digits = std::vector<Digit>;

// A set of digits, with a bit for each power of two that they span. It does not depend on how they are split.
using Axes = uint64_t;
Axes AxesOf(Digit digit);
Axes AxesOf(const Digits& digits);
inline bool IsSubset(Axes part, Axes whole) { return (part & ~whole) == 0; }
int64_t SizeOf(const Digits& digits);
// Joins the neighbours that are parts of one larger digit.
Digits Merged(const Digits& digits);

// A place along one dimension: `start` plus the number that the merged digits spell.
struct Coordinate {
  Digits digits;
  int64_t start = 0;
  auto operator<=>(const Coordinate&) const = default;
};
using Layout = std::vector<Coordinate>;
Layout PickCoordinates(const Layout& layout, const Dims& dims);
Digits DigitsOf(const Layout& layout);
inline Axes AxesOf(const Layout& layout) { return AxesOf(DigitsOf(layout)); }
// Whether the layout reaches every element of an array of these dimensions.
bool IsWhole(const Layout& layout, const Dims& dims);

// An array, as it is read for each score.
struct View {
  Value value = kNoValue;
  Layout layout;
  auto operator<=>(const View&) const = default;
};

// Remembers where digits have been split, and keeps all those splits compatible. It is not thread-safe.
class ScoreSpace {
 public:
  // Adds a digit above all others.
  Digit Extend(int64_t size);
  // Spreads the digits over dimensions of these sizes. It fails if they do not divide that way.
  std::optional<Layout> Spread(const Digits& digits, const Dims& dims);
  std::optional<Layout> Reshape(const Layout& layout, const Dims& from, const Dims& to);
  // Fills the coordinates of `dims`, in an array of these sizes, with `digit`. Returns whether it fits them.
  bool Place(Digit digit, const Dims& dims, const Dims& sizes, Layout& layout);

  // Splits the digits wherever any digit has been split.
  Digits Atoms(const Digits& digits) const;
  // Lays an array out anew. It is summed along the digits that `to` lacks, and repeated along those that `from` lacks.
  Value Rearrange(Builder& builder, Value array, const Layout& from, const Layout& to) const;

 private:
  bool SplitAt(int64_t stride);

  std::set<int64_t> splits_{1};  // Each divides the next.
};

}  // namespace hlofarm::compiler::attention
