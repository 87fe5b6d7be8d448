#include "backends/fft/fft_backends.h"

#include "absl/strings/str_join.h"
#include "backends/cuda_source.h"
#include "compiler/fusion/fusion.h"
#include "runtime/calls/fft/fft_calls.h"

namespace hlofarm::backends {
namespace {

using compiler::FftKind;
using runtime::FftProblem;

constexpr artifact::Place kOperand{0};
constexpr artifact::Place kResult{1};
constexpr artifact::Place kScratch{2};

// A leading dimension of length 1 needs no transform, so it is left out.
FftProblem ProblemOf(const CompileUnit& unit) {
  const Instruction& op = *FindAlgorithm(unit.computation);
  const auto& [kind, lengths] = op.attr<compiler::FftAttr>();
  FftProblem problem{.type = RealType(op.type()),
                     .is_real = kind == FftKind::kRfft || kind == FftKind::kIrfft,
                     .is_inverse = kind == FftKind::kIfft || kind == FftKind::kIrfft,
                     .batch = Product(std::span(op.shape.dims).first(op.shape.rank() - lengths.size()))};
  for (size_t dim = 0; dim < lengths.size(); ++dim) {
    if (lengths[dim] > 1 || dim + 1 == lengths.size()) problem.lengths.push_back(lengths[dim]);
  }
  return problem;
}

// What the two back ends share.
class FftBackend : public Backend {
 public:
  using Backend::Backend;

  bool Considers(const CompileUnit& unit) const override {
    const Instruction* op = FindAlgorithm(unit.computation);
    return unit.target().device() == info().device && op != nullptr && op->opcode == Opcode::kFft;
  }

  std::optional<options::Refusal> Refuses(const CompileUnit& unit) const override {
    if (std::ranges::max(ProblemOf(unit).lengths) <= runtime::kMaxFftLength) return std::nullopt;
    return MakeRefusal(options::Refusal::Kind::kRefusedShape, "a transform is longer than ", runtime::kMaxFftLength);
  }

  std::vector<Config> ListConfigs(const CompileUnit& /*unit*/) const override { return {{.name = "transform"}}; }
};

class CpuFft final : public FftBackend {
 public:
  CpuFft() : FftBackend({.name = "fft", .device = options::DeviceKind::kCpu}) {}

  absl::StatusOr<BuiltComputation> Compile(const CompileUnit& unit, const Config& config,
                                           BuildContext& /*context*/) const override {
    return BuiltComputation{.compiled = {.steps = {ListExternalCalls(unit, config)[0]},
                                         .scratch_bytes = runtime::CpuFft::WorkspaceBytes(ProblemOf(unit))}};
  }

  std::vector<artifact::ExternalCall> ListExternalCalls(const CompileUnit& unit,
                                                        const Config& /*config*/) const override {
    const FftProblem problem = ProblemOf(unit);
    const auto workspace = runtime::Workspace::At(kScratch, runtime::CpuFft::WorkspaceBytes(problem));
    return {runtime::MakeExternalCall(runtime::CpuFft{problem, kOperand, kResult, workspace})};
  }
};

class Cufft final : public FftBackend {
 public:
  Cufft() : FftBackend({.name = "cufft", .device = options::DeviceKind::kCuda, .compiles_kernels = true}) {}

  absl::StatusOr<BuiltComputation> Compile(const CompileUnit& unit, const Config& config,
                                           BuildContext& context) const override {
    const FftProblem problem = ProblemOf(unit);
    BuiltComputation built;
    if (OverwritesInput(problem)) {
      built.compiled.scratch_bytes = problem.Spectrum().Bytes();
      HF_RETURN_IF_ERROR(AddCudaLaunch(name(), LaunchOf("CopyAsRealSpectrum", problem, {kOperand, kScratch}),
                                       unit.target(), context, built));
    }
    built.compiled.steps.emplace_back(ListExternalCalls(unit, config)[0]);
    if (problem.is_inverse && !problem.is_real)
      HF_RETURN_IF_ERROR(
          AddCudaLaunch(name(), LaunchOf("ScaleInverse", problem, {kResult}), unit.target(), context, built));
    return built;
  }

  std::vector<artifact::ExternalCall> ListExternalCalls(const CompileUnit& unit,
                                                        const Config& /*config*/) const override {
    const FftProblem problem = ProblemOf(unit);
    return {runtime::MakeExternalCall(
        runtime::CufftTransform{problem, OverwritesInput(problem) ? kScratch : kOperand, kResult})};
  }

 private:
  static constexpr int kThreads = 256;
  static constexpr int kElementsPerThread = 4;
  static constexpr size_t kRank = 3;

  static bool OverwritesInput(const FftProblem& problem) { return problem.is_real && problem.is_inverse; }

  // Returns a launch of a function of spectra.cuh.
  static CudaLaunch LaunchOf(std::string_view function, const FftProblem& problem,
                             std::vector<artifact::Place> arguments) {
    const Dims lengths = Join(Dims(kRank - problem.lengths.size(), 1), problem.lengths);
    return {.header = "backends/fft/spectra.cuh",
            .function = Cat(function, "<", problem.type == Type::kF64 ? "double" : "float", ", ", kElementsPerThread,
                            ", ", problem.batch, ", ", absl::StrJoin(lengths, ", "), ">"),
            .arguments = std::move(arguments),
            .blocks = CeilDiv(problem.Spectrum().Count() / 2, kThreads * kElementsPerThread),
            .threads = kThreads};
  }
};

}  // namespace

const Backend& CpuFftBackend() {
  static const CpuFft backend;
  return backend;
}

const Backend& CufftBackend() {
  static const Cufft backend;
  return backend;
}

}  // namespace hlofarm::backends
