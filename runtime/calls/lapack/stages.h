// An eigh and an svd in the three stages of LAPACK's own drivers: a reduction to a band, divide and conquer, and the
// product of the reduction's reflectors with the band's vectors. The last is much of the work, and the pool's threads
// can share it without ever meeting.
#pragma once

#include <algorithm>
#include <complex>
#include <vector>

#include "runtime/calls/lapack/api.h"
#include "runtime/calls/matrix_problem.h"
#include "runtime/cpu/pool.h"

namespace hlofarm::runtime {

// Its matrices are column-major. Each method returns whether it converged.
template <typename T>
class InStages {
 public:
  using Real = decltype(std::real(T()));

  // Whether the stages can take the problem, and gain on it. `a` is its matrix.
  static bool Suits(const Lapack& lapack, const MatrixProblem& problem, const T* a) {
    // The drivers start with a QR if a matrix is much taller than it is wide.
    const bool has_form = problem.routine == Routine::kEigh
                              ? problem.lower
                              : problem.left_vectors && problem.rows >= problem.columns &&
                                    2 * problem.rows <= 3 * problem.columns &&
                                    (!problem.full_vectors || problem.rows == problem.columns);
    if (!has_form || problem.columns <= kVectorsInSlice || lapack.set_threads == nullptr) return false;
    // They also scale a matrix whose squares might leave the range of its type.
    Real largest = 0;
    for (int64_t i = 0; i < problem.rows; ++i) {
      const T* const row = a + i * problem.columns;
      for (int64_t j = 0; j < (problem.routine == Routine::kEigh ? i : problem.columns); ++j)
        largest = std::max({largest, std::abs(std::real(row[j])), std::abs(std::imag(row[j]))});
      if (problem.routine == Routine::kEigh) largest = std::max(largest, std::abs(std::real(row[i])));
    }
    return largest > 1 / kMaxUnscaled && largest < kMaxUnscaled;
  }

  // `a` has m rows and n columns. `threads` of the pool may work on it.
  InStages(const Lapack& lapack, int m, int n, T* a, int threads)
      : lapack_(lapack), m_(m), n_(n), a_(a), threads_(threads) {}

  // Reads the lower triangle of `a`, and replaces it by the vectors.
  bool Eigh(Real* values) {
    std::vector<T> taus(n_);
    lapack_.sytrd('L', n_, a_, m_, values, beside_.data(), taus.data(), work_.data(), Length(work_));
    std::vector<Real> of_band(int64_t{n_} * n_);
    std::vector<Real> reals(of_band.size() + 4 * n_ + 1);
    if (lapack_.stedc('I', n_, values, beside_.data(), of_band.data(), n_, reals.data(), Length(reals),
                      integers_.data(), Length(integers_)) != 0) {
      return false;
    }
    reals = std::vector<Real>();
    const std::vector<T> reflectors(a_, a_ + of_band.size());
    std::ranges::copy(of_band, a_);
    Multiply(/*from_left=*/true, reflectors.data() + 1, n_ - 1, n_ - 1, taus.data(), a_ + 1, n_);
    return true;
  }

  // Destroys `a`. `u` has m rows and n columns, and `vh` n of each.
  bool Svd(Real* values, T* u, T* vh) {
    std::vector<T> left_taus(n_);
    std::vector<T> right_taus(n_);
    lapack_.gebrd(m_, n_, a_, m_, values, beside_.data(), left_taus.data(), right_taus.data(), work_.data(),
                  Length(work_));
    std::vector<Real> left(int64_t{m_} * n_);
    std::vector<Real> right(int64_t{n_} * n_);
    std::vector<Real> reals(3 * right.size() + 4 * n_);
    if (lapack_.bdsdc('U', 'I', n_, values, beside_.data(), left.data(), m_, right.data(), n_, nullptr, nullptr,
                      reals.data(), integers_.data()) != 0) {
      return false;
    }
    std::ranges::copy(left, u);
    std::ranges::copy(right, vh);
    Multiply(/*from_left=*/true, a_, m_, n_, left_taus.data(), u, m_);
    Multiply(/*from_left=*/false, a_ + m_, n_ - 1, n_ - 1, right_taus.data(), vh + n_, n_);
    return true;
  }

 private:
  static constexpr int kReflectorsInBlock = 64;
  static constexpr int kVectorsInSlice = 192;
  static constexpr Real kMaxUnscaled = 1e10;
  static constexpr char kAdjoint = std::is_same_v<T, Real> ? 'T' : 'C';

  template <typename Element>
  static int Length(const std::vector<Element>& array) {
    return static_cast<int>(array.size());
  }

  // Multiplies n vectors of `length` by the product of `count` reflectors. Both are columns if `from_left`, and
  // otherwise rows. `stride` is that of the vectors' matrix. ormqr would do the same, but may write to the reflectors.
  void Multiply(bool from_left, const T* reflectors, int length, int count, const T* taus, T* vectors, int stride) {
    const char storage = from_left ? 'C' : 'R';
    const auto blocks = static_cast<int>(CeilDiv(count, kReflectorsInBlock));
    std::vector<T> triangles(int64_t{blocks} * kReflectorsInBlock * kReflectorsInBlock);
    const auto triangle_at = [&](int first) { return triangles.data() + int64_t{first} * kReflectorsInBlock; };
    const auto block_at = [&](int first) { return reflectors + int64_t{first} * (m_ + 1); };
    ForEachInPool(blocks, [&](int block) {
      const int first = block * kReflectorsInBlock;
      lapack_.larft('F', storage, length - first, std::min(kReflectorsInBlock, count - first), block_at(first), m_,
                    taus + first, triangle_at(first), kReflectorsInBlock);
    });
    const auto slices = static_cast<int>(CeilDiv(n_, kVectorsInSlice));
    ForEachInPool(slices, [&](int slice) {
      const int64_t start = int64_t{n_} * slice / slices;
      const auto width = static_cast<int>(int64_t{n_} * (slice + 1) / slices - start);
      std::vector<T> work(int64_t{width} * kReflectorsInBlock);
      for (int first = (blocks - 1) * kReflectorsInBlock; first >= 0; first -= kReflectorsInBlock) {
        T* const part = vectors + (from_left ? start * stride + first : int64_t{first} * stride + start);
        lapack_.larfb(from_left ? 'L' : 'R', from_left ? 'N' : kAdjoint, 'F', storage,
                      from_left ? length - first : width, from_left ? width : length - first,
                      std::min(kReflectorsInBlock, count - first), block_at(first), m_, triangle_at(first),
                      kReflectorsInBlock, part, stride, work.data(), width);
      }
    });
  }

  void ForEachInPool(int count, absl::FunctionRef<void(int)> work) const {
    const int library_threads = PoolThreads();
    if (library_threads > 1) NoteOpenMpStep();
    lapack_.set_threads(threads_);
    ParallelFor(count, /*grain=*/1, [&](int64_t begin, int64_t end) {
      for (int64_t item = begin; item < end; ++item) work(static_cast<int>(item));
    });
    lapack_.set_threads(library_threads);
  }

  const Lapack& lapack_;
  const int m_;
  const int n_;
  T* const a_;
  const int threads_;
  std::vector<Real> beside_ = std::vector<Real>(n_);  // The band's second diagonal.
  std::vector<T> work_ = std::vector<T>(int64_t{m_ + n_} * kReflectorsInBlock);
  std::vector<int> integers_ = std::vector<int>(int64_t{8} * n_);
};

}  // namespace hlofarm::runtime
