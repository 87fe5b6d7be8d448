#include "backends/thin_dot/thin_dot_backend.h"

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>

#include "backends/cuda_matrices.h"
#include "backends/cuda_source.h"
#include "backends/library_backend.h"
#include "backends/llvm/llvm_backend.h"
#include "compiler/cost/cost_model.h"
#include "compiler/fusion/partition.h"
#include "compiler/ir/contractions.h"

namespace hlofarm::backends {
namespace {

using enum options::Refusal::Kind;

constexpr char kName[] = "thin-dot";
constexpr int64_t kMaxShortSide = 64;
// With more multiplications for each byte or element that it moves, a dot gains from a library's tensor cores.
constexpr double kMaxMultiplicationsForByte = 4;
constexpr double kMaxMultiplicationsForElement = 16;
// A smaller dot takes little longer than a launch, and less time to compile as a library's call.
constexpr int64_t kMinElements = 1 << 20;
constexpr int64_t kBlocksToFillGpu = 128;
// Each panel and each slice adds a rounding to a sum. This many of each stay within the tolerance of base/summation.h.
constexpr int64_t kMaxPanels = 128;
constexpr int64_t kMaxSlices = 128;

constexpr int64_t kSquareSide = 4;
constexpr int64_t kWarpSize = 32;
// These bound the results of a tile whose long side is cut, and the operands in shared memory at a time.
constexpr int64_t kTileResults = 2048;
constexpr int64_t kPanelElements = 4096;
// A thread loads about this many elements of a panel.
constexpr int64_t kElementsForThread = 32;

// The sides of a batch of matmuls.
struct Sides {
  int64_t batch;
  int64_t m;
  int64_t n;
  int64_t k;

  int64_t Operands() const { return batch * (m + n) * k; }
  int64_t Results() const { return batch * m * n; }
};

Sides SidesOf(const Computation& computation, const Instruction& dot) {
  const int64_t m = dot.shape.dims.end()[-2];
  const int64_t n = dot.shape.dims.back();
  return {dot.shape.Count() / (m * n), m, n, computation.shape(dot.operands[0]).dims.back()};
}

// How thin_dot.cuh divides up a dot.
struct TilePlan {
  explicit TilePlan(const Sides& sides) : rows(RoundUp(sides.m, kSquareSide)), columns(RoundUp(sides.n, kSquareSide)) {
    const int64_t terms = RoundUp(sides.k, kSquareSide);
    const int64_t shorter = std::min(rows, columns);
    if (int64_t& longer = rows > columns ? rows : columns; longer > kMaxShortSide) {
      const int64_t room = std::min({longer, kTileResults / shorter, kPanelElements / terms - shorter});
      longer = static_cast<int64_t>(std::bit_floor<uint64_t>(std::max(room, kSquareSide)));
    }
    panels = CeilDiv(terms, kPanelElements / (rows + columns) / kSquareSide * kSquareSide);
    depth = RoundUp(CeilDiv(terms, panels), kSquareSide);
    const int64_t squares = rows * columns / (kSquareSide * kSquareSide);
    slices = std::clamp<int64_t>((rows + columns) * depth / (kElementsForThread * squares), 1,
                                 std::min(depth / kSquareSide, kMaxSlices));
    threads = RoundUp(squares * slices, kWarpSize);
    blocks = sides.batch * CeilDiv(sides.m, rows) * CeilDiv(sides.n, columns);
  }

