#include "backends/cublaslt/cublaslt_backend.h"

#include <algorithm>

#include "backends/cublaslt/epilogues.h"
#include "backends/library_backend.h"
#include "compiler/fusion/fusion.h"
#include "compiler/ir/contractions.h"
#include "compiler/ir/dot_algorithm.h"
#include "compiler/ir/rewrite.h"
#include "runtime/calls/cublaslt/cublaslt_calls.h"

namespace hlofarm::backends {
namespace {

// With fewer outputs in a group, writing out the windows costs more than the matmul gains.
constexpr int64_t kMinGroupOutputs = 8;

// Tuning tries many algorithms with a workspace of this size, and a few with each other size.
constexpr int64_t kMainWorkspaceMebibytes = 32;
constexpr int kMainRanks = 16;
constexpr int kOtherRanks = 2;
constexpr int kPromisingRanks = 3;
constexpr int64_t kF8Alignment = 16;

enum class Strategy : uint8_t { kPlain, kEpilogue, kF8Operands };

struct Settings {
  Strategy strategy = Strategy::kPlain;
  int64_t workspace_bytes = 0;
  HF_FIELDS_WITHOUT_EQUALITY(strategy, workspace_bytes)
};

// Returns the type that a dot's operand was widened from.
Type StorageTypeOf(const auto& computation, Value operand) {
  while (compiler::IsStridedView(computation[operand].opcode)) operand = computation[operand].operands[0];
  return computation[computation[operand].opcode == Opcode::kConvert ? computation[operand].operands[0] : operand]
      .type();
}

// Tensor cores keep fewer bits of a sum of f8 products, so only an f8 algorithm permits them.
bool MayStayF8(const auto& computation, const Instruction& op, int sm) {
  return op.opcode == Opcode::kDot && compiler::TakesF8(op.attr<compiler::DotAttr>().algorithm) &&
         op.shape.rank() == 2 &&
         compiler::GpuSupports(op.attr<compiler::DotAttr>().algorithm, sm, StorageTypeOf(computation, op.operands[0]),
                               StorageTypeOf(computation, op.operands[1]), op.type()) &&
         std::ranges::all_of(Join(op.shape.dims, computation.shape(op.operands[0]).dims),
                             [](int64_t size) { return size % kF8Alignment == 0; });
}

// Gives dots their f8 operands back. cuBLASLt needs both to be contiguous along the contracted dimension.
Computation NarrowOperands(const CompileUnit& unit) {
  return compiler::Rewrite(
      unit.computation, [&](compiler::Builder& builder, const Instruction& op) -> std::optional<Values> {
        if (!MayStayF8(builder, op, unit.target().sm)) return std::nullopt;
        Instruction dot = op;
        dot.operands[0] = builder.Convert(op.operands[0], StorageTypeOf(builder, op.operands[0]));
        const Value columns =
            builder.Convert(builder.Transpose(op.operands[1], {1, 0}), StorageTypeOf(builder, op.operands[1]));
        dot.operands[1] = builder.Transpose(columns, {1, 0});
        return Values{builder.Add(std::move(dot))};
      });
}

runtime::MatmulCompute ComputeOf(const compiler::DotAttr& dot, Type operands, int sm) {
  const compiler::DotAlgorithm algorithm =
      BitWidth(operands) == 8 ? dot.algorithm : compiler::ImpliedAlgorithm(operands, dot.precision, sm);
  if (compiler::AccumulatesFast(algorithm)) return runtime::MatmulCompute::kF32FastAccumulation;
  if (compiler::BlasComputeOf(algorithm) == compiler::BlasCompute::kF64) return runtime::MatmulCompute::kF64;
  return compiler::BlasComputeOf(algorithm) == compiler::BlasCompute::kTF32AsF32 ? runtime::MatmulCompute::kTF32
                                                                                 : runtime::MatmulCompute::kF32;
}

class CublasLt final : public LibraryCallBackend {
 public:
  CublasLt() : LibraryCallBackend({.name = "cublaslt", .device = options::DeviceKind::kCuda}) {}

  bool Considers(const CompileUnit& unit) const override {
    return unit.target().is_gpu() && compiler::FindContraction(unit.computation);
  }

