#include "runtime/calls/gemm_calls.h"

#include <algorithm>

namespace hlofarm::runtime {
namespace {

// Library kernels put the batch in a dimension of the grid, which has this limit.
constexpr int64_t kMaxMatricesInACall = 65535;
// Strided calls have the widest choice of kernels, which is worth a few more launches.
constexpr int64_t kMaxCallsPreferredToPointers = 4;

void MoveLargestBatchDimensionLast(Gemm& gemm) {
  const auto largest = std::ranges::max_element(gemm.batch) - gemm.batch.begin();
  std::swap(gemm.batch[largest], gemm.batch.back());
  for (GemmOperand* operand : gemm.operands())
    std::swap(operand->batch_strides[largest], operand->batch_strides.back());
}

}  // namespace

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
    MoveLargestBatchDimensionLast(gemm);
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

}  // namespace hlofarm::runtime
