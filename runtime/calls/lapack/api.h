// The functions of LAPACK and BLAS that are used, and how to call Fortran.
#pragma once

#include <cstddef>
#include <type_traits>

#include "base/element_type.h"
#include "base/status.h"

// Gives each function's name for real numbers and for complex ones, without the letter of the type.
#define HF_LAPACK_FUNCTIONS(X) \
  X(gebrd, gebrd)              \
  X(gees, gees)                \
  X(geev, geev)                \
  X(gehrd, gehrd)              \
  X(gemm, gemm)                \
  X(geqp3, geqp3)              \
  X(geqrf, geqrf)              \
  X(gesdd, gesdd)              \
  X(getrf, getrf)              \
  X(gtsv, gtsv)                \
  X(larfb, larfb)              \
  X(larft, larft)              \
  X(orgqr, ungqr)              \
  X(ormqr, unmqr)              \
  X(potrf, potrf)              \
  X(syevd, heevd)              \
  X(sytrd, hetrd)              \
  X(trsm, trsm)                \
  X(trsv, trsv)

namespace hlofarm::runtime {

// A Fortran subroutine whose integers have 32 bits.
struct Subroutine {
  void* address = nullptr;

  // Takes the arguments that come before `info`, with scalars by value, and returns `info`. It stays 0 for BLAS.
  template <typename... Arguments>
  int operator()(Arguments... arguments) const {
    static_assert((!std::is_same_v<Arguments, int64_t> && ...));
    // The length of each character argument follows the others. A callee ignores those that it does not have.
    using Function = void(decltype(ByAddress(arguments))..., int*, size_t, size_t, size_t, size_t);
    int info = 0;
    reinterpret_cast<Function*>(address)(ByAddress(arguments)..., &info, 1, 1, 1, 1);
    return info;
  }

 private:
  template <typename T>
  static const void* ByAddress(const T& argument) {
    if constexpr (std::is_pointer_v<T> || std::is_null_pointer_v<T>) {
      return argument;
    } else {
      return &argument;
    }
  }
};

// The functions for one type of element, under their names for real numbers.
struct Lapack {
#define HF_DECLARE_SUBROUTINE(real, complex) Subroutine real;
  HF_LAPACK_FUNCTIONS(HF_DECLARE_SUBROUTINE)
#undef HF_DECLARE_SUBROUTINE
  // These two take real numbers, whatever the type.
  Subroutine bdsdc;
  Subroutine stedc;
  // This is OpenMP's function, or null if the library has threads of its own.
  void (*set_threads)(int threads) = nullptr;

  static absl::StatusOr<const Lapack*> For(Type type);
};

}  // namespace hlofarm::runtime
