#include "backends/llvm/cpu/streaming.h"

#include <algorithm>

#include "backends/llvm/cpu/matmul_operands.h"
#include "compiler/fusion/matrix_views.h"
#include "compiler/fusion/widenings.h"
#include "compiler/ir/contractions.h"

namespace hlofarm::backends {
namespace {

// A smaller operand stays in a near cache.
constexpr int64_t kMinBytes = 128 << 10;
constexpr int64_t kMinColumns = 32;
constexpr int64_t kMaxRows = 16;
// A packed panel of narrow elements would take only a part of each cache line.
constexpr int64_t kMaxRowsIfNarrow = 32;
// With more rows, transposing a panel costs less than reading and widening it again.
constexpr int64_t kMaxRowsIfTransposed = 4;
// Adding up the lanes would cost as much as a shorter sum.
constexpr int64_t kMinTermsIfTransposed = 128;
// A strip has about this many sums, which stay in the first level of the cache.
constexpr int64_t kSumsInStrip = 4096;
constexpr int64_t kMinStripColumns = 512;
constexpr int64_t kEnoughItems = 16;
// The sums of a part must cost little beside its terms.
constexpr int64_t kMinTermsInPart = 64;
constexpr int64_t kMinTermsForEachRow = 16;
// To keep its running sums short, a longer part would have to follow more runs at a time.
constexpr int64_t kMaxTermsInPart = 2048;

int64_t CountWideStrips(const StreamedDot& dot) {
  return CeilDiv(dot.n, std::max(kSumsInStrip / dot.m, kMinStripColumns));
}

int64_t CountParts(const StreamedDot& dot) {
  const int64_t most = dot.k / std::max(kMinTermsInPart, kMinTermsForEachRow * dot.m);
  int64_t parts = std::max<int64_t>(std::min(CeilDiv(kEnoughItems, dot.matrices * CountWideStrips(dot)), most), 1);
  parts = std::max(parts, CeilDiv(dot.k, kMaxTermsInPart));
  while (dot.k % parts != 0) --parts;
  return parts;
}

}  // namespace

bool StreamedDot::Streams() const {
  if (n < kMinColumns || matrices * k * n * bits < kMinBytes * compiler::kBitsInByte) return false;
  if (is_transposed) return m <= kMaxRowsIfTransposed && k >= kMinTermsIfTransposed;
  return m <= (bits < BitWidth(Type::kF32) ? kMaxRowsIfNarrow : kMaxRows);
}

// With more rows there is more arithmetic, which is worth narrower strips to occupy more threads.
int64_t StreamedDot::Strips() const {
  return std::max(CountWideStrips(*this), CeilDiv(std::clamp<int64_t>(m, 2, kEnoughItems), matrices));
}

std::optional<StreamedDot> FindStreamedDot(const Computation& computation, Value dot, Side side) {
  const Instruction& op = computation[dot];
  if (op.opcode != Opcode::kDot || !IsFloat(op.type())) return std::nullopt;
  const compiler::ViewedDot viewed = compiler::ViewOperands(computation, dot, dot);
  const compiler::DotLayout layout = *LayoutOf(computation, viewed);
  const bool is_right = side == Side::kRight;
  StreamedDot sizes{.matrices = Product(layout.batch),
                    .m = op.shape.dims.end()[-2],
                    .n = op.shape.dims.back(),
                    .k = computation.shape(op.operands[0]).dims.back(),
                    .bits = StoredBits(computation, is_right ? viewed.rhs : viewed.lhs),
                    .is_transposed = (is_right ? layout.rhs.column_stride : layout.lhs.row_stride) != 1};
  if (!is_right) std::swap(sizes.m, sizes.n);
  return sizes.Streams() ? std::optional(sizes) : std::nullopt;
}

Computation ShareTermsOfStreamedDots(const Computation& computation) {
  return RewriteDots(computation, [&](compiler::Builder& builder, const Instruction& op, Value original) {
    const std::optional<StreamedDot> dot = FindStreamedDot(computation, original, Side::kRight);
    const int64_t parts = dot && !dot->is_transposed ? CountParts(*dot) : 1;
    if (parts == 1) return builder.Add(op);
    const int64_t rank = op.shape.rank() - 2;
    const Dims batch(op.shape.dims.begin(), op.shape.dims.begin() + rank);
    const Value rows = builder.Reshape(op.operands[0], Join(batch, {dot->m, parts, dot->k / parts}));
    const Value lhs = builder.Transpose(rows, Join(Sequence(rank), {rank + 1, rank, rank + 2}));
    const Value rhs = builder.Reshape(op.operands[1], Join(batch, {parts, dot->k / parts, dot->n}));
    const Value sums = AddMatmul(builder, lhs, rhs, op.type(), compiler::Precision::kDefault);
    return builder.Reduce(Opcode::kAdd, sums, builder.ZeroFor(sums), {rank});
  });
}

}  // namespace hlofarm::backends
