// The external calls that compute Fourier transforms: with our own kernels on a CPU, and with cuFFT on a GPU.
#pragma once

#include "runtime/calls/attributes.h"

namespace hlofarm::runtime {

// Tables of places within a line have 32 bits, and a line may be padded to four times its length.
inline constexpr int64_t kMaxFftLength = int64_t{1} << 28;

// A batch of transforms over the last one to three dimensions of a dense array.
struct FftProblem {
  Type type = Type::kF32;  // The type of a real number: f32 or f64.
  bool is_real = false;  // Whether the signal is real. Its spectrum then has only the first half of its last dimension.
  bool is_inverse = false;
  int64_t batch = 1;
  Dims lengths;
  HF_FIELDS(FftProblem, type, is_real, is_inverse, batch, lengths);

  // Returns the complex numbers in the last dimension of the spectrum.
  int64_t Frequencies() const { return is_real ? lengths.back() / 2 + 1 : lengths.back(); }
  // These describe the arrays as real numbers, of which a complex number is two.
  Shape Signal() const { return {type, Join(Join({batch}, lengths), {is_real ? 1 : 2})}; }
  Shape Spectrum() const;

  std::optional<CallInfo> Inspect(const artifact::Place& in, const artifact::Place& out, CallBounds& bounds) const;
};

// Computes StableHLO's fft. The arrays must not overlap.
struct CpuFft {
  static constexpr char kHandler[] = "cpu.fft";
  FftProblem problem;
  artifact::Place in;
  artifact::Place out;
  Workspace workspace;
  HF_FIELDS(CpuFft, problem, in, out, workspace);

  // An inverse to real numbers first transforms the leading dimensions into its workspace.
  static int64_t WorkspaceBytes(const FftProblem& problem) {
    return problem.is_real && problem.is_inverse && problem.lengths.size() > 1 ? problem.Spectrum().Bytes() : 0;
  }

  std::optional<CallInfo> Inspect(CallBounds& bounds) const {
    std::optional<CallInfo> info = problem.Inspect(in, out, bounds);
    return info && workspace.Check(bounds) && workspace.bytes == WorkspaceBytes(problem) ? info : std::nullopt;
  }
  absl::StatusOr<Action> Bind(const artifact::ExternalCall& call, const CallSite& site) const;
};

// Computes cuFFT's transform, which does not scale an inverse. A complex one may work in place. An inverse to real
// numbers overwrites its input, which must have the symmetry of a real signal's spectrum.
struct CufftTransform {
  static constexpr char kHandler[] = "cufft.transform";
  FftProblem problem;
  artifact::Place in;
  artifact::Place out;
  HF_FIELDS(CufftTransform, problem, in, out);

  std::optional<CallInfo> Inspect(CallBounds& bounds) const { return problem.Inspect(in, out, bounds); }
  absl::StatusOr<Action> Bind(const artifact::ExternalCall& call, const CallSite& site) const;
};

// Opens this host's cuFFT, or says how to get it.
absl::Status OpenCufft();

}  // namespace hlofarm::runtime
