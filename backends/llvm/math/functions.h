// The functions of C's <math.h> as inline code, in f32 and f64. docs/users/numerics.md gives their error bounds. Their
// polynomials are minimax fits, or interpolate at Chebyshev's nodes, which is nearly as good.
#pragma once

#include <optional>

#include "backends/llvm/math/number.h"

namespace hlofarm::backends::math {

// Defined in exponential.cc.
Number Exp(Number x);
// Computes e^(x + correction), for a correction of at most 0.05 in f32 and 1e-4 in f64.
Number CorrectedExp(Number x, Number correction);
// Takes an f64, and computes only what a result that is then rounded to f32 needs.
Number ExpForF32(Number x);
Number Expm1(Number x);
Number Sinh(Number x);
Number Cosh(Number x);
Number Tanh(Number x);

// Defined in logarithm.cc.
Number Log(Number x);
Number Log1p(Number x);
Number Asinh(Number x);
Number Acosh(Number x);
Number Atanh(Number x);
// The sum of the two parts is a logarithm to 63 bits. The high part has 26 bits.
struct LongLog {
  Number high;
  Number low;
};
LongLog LongLogOfF64(Number x);
// Returns an f64 that is right to 34 bits.
Number LongLogOfF32(Number x);

// Defined in powers.cc.
Number Pow(Number x, Number y);
// Returns nothing unless a few multiplications and roots are as accurate as Pow.
std::optional<Number> PowByConstant(Number x, double y);
Number Cbrt(Number x);
Number Fmod(Number x, Number y);

// Defined in trigonometry.cc.
Number Sin(Number x);
Number Cos(Number x);
Number Tan(Number x);
Number Asin(Number x);
Number Acos(Number x);
Number Atan(Number x);
Number Atan2(Number y, Number x);

// Defined in special_functions.cc.
Number Erf(Number x);
Number Erfc(Number x);
Number Lgamma(Number x);

// Their sum is ln 2. The high part has so few bits that its product with an exponent is exact.
inline double Ln2High(Number like) { return like.Either(0.693359375, 0x1.62e42feep-1); }
inline double Ln2Low(Number like) { return like.Either(-2.1219444005469057e-4, 0x1.a39ef35793c76p-33); }

}  // namespace hlofarm::backends::math
