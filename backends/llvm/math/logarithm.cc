// The logarithm and the functions that are built on it. With s = (m - 1) / (m + 1), log m is 2 atanh s.
#include <array>
#include <cmath>
#include <numbers>

#include "backends/llvm/math/functions.h"

namespace hlofarm::backends::math {
namespace {

// These fit (2 atanh s - 2 s) / s^3 as a polynomial in s^2, for |s| <= 0.172.
constexpr std::array kRemainderF32{0.6666666655352537, 0.4000012263369878, 0.2855073084477381, 0.2333291280436864};
constexpr std::array kRemainderF64{0.666666666666667,   0.3999999999989819,  0.28571428626570206, 0.2222221103781659,
                                   0.18182896183483085, 0.15331487235865734, 0.14619343453512615};
// This fits (2 atanh s - 2 s - 2 s^3 / 3) / s^5 likewise.
constexpr std::array kSecondRemainder{0.4,
                                      0.2857142857142938,
                                      0.2222222222164882,
                                      0.1818181833699257,
                                      0.15384594791762352,
                                      0.13334813971292003,
                                      0.11705988156500907,
                                      0.11725771221811145};

// A positive number as m 2^n, with m between the square roots of 1/2 and 2.
struct Factors {
  Number m;
  Number n;
};

Factors Factor(Number x) {
  llvm::IRBuilder<>& ir = x.ir();
  const int width = x.mantissa_bits();
  const Number is_denormal = x < std::ldexp(1.0, 1 - x.exponent_bias());
  Lanes least = x.Like(std::numbers::sqrt2 / 2).Bits();
  // This addition carries into the exponent where the mantissa reaches the square root of 2.
  Lanes bits =
      ir.CreateAdd(Select(is_denormal, x * std::ldexp(1.0, width), x).Bits(), ir.CreateSub(x.Like(1).Bits(), least));
  const Number m = x.WithBits(ir.CreateAdd(ir.CreateAnd(bits, (uint64_t{1} << width) - 1), least));
  const Number shifted = x.WithBits(ir.CreateOr(ir.CreateLShr(bits, width), Shifter(x).Bits()));
  const Number origin = Shifter(x) + x.exponent_bias();
  return {m, shifted - Select(is_denormal, origin + width, origin)};
}

// Returns `usual`, unless x is no finite, positive number.
Number WithSpecialCases(Number x, Number usual) {
  return Select(x < 0, NAN, Select(x == 0, -INFINITY, Select(x < INFINITY, usual, x)));
}

// Computes log(x) + correction, for a correction near the rounding error of x.
Number CorrectedLog(Number x, std::optional<Number> correction) {
  const auto [m, n] = Factor(x);
  const Number f = m - 1;
  const Number s = f / (m + 1);
  const Number square = s * s;
  const Number low = correction ? MulAdd(n, Ln2Low(x), *correction) : n * Ln2Low(x);
  // 2 s = f - s f, so the leading term is exact.
  const Number slope = MulAdd(square, Polynomial(square, x.Either(kRemainderF32, kRemainderF64)), -f);
  return WithSpecialCases(x, MulAdd(n, Ln2High(x), MulAdd(s, slope, low) + f));
}

// Computes log(1 + moderate), except for an x so large that the result is log(2 x). Its square could overflow.
Number Log1pUnlessLarge(Number x, Number moderate) {
  const Number is_large = x > std::ldexp(1.0, x.mantissa_bits());
  return Log1p(Select(is_large, x, moderate)) + Select(is_large, x.Like(std::numbers::ln2), 0.0);
}

}  // namespace

Number Log(Number x) { return CorrectedLog(x, {}); }

// Corrects log(u) for what rounding u = 1 + x lost.
Number Log1p(Number x) {
  const Number u = x + 1;
  return Select(u == 1, x, CorrectedLog(u, (x - (u - 1)) / u));
}

Number Asinh(Number x) {
  const Number a = Abs(x);
  return WithSignOf(Log1pUnlessLarge(a, a + a * a / (Sqrt(MulAdd(a, a, 1.0)) + 1)), x);
}

Number Acosh(Number x) {
  const Number t = x - 1;
  return Select(x < 1, NAN, Log1pUnlessLarge(x, t + Sqrt(MulAdd(t, t, t + t))));
}

Number Atanh(Number x) {
  const Number a = Abs(x);
  return WithSignOf(Log1p((a + a) / (1 - a)) * 0.5, x);
}

LongLog LongLogOfF64(Number x) {
  const auto [m, n] = Factor(x);
  const Number f = m - 1;
  const Number reciprocal = 1 / (m + 1);
  // The cube of 17 bits is exact.
  const Number s_high = LeadingBits(f * reciprocal, 17);
  const Number f_high = LeadingBits(f, 26);
  const Number s_low = MulAdd(s_high, f_high - f, MulAdd(s_high, -f_high, MulAdd(s_high, -2.0, f))) * reciprocal;
  const Number s = s_high + s_low;
  const Number square = s * s;
  const Number cube = s_high * s_high * s_high;
  const Number cubic_high = LeadingBits(cube * (2.0 / 3), 26);
  const Number cubic_low =
      MulAdd(s_low, MulAdd(s_high, s + s_high, square), MulAdd(cubic_high, -1.5, cube)) * (2.0 / 3);
  const Number rest = MulAdd(square * square * s, Polynomial(square, kSecondRemainder),
                             MulAdd(n, Ln2Low(x), MulAdd(s_low, 2.0, cubic_low)));
  const Number whole = n * Ln2High(x);
  const Number high = LeadingBits(MulAdd(s_high, 2.0, whole) + (cubic_high + rest), 26);
  return {WithSpecialCases(x, high), MulAdd(s_high, 2.0, whole - high) + cubic_high + rest};
}

Number LongLogOfF32(Number x) {
  const auto [narrow, n] = Factor(x);
  const Number m = Widened(narrow);
  const Number s = (m - 1) / (m + 1);
  const Number square = s * s;
  const Number log_m = s * MulAdd(square, Polynomial(square, kRemainderF32), 2.0);
  return MulAdd(Widened(WithSpecialCases(x, n)), std::numbers::ln2, log_m);
}

}  // namespace hlofarm::backends::math
