#include "runtime/calls/gemm.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "base/summation.h"

namespace hlofarm {
namespace {

// One side of a matrix. The stride of a side of length 1 means nothing.
struct Side {
  int64_t length;
  int64_t stride;
};

// The leading dimension, if `inner` is contiguous and its runs do not overlap.
std::optional<int64_t> Leading(Side outer, Side inner) {
  if (inner.length > 1 && inner.stride != 1) return std::nullopt;
  if (outer.length == 1) return inner.length;
  return outer.stride >= inner.length ? std::optional(outer.stride) : std::nullopt;
}

absl::StatusOr<GemmOperand> MakeOperand(const Matrices& matrices, std::byte* data, int64_t rows, int64_t columns) {
  const Side down{rows, matrices.row_stride};
  const Side across{columns, matrices.column_stride};
  const std::optional<int64_t> by_rows = Leading(down, across);
  const std::optional<int64_t> leading = by_rows ? by_rows : Leading(across, down);
  if (!leading) {
    return Invalid("a ", rows, " by ", columns, " matrix has the strides ", down.stride, " and ", across.stride,
                   ", which no library takes");
  }
  return GemmOperand{data, matrices.type, !by_rows, *leading, matrices.batch_strides};
}

Matrices Transposed(Matrices matrices) {
  std::swap(matrices.row_stride, matrices.column_stride);
  return matrices;
}

void MergeBatch(Gemm& gemm) {
  Dims order = Sequence(std::ssize(gemm.batch));
  std::ranges::sort(order, std::greater(), [&](int64_t dim) { return gemm.out.batch_strides[dim]; });
  Dims sizes;
  Dims innermost;  // For each merged dimension, the old one that gives its strides.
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

}  // namespace

std::byte* GemmOperand::Matrix(const Dims& batch, int64_t position) const {
  int64_t offset = 0;
  for (size_t dim = batch.size(); dim-- > 0; position /= batch[dim])
    offset += position % batch[dim] * batch_strides[dim];
  return data + offset * ByteWidth(type);
}

bool Gemm::IsDense() const {
  return lhs.leading == (lhs.transposed ? m : k) && rhs.leading == (rhs.transposed ? k : n) && out.leading == n;
}

std::string Gemm::ToString() const {
  return Cat(Name(lhs.type), " matrix product with m=", m, " n=", n, " k=", k, " batch=[", absl::StrJoin(batch, ","),
             "]");
}

std::vector<Gemm> SplitSum(const Gemm& gemm) {
  // The compiler has split longer sums, but an artifact may hold any. Its parts must stay few.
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

absl::StatusOr<Gemm> MakeGemm(const MatmulStep& step, const CallAddresses& at) {
  if (step.k == 0) return Invalid("a matrix product that contracts nothing cannot be a library call");
  Gemm gemm{step.m, step.n, step.k, step.batch};
  HF_ASSIGN_OR_RETURN(gemm.out, MakeOperand(step.out, at.out, gemm.m, gemm.n));
  if (!step.tail.empty() && (gemm.out.transposed || gemm.out.leading != gemm.n || Product(gemm.batch) != 1)) {
    return Invalid("a matrix product with further ops must give one dense row-major matrix");
  }
  if (gemm.out.transposed) {
    // The transpose of a product is the product of the transposes, in the other order.
    std::swap(gemm.m, gemm.n);
    gemm.out.transposed = false;
    HF_ASSIGN_OR_RETURN(gemm.lhs, MakeOperand(Transposed(step.rhs), at.rhs, gemm.m, gemm.k));
    HF_ASSIGN_OR_RETURN(gemm.rhs, MakeOperand(Transposed(step.lhs), at.lhs, gemm.k, gemm.n));
  } else {
    HF_ASSIGN_OR_RETURN(gemm.lhs, MakeOperand(step.lhs, at.lhs, gemm.m, gemm.k));
    HF_ASSIGN_OR_RETURN(gemm.rhs, MakeOperand(step.rhs, at.rhs, gemm.k, gemm.n));
  }
  MergeBatch(gemm);
  return gemm;
}

}  // namespace hlofarm