  std::optional<options::Refusal> Refuses(const CompileUnit& unit) const override {
    const Computation& computation = unit.computation;
    const options::Target& target = unit.target();
    for (const Instruction& op : computation.instructions) {
      if (!compiler::IsContraction(op.opcode)) continue;
      const Type type = computation[op.operands[0]].type();
      if (!IsFloat(type)) {
        return MakeRefusal(options::Refusal::Kind::kRefusedType, "it is given no ", Name(op.opcode), " of ",
                           Name(type));
      }
      if (type == Type::kBF16 && target.sm < 80) {
        return MakeRefusal(options::Refusal::Kind::kRefusedTarget, "it is given bf16 only from sm_80; the target is ",
                           target.name);
      }
      if (op.opcode == Opcode::kConvolution &&
          op.shape.dims.back() < kMinGroupOutputs * op.attr<compiler::ConvolutionAttr>().feature_groups) {
        return MakeRefusal(options::Refusal::Kind::kRefusedShape, "a group of the convolution has fewer than ",
                           kMinGroupOutputs, " outputs");
      }
    }
    return std::nullopt;
  }

  // Only the device can list the library's algorithms, so a candidate starts as a rank among the suggestions.
  std::vector<Config> ListConfigs(const CompileUnit& unit) const override {
    std::vector<Config> configs;
    // Writing out a convolution's windows seldom pays if cuDNN can run it directly.
    const Instruction& first = *compiler::FindContraction(unit.computation);
    const bool competes = first.opcode == Opcode::kDot || first.type() == Type::kF64 ||
                          compiler::IsPointwise(first.attr<compiler::ConvolutionAttr>());
    const auto add = [&](Strategy strategy, std::string_view suffix) {
      for (const int64_t mebibytes : {int64_t{4}, kMainWorkspaceMebibytes, int64_t{0}}) {
        const bool is_main = mebibytes == kMainWorkspaceMebibytes;
        for (int rank = 0; rank < (is_main ? kMainRanks : kOtherRanks); ++rank) {
          const bool promising = is_main ? rank < kPromisingRanks : configs.empty();
          configs.push_back({.name = Cat("heuristic=", rank, ",workspace=", mebibytes, "MiB", suffix),
                             .promising = promising && competes,
                             .algorithm_rank = rank,
                             .settings = Encode(Settings{strategy, mebibytes << 20})});
        }
      }
    };
    add(Strategy::kPlain, "");
    if (!FindEpilogues(compiler::ConvolutionsToDots(unit.computation)).empty()) add(Strategy::kEpilogue, ",epilogue");
    if (std::ranges::any_of(unit.computation.instructions,
                            [&](const Instruction& op) { return MayStayF8(unit.computation, op, unit.target().sm); })) {
      add(Strategy::kF8Operands, ",f8");
    }
    return configs;
  }

 private:
  Computation FuseCalls(const CompileUnit& unit, const Config& config) const override {
    const Strategy strategy = config.SettingsAs<Settings>().strategy;
    Computation computation =
        compiler::ConvolutionsToDots(strategy == Strategy::kF8Operands ? NarrowOperands(unit) : unit.computation);
    if (strategy == Strategy::kEpilogue)
      computation = compiler::OutlineLibraryFusions(computation, FindEpilogues(computation), &Instruction::type);
    return compiler::ClaimContractions(compiler::Fuse(computation));
  }

  artifact::CompiledComputation Lower(const Computation& body, const options::Target& target,
                                      const Config& config) const override {
    return CallCublasLt(body, target, config.SettingsAs<Settings>().workspace_bytes, config.algorithm_rank.value_or(0));
  }
};

}  // namespace

artifact::CompiledComputation CallCublasLt(const Computation& body, const options::Target& target,
                                           int64_t workspace_bytes, int rank) {
  const Instruction& dot = *compiler::FindContraction(body);
  runtime::MatmulAttributes matmul =
      DescribeMatmul(body, compiler::ViewsInBody(body, ValueOf(body, dot)), PlacesOfInterface(body));
  const auto is_elementwise = [](const Instruction& op) { return compiler::Has(op.opcode, compiler::kElementwise); };
  if (std::ranges::any_of(body.instructions, is_elementwise)) matmul.epilogue = EpilogueOf(body);
  const runtime::MatmulCompute compute = ComputeOf(dot.attr<compiler::DotAttr>(), matmul.lhs.type, target.sm);
  artifact::ExternalCall call = runtime::MakeExternalCall(
      runtime::CublasLtMatmul{.matmul = std::move(matmul),
                              .compute = compute,
                              .workspace = runtime::Workspace::At(ScratchPlace(body), workspace_bytes)});
  call.algorithm_rank = rank;
  return {.steps = {std::move(call)}, .scratch_bytes = workspace_bytes};
}

const Backend& CublasLtBackend() {
  static const CublasLt backend;
  return backend;
}

}  // namespace hlofarm::backends
