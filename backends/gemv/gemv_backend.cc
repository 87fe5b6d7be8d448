#include "backends/gemv/gemv_backend.h"

#include <algorithm>

#include "backends/gemv/gemv_launch.h"
#include "backends/gemv/products.h"
#include "backends/llvm/llvm_backend.h"
#include "compiler/cost/cost_model.h"
#include "compiler/fusion/library_fusion.h"
#include "compiler/fusion/partition.h"
#include "compiler/ir/contractions.h"

namespace hlofarm::backends {
namespace {

using enum options::Refusal::Kind;

constexpr char kName[] = "gemv";
// A smaller matrix takes little longer than a launch, and less time to compile as a library's call.
constexpr int64_t kMinWeights = 1 << 19;
constexpr int64_t kMinSide = 128;
constexpr int64_t kMaxSide = 1 << 30;
constexpr int64_t kMinTermsInPatch = 4;
// The first is the default. More blocks gain little, and lose much if some of their clusters have to wait for room.
constexpr int64_t kMaxBlocks[] = {144, 72, 288};
// Without clusters, only the columns are shared among the blocks.
constexpr int64_t kMinBlocksWithoutClusters = 32;

bool WidensAsManyBytes(const Computation& computation, int64_t count) {
  return std::ranges::any_of(computation.instructions, [&](const Instruction& op) {
    if (op.opcode != Opcode::kConvert || op.shape.Count() != count) return false;
    const Type source = computation[op.operands[0]].type();
    return source != Type::kPred && BitWidth(source) <= 8;
  });
}

// A library does well with a batch, unless it would need a wide copy of the weights.
bool HasFewRows(const Computation& computation, const Instruction& op) {
  if (op.opcode != Opcode::kDot) return false;
  const FewRows sides(computation, op);
  return sides.rows <= kMaxGemvRows && std::min(sides.columns, sides.terms) >= kMinSide &&
         std::max(sides.batch * sides.columns, sides.terms) <= kMaxSide &&
         (sides.batch == 1 || WidensAsManyBytes(computation, computation.shape(sides.weights).Count()));
}

class Gemv final : public Backend {
 public:
  Gemv() : Backend({.name = kName, .device = options::DeviceKind::kCuda, .compiles_kernels = true}) {}

  bool Considers(const CompileUnit& unit) const override {
    if (unit.target().sm < kMinGemvSm) return false;
    int64_t weights = 0;
    for (const Instruction& op : unit.computation.instructions) {
      if (!compiler::IsContraction(op.opcode)) continue;
      if (!HasFewRows(unit.computation, op)) return false;
      weights += unit.computation.shape(FewRows(unit.computation, op).weights).Count();
    }
    return weights >= kMinWeights;
  }

  std::optional<options::Refusal> Refuses(const CompileUnit& unit) const override {
    for (const Instruction& op : unit.computation.instructions) {
      if (op.opcode != Opcode::kDot) continue;
      if (!TensorCoreTypeOf(unit.computation, op)) {
        return MakeRefusal(kRefusedType, "tensor cores cannot multiply ", Name(unit.computation[op.operands[0]].type()),
                           " at this precision");
      }
      if (FewRows(unit.computation, op).terms % kMinTermsInPatch != 0)
        return MakeRefusal(kRefusedShape, "the number of terms is not a multiple of ", kMinTermsInPatch);
    }
    if (unit.target().sm >= kMinSmForClusters) return std::nullopt;
    for (const Instruction& call : OutlineProducts(unit.computation).instructions) {
      if (call.opcode != Opcode::kCall) continue;
      const CudaLaunch launch = PlanGemv(*call.bodies[0], unit.target().sm, kMaxBlocks[0]);
      if (launch.blocks < kMinBlocksWithoutClusters)
        return MakeRefusal(kRefusedShape, "it has too few columns to fill a GPU before sm_90");
    }
    return std::nullopt;
  }

  std::vector<Config> ListConfigs(const CompileUnit& /*unit*/) const override {
    return compiler::ListOf<std::vector<Config>>(kMaxBlocks, [](int64_t blocks) {
      return Config{.name = Cat("blocks=", blocks), .promising = blocks == kMaxBlocks[0], .settings = Encode(blocks)};
    });
  }

  absl::StatusOr<BuiltComputation> Compile(const CompileUnit& unit, const Config& config,
                                           BuildContext& context) const override {
    const options::Target& target = unit.target();
    const auto build = [&](const Instruction& call) -> absl::StatusOr<BuiltComputation> {
      const Computation& body = *call.bodies[0];
      if (!IsLibraryCall(call))
        return BuildKernel(FlattenElementwise(body), target, DefaultKernelOptions(target), context);
      BuiltComputation built;
      HF_RETURN_IF_ERROR(
          AddCudaLaunch(kName, PlanGemv(body, target.sm, config.SettingsAs<int64_t>()), target, context, built));
      return built;
    };
    return BuildCalls(Fuse(OutlineProducts(unit.computation), compiler::CostModel(target)), target, build);
  }
};

}  // namespace

const Backend& GemvBackend() {
  static const Gemv backend;
  return backend;
}

}  // namespace hlofarm::backends
