// Powers, roots and remainders.
#include <cmath>

#include "backends/llvm/math/functions.h"

namespace hlofarm::backends::math {
namespace {

// The product of two numbers of this many bits is exact in f64, and so is that of one with the rest of another.
constexpr int kHalfOfF64 = 26;

// The error before the last rounding is under half a unit, so a power that the type can hold comes out exactly.
Number PowOfPositive(Number x, Number y) {
  if (!x.is_f64()) return NarrowedLike(ExpForF32(LongLogOfF32(x) * Widened(y)), x);
  constexpr double kBeyondF64 = 1000;
  const auto [high, low] = LongLogOfF64(x);
  const Number y_high = LeadingBits(y, kHalfOfF64);
  const Number rough = y * high;
  const Number is_moderate = Abs(rough) < kBeyondF64;
  const Number correction = Select(is_moderate, MulAdd(y - y_high, high, y * low), 0.0);
  return CorrectedExp(Select(is_moderate, y_high * high, rough), correction);
}

Number IsWhole(Number x) { return Truncate(x) == x; }

// Unlike a square root, a power of 1/2 is +0 at -0 and infinite at -inf.
Number PowOfHalf(Number x) { return Select(x == -INFINITY, INFINITY, Abs(Sqrt(x))); }

}  // namespace

Number Pow(Number x, Number y) {
  const Number is_one = (y == 0) | (Abs(x) == 1);
  const Number magnitude = Select(is_one, 1.0, PowOfPositive(Abs(x), y));
  const Number of_whole = Select(IsWhole(y * 0.5), magnitude, WithSignOf(magnitude, x));
  return Select(IsWhole(y), of_whole, Select((x < 0) & (x > -INFINITY), NAN, magnitude));
}

std::optional<Number> PowByConstant(Number x, double y) {
  if (y == 0.5) return PowOfHalf(x);
  if (y == -0.5) return 1 / PowOfHalf(x);
  if (y == 1.5) return PowOfHalf(x) * Abs(x);
  if (y == -1) return 1 / x;
  if (y == 3) return x * x * x;
  return std::nullopt;
}

// One of Newton's steps removes the error that the logarithm magnifies.
Number Cbrt(Number x) {
  const Number a = Abs(x);
  const Number guess = Exp(Log(a) * (1.0 / 3));
  const Number root = MulAdd(a / (guess * guess) - guess, 1.0 / 3, guess);
  return Select((a > 0) & (a < INFINITY), WithSignOf(root, x), x);
}

// Each step is exact while the quotient is short. It may have been rounded up to the next whole number.
Number Fmod(Number x, Number y) {
  const Number a = Widened(Abs(x));
  const Number b = Widened(Abs(y));
  const Number quotient = Truncate(a / b);
  const Number b_high = LeadingBits(b, kHalfOfF64);
  const Number rest = MulAdd(quotient, b_high - b, MulAdd(quotient, -b_high, a));
  const Number remainder = NarrowedLike(Select(rest < 0, rest + b, rest), x);
  const Number is_long = quotient > std::ldexp(1.0, kHalfOfF64) - 1;
  return CallLibraryWhere(is_long, "fmod", {x, y}, Select(Abs(x) < Abs(y), x, WithSignOf(remainder, x)));
}

}  // namespace hlofarm::backends::math
