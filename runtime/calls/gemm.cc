#include "runtime/calls/gemm.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <cmath>
#include <cstring>
#include <utility>

#include "absl/strings/str_join.h"
#include "base/summation.h"
#include "runtime/cpu/pool.h"

namespace hlofarm::runtime {
namespace {

// Library kernels put the batch in a dimension of the grid, which has this limit.
constexpr int64_t kMaxMatricesInACall = 65535;
// Strided calls have the widest choice of kernels, which is worth a few more launches.
constexpr int64_t kMaxCallsPreferredToPointers = 4;
constexpr int64_t kElementsWorthAThread = 1 << 16;

// One side of a matrix. The stride of a side of length 1 means nothing.
struct Side {
  int64_t length;
  int64_t stride;
};

// Returns the leading dimension, if `inner` is contiguous and its runs do not overlap.
std::optional<int64_t> Leading(Side outer, Side inner) {
  if (inner.length > 1 && inner.stride != 1) return std::nullopt;
  if (outer.length == 1) return inner.length;
  return outer.stride >= inner.length ? std::optional(outer.stride) : std::nullopt;
}

absl::StatusOr<GemmOperand> MakeOperand(const Matrices& matrices, const CallSite* site, int64_t rows, int64_t columns) {
  const Side down{rows, matrices.row_stride};
  const Side across{columns, matrices.column_stride};
  const std::optional<int64_t> by_rows = Leading(down, across);
  const std::optional<int64_t> leading = by_rows ? by_rows : Leading(across, down);
  if (!leading) {
    return Invalid("a ", rows, " by ", columns, " matrix has the strides ", down.stride, " and ", across.stride,
                   ", which no library takes");
  }
  return GemmOperand{.data = site != nullptr ? site->At(matrices.place) : nullptr,
                     .type = matrices.type,
                     .transposed = !by_rows,
                     .leading = *leading,
                     .batch_strides = matrices.batch_strides};
}

Matrices Transposed(Matrices matrices) {
  std::swap(matrices.row_stride, matrices.column_stride);
  return matrices;
}

// Drops batch dimensions of size 1, and merges those that continue each other in all three operands.
void MergeBatch(Gemm& gemm) {
  Dims order = Sequence(std::ssize(gemm.batch));
  std::ranges::sort(order, std::greater(), [&](int64_t dim) { return gemm.out.batch_strides[dim]; });
  Dims sizes;
  Dims innermost;  // For each merged dimension, the original one that gives its strides.
  for (const int64_t dim : order) {
    const int64_t size = gemm.batch[dim];
    if (size == 1) continue;
    const auto continues = [&](const GemmOperand* operand) {
      return operand->batch_strides[innermost.back()] == size * operand->batch_strides[dim];
    };
    if (!sizes.empty() && std::ranges::all_of(gemm.operands(), continues)) {
      sizes.back() *= size;
      innermost.back() = dim;
    } else {
      sizes.push_back(size);
      innermost.push_back(dim);
    }
  }
  gemm.batch = sizes;
  for (GemmOperand* operand : gemm.operands()) operand->batch_strides = Pick(operand->batch_strides, innermost);
}

// A Word is an f32, or a bf16, which is the upper half of one. The loop has no branch, so that it is vectorized.
template <typename Word>
bool HasExtreme(const std::byte* numbers, int64_t count) {
  constexpr auto kMin = std::bit_cast<int32_t>(0x1p-50F);
  constexpr auto kMax = std::bit_cast<int32_t>(0x1p50F);
  constexpr auto kInfinity = std::bit_cast<int32_t>(INFINITY);
  int found = 0;
  for (int64_t i = 0; i < count; ++i) {
    Word word;
    std::memcpy(&word, numbers + i * sizeof(word), sizeof(word));
    const auto magnitude = static_cast<int32_t>(uint32_t{word} << (32 - 8 * sizeof(word)) & INT32_MAX);
    found |= static_cast<int>(magnitude > 0 && magnitude < kMin) |
             static_cast<int>(magnitude > kMax && magnitude < kInfinity);
  }
  return found != 0;
}

bool HasExtreme(const GemmOperand& operand, const Dims& batch, int64_t rows, int64_t columns) {
  if (operand.transposed) std::swap(rows, columns);
  const auto scan = operand.type == Type::kF32 ? HasExtreme<uint32_t> : HasExtreme<uint16_t>;
  const int64_t row_bytes = operand.leading * ByteWidth(operand.type);
  std::atomic<bool> found = false;
  ParallelFor(Product(batch) * rows, kElementsWorthAThread / (columns + 1) + 1, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end && !found; ++row) {
      if (scan(operand.Matrix(batch, row / rows) + row % rows * row_bytes, columns)) found = true;
    }
  });
  return found;
}

}  // namespace

