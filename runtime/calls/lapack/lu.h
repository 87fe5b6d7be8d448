// The LU factorization of a row-major matrix, by LAPACK and BLAS.
#pragma once

#include <algorithm>
#include <cmath>
#include <complex>

#include "runtime/calls/lapack/api.h"
#include "runtime/calls/lapack/transpose.h"

namespace hlofarm::runtime {

inline constexpr int kLuPanelColumns = 32;

inline int64_t LuPanelElements(int64_t rows, int64_t columns) {
  return rows * std::min<int64_t>({rows, columns, kLuPanelColumns});
}

// OpenBLAS's getrf multiplies by a pivot's inverse. That overflows for a denormal, and its product with NaN may be 0.
template <typename T>
bool HasOrdinaryPivots(const T* panel, int64_t rows, int64_t columns) {
  for (int64_t k = 0; k < columns; ++k) {
    const auto size = std::abs(panel[k * rows + k]);
    if (size != 0 && !std::isnormal(size)) return false;
  }
  return true;
}

// Does what getrf does, for a panel with no more columns than rows.
template <typename T>
void FactorByDividing(T* panel, int64_t rows, int64_t columns, int* swaps) {
  const auto size = [](T x) { return std::abs(std::real(x)) + std::abs(std::imag(x)); };
  for (int64_t k = 0; k < columns; ++k) {
    T* const factors = panel + k * rows;
    const int64_t pivot = std::ranges::max_element(factors + k, factors + rows, {}, size) - factors;
    swaps[k] = static_cast<int>(pivot) + 1;
    for (int64_t j = 0; j < columns; ++j) std::swap(panel[j * rows + k], panel[j * rows + pivot]);
    for (int64_t i = k + 1; i < rows && factors[k] != T(0); ++i) factors[i] /= factors[k];
    for (int64_t j = k + 1; j < columns; ++j) {
      for (int64_t i = k + 1; i < rows; ++i) panel[j * rows + i] -= factors[i] * panel[j * rows + k];
    }
  }
}

// Factors an m by n matrix in place, and counts its swaps from 0. Only a panel is transposed for getrf. The rest is
// updated where it lies, so that a swap moves two contiguous rows.
template <typename T>
class RowMajorLu {
 public:
  // `panel` is room for LuPanelElements.
  RowMajorLu(const Lapack& lapack, int m, int n, T* a, int* swaps, T* panel)
      : lapack_(lapack), m_(m), n_(n), a_(a), swaps_(swaps), panel_(panel) {}

  void Factor() {
    FactorColumns(0, std::min(m_, n_));
    UpdateColumns(0, std::min(m_, n_), n_);
  }

 private:
  void FactorColumns(int first, int last) {
    if (last - first > kLuPanelColumns) {
      const int middle = first + static_cast<int>(RoundUp((last - first) / 2, kLuPanelColumns));
      FactorColumns(first, middle);
      UpdateColumns(first, middle, last);
      return FactorColumns(middle, last);
    }
    const int rows = m_ - first;
    Transpose(Factors(first, first), n_, rows, last - first, panel_, rows);
    // A singular matrix has factors too.
    lapack_.getrf(rows, last - first, panel_, rows, swaps_ + first);
    if (!HasOrdinaryPivots(panel_, rows, last - first)) {
      Transpose(Factors(first, first), n_, rows, last - first, panel_, rows);
      FactorByDividing(panel_, rows, last - first, swaps_ + first);
    }
    for (int i = first; i < last; ++i) {
      swaps_[i] += first - 1;
      if (swaps_[i] != i) std::swap_ranges(Factors(i, 0), Factors(i + 1, 0), Factors(swaps_[i], 0));
    }
    Transpose(panel_, rows, last - first, rows, Factors(first, first), n_);
  }

  // Applies the factors in the columns from `first` up to `middle` to those from there up to `last`.
  void UpdateColumns(int first, int middle, int last) {
    if (middle == last) return;
    T* const upper = Factors(first, middle);
    lapack_.trsm('R', 'U', 'N', 'U', last - middle, middle - first, T(1), Factors(first, first), n_, upper, n_);
    if (middle == m_) return;
    lapack_.gemm('N', 'N', last - middle, m_ - middle, middle - first, T(-1), upper, n_, Factors(middle, first), n_,
                 T(1), Factors(middle, middle), n_);
  }

  T* Factors(int64_t row, int64_t column) const { return a_ + row * n_ + column; }

  const Lapack& lapack_;
  const int m_;
  const int n_;
  T* const a_;
  int* const swaps_;
  T* const panel_;
};

}  // namespace hlofarm::runtime
