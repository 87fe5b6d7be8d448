// The arithmetic of the kernels for small matrices, which serve both targets. On a GPU a `Real` is one float. On a CPU
// it is a vector with a lane for each of several matrices, so a comparison gives a mask, and data never decides a
// branch.
#pragma once

namespace hlofarm::runtime::small {

// The format of a real number. A CPU adds those of its vectors.
template <typename Real>
struct Format;
template <>
struct Format<float> {
  using Bits = int;
  static constexpr int kExponentBits = 0x7f800000;
  static constexpr float kEpsilon = 0x1p-23F;
  static constexpr float kLeastNormal = 0x1p-126F;
};
template <>
struct Format<double> {
  using Bits = long long;
  static constexpr long long kExponentBits = 0x7ff0000000000000;
  static constexpr double kEpsilon = 0x1p-52;
  static constexpr double kLeastNormal = 0x1p-1022;
};

template <typename Real>
struct alignas(2 * sizeof(Real)) Complex {
  Complex() = default;
  __device__ explicit Complex(Real real, Real imaginary = Real(0)) : re(real), im(imaginary) {}

  Real re;
  Real im;
};

// clang-format off
#ifdef __CUDACC__
template <typename R> __device__ R Sqrt(R x) { return sqrt(x); }
template <typename R> __device__ R Abs(R x) { return fabs(x); }
#else
template <typename R> __device__ R Sqrt(R x) { return __builtin_elementwise_sqrt(x); }
template <typename R> __device__ R Abs(R x) { return __builtin_elementwise_abs(x); }
template <typename Mask> __device__ bool AnyLane(Mask mask) { return __builtin_reduce_or(mask) != 0; }
#endif
__device__ inline bool AnyLane(bool mask) { return mask; }

template <typename R> __device__ R RealPart(R x) { return x; }
template <typename R> __device__ R RealPart(Complex<R> x) { return x.re; }
template <typename R> __device__ R ImaginaryPart(R /*x*/) { return R(0); }
template <typename R> __device__ R ImaginaryPart(Complex<R> x) { return x.im; }
template <typename R> __device__ R Conjugate(R x) { return x; }
template <typename R> __device__ Complex<R> Conjugate(Complex<R> x) { return Complex<R>(x.re, -x.im); }
template <typename R> __device__ R AbsSquared(R x) { return x * x; }
template <typename R> __device__ R AbsSquared(Complex<R> x) { return x.re * x.re + x.im * x.im; }
// This is the measure by which LAPACK chooses pivots.
template <typename R> __device__ R Size(R x) { return Abs(x); }
template <typename R> __device__ R Size(Complex<R> x) { return Abs(x.re) + Abs(x.im); }

template <typename R> __device__ Complex<R> operator+(Complex<R> a, Complex<R> b) { return Complex<R>(a.re + b.re, a.im + b.im); }
template <typename R> __device__ Complex<R> operator-(Complex<R> a, Complex<R> b) { return Complex<R>(a.re - b.re, a.im - b.im); }
template <typename R> __device__ Complex<R> operator*(Complex<R> a, R b) { return Complex<R>(a.re * b, a.im * b); }
template <typename R> __device__ Complex<R> operator/(Complex<R> a, R b) { return Complex<R>(a.re / b, a.im / b); }
// clang-format on

template <typename Number>
using RealOf = decltype(RealPart(Number()));
template <typename Number>
using MaskOf = decltype(RealOf<Number>() < RealOf<Number>());

template <typename Real>
inline constexpr bool kHasLanes = sizeof(Real) > sizeof(double);

template <typename Number>
__device__ Number Constant(int value) {
  return Number(RealOf<Number>(value));
}

template <typename Number>
__device__ Number Nan() {
  using Real = RealOf<Number>;
  constexpr auto kExponent = Format<Real>::kExponentBits;
  return Number(__builtin_bit_cast(Real, typename Format<Real>::Bits(kExponent | kExponent >> 1)));
}

template <typename Mask, typename Real>
__device__ Real Select(Mask mask, Real a, Real b) {
  return mask ? a : b;
}
template <typename Mask, typename Real>
__device__ Complex<Real> Select(Mask mask, Complex<Real> a, Complex<Real> b) {
  return Complex<Real>(mask ? a.re : b.re, mask ? a.im : b.im);
}

// Returns `x`, negated if `sign` has its sign bit.
template <typename Real>
__device__ Real TimesSignOf(Real sign, Real x) {
  return Select(__builtin_bit_cast(typename Format<Real>::Bits, sign) < 0, -x, x);
}

// Returns NaN if either is.
template <typename Real>
__device__ Real Larger(Real a, Real b) {
  return Select(a >= b || a != a, a, b);  // NOLINT(misc-redundant-expression)
}

// Returns the larger magnitude of the two parts.
template <typename Real>
__device__ Real LargerPart(Real x) {
  return Abs(x);
}
template <typename Real>
__device__ Real LargerPart(Complex<Real> x) {
  return Larger(Abs(x.re), Abs(x.im));
}

// Returns a power of two near a magnitude. Dividing by it is exact, and keeps squares from overflowing or vanishing.
template <typename Real>
__device__ Real ScaleOf(Real magnitude) {
  const auto bits = __builtin_bit_cast(typename Format<Real>::Bits, magnitude);
  return Larger(__builtin_bit_cast(Real, bits & Format<Real>::kExponentBits), Real(Format<Real>::kLeastNormal));
}

template <typename Real>
__device__ Complex<Real> operator*(Complex<Real> a, Complex<Real> b) {
  return Complex<Real>(a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re);
}

template <typename Real>
__device__ Complex<Real> operator/(Complex<Real> a, Complex<Real> b) {
  const Real inverse = Real(1) / ScaleOf(LargerPart(b));
  const Complex<Real> scaled = b * inverse;
  return a * inverse * Conjugate(scaled) / AbsSquared(scaled);
}

}  // namespace hlofarm::runtime::small
