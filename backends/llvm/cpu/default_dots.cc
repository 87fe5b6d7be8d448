#include "backends/llvm/cpu/default_dots.h"

#include <algorithm>

#include "backends/library_backend.h"
#include "compiler/fusion/matrix_views.h"
#include "compiler/fusion/widenings.h"
#include "compiler/ir/contractions.h"
#include "compiler/ir/reductions.h"

namespace hlofarm::backends {
namespace {

// An operand with fewer elements stays in a near cache, however it is read.
constexpr int64_t kMinLargeOperand = 1 << 14;
// Copying an operand costs more than a library gains, unless each element takes part in more products than this.
constexpr int64_t kMaxUsesOfCopy = 64;
// Rows whose stride is a multiple of this fall into the same sets of a cache. The library does not pack them unless the
// left operand is tall, and suffers unless that is flat.
constexpr int64_t kConflictingStride = 1024;
constexpr int64_t kMinConflictingRows = 32;
constexpr int64_t kMaxConflictingRows = 512;
// Up to this many rows, streaming beats the library wherever the operand is.
constexpr int64_t kMaxRowsBoundByMemory = 4;
// The library's call costs about as much as a matrix whose sides are this long.
constexpr int64_t kMaxSmallSide = 64;
constexpr int64_t kManyMatrices = 64;
// A tile needs this many columns to fill its lanes.
constexpr int64_t kMinColumns = 16;

// Describes a dot as it stands in a computation that is not fused yet.
struct PlacedDot {
  PlacedDot(const Computation& computation, const Instruction& dot)
      : viewed(compiler::ViewOperands(computation, ValueOf(computation, dot), ValueOf(computation, dot))),
        layout(*LayoutOf(computation, viewed)),
        m(dot.shape.dims.end()[-2]),
        n(dot.shape.dims.back()),
        k(computation.shape(dot.operands[0]).dims.back()) {}

  compiler::ViewedDot viewed;
  compiler::DotLayout layout;
  int64_t m, n, k;
};

// Whether the value is a float that memory holds in fewer bits than its sums have.
bool IsNarrow(const Computation& computation, Value value) {
  const Type type = computation[value].type();
  return IsFloat(type) && StoredBits(computation, value) < BitWidth(compiler::AccumulatorOf(type));
}

// Whether a copy of an operand would be large, and used only a few times.
bool IsCostlyToCopy(const PlacedDot& dot, Side side) {
  const auto [lines, uses] = side == Side::kLeft ? std::pair(dot.m, dot.n) : std::pair(dot.n, dot.m);
  return lines * dot.k >= kMinLargeOperand && uses <= kMaxUsesOfCopy;
}

// Whether a library would need such a copy of a slice.
bool NeedsCostlyCopy(const Computation& computation, const PlacedDot& dot) {
  return (IsCostlyToCopy(dot, Side::kLeft) && FindConsecutiveSlice(computation, dot.viewed.lhs)) ||
         (IsCostlyToCopy(dot, Side::kRight) && FindConsecutiveSlice(computation, dot.viewed.rhs));
}

// Whether a library would need a wide copy of a large right operand.
bool HasNarrowRight(const Computation& computation, const PlacedDot& dot) {
  return dot.n >= kMinColumns && dot.k * dot.n >= kMinLargeOperand && IsNarrow(computation, dot.viewed.rhs);
}

bool HasConflictingRows(const PlacedDot& dot) {
  return dot.layout.rhs.column_stride == 1 && dot.layout.rhs.row_stride % kConflictingStride == 0 &&
         dot.n >= kMinColumns && dot.k * dot.n >= kMinLargeOperand && dot.m >= kMinConflictingRows &&
         dot.m <= kMaxConflictingRows;
}

bool HasManySmallMatrices(const PlacedDot& dot) {
  return Product(dot.layout.batch) >= kManyMatrices && std::max({dot.m, dot.n, dot.k}) <= kMaxSmallSide &&
         std::min(dot.m, dot.n) >= kMinColumns;
}

}  // namespace

std::optional<Side> FindWeights(const Computation& computation, Value dot) {
  if (!IsFloat(computation[dot].type())) return std::nullopt;
  const PlacedDot placed(computation, computation[dot]);
  const auto qualifies = [&](Side side, Value matrices) {
    if (const std::optional<StreamedDot> streamed = FindStreamedDot(computation, dot, side);
        streamed && streamed->m <= kMaxRowsBoundByMemory)
      return true;
    return IsCostlyToCopy(placed, side) && IsNarrow(computation, matrices);
  };
  const bool is_right = qualifies(Side::kRight, placed.viewed.rhs);
  if (qualifies(Side::kLeft, placed.viewed.lhs) && (!is_right || placed.m > placed.n)) return Side::kLeft;
  return is_right ? std::optional(Side::kRight) : std::nullopt;
}

bool SuitsLanesAlongSums(const Computation& computation) {
  return std::ranges::all_of(computation.instructions, [&](const Instruction& op) {
    if (!IsContraction(op.opcode)) return true;
    if (op.opcode != Opcode::kDot || !IsFloat(op.type())) return false;
    const PlacedDot dot(computation, op);
    if (FindStreamedDot(computation, dot.viewed.dot, dot.m == 1 ? Side::kRight : Side::kLeft)) return false;
    return std::min(dot.m, dot.n) == 1 && dot.k >= compiler::kMinRowLength && dot.layout.lhs.column_stride == 1 &&
           dot.layout.rhs.row_stride == 1;
  });
}

bool OutrunsLibrary(const Computation& computation) {
  return std::ranges::all_of(computation.instructions, [&](const Instruction& op) {
    if (!IsContraction(op.opcode)) return true;
    if (op.opcode != Opcode::kDot) return false;
    const PlacedDot dot(computation, op);
    return NeedsCostlyCopy(computation, dot) || FindWeights(computation, dot.viewed.dot) ||
           HasNarrowRight(computation, dot) || HasConflictingRows(dot) || HasManySmallMatrices(dot);
  });
}

}  // namespace hlofarm::backends
