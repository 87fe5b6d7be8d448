// The arithmetic of the element-wise ops, with the functions that the C library lacks to about a double's precision.
#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <numbers>

#include "base/status.h"
#include "compiler/interpreter/element.h"

namespace hlofarm::compiler::interpreter {
namespace {

using enum Opcode;
using std::numbers::pi;

constexpr uint64_t kAllOnes = ~uint64_t{0};
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
constexpr double kInfinity = std::numeric_limits<double>::infinity();
// The Bernoulli numbers B2, B4 and so on.
constexpr double kBernoulli[] = {1.0 / 6,  -1.0 / 30,     1.0 / 42, -1.0 / 30,
                                 5.0 / 66, -691.0 / 2730, 7.0 / 6,  -3617.0 / 510};
// From here on, the asymptotic series below are exact to a double.
constexpr int kAsymptotic = 30;

int64_t Signed(uint64_t x) { return static_cast<int64_t>(x); }

uint64_t IntegerPower(uint64_t base, uint64_t exponent, bool is_signed) {
  if (is_signed && Signed(exponent) < 0 && base != 1 && base != kAllOnes) return 0;
  uint64_t result = 1;
  for (; exponent != 0; exponent >>= 1, base *= base) {
    if (exponent % 2 == 1) result *= base;
  }
  return result;
}

// Returns the maximum or the minimum. A NaN propagates, and -0 is below +0.
double Extreme(double a, double b, bool largest) {
  if (std::isnan(a)) return a;
  if (std::isnan(b)) return b;
  const bool a_is_lower = a == b ? std::signbit(a) : a < b;
  return a_is_lower == largest ? b : a;
}

bool IsWhole(double x) { return x == std::floor(x); }

// For q > 0, sums some terms and applies the Euler-Maclaurin formula to the rest.
double PositiveZeta(double s, double q) {
  double sum = 0;
  for (int k = 0; k < kAsymptotic; ++k) sum += std::pow(q + k, -s);
  const double rest = q + kAsymptotic;
  const double first = std::pow(rest, -s);
  if (std::isinf(s)) return sum;
  sum += std::pow(rest, 1 - s) / (s - 1) + first / 2;
  double factor = first * s / (2 * rest);
  double order = 2;
  for (const double bernoulli : kBernoulli) {
    sum += bernoulli * factor;
    factor = factor * (s + order - 1) / rest * (s + order) / rest / ((order + 1) * (order + 2));
    order += 2;
  }
  return sum;
}

// Returns exp(-|x|) I1(x).
double BesselI1e(double x) {
  const double size = std::abs(x);
  double sum = 0;
  double term = 1;
  if (size < kAsymptotic) {
    for (int k = 1; sum + term != sum; ++k) {
      sum += term;
      term *= x * x / (4.0 * k * (k + 1));
    }
    return sum * x / 2 * std::exp(-size);
  }
  for (int k = 1; k < kAsymptotic; ++k) {
    sum += term;
    term *= ((2 * k - 1) * (2 * k - 1) - 4) / (8.0 * k) / size;
  }
  return std::copysign(sum / std::sqrt(2 * pi) / std::sqrt(size), x);
}

double Digamma(double x) {
  if (x <= 0) return IsWhole(x) ? kNan : Digamma(1 - x) - pi / std::tan(pi * (x - std::round(x)));
  long double sum = 0;
  long double shifted = x;
  for (int k = 0; k < kAsymptotic; ++k) sum -= 1 / shifted++;
  sum += std::log(shifted) - 1 / (2 * shifted);
  int order = 2;
  for (const double bernoulli : kBernoulli) {
    sum -= bernoulli / (order * std::pow(shifted, order));
    order += 2;
  }
  return static_cast<double>(sum);
}

// Applies Newton's method to erf, or in the tail to the logarithm of erfc. Both are concave, so it converges.
double ErfInv(double x) {
  const double size = std::abs(x);
  if (!(size < 1)) return size == 1 ? x * kInfinity : kNan;
  const bool in_tail = size > 0.5;
  double y = in_tail ? std::sqrt(-std::log1p(-size)) : 0;
  for (int step = 0; step < 7; ++step) {
    const double slope = 2 * std::numbers::inv_sqrtpi * std::exp(-y * y);
    y += (in_tail ? std::log(std::erfc(y) / (1 - size)) * std::erfc(y) : size - std::erf(y)) / slope;
  }
  return std::copysign(y, x);
}

// Unlike std::lgamma, this is safe to call from several threads.
double LogGamma(double x) {
  int sign = 0;
  return lgamma_r(x, &sign);
}

// Returns Hurwitz's zeta function, the sum of (q + k)^-s over k = 0, 1, ...
double Zeta(double s, double q) {
  if (s == 1) return kInfinity;
  if (!(s > 1) || std::isnan(q)) return kNan;
  if (q > 0) return PositiveZeta(s, q);
  if (!IsWhole(s)) return kNan;
  const bool even = IsWhole(s / 2);
  if (IsWhole(q)) return even ? kInfinity : kNan;
  // The terms with q + k < 0 are, but for their sign, the difference of two sums over positive numbers.
  const double negative_terms = PositiveZeta(s, std::ceil(q) - q) - PositiveZeta(s, 1 - q);
  return PositiveZeta(s, q - std::floor(q)) + (even ? negative_terms : -negative_terms);
}

double Polygamma(double n, double x) {
  if (n == 0) return Digamma(x);
  if (n < 0 || !IsWhole(n)) return kNan;
  return (IsWhole(n / 2) ? -1 : 1) * std::tgamma(n + 1) * Zeta(n + 1, x);
}

// Multiplies by the schoolbook formula, because the library's operator turns some NaNs back into infinities.
Complex Times(Complex a, Complex b) {
  return {a.real() * b.real() - a.imag() * b.imag(), a.real() * b.imag() + a.imag() * b.real()};
}

Complex Expm1(Complex z) {
  if (z.imag() == 0) return {std::expm1(z.real()), z.imag()};
  if (std::abs(z.real()) > 1) return std::exp(z) - 1.0;
  const double half_sine = std::sin(z.imag() / 2);
  return {std::expm1(z.real()) * std::cos(z.imag()) - 2 * half_sine * half_sine,
          std::exp(z.real()) * std::sin(z.imag())};
}

Complex Log1p(Complex z) {
  if (!(std::abs(z) < 0.5)) return std::log(1.0 + z);
  return {std::log1p(z.real() * (2 + z.real()) + z.imag() * z.imag()) / 2, std::atan2(z.imag(), 1 + z.real())};
}

Complex Power(Complex base, Complex exponent) {
  if (exponent == 0.0 || base == 1.0) return 1;
  if (base == 0.0 && exponent.real() > 0) return 0;
  return std::exp(Times(exponent, std::log(base)));
}

// This is x87 extended precision, whose range holds the square of any double.
using WideComplex = std::complex<long double>;

Complex Cbrt(WideComplex z) { return Complex(std::polar(1.0L, std::arg(z) / 3) * std::cbrt(std::abs(z))); }
Complex Sign(WideComplex z) { return Complex(z == 0.0L ? z : z / std::abs(z)); }
Complex Quotient(WideComplex a, WideComplex b) { return Complex(a / b); }

Complex Atan2(WideComplex y, WideComplex x) {
  constexpr WideComplex kI{0, 1};
  return Complex(-kI * std::log((x + kI * y) / std::sqrt(x * x + y * y)));
}

// Computes the ops whose formula is the same for floats and for complex numbers.
template <typename Number>
Number CommonArithmetic(Opcode opcode, Number a, Number b, std::string_view kind) {
  switch (opcode) {
    case kAbs: return std::abs(a);
    case kAcos: return std::acos(a);
    case kAcosh: return std::acosh(a);
    case kAsin: return std::asin(a);
    case kAsinh: return std::asinh(a);
    case kAtan: return std::atan(a);
    case kAtanh: return std::atanh(a);
    case kCos: return std::cos(a);
    case kCosh: return std::cosh(a);
    case kExp: return std::exp(a);
    case kImag: return std::imag(a);
    case kLog: return std::log(a);
    case kLogistic: return std::real(a) < 0 ? std::exp(a) / (1.0 + std::exp(a)) : 1.0 / (1.0 + std::exp(-a));
    case kNegate: return -a;
    case kReal: return std::real(a);
    case kRsqrt: return Number(1) / std::sqrt(a);
    case kSin: return std::sin(a);
    case kSinh: return std::sinh(a);
    case kSqrt: return std::sqrt(a);
    case kTan: return std::tan(a);
    case kTanh: return std::tanh(a);
    case kAdd: return a + b;
    case kSubtract: return a - b;
    default: HF_FATAL(Name(opcode), " is not defined on ", kind);
  }
}

}  // namespace

uint64_t IntegerArithmetic(Opcode opcode, Type type, uint64_t a, uint64_t b) {
  static_assert(CountOps(kElementwise, kOnPred | kOnInteger) == 24, "add a case for the new op");
  const bool is_signed = IsSigned(type);
  const bool negative = is_signed && Signed(a) < 0;
  const bool less = is_signed ? Signed(a) < Signed(b) : a < b;
  const int width = BitWidth(type);
  const int unused = 64 - width;
  const uint64_t pattern = a << unused >> unused;
  switch (opcode) {
    case kAbs: return negative ? -a : a;
    case kClz: return std::countl_zero(pattern) - unused;
    case kNegate: return -a;
    case kNot: return ~a;
    case kPopcnt: return std::popcount(pattern);
    case kSign: return negative ? kAllOnes : a != 0;
    case kAdd: return type == Type::kPred ? a | b : a + b;
    case kAnd: return a & b;
    case kDivide:
      if (b == 0) return kAllOnes;
      if (!is_signed) return a / b;
      return b == kAllOnes ? -a : Signed(a) / Signed(b);
    case kMaximum: return less ? b : a;
    case kMinimum: return less ? a : b;
    case kMultiply: return a * b;
    case kOr: return a | b;
    case kPower: return IntegerPower(a, b, is_signed);
    case kRemainder:
      if (b == 0) return a;
      if (!is_signed) return a % b;
      return b == kAllOnes ? 0 : Signed(a) % Signed(b);
    case kShiftLeft: return b < width ? a << b : 0;
    case kShiftRightArithmetic: return Signed(a << unused) >> unused >> std::min<uint64_t>(b, 63);
    case kShiftRightLogical: return b < width ? pattern >> b : 0;
    case kSubtract: return a - b;
    case kXor: return a ^ b;
    default: HF_FATAL(Name(opcode), " is not defined on ", Name(type));
  }
}

double FloatArithmetic(Opcode opcode, double a, double b) {
  static_assert(CountOps(kElementwise, kOnFloat) == 54, "add a case for the new op");
  switch (opcode) {
    case kBesselI1e: return BesselI1e(a);
    case kCbrt: return std::cbrt(a);
    case kCeil: return std::ceil(a);
    case kDigamma: return Digamma(a);
    case kErf: return std::erf(a);
    case kErfc: return std::erfc(a);
    case kErfInv: return ErfInv(a);
    case kExpm1: return std::expm1(a);
    case kFloor: return std::floor(a);
    case kLgamma: return LogGamma(a);
    case kLog1p: return std::log1p(a);
    case kRoundAway: return std::round(a);
    case kRoundEven: return std::nearbyint(a);
    case kSign: return a == 0 || std::isnan(a) ? a : std::copysign(1.0, a);
    case kAtan2: return std::atan2(a, b);
    case kDivide: return a / b;
    case kMaximum: return Extreme(a, b, /*largest=*/true);
    case kMinimum: return Extreme(a, b, /*largest=*/false);
    case kMultiply: return a * b;
    case kPolygamma: return Polygamma(a, b);
    case kPower: return std::pow(a, b);
    case kRemainder: return std::fmod(a, b);
    case kZeta: return Zeta(a, b);
    default: return CommonArithmetic(opcode, a, b, "floats");
  }
}

Complex ComplexArithmetic(Opcode opcode, Complex a, Complex b) {
  static_assert(CountOps(kElementwise, kOnComplex) == 37, "add a case for the new op");
  switch (opcode) {
    case kCbrt: return Cbrt(a);
    case kExpm1: return Expm1(a);
    case kLog1p: return Log1p(a);
    case kSign: return Sign(a);
    case kAtan2: return Atan2(a, b);
    case kDivide: return Quotient(a, b);
    case kMaximum: return Order(a, b) >= 0 ? a : b;
    case kMinimum: return Order(a, b) <= 0 ? a : b;
    case kMultiply: return Times(a, b);
    case kPower: return Power(a, b);
    default: return CommonArithmetic(opcode, a, b, "complex numbers");
  }
}

std::partial_ordering Order(Complex a, Complex b) {
  return a.real() == b.real() ? a.imag() <=> b.imag() : a.real() <=> b.real();
}

}  // namespace hlofarm::compiler::interpreter
