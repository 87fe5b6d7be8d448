// The functions that the C library lacks, to about the precision of a double.
#pragma once

namespace hlofarm::compiler::interpreter {

// Returns exp(-|x|) I1(x).
double BesselI1e(double x);
double Digamma(double x);
double ErfInv(double x);
// Unlike std::lgamma, this is safe to call from several threads.
double LogGamma(double x);
double Polygamma(double n, double x);
// Returns Hurwitz's zeta function, the sum of (q + k)^-s over k = 0, 1, ...
double Zeta(double s, double q);

}  // namespace hlofarm::compiler::interpreter
