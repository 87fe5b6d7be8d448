// The external calls that LAPACK serves. The library is OpenBLAS, which is opened on first need.
#pragma once

#include "runtime/calls/matrix_problem.h"

namespace hlofarm::runtime {

// Any routine, on a CPU.
struct LapackCall {
  static constexpr char kHandler[] = "lapack.solve";
  MatrixProblem problem;
  std::vector<artifact::Place> arrays;
  Workspace copies;  // It holds column-major copies. What does not fit comes from the heap, like LAPACK's work arrays.
  HF_FIELDS(LapackCall, problem, arrays, copies);

  std::optional<CallInfo> Inspect(CallBounds& bounds) const {
    const std::optional<CallInfo> info = problem.Inspect(arrays, bounds);
    return info && problem.FitsLibraries() && copies.Check(bounds) ? info : std::nullopt;
  }
  absl::StatusOr<Action> Bind(const artifact::ExternalCall& call, const CallSite& site) const;
};

// Any routine, for a GPU. It copies the operands to the host, and the results back.
struct LapackOnHost {
  static constexpr char kHandler[] = "lapack.on_host";
  MatrixProblem problem;
  std::vector<artifact::Place> operands;
  std::vector<artifact::Place> results;
  HF_FIELDS(LapackOnHost, problem, operands, results);

  std::optional<CallInfo> Inspect(CallBounds& bounds) const;
  absl::StatusOr<Action> Bind(const artifact::ExternalCall& call, const CallSite& site) const;
};

// Returns the bytes of the column-major copies that one matrix needs beside its results.
int64_t LapackCopyBytes(const MatrixProblem& problem);

// Opens the library, or says how to get it.
absl::Status CheckHostHasLapack();

}  // namespace hlofarm::runtime
