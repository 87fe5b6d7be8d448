// Runs the kernels for small matrices on a GPU. A block copies its matrices to shared memory, where a team of threads
// works on each. A team is one thread, part of a warp, or the whole block.
#pragma once

#include "backends/kernels.cuh"
#include "runtime/calls/small_matrices/jacobi.cuh"

namespace hlofarm::kernels {

// `Problem` has the fields of a MatrixProblem as constants, the type Number, and:
//   kBlockThreads, kTeamThreads, kAcross   the threads of a block, of a team, and of one of its rows
//   kWorkspace                             the numbers from one team's workspace to the next
//   kScratchArray                          the array that holds the workspaces in place of shared memory, or -1
template <typename Problem>
class GpuTeam : public runtime::small::TeamMember<typename Problem::Number, Problem::kTeamThreads, Problem::kAcross> {
 public:
  using Number = Problem::Number;
  using Matrix = runtime::small::Matrix<Number>;
  using Stored = runtime::small::Stored;

  __device__ explicit GpuTeam(const AnyPointer* arrays)
      : runtime::small::TeamMember<Number, kThreads, Problem::kAcross>(threadIdx.x % kThreads, Workspace(arrays)),
        arrays_(arrays) {}

  __device__ void Sync() const {
    if constexpr (kThreads > kWarpSize) {
      __syncthreads();
    } else if constexpr (kThreads > 1) {
      __syncwarp();
    }
  }

  // The teams of a warp sync together, so they must leave a loop together.
  __device__ bool AnyUnfinished(bool mask) const {
    if constexpr (kThreads > kWarpSize) return __syncthreads_or(mask) != 0;
    return kThreads > 1 ? __any_sync(kAllLanes, mask) : mask;
  }

  template <typename Real>
  __device__ Real FromPartner(Real x, int bit) const {
    constexpr u32 kLanesOfFirstRow = kAllLanes >> (kWarpSize - Problem::kAcross);
    return __shfl_xor_sync(kLanesOfFirstRow << (threadIdx.x % kWarpSize / Problem::kAcross * Problem::kAcross), x, bit);
  }

  // Teams past the end of the batch get zeros.
  __device__ void Load(int array, Matrix to) const {
    const int size = to.rows * to.columns;
    const Number* from = static_cast<const Number*>(arrays_[array]) + FirstMatrix() * size;
    for (int at = threadIdx.x; at < kTeams * size; at += Problem::kBlockThreads) {
      Element(to, at) = at < MatricesOfBlock() * size ? from[at] : runtime::small::Constant<Number>(0);
    }
    __syncthreads();
  }

  __device__ void Store(int array, Matrix from, Stored stored = Stored::kWhole) const {
    __syncthreads();
    const int size = from.rows * from.columns;
    for (int at = threadIdx.x; at < MatricesOfBlock() * size; at += Problem::kBlockThreads) {
      const Number number = Element(from, at);
      const auto real = runtime::small::RealPart(number);
      const s64 index = FirstMatrix() * size + at;
      if (stored == Stored::kWhole) static_cast<Number*>(arrays_[array])[index] = number;
      if (stored == Stored::kRealPart) static_cast<runtime::small::RealOf<Number>*>(arrays_[array])[index] = real;
      if (stored == Stored::kIndex) static_cast<int*>(arrays_[array])[index] = static_cast<int>(real);
    }
    __syncthreads();
  }

 private:
  static constexpr int kThreads = Problem::kTeamThreads;
  static constexpr int kTeams = Problem::kBlockThreads / kThreads;

  __device__ static int NumberOfTeam() { return kTeams == 1 ? 0 : static_cast<int>(threadIdx.x / kThreads); }
  __device__ static s64 FirstMatrix() { return static_cast<s64>(blockIdx.x) * kTeams; }
  __device__ static Number* Workspace(const AnyPointer* arrays) {
    if constexpr (Problem::kScratchArray >= 0) {
      return static_cast<Number*>(arrays[Problem::kScratchArray]) +
             (FirstMatrix() + NumberOfTeam()) * Problem::kWorkspace;
    }
    return static_cast<Number*>(DynamicShared()) + NumberOfTeam() * Problem::kWorkspace;
  }
  __device__ static int MatricesOfBlock() {
    const s64 left = Problem::batch - FirstMatrix();
    return left < kTeams ? static_cast<int>(left) : kTeams;
  }

  // Returns an element of the block's matrices, counted in row-major order. `own` is this team's matrix.
  __device__ static Number& Element(Matrix own, u32 at) {
    const u32 size = own.rows * own.columns;
    own.data += (static_cast<int>(at / size) - NumberOfTeam()) * Problem::kWorkspace;
    return own(at % size / own.columns, at % own.columns);
  }

  const AnyPointer* arrays_;
};

// The kernel. `Problem::Solve(team)` calls the routine.
template <typename Problem, typename... Pointers>
__device__ void SolveSmallMatrices(Pointers... pointers) {
  const AnyPointer arrays[] = {pointers...};
  GpuTeam<Problem> team(arrays);
  Problem::Solve(team);
}

}  // namespace hlofarm::kernels
