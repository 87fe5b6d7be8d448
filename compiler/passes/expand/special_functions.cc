// Expands special functions as series with as many terms as the type needs.
#include <cmath>
#include <limits>
#include <numbers>

#include "compiler/passes/expand/expansions.h"

namespace hlofarm::compiler::expand {
namespace {

using std::numbers::pi;
using Coefficients = std::vector<double>;

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
constexpr double kInfinity = std::numeric_limits<double>::infinity();
// The Bernoulli numbers B2, B4 and so on.
constexpr double kBernoulli[] = {1.0 / 6,  -1.0 / 30,     1.0 / 42, -1.0 / 30,
                                 5.0 / 66, -691.0 / 2730, 7.0 / 6,  -3617.0 / 510};

bool IsDouble(Expr x) { return x.type() == Type::kF64; }
Expr IsWhole(Expr x) { return Eq(x, Unary(Opcode::kFloor, x)); }
Expr Pow(Expr base, Expr exponent) { return Binary(Opcode::kPower, base, exponent); }

// The series in Bernoulli numbers reach the type's precision with this many terms, from this argument on.
int BernoulliTerms(Expr x) { return IsDouble(x) ? 8 : 4; }
int BernoulliThreshold(Expr x) { return IsDouble(x) ? 10 : 5; }

// The coefficients start with that of the lowest power.
Expr Polynomial(Expr x, const Coefficients& coefficients) {
  Expr sum = x.graph().Scalar(x.type(), coefficients.back());
  for (int64_t i = std::ssize(coefficients) - 2; i >= 0; --i) sum = sum * x + coefficients[i];
  return sum;
}

// With w = -log(1 - x^2), erfinv(x) / x is smooth in w, and in the tail in sqrt(w) (Giles, 2010). The polynomials
// interpolate it at Chebyshev points, for w in [0, 5] and for sqrt(w) in [sqrt(5), 4], to 7e-9.
Expr SingleErfInv(Expr x, Expr w) {
  const Coefficients centre = {1.50140936,      0.246640279,     -0.00417739288, -0.00125272639, 0.000218349386,
                               -4.97241969e-06, -3.46398527e-06, 4.68131347e-07, 2.33359673e-08, -8.93192592e-09};
  const Coefficients tail = {2.83297679,     1.00167507,    0.00944574382,   -0.00763913903,  0.00568267852,
                             -0.00358781577, 0.00149722251, -7.60479039e-05, -0.000319926673, 0.000129241756};
  const Expr central = Polynomial(w - 2.5, centre);
  return x * Select(w < 5, central, Polynomial(Sqrt(w) - 3, tail));
}

// Starts from Winitzki's approximation, which is good to three digits. Each step of Halley's method triples them.
Expr DoubleErfInv(Expr x, Expr w) {
  constexpr double kA = 0.147;
  const Expr size = Abs(x);
  const Expr t = 2 / (pi * kA) - 0.5 * w;
  Expr y = Sqrt(Max(Sqrt(t * t + w / kA) - t, 0));
  y = Select(size < 0.01, size * (std::sqrt(pi) / 2), y);
  for (int step = 0; step < 3; ++step) {
    const Expr excess = Select(size < 0.5, Unary(Opcode::kErf, y) - size, (1 - size) - Unary(Opcode::kErfc, y));
    const Expr newton = excess * Exp(y * y) * (std::sqrt(pi) / 2);
    y = y - newton / (1 + y * newton);
  }
  return CopySign(y, x);
}

// For q > 0, sums some terms and applies the Euler-Maclaurin formula to the rest.
Expr PositiveZeta(Expr s, Expr q) {
  Expr head = Pow(q, -s);
  for (int k = 1; k < BernoulliThreshold(q); ++k) head = head + Pow(q + k, -s);
  const Expr rest = q + BernoulliThreshold(q);
  const Expr integral = Pow(rest, 1 - s);
  const Expr first = integral / rest;
  Expr tail = integral / (s - 1) + 0.5 * first;
  Expr factor = first * s / (2 * rest);
  for (int k = 0; k < BernoulliTerms(q); ++k) {
    if (k > 0)
      factor = factor * ((s + (2 * k - 1)) / rest) * ((s + 2 * k) / rest) * (1.0 / ((2 * k + 1) * (2 * k + 2)));
    tail = tail + kBernoulli[k] * factor;
  }
  return Select(Eq(integral, 0), head, head + tail);
}

}  // namespace

// Uses the power series, or the asymptotic series once its smallest term is below the type's precision.
Expr BesselI1e(Expr x) {
  const int threshold = IsDouble(x) ? 19 : 9;
  Coefficients near{0.5};
  Coefficients far{1 / std::sqrt(2 * pi)};
  for (int k = 1; k <= 2 * threshold; ++k) {
    near.push_back(near.back() * threshold * threshold / (4.0 * k * (k + 1)));
    far.push_back(far.back() * ((2 * k - 1) * (2 * k - 1) - 4) / (8.0 * k * threshold));
  }
  const Expr size = Abs(x);
  const Expr scaled = size / threshold;
  const Expr small = Polynomial(scaled * scaled, near) * size * Exp(-size);
  return CopySign(Select(size < threshold, small, Polynomial(1 / scaled, far) / Sqrt(size)), x);
}

Expr Digamma(Expr x) {
  const Expr is_reflected = x <= 0;
  const Expr positive = Select(is_reflected, 1 - x, x);
  const Expr shifted = positive + BernoulliThreshold(x);
  Coefficients series{0};
  for (int k = 0; k < BernoulliTerms(x); ++k) series.push_back(kBernoulli[k] / (2 * k + 2));
  Expr taken = Polynomial(1 / (shifted * shifted), series) + 0.5 / shifted;
  for (int k = BernoulliThreshold(x) - 1; k >= 0; --k) taken = taken + 1 / (positive + k);
  const Expr direct = Log(shifted) - taken;
  const Expr reflected = direct - pi / Unary(Opcode::kTan, pi * (x - Unary(Opcode::kRoundEven, x)));
  return Select(is_reflected, Select(IsWhole(x), kNan, reflected), direct);
}

Expr ErfInv(Expr x) {
  const Expr w = -Log((1 - x) * (1 + x));
  const Expr inside = IsDouble(x) ? DoubleErfInv(x, w) : SingleErfInv(x, w);
  return Select(Eq(Abs(x), 1), x * kInfinity, inside);
}

// Floats of one sign are ordered as their bit patterns are.
Expr NextAfter(Expr from, Expr toward) {
  Graph& graph = from.graph();
  const Type type = from.type();
  const Expr bits = Bitcast(from, IntegerType(BitWidth(type), false));
  const Expr sign_bit = graph.Bits(bits.type(), uint64_t{1} << (BitWidth(type) - 1));
  const Expr x = Widened(from);
  const Expr y = Widened(toward);
  Expr next = Select((x < y) ^ (x > 0), bits - 1, bits + 1);
  if (Info(type).specials == Specials::kNanIsNegativeZero) next = Select(Eq(next, sign_bit) & (x < 0), 0, next);
  next = Select(Eq(x, 0), Select(y < 0, sign_bit | 1, 1), next);
  return Select(IsNan(x) | IsNan(y), kNan, Select(Eq(x, y), toward, Bitcast(next, type)));
}

Expr Polygamma(Expr n, Expr x) {
  const Expr factorial = Unary(Opcode::kRoundEven, Exp(Unary(Opcode::kLgamma, n + 1)));
  const Expr higher = Select(IsWhole(n * 0.5), -factorial, factorial) * Zeta(n + 1, x);
  return Select(Eq(n, 0), Digamma(x), Select(IsWhole(n) & (n > 0), higher, kNan));
}

// For q < 0, the terms with q + k < 0 are, but for their sign, the difference of two sums over positive numbers.
Expr Zeta(Expr s, Expr q) {
  const Expr is_positive = q > 0;
  const Expr is_even = IsWhole(s * 0.5);
  const Expr positive_terms = PositiveZeta(s, Select(is_positive, q, q - Unary(Opcode::kFloor, q)));
  const Expr negative_terms = PositiveZeta(s, Unary(Opcode::kCeil, q) - q) - PositiveZeta(s, 1 - q);
  const Expr even = Select(IsWhole(q), kInfinity, positive_terms + negative_terms);
  const Expr odd = Select(IsWhole(q) | ~IsWhole(s), kNan, positive_terms - negative_terms);
  const Expr sum = Select(is_positive, positive_terms, Select(is_even, even, odd));
  return Select(Eq(s, 1), kInfinity, Select(s > 1, sum, kNan));
}

}  // namespace hlofarm::compiler::expand
