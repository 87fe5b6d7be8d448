#include "backends/attention/attention_backend.h"

#include "backends/attention/definitions.h"
#include "backends/attention/hopper.h"
#include "backends/attention/mma.h"

namespace hlofarm::backends {
namespace {

class Attention final : public Backend {
 public:
  Attention() : Backend({.name = kAttentionBackend, .device = options::DeviceKind::kCuda, .compiles_kernels = true}) {}

  bool Considers(const CompileUnit& unit) const override {
    return unit.target().is_gpu() && compiler::DescribeAttention(unit.computation).has_value();
  }

  std::optional<options::Refusal> Refuses(const CompileUnit& unit) const override {
    const MmaProblem problem = DescribeForMma(unit);
    if (auto refusal = MmaRefuses(problem)) return refusal;
    return RefusesBodies(problem);
  }

  std::vector<Config> ListConfigs(const CompileUnit& unit) const override {
    const MmaProblem problem = DescribeForMma(unit);
    std::vector<Config> configs = ListMmaConfigs(problem);
    const std::vector<Config> hopper = ListHopperConfigs(problem, unit.target());
    const bool prefers_hopper = !hopper.empty() && !LeavesGpuIdle(problem, hopper.front());
    for (Config& config : configs) config.promising = config.promising && !prefers_hopper;
    configs.insert(prefers_hopper ? configs.begin() : configs.end(), hopper.begin(), hopper.end());
    const std::vector<Config> split = ListSplitKeysConfigs(problem);
    configs.insert(PrefersSplitKeys(problem) ? configs.begin() : configs.end(), split.begin(), split.end());
    return configs;
  }

  absl::StatusOr<BuiltComputation> Compile(const CompileUnit& unit, const Config& config,
                                           BuildContext& context) const override {
    const MmaProblem problem = DescribeForMma(unit);
    if (config.name.starts_with(kHopperConfigPrefix))
      return BuildHopperAttention(problem, config, unit.target(), context);
    return BuildMmaAttention(problem, config, context);
  }
};

}  // namespace

const Backend& AttentionBackend() {
  static const Attention backend;
  return backend;
}

}  // namespace hlofarm::backends
