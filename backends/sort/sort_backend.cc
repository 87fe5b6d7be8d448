#include "backends/sort/sort_backend.h"

#include "backends/sort/gpu_sort.h"
#include "compiler/ir/comparators.h"

namespace hlofarm::backends {
namespace {

using Kind = options::Refusal::Kind;

// `--tune fast` measures this many configs.
constexpr size_t kPromisingConfigs = 4;

runtime::KeyCoding CodingOf(Type type, compiler::KeyOrder order) {
  const uint64_t sign = uint64_t{1} << (8 * ByteWidth(type) - 1);
  runtime::KeyCoding coding;
  if (IsSigned(type) || IsFloat(type)) coding.flip = sign;
  if (IsFloat(type)) coding.negative_flip = sign - 1;
  if (order.by_value) {
    coding.nan_above = EncodeFloat(type, std::numeric_limits<double>::infinity());
    coding.other_zero = sign;
  }
  if (order.descending) coding.flip = ~coding.flip;
  return coding;
}

int ScratchOf(const Computation& computation) {
  return static_cast<int>(computation.parameters.size() + computation.results.size());
}

// Describes a computation that is a plain sort.
runtime::SortRows SortOf(const Computation& computation) {
  const Instruction& op = *FindAlgorithm(computation);
  const Shape& keys = computation.shape(op.operands[0]);
  const int64_t dim = op.opcode == Opcode::kSort ? op.attr<compiler::SortAttr>().dim : keys.rank() - 1;
  const int operands = static_cast<int>(op.operands.size());
  return {.keys = {0},
          .payload = operands > 1 ? std::optional(artifact::Place{1}) : std::nullopt,
          .sorted_keys = {operands},
          .sorted_payload = op.shapes().size() > 1 ? std::optional(artifact::Place{operands + 1}) : std::nullopt,
          .key_bytes = ByteWidth(keys.type),
          .outer = Product(std::span(keys.dims).first(dim)),
          .length = keys.dims[dim],
          .inner = Product(std::span(keys.dims).subspan(dim + 1)),
          .kept = op.shapes()[0].dims[dim],
          .coding = CodingOf(keys.type, *OrderOfPlainSort(op))};
}

class Sort final : public Backend {
 public:
  Sort() : Backend({.name = "sort", .compiles_kernels = true}) {}

  bool Considers(const CompileUnit& unit) const override {
    const Instruction* op = FindAlgorithm(unit.computation);
    return op != nullptr && (op->opcode == Opcode::kSort || op->opcode == Opcode::kTopK);
  }

  std::optional<options::Refusal> Refuses(const CompileUnit& unit) const override {
    if (!OrderOfPlainSort(*FindAlgorithm(unit.computation))) {
      return MakeRefusal(Kind::kRefusedOp, "the comparator is not known to be an order on keys");
    }
    const runtime::SortRows sort = SortOf(unit.computation);
    if (sort.length > compiler::kMaxPlainSortLength) {
      return MakeRefusal(Kind::kRefusedShape, "a row has more than ", compiler::kMaxPlainSortLength, " elements");
    }
    if (unit.target().is_gpu() && sort.inner > 1)
      return MakeRefusal(Kind::kRefusedShape, "the rows are not contiguous");
    return std::nullopt;
  }

  std::vector<Config> ListConfigs(const CompileUnit& unit) const override {
    if (!unit.target().is_gpu()) return {{.name = "radix"}};
    std::vector<Config> configs;
    for (const GpuSortOptions& options : ListGpuSortOptions(SortOf(unit.computation), unit.target().sm)) {
      configs.push_back({.name = Cat("merge=", options.merge_items, ",radix=", options.radix_threads, "x",
                                     options.radix_items, ",select=", options.select_items),
                         .promising = configs.size() < kPromisingConfigs,
                         .settings = Encode(options)});
    }
    return configs;
  }

  absl::StatusOr<BuiltComputation> Compile(const CompileUnit& unit, const Config& config,
                                           BuildContext& context) const override {
    const runtime::SortRows sort = SortOf(unit.computation);
    if (!unit.target().is_gpu()) {
      return BuiltComputation{
          .compiled = {.steps = {ListExternalCalls(unit, config)[0]}, .scratch_bytes = sort.WorkspaceBytes()}};
    }
    const GpuSortPlan plan =
        PlanGpuSort(sort, config.SettingsAs<GpuSortOptions>(), unit.target().sm, ScratchOf(unit.computation));
    BuiltComputation built{.compiled = {.scratch_bytes = plan.scratch_bytes}};
    for (const CudaLaunch& launch : plan.launches) {
      HF_RETURN_IF_ERROR(AddCudaLaunch(name(), launch, unit.target(), context, built));
    }
    return built;
  }

  std::vector<artifact::ExternalCall> ListExternalCalls(const CompileUnit& unit,
                                                        const Config& /*config*/) const override {
    if (unit.target().is_gpu()) return {};
    runtime::SortRows sort = SortOf(unit.computation);
    sort.workspace = runtime::Workspace::At({ScratchOf(unit.computation)}, sort.WorkspaceBytes());
    return {runtime::MakeExternalCall(sort)};
  }
};

}  // namespace

const Backend& SortBackend() {
  static const Sort backend;
  return backend;
}

}  // namespace hlofarm::backends
