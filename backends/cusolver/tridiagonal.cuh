// The kernels around cuSOLVER's reduction to tridiagonal form. Each has a thread for each element of the operand.
//
// The library squares elements as they are, so each matrix is divided by a power of two near its largest. It is
// quicker on a lower triangle, which an upper one becomes if its rows and columns are reversed.
#pragma once

#include "backends/cusolver/copies.cuh"

namespace hlofarm::kernels {

// A thread's element in a batch of row-major matrices, with the row and the column that it has for the library.
template <typename NumberType, s64 kBatch, s64 kRows, bool kLower>
struct Triangles {
  using Number = NumberType;
  using Real = runtime::small::RealOf<Number>;
  static constexpr int kMantissaBits = sizeof(Real) == sizeof(float) ? 23 : 52;
  using Bits = typename runtime::small::Format<Real>::Bits;

  __device__ static s64 Reversed(s64 index, s64 count) { return kLower ? index : count - 1 - index; }
  __device__ bool Exists() const { return matrix < kBatch; }
  __device__ s64 InLibrary() const { return (matrix * kRows + column) * kRows + row; }
  // Returns the element's place in an array with an entry for each element of a diagonal.
  __device__ s64 InDiagonal(s64 below, bool for_library) const {
    return matrix * (kRows - below) + (for_library ? column : Reversed(column, kRows - below));
  }
  // A Hermitian matrix's diagonal is real, whatever is stored there.
  __device__ Number Load(const Number* operand) const {
    return row == column ? Number(runtime::small::RealPart(operand[at])) : operand[at];
  }
  // The scale is infinite if any element is not finite.
  __device__ Real Scale(const int* largest_exponents) const {
    return runtime::small::ScaleOf(
        __builtin_bit_cast(Real, static_cast<Bits>(largest_exponents[matrix]) << kMantissaBits));
  }

  s64 at = NumberOfThread();
  s64 matrix = at / (kRows * kRows);
  s64 row = Reversed(at / kRows % kRows, kRows);
  s64 column = Reversed(at % kRows, kRows);
};

// The exponents must start at zero.
template <typename Matrices>
__device__ void FindLargestExponents(const typename Matrices::Number* operand, int* largest_exponents) {
  const Matrices element;
  if (!element.Exists() || element.row < element.column) return;
  const auto bits = __builtin_bit_cast(typename Matrices::Bits, runtime::small::LargerPart(element.Load(operand)));
  const auto exponent = static_cast<int>((bits & runtime::small::Format<typename Matrices::Real>::kExponentBits) >>
                                         Matrices::kMantissaBits);
  if (exponent > largest_exponents[element.matrix]) atomicMax(&largest_exponents[element.matrix], exponent);
}

// A matrix that is not finite becomes zero.
template <typename Matrices, typename Number = typename Matrices::Number>
__device__ void ScaleTriangles(const typename Matrices::Number* operand, const int* largest_exponents,
                               typename Matrices::Number* work) {
  const Matrices element;
  if (!element.Exists()) return;
  const auto scale = element.Scale(largest_exponents);
  const bool is_kept = element.row >= element.column && isfinite(scale);
  work[element.InLibrary()] = is_kept ? element.Load(operand) / scale : runtime::small::Constant<Number>(0);
}

// Makes the op's results from the library's. Those of a matrix that is not finite are NaN.
template <typename Matrices, typename Number = typename Matrices::Number>
__device__ void FinishTridiagonal(const typename Matrices::Number* operand, const int* largest_exponents,
                                  const typename Matrices::Number* work, const typename Matrices::Real* work_diagonal,
                                  const typename Matrices::Real* work_subdiagonal,
                                  const typename Matrices::Number* work_taus, typename Matrices::Number* packed,
                                  typename Matrices::Real* diagonal, typename Matrices::Real* subdiagonal,
                                  typename Matrices::Number* taus) {
  const Matrices element;
  if (!element.Exists()) return;
  const auto scale = element.Scale(largest_exponents);
  const auto unless_spoilt = [&](Number x) { return isfinite(scale) ? x : runtime::small::Nan<Number>(); };
  const s64 below = element.row - element.column;
  if (below < 0 || below > 1) {
    packed[element.at] = below < 0 ? operand[element.at] : unless_spoilt(work[element.InLibrary()]);
    return;
  }
  const s64 from = element.InDiagonal(below, /*for_library=*/true);
  const s64 to = element.InDiagonal(below, /*for_library=*/false);
  const auto unscaled = (below == 0 ? work_diagonal : work_subdiagonal)[from] * scale;
  packed[element.at] = Number(unscaled);
  (below == 0 ? diagonal : subdiagonal)[to] = unscaled;
  if (below == 1) taus[to] = unless_spoilt(work_taus[from]);
}

}  // namespace hlofarm::kernels
