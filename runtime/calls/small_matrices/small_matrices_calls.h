// The external call that works on a batch of small matrices on a CPU, with a vector lane for each.
#pragma once

#include "runtime/calls/matrix_problem.h"

namespace hlofarm::runtime {

// Returns how many numbers the kernels in this folder allocate for one matrix, or nothing if they lack the routine.
// The problem's sides must be below 2^31.
std::optional<int64_t> WorkspaceNumbers(const MatrixProblem& problem);

// It needs AVX2 and FMA.
struct SmallMatrices {
  static constexpr char kHandler[] = "small_matrices.solve";
  static constexpr int64_t kVectorBytes = 32;
  static constexpr int64_t kMaxWorkspaceNumbers = 1 << 15;
  MatrixProblem problem;
  std::vector<artifact::Place> arrays;
  HF_FIELDS(SmallMatrices, problem, arrays);

  std::optional<CallInfo> Inspect(CallBounds& bounds) const {
    std::optional<CallInfo> info = problem.Inspect(arrays, bounds);
    const bool is_small =
        info && problem.FitsLibraries() && WorkspaceNumbers(problem).value_or(INT64_MAX) <= kMaxWorkspaceNumbers;
    return is_small ? info : std::nullopt;
  }
  absl::StatusOr<Action> Bind(const artifact::ExternalCall& call, const CallSite& site) const;
};

}  // namespace hlofarm::runtime
