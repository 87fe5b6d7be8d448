#include "compiler/interpreter/special_functions.h"

#include <cmath>
#include <limits>
#include <numbers>

namespace hlofarm::compiler::interpreter {
namespace {

using std::numbers::pi;

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
constexpr double kInfinity = std::numeric_limits<double>::infinity();
// The Bernoulli numbers B2, B4 and so on.
constexpr double kBernoulli[] = {1.0 / 6,  -1.0 / 30,     1.0 / 42, -1.0 / 30,
                                 5.0 / 66, -691.0 / 2730, 7.0 / 6,  -3617.0 / 510};
// From here on, the asymptotic series below are exact to a double.
constexpr int kAsymptotic = 30;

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

}  // namespace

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

double LogGamma(double x) {
  int sign = 0;
  return lgamma_r(x, &sign);
}

double Polygamma(double n, double x) {
  if (n == 0) return Digamma(x);
  if (n < 0 || !IsWhole(n)) return kNan;
  return (IsWhole(n / 2) ? -1 : 1) * std::tgamma(n + 1) * Zeta(n + 1, x);
}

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

}  // namespace hlofarm::compiler::interpreter
