#include "backends/integer_dot/integer_dot_backend.h"

#include <algorithm>
#include <bit>

#include "backends/cuda_matrices.h"
#include "backends/cuda_source.h"
#include "backends/library_backend.h"
#include "backends/llvm/llvm_backend.h"
#include "backends/stored_windows.h"
#include "compiler/cost/cost_model.h"
#include "compiler/fusion/partition.h"
#include "compiler/ir/contractions.h"
#include "compiler/passes/narrow_integer_dots.h"

namespace hlofarm::backends {
namespace {

using enum options::Refusal::Kind;

constexpr char kName[] = "integer-dot";
constexpr int64_t kThreads = 256;
// A thread keeps 64 words of sums in registers, so sums of 64 bits get half this side.
constexpr int64_t kMaxTileSide = 128;
constexpr int64_t kPanelBytes = 8 << 10;
// With fewer tiles than this, several blocks share the terms of each.
constexpr int64_t kBlocksToFillGpu = 256;
constexpr int64_t kMinTermsInBlock = 256;
// Below this many multiplications in each matmul, a thread for each result is faster than a block for each tile.
constexpr double kMinMultiplications = 4096;

int64_t PowerOfTwoAtLeast(int64_t size) { return static_cast<int64_t>(std::bit_ceil<uint64_t>(size)); }

std::string DefineLayout(std::string_view name, const runtime::Matrices& matrices, const Dims& batch) {
  return Cat("struct ", name, " { static constexpr s64 kRowStride = ", matrices.row_stride,
             ", kColumnStride = ", matrices.column_stride, "; ", DefineMatrixStart(matrices, batch), " };\n");
}

absl::StatusOr<BuiltComputation> BuildDot(const runtime::MatmulAttributes& dot, int64_t max_side,
                                          const options::Target& target, BuildContext& context) {
  const int64_t width = ByteWidth(dot.out.type);
  max_side /= width / ByteWidth(Type::kS32);
  const int64_t rows = std::min(PowerOfTwoAtLeast(dot.m), max_side);
  const int64_t columns = std::min(PowerOfTwoAtLeast(dot.n), max_side);
  const int64_t depth = std::min(kPanelBytes / width / std::max<int64_t>({rows, columns, 2}), PowerOfTwoAtLeast(dot.k));
  const int64_t tiles = Product(dot.batch) * CeilDiv(dot.m, rows) * CeilDiv(dot.n, columns);
  const int64_t terms = RoundUp(std::max(CeilDiv(dot.k, CeilDiv(kBlocksToFillGpu, tiles)), kMinTermsInBlock), depth);
  const int64_t results = Product(dot.batch) * dot.m * dot.n;
  CudaLaunch launch{
      .header = "backends/integer_dot/tiled_dot.cuh",
      .definitions = Cat(
          "struct Dot {\nusing Operand = ", MatrixElementType(dot.lhs.type), ";\nusing Sum = u", BitWidth(dot.out.type),
          ";\nstatic constexpr s64 kM = ", dot.m, ", kN = ", dot.n, ", kK = ", dot.k, ", kResults = ", results,
          ", kTermsInBlock = ", terms, ";\nstatic constexpr int kTileRows = ", rows, ", kTileColumns = ", columns,
          ", kDepth = ", depth, ", kThreads = ", kThreads, ";\n", DefineLayout("Lhs", dot.lhs, dot.batch),
          DefineLayout("Rhs", dot.rhs, dot.batch), DefineLayout("Out", dot.out, dot.batch), "};"),
      .function = "ClearSums<Dot>",
      .arguments = {dot.out.place},
      .blocks = CeilDiv(results, kThreads),
      .threads = kThreads};
  BuiltComputation built;
  if (terms < dot.k) HF_RETURN_IF_ERROR(AddCudaLaunch(kName, launch, target, context, built));
  launch.function = "MultiplyTiles<Dot>";
  launch.arguments = {dot.lhs.place, dot.rhs.place, dot.out.place};
  launch.blocks = tiles * CeilDiv(dot.k, terms);
  HF_RETURN_IF_ERROR(AddCudaLaunch(kName, launch, target, context, built));
  return built;
}

class IntegerDot final : public Backend {
 public:
  IntegerDot() : Backend({.name = kName, .device = options::DeviceKind::kCuda, .compiles_kernels = true}) {}

  bool Considers(const CompileUnit& unit) const override {
    const Instruction* contraction = compiler::FindContraction(unit.computation);
    return unit.target().is_gpu() && contraction && !IsFloat(contraction->type());
  }

  std::optional<options::Refusal> Refuses(const CompileUnit& unit) const override {
    if (std::optional<options::Refusal> refusal = RefuseToStoreWindows(unit.computation)) return refusal;
    const Computation dots = compiler::ContractionsToNarrowDots(unit.computation);
    for (const Instruction& op : dots.instructions) {
      if (op.opcode != Opcode::kDot) continue;
      if (!IsInteger(op.type()) || BitWidth(op.type()) < 32)
        return MakeRefusal(kRefusedType, "it has no dot of ", Name(op.type()));
      const Dims& lhs = dots.shape(op.operands[0]).dims;
      if (static_cast<double>(lhs.end()[-2] * lhs.back()) * op.shape.dims.back() < kMinMultiplications)
        return MakeRefusal(kRefusedShape, "a matmul has fewer than ", kMinMultiplications, " multiplications");
    }
    return std::nullopt;
  }

  std::vector<Config> ListConfigs(const CompileUnit& /*unit*/) const override {
    std::vector<Config> configs;
    for (const int64_t side : {kMaxTileSide, kMaxTileSide / 2})
      configs.push_back({.name = Cat("tile=", side), .settings = Encode(side)});
    return configs;
  }

  absl::StatusOr<BuiltComputation> Compile(const CompileUnit& unit, const Config& config,
                                           BuildContext& context) const override {
    const options::Target& target = unit.target();
    const auto build = [&](const Instruction& call) {
      const Computation& body = *call.bodies[0];
      return compiler::FindContraction(body)
                 ? BuildDot(MatmulInBody(body), config.SettingsAs<int64_t>(), target, context)
                 : BuildKernel(FlattenElementwise(body), target, DefaultKernelOptions(target), context);
    };
    return BuildCalls(Fuse(compiler::ContractionsToNarrowDots(unit.computation), compiler::CostModel(target)), target,
                      build);
  }
};

}  // namespace

const Backend& IntegerDotBackend() {
  static const IntegerDot backend;
  return backend;
}

}  // namespace hlofarm::backends