  int64_t rows;
  int64_t columns;
  int64_t panels;
  int64_t depth;
  int64_t slices;
  int64_t threads;
  int64_t blocks;
};

bool IsThin(const Computation& computation, const Instruction& op) {
  if (op.opcode != Opcode::kDot) return false;
  const Sides sides = SidesOf(computation, op);
  return std::ranges::count_if(std::array{sides.m, sides.n, sides.k},
                               [](int64_t side) { return side > kMaxShortSide; }) <= 1;
}

std::optional<options::Refusal> CheckDot(const Computation& computation, const Instruction& dot) {
  if (!IsFloat(dot.type()) && BitWidth(dot.type()) < 32)
    return MakeRefusal(kRefusedType, "it has no dot of ", Name(dot.type()));
  const Sides sides = SidesOf(computation, dot);
  const double multiplications = static_cast<double>(sides.Results()) * sides.k;
  const int64_t bytes = sides.Operands() * ByteWidth(computation[dot.operands[0]].type()) + dot.shape.Bytes();
  if (multiplications > kMaxMultiplicationsForByte * bytes ||
      multiplications > kMaxMultiplicationsForElement * (sides.Operands() + sides.Results()))
    return MakeRefusal(kRefusedShape, "arithmetic bounds the dot's time, and not memory");
  const TilePlan plan(sides);
  if (plan.panels > kMaxPanels) return MakeRefusal(kRefusedShape, "a sum of ", sides.k, " terms is too long");
  if (plan.blocks > INT32_MAX) return MakeRefusal(kRefusedShape, "the dot is too large for one kernel");
  return std::nullopt;
}

std::string DefineMatrices(std::string_view name, const runtime::Matrices& matrices, const Dims& batch, int64_t rows,
                           int64_t columns) {
  // Both strides of a vector may be 1.
  const bool by_rows = matrices.column_stride == 1 && (matrices.row_stride != 1 || rows == 1);
  const int64_t line_stride = by_rows ? matrices.row_stride : matrices.column_stride;
  const int64_t offset = matrices.place.offset / ByteWidth(matrices.type);
  int64_t lanes = (by_rows ? rows : columns) == 1 ? kSquareSide : std::gcd(kSquareSide, line_stride);
  for (const int64_t step : Join(matrices.batch_strides, {offset, by_rows ? columns : rows}))
    lanes = std::gcd(lanes, step);
  return Cat("struct ", name, " { using Element = ", MatrixElementType(matrices.type),
             "; static constexpr bool kByRows = ", by_rows ? "true" : "false",
             "; static constexpr s64 kLineStride = ", line_stride, "; static constexpr int kLanes = ", lanes, "; ",
             DefineMatrixStart(matrices, batch), " };\n");
}

absl::StatusOr<BuiltComputation> BuildDot(const runtime::MatmulAttributes& dot, const options::Target& target,
                                          BuildContext& context) {
  const TilePlan plan({Product(dot.batch), dot.m, dot.n, dot.k});
  const Type wide = compiler::AccumulatorOf(dot.out.type);
  const std::string sum = IsFloat(wide) ? std::string(MatrixElementType(wide)) : Cat("u", BitWidth(wide));
  const CudaLaunch launch{
      .header = "backends/thin_dot/thin_dot.cuh",
      .definitions = Cat("struct Dot {\nusing Sum = ", sum, ";\nstatic constexpr s64 kM = ", dot.m, ", kN = ", dot.n,
                         ", kK = ", dot.k, ";\nstatic constexpr int kTileRows = ", plan.rows,
                         ", kTileColumns = ", plan.columns, ", kDepth = ", plan.depth, ", kSlices = ", plan.slices,
                         ", kThreads = ", plan.threads, ";\n", DefineMatrices("Lhs", dot.lhs, dot.batch, dot.m, dot.k),
                         DefineMatrices("Rhs", dot.rhs, dot.batch, dot.k, dot.n),
                         DefineMatrices("Out", dot.out, dot.batch, dot.m, dot.n), "};"),
      .function = "MultiplyThin<Dot>",
      .arguments = {dot.lhs.place, dot.rhs.place, dot.out.place},
      .blocks = plan.blocks,
      .threads = plan.threads};
  BuiltComputation built;
  HF_RETURN_IF_ERROR(AddCudaLaunch(kName, launch, target, context, built));
  return built;
}

class ThinDot final : public Backend {
 public:
  ThinDot() : Backend({.name = kName, .device = options::DeviceKind::kCuda, .compiles_kernels = true}) {}

  // Beside a large dot there may be a small one, such as the rest of a long sum.
  bool Considers(const CompileUnit& unit) const override {
    if (!unit.target().is_gpu()) return false;
    int64_t elements = 0;
    for (const Instruction& op : unit.computation.instructions) {
      if (!compiler::IsContraction(op.opcode)) continue;
      if (!IsThin(unit.computation, op)) return false;
      const Sides sides = SidesOf(unit.computation, op);
      elements += sides.Operands() + sides.Results();
    }
    return elements >= kMinElements;
  }

  std::optional<options::Refusal> Refuses(const CompileUnit& unit) const override {
    int64_t blocks = 0;
    for (const Instruction& op : unit.computation.instructions) {
      if (op.opcode != Opcode::kDot) continue;
      if (std::optional<options::Refusal> refusal = CheckDot(unit.computation, op)) return refusal;
      blocks += TilePlan(SidesOf(unit.computation, op)).blocks;
    }
    if (blocks < kBlocksToFillGpu) return MakeRefusal(kRefusedShape, "it has too few tiles to fill a GPU");
    return std::nullopt;
  }

  std::vector<Config> ListConfigs(const CompileUnit& /*unit*/) const override { return {{.name = "tiles"}}; }

  absl::StatusOr<BuiltComputation> Compile(const CompileUnit& unit, const Config& /*config*/,
                                           BuildContext& context) const override {
    const options::Target& target = unit.target();
    return BuildCalls(Fuse(unit.computation, compiler::CostModel(target)), target, [&](const Instruction& call) {
      const Computation& body = *call.bodies[0];
      if (compiler::FindContraction(body)) return BuildDot(MatmulInBody(body), target, context);
      return BuildKernel(FlattenElementwise(body), target, DefaultKernelOptions(target), context);
    });
  }
};

}  // namespace

const Backend& ThinDotBackend() {
  static const ThinDot backend;
  return backend;
}

}  // namespace hlofarm::backends
