// Spreads f32 matmuls over the thread pool.
#include <algorithm>
#include <numeric>

#include "runtime/calls/onednn/onednn_calls.h"
#include "runtime/cpu/pool.h"

namespace hlofarm::runtime {
namespace {

// A thread does this many multiply-adds in about the time that it takes to wake one.
constexpr double kWorkWorthAThread = 1 << 17;
// With fewer rows than this, a matmul takes as long as reading its right-hand side does.
constexpr int64_t kMemoryBoundRows = 16;
constexpr int64_t kCacheLineFloats = 16;
// With this many matrices for each thread, the shares are even enough without cutting any matrix.
constexpr int64_t kMatricesPerThreadLeftWhole = 8;
// With a side this short, the library may add to its output term by term. Otherwise it sums from zero, and then adds.
constexpr int64_t kMaxThinSide = 4;
// For a vector times a matrix whose terms are contiguous, it keeps at least this many running sums.
constexpr size_t kMinVectorMatmulLanes = 4;

// The part of an output matrix that one sgemm call computes.
struct Tile {
  int64_t rows;
  int64_t columns;
};

// Cuts each matrix so that the threads get equal shares, and read as little of the operands as they can.
Tile ChooseTile(const Gemm& gemm, int64_t threads) {
  const int64_t matrices = Product(gemm.batch);
  const int64_t parts = matrices >= kMatricesPerThreadLeftWhole * threads ? 1 : threads / std::gcd(matrices, threads);
  Tile best{gemm.m, gemm.n};
  for (int64_t down = 1; down <= parts; ++down) {
    if (parts % down != 0) continue;
    const Tile tile{CeilDiv(gemm.m, down), std::min(gemm.n, RoundUp(CeilDiv(gemm.n, parts / down), kCacheLineFloats))};
    if (tile.rows + tile.columns < best.rows + best.columns) best = tile;
  }
  return best;
}

// Computes the tile that starts at `row` and `column` of one matrix. `parts` is the result of SplitSum.
absl::Status ComputeTile(const Gemm& gemm, const std::vector<Gemm>& parts, Tile tile, int64_t matrix, int64_t row,
                         int64_t column) {
  const auto at = [&](const GemmOperand& operand, int64_t i, int64_t j) {
    return reinterpret_cast<float*>(operand.Matrix(gemm.batch, matrix)) +
           (operand.transposed ? j * operand.leading + i : i * operand.leading + j);
  };
  const int64_t rows = std::min(tile.rows, gemm.m - row);
  const int64_t columns = std::min(tile.columns, gemm.n - column);
  const auto multiply = [&](const Gemm& part, float* to, bool accumulate = false) {
    return CallSgemm(part, rows, columns, at(part.lhs, row, 0), at(part.rhs, 0, column), to, accumulate);
  };
  float* const out = at(gemm.out, row, column);
  const bool sums_in_lanes = rows == 1 && !gemm.lhs.transposed && gemm.rhs.transposed;
  if (parts.size() <= (sums_in_lanes ? kMinVectorMatmulLanes : 1)) return multiply(gemm, out);
  // The library's own blocks are too long for the tolerance on some processors: 384 terms with AVX-512.
  HF_RETURN_IF_ERROR(multiply(parts[0], out));
  if (std::min(rows, columns) > kMaxThinSide) {
    for (const Gemm& part : std::span(parts).subspan(1)) HF_RETURN_IF_ERROR(multiply(part, out, true));
    return absl::OkStatus();
  }
  const auto partial = std::make_unique_for_overwrite<float[]>(rows * columns);
  for (Gemm part : std::span(parts).subspan(1)) {
    part.out.leading = columns;
    HF_RETURN_IF_ERROR(multiply(part, partial.get()));
    for (int64_t i = 0; i < rows; ++i) {
      for (int64_t j = 0; j < columns; ++j) out[i * gemm.out.leading + j] += partial[i * columns + j];
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Action> BindSgemm(const Gemm& gemm) {
  HF_RETURN_IF_ERROR(OpenOneDnn());
  const int64_t matrices = Product(gemm.batch);
  const double work = static_cast<double>(std::max(gemm.m, kMemoryBoundRows)) * gemm.n * gemm.k * matrices;
  const auto threads = static_cast<int64_t>(std::clamp<double>(work / kWorkWorthAThread, 1, PoolThreads()));
  const Tile tile = ChooseTile(gemm, threads);
  const int64_t across = CeilDiv(gemm.n, tile.columns);
  const int64_t per_matrix = across * CeilDiv(gemm.m, tile.rows);
  return [=, parts = SplitSum(gemm), tiles = matrices * per_matrix] {
    return TryEachInParallel(tiles, std::max<int64_t>(tiles / threads, 1), [&](int64_t i) {
      return ComputeTile(gemm, parts, tile, i / per_matrix, i % per_matrix / across * tile.rows,
                         i % across * tile.columns);
    });
  };
}

}  // namespace hlofarm::runtime
