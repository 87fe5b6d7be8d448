#include <algorithm>

#include "backends/llvm/llvm_backend.h"
#include "backends/tiled_dot/tiled_dot_backend.h"
#include "backends/triton/attention/attention.h"
#include "backends/triton/compiler_process.h"
#include "backends/triton/configs.h"
#include "backends/triton/kernels.h"
#include "backends/triton/support.h"
#include "backends/vendor_backends.h"
#include "compiler/cost/cost_model.h"
#include "compiler/fusion/fusion.h"
#include "compiler/fusion/library_fusion.h"
#include "compiler/fusion/partition.h"

namespace hlofarm::backends {
namespace {

using namespace triton;

// One tiling serves all the fusions of a computation, so it is chosen for the one that has the most dots.
Computation MainFusion(const CompileUnit& unit) {
  if (!compiler::FindContraction(unit.computation)) return unit.computation;
  const Computation calls = ExtractFusions(unit.computation, unit.target().sm).value();
  const auto dots_in = [](const Instruction& op) {
    return op.opcode == Opcode::kCall ? DotsOf(*op.bodies[0]).size() : 0;
  };
  return *std::ranges::max_element(calls.instructions, {}, dots_in)->bodies[0];
}

std::vector<Config> ConfigsOf(const CompileUnit& unit, bool exhaustive) {
  if (const auto attention = compiler::DescribeAttention(unit.computation))
    return AttentionConfigs(*attention, unit.target().sm, exhaustive);
  return ConfigsFor(MainFusion(unit), unit.target(), exhaustive);
}

class Triton final : public Backend {
 public:
  Triton()
      : Backend({.name = "triton",
                 .device = options::DeviceKind::kCuda,
                 .library_versions = {Cat("Triton ", kTritonVersion)},
                 .capabilities = {"triton"},
                 .compiles_kernels = true}) {}

  absl::Status CheckHost() const override { return FindTriton().status(); }

  std::optional<std::string> WhyNotTuned(const options::CompileOptions& options) const override {
    const options::SearchLevel level = options.SearchOf(name());
    if (level == options::SearchLevel::kOn || level == options::SearchLevel::kExhaustive) return std::nullopt;
    return "the host that asked has no Triton, or --triton was off";
  }

  bool Considers(const CompileUnit& unit) const override {
    return unit.target().is_gpu() && !HasConvolution(unit.computation) &&
           (!FindAlgorithm(unit.computation) || compiler::DescribeAttention(unit.computation));
  }

  // Around a dot, the ops that Triton does not support are left to LLVM's kernels.
  std::optional<options::Refusal> Refuses(const CompileUnit& unit) const override {
    const int sm = unit.target().sm;
    if (std::optional<options::Refusal> refusal = CheckCapability(sm)) return refusal;
    if (const auto attention = compiler::DescribeAttention(unit.computation))
      return CheckAttentionProblem(*attention, sm);
    const Values dots = DotsOf(unit.computation);
    if (dots.empty()) return CheckFusion(unit.computation, sm);
    for (const Value dot : dots) {
      if (std::optional<options::Refusal> refusal = CheckInstruction(unit.computation, dot, sm)) return refusal;
    }
    const absl::Status extracted = ExtractFusions(unit.computation, sm).status();
    if (extracted.ok()) return std::nullopt;
    return MakeRefusal(options::Refusal::Kind::kRefusedShape, extracted.message());
  }

  std::vector<Config> ListConfigs(const CompileUnit& unit) const override {
    if (unit.options.SearchOf(name()) == options::SearchLevel::kExhaustive) return ListEveryConfig(unit);
    std::vector<Config> configs = ConfigsOf(unit, /*exhaustive=*/false);
    // That kernel fuses the same ops, and compiles several times as fast.
    if (unit.options.prefer != name() && TiledDotCompetes(unit)) {
      for (Config& config : configs) config.promising = false;
    }
    return configs;
  }

  std::vector<Config> ListEveryConfig(const CompileUnit& unit) const override {
    std::vector<Config> configs = ConfigsOf(unit, /*exhaustive=*/true);
    // An exhaustive search measures all of them, whatever the effort.
    for (Config& config : configs) config.promising = true;
    return configs;
  }

  absl::StatusOr<BuiltComputation> Compile(const CompileUnit& unit, const Config& config,
                                           BuildContext& context) const override {
    const options::Target& target = unit.target();
    const auto tiling = config.SettingsAs<TritonTiling>();
    if (const auto attention = compiler::DescribeAttention(unit.computation))
      return BuildAttention(*attention, target, tiling, context);
    if (!compiler::FindContraction(unit.computation)) {
      HF_ASSIGN_OR_RETURN(BuiltComputation built, BuildFusion(unit.computation, target, tiling, context));
      built.overwrites = compiler::OverwritesOf(unit.computation);
      return built;
    }
    HF_ASSIGN_OR_RETURN(const Computation calls, ExtractFusions(unit.computation, target.sm));
    return BuildCalls(compiler::Fuse(calls, compiler::CostModel(target)), target, [&](const Instruction& call) {
      if (compiler::IsLibraryCall(call)) return BuildFusion(*call.bodies[0], target, tiling, context);
      return BuildKernel(compiler::FlattenElementwise(*call.bodies[0]), target, DefaultKernelOptions(target), context);
    });
  }

 private:
  absl::StatusOr<BuiltComputation> BuildFusion(const Computation& fusion, const options::Target& target,
                                               const TritonTiling& tiling, BuildContext& context) const {
    HF_ASSIGN_OR_RETURN(const TritonSource source, EmitKernel(fusion, tiling, target.sm));
    BuiltComputation built;
    HF_RETURN_IF_ERROR(AddKernel(source, target, context, built).status());
    return built;
  }

  absl::StatusOr<BuiltComputation> BuildAttention(const compiler::AttentionProblem& problem,
                                                  const options::Target& target, const TritonTiling& tiling,
                                                  BuildContext& context) const {
    HF_ASSIGN_OR_RETURN(const AttentionKernels kernels, EmitAttention(problem, tiling, target.sm));
    BuiltComputation built{.compiled = {.scratch_bytes = kernels.scratch_bytes}};
    for (const auto& [source, arguments] : kernels.launches) {
      HF_ASSIGN_OR_RETURN(artifact::LaunchStep* const launch, AddKernel(source, target, context, built));
      std::ranges::copy(arguments, launch->arguments.begin());
    }
    return built;
  }

  // Appends a launch whose pointers are the first buffers.
  absl::StatusOr<artifact::LaunchStep*> AddKernel(const TritonSource& source, const options::Target& target,
                                                  BuildContext& context, BuiltComputation& built) const {
    const auto compile = [&]() -> absl::StatusOr<artifact::Kernel> { return CompileWithTriton(source, target.sm); };
    HF_ASSIGN_OR_RETURN(artifact::Kernel kernel, context.FindOrCompile(name(), target, Encode(source), compile));
    artifact::LaunchStep& launch = AddLaunch(std::move(kernel), source.pointers.size(), built);
    if (source.descriptors.empty()) launch.arguments.resize(launch.arguments.size() + kHiddenTritonArguments);
    return &launch;
  }
};

}  // namespace

const Backend& TritonBackend() {
  static const Triton backend;
  return backend;
}

}  // namespace hlofarm::backends
