// The external calls that cuSOLVER serves on a GPU, with cuBLAS and cuSPARSE. All three are opened on first need.
#pragma once

#include "runtime/calls/matrix_problem.h"

namespace hlofarm::runtime {

// Chooses among the library's functions for a routine. Artifacts store these numbers, so a new one must come last.
enum class CusolverMethod : uint8_t {
  kEach,     // The function of LAPACK's name is called for each matrix.
  kBatched,  // One call takes the whole batch.
  kJacobi,   // This is gesvdj, which gives V in place of its adjoint.
};

// Returns whether the libraries have a sound function for the method and the problem. Three are left out. The batched
// geqrf and the batched getrf of complex numbers overflow where LAPACK does not, and that geqrf and gesvdp are
// inaccurate for a matrix of low rank. sytrd overflows too, unless its matrix has been scaled.
inline bool CusolverOffers(const MatrixProblem& problem, CusolverMethod method) {
  constexpr int64_t kMinTridiagonalRows = 3;
  const bool is_plain = method == CusolverMethod::kEach;
  const bool is_either = is_plain || method == CusolverMethod::kBatched;
  switch (problem.routine) {
    using enum Routine;
    case kCholesky:
    case kTriangularSolve:
    case kEigh: return is_either;
    case kLu: return problem.rows == problem.columns && !IsComplex(problem.type) ? is_either : is_plain;
    case kQr:
    case kHouseholderProduct:
    case kApplyReflectors: return is_plain;
    case kTridiagonal:
    case kTridiagonalSolve: return is_plain && problem.rows >= kMinTridiagonalRows;
    case kSvd: return is_plain || method == CusolverMethod::kJacobi;
    default: return false;
  }
}

// A routine as the library has it. Matrices are column-major, and swaps count from 1. A result that replaces an operand
// must hold that operand beforehand. An svd has no more columns than rows, and destroys its operand.
struct CusolverCall {
  static constexpr char kHandler[] = "cusolver.solve";
  MatrixProblem problem;
  CusolverMethod method = CusolverMethod::kEach;
  std::vector<artifact::Place> arrays;
  artifact::Place infos;  // An s32 for each matrix. A cholesky, an eigh and an svd set it to 0 if they succeed.
  HF_FIELDS(CusolverCall, problem, method, arrays, infos);

  std::optional<CallInfo> Inspect(CallBounds& bounds) const {
    const std::optional<CallInfo> info = problem.Inspect(arrays, bounds);
    const bool is_sound = info && problem.FitsLibraries() && CusolverOffers(problem, method) &&
                          (problem.routine != Routine::kSvd || problem.rows >= problem.columns) &&
                          bounds.Use(infos, Shape{Type::kS32, {problem.batch}});
    return is_sound ? info : std::nullopt;
  }
  absl::StatusOr<Action> Bind(const artifact::ExternalCall& call, const CallSite& site) const;
};

// The same, for the routines in which the library waits for the device.
struct CusolverWaitingCall : CusolverCall {
  static constexpr char kHandler[] = "cusolver.solve_and_wait";
};

// Opens the libraries, or says how to get them.
absl::Status CheckHostHasCusolver();

}  // namespace hlofarm::runtime
