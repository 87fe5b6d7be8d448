#include "runtime/calls/underflow.h"

#include <atomic>
#include <bit>
#include <cmath>
#include <cstring>

#include "runtime/cpu/pool.h"

namespace hlofarm::runtime {
namespace {

constexpr int64_t kElementsWorthAThread = 1 << 16;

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

bool MayUnderflow(const float* numbers, int64_t count) {
  return HasExtreme<uint32_t>(reinterpret_cast<const std::byte*>(numbers), count);
}

bool MayUnderflow(const Gemm& gemm) {
  return HasExtreme(gemm.lhs, gemm.batch, gemm.m, gemm.k) || HasExtreme(gemm.rhs, gemm.batch, gemm.k, gemm.n);
}

}  // namespace hlofarm::runtime
