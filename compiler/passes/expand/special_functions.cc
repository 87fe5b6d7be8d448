// Expands special functions as series with as many terms as the type needs.
#include <array>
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
constexpr double kBernoulli[] = {1.0 / 6,       -1.0 / 30, 1.0 / 42,      -1.0 / 30,     5.0 / 66,
                                 -691.0 / 2730, 7.0 / 6,   -3617.0 / 510, 43867.0 / 798, -174611.0 / 330};

bool IsDouble(Expr x) { return x.type() == Type::kF64; }
Expr IsWhole(Expr x) { return Eq(x, Unary(Opcode::kFloor, x)); }
Expr Pow(Expr base, Expr exponent) { return Binary(Opcode::kPower, base, exponent); }

// A series in Bernoulli numbers reaches a type's precision with this many terms, from this argument on.
struct BernoulliSeries {
  int terms;
  int start;
};
BernoulliSeries SeriesOfDigamma(Expr x) { return IsDouble(x) ? BernoulliSeries{8, 10} : BernoulliSeries{4, 5}; }
// Each step to the start costs a power, so this one starts early.
BernoulliSeries SeriesOfZeta(Expr x) { return IsDouble(x) ? BernoulliSeries{10, 7} : BernoulliSeries{6, 3}; }

// The coefficients start with that of the lowest power.
Expr Polynomial(Expr x, const Coefficients& coefficients) {
  Expr sum = x.graph().Scalar(x.type(), coefficients.back());
  for (int64_t i = std::ssize(coefficients) - 2; i >= 0; --i) sum = sum * x + coefficients[i];
  return sum;
}

// Sums the even and the odd powers apart, so that a core can work on both at once. The first term, which is the
// largest, comes last.
Expr PolynomialInTwoChains(Expr x, const Coefficients& coefficients) {
  std::array<Coefficients, 2> chains;
  for (size_t i = 1; i < coefficients.size(); ++i) chains[i % 2].push_back(coefficients[i]);
  const Expr square = x * x;
  const Expr odd = Polynomial(square, chains[1]) * x;
  return Polynomial(square, chains[0]) * square + odd + coefficients[0];
}

// With w = -log(1 - x^2), erfinv(x) / x is smooth in w, and in the tail in sqrt(w) (Giles, 2010). These polynomials
// interpolate it at Chebyshev points, up to the largest w of a type.
struct ErfInvFit {
  double tail_start;
  Coefficients centre;  // Its variable is w - tail_start / 2.
  double tail_middle;
  Coefficients tail;  // Its variable is sqrt(w) - tail_middle.
};

// Its error is 7e-9.
ErfInvFit SingleErfInvFit() {
  return {.tail_start = 5,
          .centre = {1.50140936, 0.246640279, -0.00417739288, -0.00125272639, 0.000218349386, -4.97241969e-06,
                     -3.46398527e-06, 4.68131347e-07, 2.33359673e-08, -8.93192592e-09},
          .tail_middle = 3,
          .tail = {2.83297679, 1.00167507, 0.00944574382, -0.00763913903, 0.00568267852, -0.00358781577, 0.00149722251,
                   -7.60479039e-05, -0.000319926673, 0.000129241756}};
}

// Its error is 2e-16.
ErfInvFit DoubleErfInvFit() {
  return {.tail_start = 6.25,
          .centre = {1.6536545626831027,      0.24015818242558834,     -0.006033670871427803,  -0.0007407025341546572,
                     0.00018673420802445552,  -1.3882523393920442e-05, -1.365469184753234e-06, 4.2347881677716927e-07,
                     -2.9070382513851824e-08, -4.1126604066482585e-09, 1.0512182736096884e-09, -5.4143045472080583e-11,
                     -1.2976921089952883e-11, 2.6305301926231066e-12,  -8.117720363510667e-14, -4.0020617748552674e-14,
                     6.5955746141136816e-15,  -3.933508641199522e-17,  -1.301058090875769e-16, 1.5506009496679205e-17,
                     1.1472892499658116e-18,  -3.4715307676023003e-19, -1.062661045960373e-21, 3.1905586173417536e-21},
          .tail_middle = 4.25,
          .tail = {4.09222342366813,        1.0099782771612515,     0.000712749972655148,   -0.0006078940273008105,
                   0.00021217671335156432,  -6.44197526495998e-05,  2.1980127690549228e-05, -1.019765463716926e-05,
                   5.807269884858154e-06,   -3.211159543399363e-06, 1.4901718124287496e-06, -5.152011502972319e-07,
                   9.329474671455973e-08,   2.5537018445176653e-08, -3.014588361953031e-08, 1.3502809357308366e-08,
                   -3.0650103766773536e-09, -2.292086887293678e-10, 4.617198181657028e-10,  -1.7002835862499857e-10,
                   3.4113340178671544e-11,  -2.411604519118024e-12, -4.109761018021075e-12, 2.596832479983764e-12,
                   -3.138462822718835e-13,  -1.458555639224388e-13, 3.4482761795468635e-14}};
}

