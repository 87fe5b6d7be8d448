#include "backends/cpu_attention/cpu_attention_backend.h"

#include "backends/cpu_attention/forward.h"
#include "backends/cpu_attention/gradient.h"
#include "backends/cpu_attention/gradient_totals.h"

namespace hlofarm::backends {
namespace cpu_attention {
namespace {

using enum options::Refusal::Kind;

// These keep a kernel's matrices within 1 MiB of stack.
constexpr int64_t kMaxFeatures = 1152;
constexpr size_t kMaxExtrasAndSums = 12;
constexpr size_t kPromisingConfigs = 2;

// A kernel that is yet to be compiled. Its name tells it from the others of its plan.
struct Launch {
  std::string name;
  std::function<absl::StatusOr<artifact::CpuKernel>()> compile;
};

std::vector<Launch> ForwardLaunches(const Plan& plan) {
  if (plan.parts == 1) return {{"whole", [&] { return CompileForward(plan, ForwardStage::kWhole); }}};
  return {{"parts", [&] { return CompileForward(plan, ForwardStage::kParts); }},
          {"merge", [&] { return CompileForward(plan, ForwardStage::kMerge); }}};
}

std::vector<Launch> GradientLaunches(const Plan& plan) {
  const GradientLayout layout(plan);
  std::vector<Launch> launches{{"gradient", [&] { return CompileGradient(plan); }}};
  if (plan.parts > 1) launches.push_back({"sum of parts", [&] { return CompileSumOfParts(plan); }});
  for (size_t sum = compiler::kMainGradients; sum < layout.totals.size(); ++sum) {
    launches.insert(launches.begin(), {Cat("clear ", sum), [&, sum] { return CompileClearing(plan, sum); }});
    if (layout.totals[sum].offset)
      launches.push_back({Cat("sum ", sum), [&, sum] { return CompileSumOfCopies(plan, sum); }});
  }
  return launches;
}

class CpuAttention final : public Backend {
 public:
  CpuAttention() : Backend({.name = "attention", .device = options::DeviceKind::kCpu, .compiles_kernels = true}) {}

  bool Considers(const CompileUnit& unit) const override {
    return !unit.target().is_gpu() && compiler::DescribeAttention(unit.computation);
  }

  std::optional<options::Refusal> Refuses(const CompileUnit& unit) const override {
    const AttentionProblem problem = *compiler::DescribeAttention(unit.computation);
    const compiler::AttentionSizes& sizes = problem.sizes;
    if (sizes.features + sizes.value_features > kMaxFeatures)
      return MakeRefusal(kRefusedShape, "a key and a value have more than ", kMaxFeatures, " features together");
    if (sizes.queries * sizes.heads_in_group() >= kMaxLine || sizes.keys >= kMaxLine)
      return MakeRefusal(kRefusedShape, "a head of keys has ", kMaxLine, " keys or queries, or more");
    if (problem.extras().size() + problem.op->shapes().size() - compiler::kMainGradients > kMaxExtrasAndSums)
      return MakeRefusal(kRefusedOp, "it has more than ", kMaxExtrasAndSums, " extras and further sums");
    return std::nullopt;
  }

  std::vector<Config> ListConfigs(const CompileUnit& unit) const override {
    const AttentionProblem problem = *compiler::DescribeAttention(unit.computation);
    std::vector<Config> configs;
    for (const int64_t parts : ListParts(problem, Blocking(problem, unit.target()))) {
      configs.push_back(
          {.name = Cat("parts=", parts), .promising = configs.size() < kPromisingConfigs, .settings = Encode(parts)});
    }
    return configs;
  }

  absl::StatusOr<BuiltComputation> Compile(const CompileUnit& unit, const Config& config,
                                           BuildContext& context) const override {
    const AttentionProblem problem = *compiler::DescribeAttention(unit.computation);
    const Plan plan{problem, unit.target(), Blocking(problem, unit.target()), config.SettingsAs<int64_t>()};
    BuiltComputation built;
    const int64_t scratch = problem.is_gradient() ? GradientLayout(plan).scratch_bytes : ForwardScratchBytes(plan);
    built.compiled.scratch_bytes = scratch;
    for (const Launch& launch : problem.is_gradient() ? GradientLaunches(plan) : ForwardLaunches(plan)) {
      const auto compile = [&]() -> absl::StatusOr<artifact::Kernel> { return launch.compile(); };
      const std::string input = Encode(unit.computation, plan.parts, launch.name);
      HF_ASSIGN_OR_RETURN(artifact::Kernel kernel, context.FindOrCompile(name(), unit.target(), input, compile));
      AddLaunch(std::move(kernel), plan.scratch_buffer() + (scratch > 0 ? 1 : 0), built);
    }
    return built;
  }
};

}  // namespace
}  // namespace cpu_attention

const Backend& CpuAttentionBackend() {
  static const cpu_attention::CpuAttention backend;
  return backend;
}

}  // namespace hlofarm::backends
