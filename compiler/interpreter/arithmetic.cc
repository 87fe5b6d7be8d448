#include "compiler/interpreter/arithmetic.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/status.h"
#include "compiler/interpreter/special_functions.h"

namespace hlofarm::compiler::interpreter {
namespace {

using enum Opcode;
using Complex = std::complex<double>;

constexpr uint64_t kAllOnes = ~uint64_t{0};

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

double Logistic(double x) { return x < 0 ? std::exp(x) / (1 + std::exp(x)) : 1 / (1 + std::exp(-x)); }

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
    case kAbs: return std::abs(a);
    case kAcos: return std::acos(a);
    case kAcosh: return std::acosh(a);
    case kAsin: return std::asin(a);
    case kAsinh: return std::asinh(a);
    case kAtan: return std::atan(a);
    case kAtanh: return std::atanh(a);
    case kBesselI1e: return BesselI1e(a);
    case kCbrt: return std::cbrt(a);
    case kCeil: return std::ceil(a);
    case kCos: return std::cos(a);
    case kCosh: return std::cosh(a);
    case kDigamma: return Digamma(a);
    case kErf: return std::erf(a);
    case kErfc: return std::erfc(a);
    case kErfInv: return ErfInv(a);
    case kExp: return std::exp(a);
    case kExpm1: return std::expm1(a);
    case kFloor: return std::floor(a);
    case kImag: return 0;
    case kLgamma: return LogGamma(a);
    case kLog: return std::log(a);
    case kLog1p: return std::log1p(a);
    case kLogistic: return Logistic(a);
    case kNegate: return -a;
    case kReal: return a;
    case kRoundAway: return std::round(a);
    case kRoundEven: return std::nearbyint(a);
    case kRsqrt: return 1 / std::sqrt(a);
    case kSign: return a == 0 || std::isnan(a) ? a : std::copysign(1.0, a);
    case kSin: return std::sin(a);
    case kSinh: return std::sinh(a);
    case kSqrt: return std::sqrt(a);
    case kTan: return std::tan(a);
    case kTanh: return std::tanh(a);
    case kAdd: return a + b;
    case kAtan2: return std::atan2(a, b);
    case kDivide: return a / b;
    case kMaximum: return Extreme(a, b, /*largest=*/true);
    case kMinimum: return Extreme(a, b, /*largest=*/false);
    case kMultiply: return a * b;
    case kPolygamma: return Polygamma(a, b);
    case kPower: return std::pow(a, b);
    case kRemainder: return std::fmod(a, b);
    case kSubtract: return a - b;
    case kZeta: return Zeta(a, b);
    default: HF_FATAL(Name(opcode), " is not defined on floats");
  }
}

Complex ComplexArithmetic(Opcode opcode, Complex a, Complex b) {
  static_assert(CountOps(kElementwise, kOnComplex) == 37, "add a case for the new op");
  switch (opcode) {
    case kAbs: return std::abs(a);
    case kAcos: return std::acos(a);
    case kAcosh: return std::acosh(a);
    case kAsin: return std::asin(a);
    case kAsinh: return std::asinh(a);
    case kAtan: return std::atan(a);
    case kAtanh: return std::atanh(a);
    case kCbrt: return Cbrt(a);
    case kCos: return std::cos(a);
    case kCosh: return std::cosh(a);
    case kExp: return std::exp(a);
    case kExpm1: return Expm1(a);
    case kImag: return a.imag();
    case kLog: return std::log(a);
    case kLog1p: return Log1p(a);
    case kLogistic: return a.real() < 0 ? std::exp(a) / (1.0 + std::exp(a)) : 1.0 / (1.0 + std::exp(-a));
    case kNegate: return -a;
    case kReal: return a.real();
    case kRsqrt: return Complex(1) / std::sqrt(a);
    case kSign: return Sign(a);
    case kSin: return std::sin(a);
    case kSinh: return std::sinh(a);
    case kSqrt: return std::sqrt(a);
    case kTan: return std::tan(a);
    case kTanh: return std::tanh(a);
    case kAdd: return a + b;
    case kAtan2: return Atan2(a, b);
    case kDivide: return Quotient(a, b);
    case kMaximum: return Order(a, b) >= 0 ? a : b;
    case kMinimum: return Order(a, b) <= 0 ? a : b;
    case kMultiply: return Times(a, b);
    case kPower: return Power(a, b);
    case kSubtract: return a - b;
    default: HF_FATAL(Name(opcode), " is not defined on complex numbers");
  }
}

std::partial_ordering Order(Complex a, Complex b) {
  return a.real() == b.real() ? a.imag() <=> b.imag() : a.real() <=> b.real();
}

}  // namespace hlofarm::compiler::interpreter