// Sums (q + k)^-s over all k by the Euler-Maclaurin formula, for a q from the series' start on.
Expr ZetaTail(Expr s, Expr q) {
  const Expr inverse = 1 / q;
  const Expr square = inverse * inverse;
  const int terms = SeriesOfZeta(q).terms;
  Expr series = q.graph().Scalar(q.type(), kBernoulli[terms - 1]);
  for (int k = terms - 1; k > 0; --k) {
    const Expr growth = (s + (2 * k - 1)) * (s + 2 * k) * (1.0 / ((2 * k + 1) * (2 * k + 2)));
    series = series * square * growth + kBernoulli[k - 1];
  }
  const Expr integral = Pow(q, 1 - s);
  return Select(Eq(integral, 0), 0, integral * (1 / (s - 1) + 0.5 * (inverse + s * square * series)));
}

// Sums (q + k)^-s over all k, for q > 0.
Expr PositiveZeta(Expr s, Expr q) {
  const int start = SeriesOfZeta(q).start;
  Expr sum = ZetaTail(s, q + start);
  for (int k = start - 1; k > 0; --k) sum = sum + Pow(q + k, -s);
  return sum + Pow(q, -s);
}

// Sums |q + k|^-s over the k for which q + k < 0. The terms far from zero are the difference of two tails.
Expr ZetaBelowZero(Expr s, Expr q) {
  const int start = SeriesOfZeta(q).start;
  const Expr nearest = Unary(Opcode::kCeil, q) - q;
  const Expr far = ZetaTail(s, nearest + start);
  Expr sum = Select(q < -start, far - ZetaTail(s, 1 - q), 0);
  for (int k = start - 1; k > 0; --k) sum = sum + Select(q < -k, Pow(nearest + k, -s), 0);
  return sum + Pow(nearest, -s);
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
  const auto [terms, start] = SeriesOfDigamma(x);
  const Expr shifted = positive + start;
  Coefficients series{0};
  for (int k = 0; k < terms; ++k) series.push_back(kBernoulli[k] / (2 * k + 2));
  Expr taken = Polynomial(1 / (shifted * shifted), series) + 0.5 / shifted;
  for (int k = start - 1; k >= 0; --k) taken = taken + 1 / (positive + k);
  const Expr direct = Log(shifted) - taken;
  const Expr reflected = direct - pi / Unary(Opcode::kTan, pi * (x - Unary(Opcode::kRoundEven, x)));
  return Select(is_reflected, Select(IsWhole(x), kNan, reflected), direct);
}

Expr ErfInv(Expr x) {
  const Expr w = -Log((1 - x) * (1 + x));
  const ErfInvFit fit = IsDouble(x) ? DoubleErfInvFit() : SingleErfInvFit();
  const Expr centre = PolynomialInTwoChains(w - fit.tail_start / 2, fit.centre);
  const Expr tail = PolynomialInTwoChains(Sqrt(w) - fit.tail_middle, fit.tail);
  return x * Select(w < fit.tail_start, centre, Select(Eq(w, kInfinity), kInfinity, tail));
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

Expr Zeta(Expr s, Expr q) {
  const Expr is_positive = q > 0;
  const Expr is_even = IsWhole(s * 0.5);
  const Expr positive_terms = PositiveZeta(s, Select(is_positive, q, q - Unary(Opcode::kFloor, q)));
  const Expr negative_terms = ZetaBelowZero(s, q);
  const Expr even = Select(IsWhole(q), kInfinity, positive_terms + negative_terms);
  const Expr odd = Select(IsWhole(q) | ~IsWhole(s), kNan, positive_terms - negative_terms);
  const Expr sum = Select(is_positive, positive_terms, Select(is_even, even, odd));
  return Select(Eq(s, 1), kInfinity, Select(s > 1, sum, kNan));
}

}  // namespace hlofarm::compiler::expand
