#include "runtime/calls/onednn/sgemm.h"

#include <algorithm>
#include <numeric>

#include "runtime/cpu/pool.h"

namespace hlofarm::runtime {
namespace {

// A thread does this many multiply-adds in about the time that it takes to wake one.
constexpr double kWorkWorthAThread = 1 << 18;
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

// An action that computes the tiles of a matmul in parallel.
class TiledSgemm {
 public:
  explicit TiledSgemm(Gemm gemm) : gemm_(std::move(gemm)), parts_(SplitSum(gemm_)) {
    const int64_t matrices = Product(gemm_.batch);
    const double work = static_cast<double>(std::max(gemm_.m, kMemoryBoundRows)) * gemm_.n * gemm_.k * matrices;
    const auto threads = static_cast<int64_t>(std::clamp<double>(work / kWorkWorthAThread, 1, PoolThreads()));
    tile_ = ChooseTile(gemm_, threads);
    tiles_across_ = CeilDiv(gemm_.n, tile_.columns);
    tiles_per_matrix_ = tiles_across_ * CeilDiv(gemm_.m, tile_.rows);
    tiles_ = matrices * tiles_per_matrix_;
    grain_ = std::max<int64_t>(tiles_ / threads, 1);
  }

  absl::Status operator()() const {
    return TryEachInParallel(tiles_, grain_, [this](int64_t tile) { return Compute(tile); });
  }

 private:
  absl::Status Compute(int64_t tile) const {
    const int64_t row = tile % tiles_per_matrix_ / tiles_across_ * tile_.rows;
    const int64_t column = tile % tiles_across_ * tile_.columns;
    const auto at = [&](const GemmOperand& operand, int64_t i, int64_t j) {
      return reinterpret_cast<float*>(operand.Matrix(gemm_.batch, tile / tiles_per_matrix_)) +
             (operand.transposed ? j * operand.leading + i : i * operand.leading + j);
    };
    const int64_t rows = std::min(tile_.rows, gemm_.m - row);
    const int64_t columns = std::min(tile_.columns, gemm_.n - column);
    const auto multiply = [&](const Gemm& part, float* to, bool accumulate = false) {
      return CallSgemm(part, rows, columns, at(part.lhs, row, 0), at(part.rhs, 0, column), to, accumulate);
    };
    float* const out = at(gemm_.out, row, column);
    const bool sums_in_lanes = rows == 1 && !gemm_.lhs.transposed && gemm_.rhs.transposed;
    if (parts_.size() <= (sums_in_lanes ? kMinVectorMatmulLanes : 1)) return multiply(gemm_, out);
    // The library's own blocks are too long for the tolerance on some processors: 384 terms with AVX-512.
    HF_RETURN_IF_ERROR(multiply(parts_[0], out));
    if (std::min(rows, columns) > kMaxThinSide) {
      for (const Gemm& part : std::span(parts_).subspan(1)) HF_RETURN_IF_ERROR(multiply(part, out, true));
      return absl::OkStatus();
    }
    const auto partial = std::make_unique_for_overwrite<float[]>(rows * columns);
    for (Gemm part : std::span(parts_).subspan(1)) {
      part.out.leading = columns;
      HF_RETURN_IF_ERROR(multiply(part, partial.get()));
      for (int64_t i = 0; i < rows; ++i) {
        for (int64_t j = 0; j < columns; ++j) out[i * gemm_.out.leading + j] += partial[i * columns + j];
      }
    }
    return absl::OkStatus();
  }

  Gemm gemm_;
  std::vector<Gemm> parts_;
  Tile tile_;
  int64_t tiles_across_;
  int64_t tiles_per_matrix_;
  int64_t tiles_;
  int64_t grain_;
};

}  // namespace

absl::StatusOr<Action> BindSgemm(Gemm gemm) {
  HF_RETURN_IF_ERROR(OpenOneDnn());
  return TiledSgemm(std::move(gemm));
}

}  // namespace hlofarm::runtime
