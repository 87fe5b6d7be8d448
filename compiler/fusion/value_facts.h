// What fusion knows about each value before it forms any group.
#pragma once

#include <vector>

#include "compiler/ir/computation.h"

namespace hlofarm::compiler {

// Each of a GPU's threads may reduce its own row of up to this many elements.
inline constexpr int64_t kMaxTinyRow = 4;

// The facts about one value.
struct ValueFacts {
  int cloned_size = 0;  // The ops needed to compute it from scalars, iotas and broadcasts, or 0 if that is not cheap.
  // The ops needed to compute it from those and one array of a narrower type, or 0 likewise.
  int widened_size = 0;
  int64_t row_length = 0;  // The length of a row reduction that it is an element-wise function of.
  bool overwritten = false;
  // Whether it is a small read of a buffer that is updated in place. That is done on its own, so that it is over before
  // the update.
  bool reads_overwritten = false;
  // Whether it picks a few elements from a dot's large result. On its own, it lets that result's main reader overwrite
  // it.
  bool samples_dot = false;
  bool follows_tiny_rows = false;  // Whether it is the totals of tiny rows, or a function of those.
  bool is_repeated_transpose = false;
  bool is_gathered_at = false;  // Whether it holds the indices of a gather.
  // Whether only slices read it, which together are no larger than it, or else only an element-wise op that is read so.
  bool is_read_in_parts = false;
  bool is_compared = false;          // Whether a comparison of floats is an element-wise function of it.
  Value first_equal_pad = kNoValue;  // For a pad, the first that moves its elements to the same places.
  Value dot = kNoValue;              // The dot that writes it.
};

// Returns the facts of each value, in linear time.
std::vector<ValueFacts> SurveyValues(const Computation& computation);

// Returns the number of elements in each of the instruction's results.
inline int64_t CountOf(const Computation& computation, Value value) {
  const std::span<const Shape> shapes = computation[value].shapes();
  return shapes.empty() ? 0 : shapes[0].Count();
}

// Whether the op reduces a last dimension that is too short to be a row.
bool ReducesShortRows(const Computation& computation, const Instruction& reduce);
// Whether the op joins a few columns.
bool Interleaves(const Instruction& op);
bool GathersRows(const Instruction& op);
// Whether the op repeats a much smaller array. It is a broadcast, or a gather of whole vectors.
bool Expands(const Computation& computation, const Instruction& op);

}  // namespace hlofarm::compiler