std::byte* GemmOperand::Matrix(const Dims& batch, int64_t position) const {
  int64_t offset = 0;
  for (size_t dim = batch.size(); dim-- > 0; position /= batch[dim])
    offset += position % batch[dim] * batch_strides[dim];
  return data + offset * ByteWidth(type);
}

std::string Gemm::ToString() const {
  return Cat(Name(lhs.type), " matmul with m=", m, " n=", n, " k=", k, " batch=[", absl::StrJoin(batch, ","), "]");
}

std::vector<Gemm> SplitSum(const Gemm& gemm) {
  // The compiler splits very long sums, but an artifact may hold any length, so the number of parts is bounded.
  const int64_t length = CeilDiv(gemm.k, kMaxRunningSum * kMaxRunningSum) * kMaxRunningSum;
  if (gemm.k <= length) return {gemm};
  std::vector<Gemm> parts;
  for (int64_t first = 0; first < gemm.k; first += length) {
    Gemm& part = parts.emplace_back(gemm);
    part.k = std::min(length, gemm.k - first);
    part.lhs.data += first * (gemm.lhs.transposed ? gemm.lhs.leading : 1) * ByteWidth(gemm.lhs.type);
    part.rhs.data += first * (gemm.rhs.transposed ? 1 : gemm.rhs.leading) * ByteWidth(gemm.rhs.type);
  }
  return parts;
}

absl::StatusOr<Gemm> MakeGemm(const MatmulAttributes& matmul, const CallSite* site) {
  if (matmul.k == 0) return Invalid("a matmul that contracts nothing cannot be a library call");
  Gemm gemm{.m = matmul.m, .n = matmul.n, .k = matmul.k, .batch = matmul.batch};
  HF_ASSIGN_OR_RETURN(gemm.out, MakeOperand(matmul.out, site, gemm.m, gemm.n));
  if (!matmul.epilogue.empty() && (gemm.out.transposed || gemm.out.leading != gemm.n || Product(gemm.batch) != 1)) {
    return Invalid("a matmul with an epilogue must give one dense row-major matrix");
  }
  // The transpose of a product is the product of the transposes, in the other order.
  const bool swaps = std::exchange(gemm.out.transposed, false);
  if (swaps) std::swap(gemm.m, gemm.n);
  HF_ASSIGN_OR_RETURN(gemm.lhs, MakeOperand(swaps ? Transposed(matmul.rhs) : matmul.lhs, site, gemm.m, gemm.k));
  HF_ASSIGN_OR_RETURN(gemm.rhs, MakeOperand(swaps ? Transposed(matmul.lhs) : matmul.rhs, site, gemm.k, gemm.n));
  MergeBatch(gemm);
  return gemm;
}

std::vector<Batching> BatchingsToTry(const Gemm& gemm) {
  if (gemm.batch.empty()) return {Batching::kOneByOne};
  if (Product(gemm.batch) / std::ranges::max(gemm.batch) <= kMaxCallsPreferredToPointers) {
    return {Batching::kStrided, Batching::kPointerArrays, Batching::kOneByOne};
  }
  return {Batching::kPointerArrays, Batching::kStrided, Batching::kOneByOne};
}

std::vector<GemmCall> SplitIntoCalls(Gemm gemm, Batching batching) {
  const int64_t total = Product(gemm.batch);
  int64_t period = batching == Batching::kPointerArrays ? total : 1;  // No call crosses a multiple of this.
  if (batching == Batching::kStrided && !gemm.batch.empty()) {
    const auto largest = std::ranges::max_element(gemm.batch) - gemm.batch.begin();
    std::swap(gemm.batch[largest], gemm.batch.back());
    for (GemmOperand* each : gemm.operands()) std::swap(each->batch_strides[largest], each->batch_strides.back());
    period = gemm.batch.back();
  }
  std::vector<GemmCall> calls;
  for (int64_t first = 0; first < total; first += calls.back().count) {
    const int64_t count = std::min(period - first % period, kMaxMatricesInACall);
    const auto list = [&](const GemmOperand& operand) {
      MatrixList matrices{{operand.Matrix(gemm.batch, first)}};
      if (batching == Batching::kPointerArrays) {
        for (int64_t i = 1; i < count; ++i) matrices.starts.push_back(operand.Matrix(gemm.batch, first + i));
      } else if (count > 1) {
        matrices.stride = operand.batch_strides.back();
      }
      return matrices;
    };
    calls.push_back({count, list(gemm.lhs), list(gemm.rhs), list(gemm.out)});
  }
  return calls;
}

bool MayUnderflow(const float* numbers, int64_t count) {
  return HasExtreme<uint32_t>(reinterpret_cast<const std::byte*>(numbers), count);
}

bool MayUnderflow(const Gemm& gemm) {
  return HasExtreme(gemm.lhs, gemm.batch, gemm.m, gemm.k) || HasExtreme(gemm.rhs, gemm.batch, gemm.k, gemm.n);
}

}  // namespace hlofarm::runtime
