// The error function and the logarithm of the gamma function.
#include <array>

#include "backends/llvm/math/functions.h"

namespace hlofarm::backends::math {
namespace {

// These fit erf(x) / x as a polynomial in x^2, for |x| <= 1.
constexpr std::array kErfF32{1.12837917,   -0.376126258,    0.112835851,   -0.0268538117,
                             0.0051883272, -0.000801018932, 7.85384713e-05};
constexpr std::array kErfF64{1.1283791670955126,      -0.37612638903183543,   0.11283791670945006,
                             -0.02686617064323777,    0.0052239776071164225,  -0.0008548325975389692,
                             0.00012055294904839707,  -1.492473690741966e-05, 1.6447424703317362e-06,
                             -1.6208483801871705e-07, 1.3720064546777686e-08, -7.795898827002142e-10};
// This fits the fourth root of erfc(1 + t), for 0 <= t <= 3, so that the absolute error of its fourth power is least.
constexpr std::array kErfcRootF32{0.629769504,   -0.415485442,  0.00432468392,  0.0508074798,   -0.00372257247,
                                  -0.0055001243, 0.00133360538, 1.99325186e-05, -2.47516982e-05};
// This fits erfc(x) e^(x^2) / t as a polynomial in t = 1 / (1 + 0.4 x), for 0 <= x <= 10.2.
constexpr std::array kErfcF32{0.22563696,   0.226396927,  0.202214639,  0.192124873, 0.0827102672,
                              0.0837223596, 0.0876665884, -0.142086405, 0.041613854};
// This fits the same as a polynomial in t - 1/2, with t = 1 / (1 + x / 2), for 0 <= x <= 27.3.
constexpr std::array kErfcF64{
    0.5107913526210115,   0.6871606844138107,    0.5589441851121102,    0.14576892602746613,  -0.1720852951160414,
    -0.10366696107559219, 0.09889958590782051,   0.05358694736362664,   -0.08487340927499026, -0.008799060039274645,
    0.0739690343141114,   -0.034969210491724884, -0.044433793392871554, 0.06604407507087368,  -0.009227976553590426,
    -0.05984508233766052, 0.06575419325590838,   0.0009434805303687415, -0.07656378653403512, 0.07998039122249982,
    0.00908083121540784,  -0.10215219378496229,  0.08034342615536373,   0.028923608893973662, -0.07517260295727506,
    0.03203348099394906};

// These fit lgamma(2 + t) / t, for -3/4 <= t <= 1/4.
constexpr std::array kLgammaF32{0.422784335,   0.322467027,    -0.0673522564,  0.0205814518,   -0.00738651228,
                                0.00287360138, -0.00120973474, 0.000630824089, 0.000117517022, 0.000395561507};
constexpr std::array kLgammaF64{
    0.42278433509846713,    0.32246703342411326,   -0.06735230105319767,   0.020580808427773923,
    -0.007385551028762679,  0.002890510331695684,  -0.0011927539039353042, 0.0005096694948405424,
    -0.0002231550859715561, 9.945759080836898e-05, -4.491964674241342e-05, 2.052053718879593e-05,
    -9.487744447608211e-06, 4.142020064879751e-06, -2.22297080039024e-06,  1.8359777498788917e-06,
    2.3831568905243507e-06, 4.047446372901842e-06, 2.58764175184737e-06,   8.890417043351835e-07};
// These fit x times the error of Stirling's formula, as a polynomial in 1 / x^2, from kStirlingStart on.
constexpr std::array kStirlingF32{0.0833332979, -0.00276286292};
constexpr std::array kStirlingF64{0.08333333333333322,    -0.002777777777337089, 0.0007936505218244895,
                                  -0.0005951763900801433, 0.0008353481310207,    -0.0016030088859867774};
constexpr double kStirlingStart = 7.25;
constexpr double kStirlingConstant = 0.4189385332046727;  // It is (log(2 pi) - 1) / 2.

// The absolute error of x^2 becomes the result's relative error, so x^2 is split into an exact part and a small rest.
Number PositiveErfc(Number x) {
  const Number high = LeadingBits(x, (x.mantissa_bits() + 1) / 2);
  const Number decay = CorrectedExp(-(high * high), (high - x) * (high + x));
  const Number t = 1 / MulAdd(x, x.Either(0.4, 0.5), 1.0);
  return t * (x.is_f64() ? Polynomial(t - 0.5, kErfcF64) : Polynomial(t, kErfcF32)) * decay;
}

// For x >= 1. Beside 1 only the absolute error of erfc matters, so f32 needs no exponential.
Number FarErf(Number x) {
  if (x.is_f64()) return 1 - PositiveErfc(AtMost(x, 6));
  const Number root = Polynomial(AtMost(x, 4) - 1, kErfcRootF32);
  const Number square = root * root;
  return MulAdd(square, -square, 1.0);
}

}  // namespace

Number Erf(Number x) {
  const Number small = AtMost(Abs(x), 1);
  const Number near = small * Polynomial(small * small, x.Either(kErfF32, kErfF64));
  const Number far = FarErf(Abs(x));
  return WithSignOf(Select(Abs(x) < 1, near, far), x);
}

Number Erfc(Number x) {
  const Number upper = PositiveErfc(AtMost(Abs(x), x.Either(10.25, 27.3)));
  return Select(x < 0, 2 - upper, upper);
}

// A small x = k + t is moved to 2 + t by gamma(x + 1) = x gamma(x). The factors of that share one logarithm.
Number Lgamma(Number x) {
  const Number k = Truncate(x + 0.75);
  const Number t = x - k;
  Number factors = Select(k < 2, x, 1.0) * Select(k < 1, x + 1, 1.0);
  for (int step = 1; step + 2 < kStirlingStart; ++step) factors = factors * Select(k > step + 1, x - step, 1.0);
  const Number is_small = x < kStirlingStart;
  const Number logarithm = Log(Select(is_small, factors, x));
  const Number small = MulAdd(t, Polynomial(t, x.Either(kLgammaF32, kLgammaF64)), Select(k < 2, -logarithm, logarithm));
  const Number inverse = 1 / x;
  const Number series = Polynomial(inverse * inverse, x.Either(kStirlingF32, kStirlingF64));
  const Number large = MulAdd(x - 0.5, logarithm - 1, MulAdd(inverse, series, kStirlingConstant));
  // The reflection formula would lose all accuracy near the zeros between the poles.
  return CallLibraryWhere(x < 0, "lgamma", {x}, Select(is_small, small, large));
}

}  // namespace hlofarm::backends::math
