// cuBLASLt's matrix products, on tensor cores. A convolution runs as the product of its input's windows.
#include <algorithm>

#include "backends/backend.h"
#include "backends/cublaslt/epilogues.h"
#include "compiler/fusion/fusion.h"
#include "compiler/ir/contractions.h"
#include "compiler/ir/dot_algorithm.h"
#include "compiler/ir/rewrite.h"

namespace hlofarm {
namespace {

// With fewer outputs in a group, writing out the windows costs more than the product gains.
constexpr int64_t kMinGroupOutputs = 8;

constexpr int kPromisingRanks = 3;
constexpr int kRanks = 16;
constexpr int64_t kF8Alignment = 16;

// The type that a dot's operand was widened from.
Type StorageOf(const auto& computation, Value operand) {
  while (IsStridedView(computation[operand].opcode)) operand = computation[operand].operands[0];
  return computation[computation[operand].opcode == Opcode::kConvert ? computation[operand].operands[0] : operand]
      .type();
}

// Tensor cores keep fewer bits of a sum of f8 products, so only an f8 algorithm permits them.
bool MayStayF8(const auto& computation, const Instruction& op, int sm) {
  return op.opcode == Opcode::kDot && TakesF8(op.attr<DotAttr>().algorithm) && op.shape.rank() == 2 &&
         GpuSupports(op.attr<DotAttr>().algorithm, sm, StorageOf(computation, op.operands[0]),
                     StorageOf(computation, op.operands[1]), op.type()) &&
         std::ranges::all_of(Join(op.shape.dims, computation.shape(op.operands[0]).dims),
                             [](int64_t size) { return size % kF8Alignment == 0; });
}

// cuBLASLt reads both f8 operands along the contracted dimension.
Computation NarrowOperands(const Subject& subject) {
  return Rewrite(subject.region, [&](Builder& builder, const Instruction& op) -> std::optional<Values> {
    if (!MayStayF8(builder, op, subject.target.sm)) return std::nullopt;
    Instruction dot = op;
    dot.operands[0] = builder.Convert(op.operands[0], StorageOf(builder, op.operands[0]));
    const Value columns =
        builder.Convert(builder.Transpose(op.operands[1], {1, 0}), StorageOf(builder, op.operands[1]));
    dot.operands[1] = builder.Transpose(columns, {1, 0});
    return Values{builder.Add(std::move(dot))};
  });
}

MatmulCompute ComputeOf(const DotAttr& dot, Type operands, int sm) {
  const DotAlgorithm algorithm =
      BitWidth(operands) == 8 ? dot.algorithm : ImpliedAlgorithm(operands, dot.precision, sm);
  if (AccumulatesFast(algorithm)) return MatmulCompute::kF32FastAccumulation;
  if (BlasComputeOf(algorithm) == BlasCompute::kF64) return MatmulCompute::kF64;
  return BlasComputeOf(algorithm) == BlasCompute::kTF32AsF32 ? MatmulCompute::kTF32 : MatmulCompute::kF32;
}

class CublasLt final : public Backend {
 public:
  std::string_view name() const override { return "cublaslt"; }

  bool Considers(const Subject& subject) const override {
    return subject.target.device == DeviceKind::kCuda && FindContraction(subject.region);
  }

  std::optional<Objection> Refuses(const Subject& subject) const override {
    const auto& [region, target, starters] = subject;
    for (const Instruction& op : region.instructions) {
      if (!IsContraction(op.opcode)) continue;
      const Type type = region[op.operands[0]].type();
      if (!IsFloat(type)) {
        return Objection{Verdict::Kind::kRefusedType, Cat("we give it no ", Name(op.opcode), " of ", Name(type))};
      }
      if (type == Type::kBF16 && target.sm < 80) {
        return Objection{Verdict::Kind::kRefusedTarget, Cat("we use bf16 from sm_80; the target is ", target.name)};
      }
      if (op.opcode == Opcode::kConvolution &&
          op.shape.dims.back() < kMinGroupOutputs * op.attr<ConvolutionAttr>().feature_groups) {
        return Objection{Verdict::Kind::kRefusedShape,
                         Cat("a group of the convolution has fewer than ", kMinGroupOutputs, " outputs")};
      }
    }
    return std::nullopt;
  }

  // Only the device can list the library's algorithms, so a candidate starts as a rank among the suggestions.
  std::vector<Config> ListConfigs(const Subject& subject) const override {
    std::vector<Config> configs;
    // Writing out windows seldom pays where cuDNN can do without.
    const Instruction& first = *FindContraction(subject.region);
    const bool competes =
        first.opcode == Opcode::kDot || first.type() == Type::kF64 || IsPointwise(first.attr<ConvolutionAttr>());
    const auto add = [&](Method method, std::string_view suffix) {
      for (const int64_t mebibytes : {4, 32, 0}) {
        for (int rank = 0; rank < (mebibytes == 32 ? kRanks : 2); ++rank) {
          const bool promising = mebibytes == 32 ? rank < kPromisingRanks : configs.empty();
          configs.push_back({.name = Cat("heuristic=", rank, ",workspace=", mebibytes, "MiB", suffix),
                             .kernels = DefaultKernelOptions(subject.target),
                             .promising = promising && competes,
                             .method = method,
                             .rank = rank,
                             .workspace_bytes = mebibytes << 20});
        }
      }
    };
    add(Method::kPlain, "");
    if (!FindEpilogues(ConvolutionsToDots(subject.region)).empty()) add(Method::kLibraryFusion, ",epilogue");
    if (std::ranges::any_of(subject.region.instructions,
                            [&](const Instruction& op) { return MayStayF8(subject.region, op, subject.target.sm); })) {
      add(Method::kNarrowOperands, ",f8");
    }
    return configs;
  }

  Computation Apply(const Subject& subject, const Config& config) const override {
    Computation region =
        ConvolutionsToDots(config.method == Method::kNarrowOperands ? NarrowOperands(subject) : subject.region);
    if (config.method == Method::kLibraryFusion)
      region = OutlineLibraryFusions(region, FindEpilogues(region), &Instruction::type);
    return ClaimContractions(Fuse(region));
  }

  LibraryCall Lower(const Computation& body, const Target& target, const Config& config) const override {
    const Instruction& dot = *FindContraction(body);
    MatmulStep step = DescribeMatmul(body, ViewsInBody(body, ValueOf(body, dot)), PlacesOfInterface(body));
    step.compute = ComputeOf(dot.attr<DotAttr>(), step.lhs.type, target.sm);
    step.workspace = {static_cast<int>(body.parameters.size()) + 1, 0};
    step.workspace_bytes = config.workspace_bytes;
    step.rank = config.rank.value_or(0);
    if (config.method == Method::kLibraryFusion) step.tail = EpilogueOf(body);
    return {{step}, config.workspace_bytes};
  }
};

}  // namespace

const Backend& CublasLtBackend() {
  static const CublasLt backend;
  return backend;
}

}  // namespace hlofarm
