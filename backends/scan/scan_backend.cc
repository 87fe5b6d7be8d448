#include "backends/scan/scan_backend.h"

#include "backends/cuda_expressions.h"
#include "compiler/fusion/fusion.h"

namespace hlofarm::backends {
namespace {

ScanProblem ProblemOf(const CompileUnit& unit) {
  const Instruction& op = *FindAlgorithm(unit.computation);
  const auto& [dim, backward] = op.attr<compiler::RunningTotalAttr>();
  const Shape& shape = op.shapes()[0];
  const std::span<const int64_t> dims = shape.dims;
  return {shape.type, Product(dims.first(dim)), dims[dim], Product(dims.subspan(dim + 1)), backward, *op.bodies[0]};
}

class Scan final : public Backend {
 public:
  Scan() : Backend({.name = "scan", .compiles_kernels = true}) {}

  bool Considers(const CompileUnit& unit) const override {
    const Instruction* op = FindAlgorithm(unit.computation);
    return op != nullptr && op->opcode == Opcode::kRunningTotal;
  }

  std::optional<options::Refusal> Refuses(const CompileUnit& unit) const override {
    if (unit.computation.parameters.size() > 1)
      return MakeRefusal(options::Refusal::Kind::kRefusedOp, "it is a running total of several arrays");
    return unit.target().is_gpu() ? CudaRefuses(ProblemOf(unit).body) : std::nullopt;
  }

  std::vector<Config> ListConfigs(const CompileUnit& unit) const override {
    const bool on_gpu = unit.target().is_gpu();
    const ScanProblem problem = ProblemOf(unit);
    return compiler::ListOf<std::vector<Config>>(
        on_gpu ? ListGpuScanElements(problem) : ListCpuScanSegments(problem, unit.target()), [&](int64_t setting) {
          return Config{.name = Cat(on_gpu ? "elements=" : "segments=", setting), .settings = Encode(setting)};
        });
  }

  absl::StatusOr<BuiltComputation> Compile(const CompileUnit& unit, const Config& config,
                                           BuildContext& context) const override {
    const auto build = unit.target().is_gpu() ? BuildGpuScan : BuildCpuScan;
    return build(ProblemOf(unit), config.SettingsAs<int64_t>(), unit.target(), context);
  }
};

}  // namespace

const Backend& ScanBackend() {
  static const Scan backend;
  return backend;
}

}  // namespace hlofarm::backends
