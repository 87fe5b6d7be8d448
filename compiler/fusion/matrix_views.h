// Transposes, reshapes, slices and broadcasts around a dot cost nothing where strides can express them.
#pragma once

#include <functional>
#include <optional>

#include "compiler/ir/computation.h"

namespace hlofarm::compiler {

// The place of a batch of matrices in a buffer, counted in elements. One of the two strides is 1, and the other is at
// least the length of the contiguous side.
struct MatrixLayout {
  int64_t offset = 0;
  int64_t row_stride = 1;
  int64_t column_stride = 1;
  Dims batch_strides;
};

// The layouts of a dot's three arrays. `batch` may divide the dot's batch dimensions further.
struct DotLayout {
  Dims batch;
  MatrixLayout lhs;
  MatrixLayout rhs;
  MatrixLayout out;
};

// A canonical dot that reads `lhs` and `rhs` through chains of views, and whose result `out` is a chain of
// reshapes and transposes of it. A chain may be empty.
struct ViewedDot {
  Value dot = kNoValue;
  Value lhs = kNoValue;
  Value rhs = kNoValue;
  Value out = kNoValue;
};

inline constexpr int kMaxViewChain = 8;

inline bool IsStridedView(Opcode opcode) {
  return opcode == Opcode::kReshape || opcode == Opcode::kTranspose || opcode == Opcode::kSlice ||
         opcode == Opcode::kBroadcast;
}

// Returns nothing if strides cannot express the views.
std::optional<DotLayout> LayoutOf(const Computation& computation, const ViewedDot& viewed);

// Finds the longest chains of views before a dot that strides can express. A value that `is_stored` ends a chain.
ViewedDot ViewOperands(const Computation& computation, Value dot, Value out,
                       const std::function<bool(Value)>& is_stored = {});
// Finds the chains in an outlined body, where they run to their ends. Only views of the dot itself count as its `out`.
ViewedDot ViewsInBody(const Computation& body, Value dot);

// The place of an array in a buffer, counted in elements. The stride along a dimension of size 1 means nothing.
struct StridedLayout {
  int64_t offset = 0;
  Dims strides;
};

// Returns where a chain of views finds its elements in `source`, if one stride for each dimension can express that.
std::optional<StridedLayout> StridesOf(const Computation& computation, Value source, Value value);
// Returns the value at which a chain of views starts.
Value SourceOfViews(const Computation& computation, Value value);
// Whether a chain may pass through this op. Padding after the end of a flat array is a view for those who never read
// it. See shared_slices.h.
bool MayBeView(const Instruction& op);

// Describes a value as reshapes and broadcasts of `source`. Its element i is the source's element i / repeat % count.
struct BroadcastView {
  Value source = kNoValue;
  int64_t count = 1;
  int64_t repeat = 1;
};

BroadcastView ViewAsBroadcast(const Computation& computation, Value value);

}  // namespace hlofarm::compiler
