// Makes the tables of the CPU's Fourier transforms. Every root of unity is computed on its own in f64, so that its
// error does not grow with the length. T is float or double.
#pragma once

#include "runtime/calls/fft/sweep.h"

namespace hlofarm::runtime::fft {

// Returns exp(-2 pi i power / order), or its conjugate for an inverse.
std::complex<double> Root(int64_t power, int64_t order, bool is_inverse = false);

// Returns the length to which Bluestein's algorithm pads a line.
int64_t PaddedLength(int64_t length);

// Holds the functions that depend on the type of a real number.
template <typename T>
struct Tables {
  // Returns the sweep of one row of this length. The caller fills in the form of its arrays.
  static Sweep<T> MakeSweep(int64_t length, bool is_real, bool is_inverse, double scale);
  // Makes a sweep the first of two that transform one line of `length` times `lines` elements.
  static void AddTwiddles(int lanes, Sweep<T>& sweep);
  // Returns the factors of the odd terms, when the transform of 2 `half` real numbers is untangled.
  static Table<T> HalfTwiddles(int64_t half, bool is_inverse);
  static Chirp<T> MakeChirp(int64_t length, bool is_inverse, double scale);
};

}  // namespace hlofarm::runtime::fft
