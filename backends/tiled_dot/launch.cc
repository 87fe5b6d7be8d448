#include "backends/tiled_dot/launch.h"

#include <algorithm>

#include "absl/strings/str_join.h"

namespace hlofarm::backends::tiled_dot {
namespace {

constexpr int64_t kMaxSharedBytes = 227 << 10;
// These are for the barriers, and to align the stages.
constexpr int64_t kSpareSharedBytes = 1280;
constexpr int64_t kMaxStages = 8;
constexpr int64_t kHalfBytes = 2;
constexpr int kSwizzleBytes = 128;
// The tiles that run together then form about a square.
constexpr int64_t kBandRows = 2048;
// A thread holds the inputs of a batch of strips in registers, and its code for them is unrolled.
constexpr int64_t kMaxStripsInBatch = 6;
constexpr int64_t kRegistersInBlock = 64 << 10;
constexpr int64_t kRegistersToCompute = 80;
constexpr double kMaxInstructionsInBatch = 800;

// Divides a thread's rows of a tile into batches of equal size.
int64_t StripsInBatch(const TiledCall& call, const Tiling& tiling) {
  const int64_t registers = kRegistersInBlock / tiling.Threads() - kRegistersToCompute;
  const auto unrolled = static_cast<int64_t>(kMaxInstructionsInBatch / (call.epilogue.instructions * kStripLength));
  const int64_t most = std::clamp<int64_t>(
      std::min(registers / std::max<int64_t>(call.epilogue.input_registers, 1), unrolled), 1, kMaxStripsInBatch);
  const int64_t rows =
      CeilDiv(kTileRows, tiling.EpilogueThreads() * kStripLength * call.matmul.Siblings() / tiling.columns);
  return CeilDiv(rows, CeilDiv(rows, most));
}

std::string_view MajorOf(const Operand& operand) { return operand.runs_along_terms ? "Major::kK" : "Major::kMN"; }

// Builds a launch whose function passes its arguments on to the kernel.
class LaunchBuilder {
 public:
  // With `has_ranges_of_terms`, a matrix of each operand begins at every term, as tiled_dot.cuh explains.
  LaunchBuilder(const Matmul& matmul, const Tiling& tiling, int64_t strips_in_batch, bool has_ranges_of_terms)
      : matmul_(matmul),
        tiling_(tiling),
        strips_in_batch_(strips_in_batch),
        has_ranges_of_terms_(has_ranges_of_terms) {}

  // Returns an expression that converts to any pointer.
  std::string AddPointer(artifact::Place place) {
    launch_.arguments.push_back(place);
    parameters_.push_back(Cat("AnyPointer p", parameters_.size()));
    return Cat("p", parameters_.size() - 1);
  }

  // `order` and `epilogue` are C++ expressions.
  CudaLaunch Finish(std::string_view definitions, std::string_view order, std::string_view epilogue,
                    int64_t row_tiles) && {
    std::vector<std::string> addends;
    for (const Addend& addend : matmul_.addends) {
      const std::string lhs = AddMap(addend.lhs, matmul_.m, addend.terms, kSide);
      std::vector<std::string> rhs;
      for (const Operand& operand : addend.rhs)
        rhs.push_back(AddMap(operand, matmul_.n, addend.terms, kSide / tiling_.cluster_blocks));
      addends.push_back(Cat("{", lhs, ", {", absl::StrJoin(rhs, ", "), "}}"));
    }
    for (size_t map = 0; map < launch_.tensor_maps.size(); ++map)
      parameters_.push_back(Cat("const TensorMap& map", map));
    const int64_t sum_bytes = kTileRows * tiling_.columns * ByteWidth(matmul_.sum_type);
    const int64_t stage_bytes = (kTileRows + tiling_.columns) * kSide * kHalfBytes;
    const int64_t stages = std::min((kMaxSharedBytes - kSpareSharedBytes - sum_bytes) / stage_bytes, kMaxStages);
    launch_.header = "backends/tiled_dot/tiled_dot.cuh";
    launch_.definitions = Cat("namespace tiled_dot {\n", DefineDot(stages), definitions, "__device__ void Run(",
                              absl::StrJoin(parameters_, ", "), ") {\nMultiplyTiles<Dot>(", order, ", ", epilogue,
                              ", {", absl::StrJoin(addends, ", "), "});\n}\n}");
    launch_.function = "tiled_dot::Run";
    launch_.blocks = row_tiles * CeilDiv(matmul_.n, TileWidth());
    launch_.threads = tiling_.Threads();
    launch_.dynamic_shared_bytes = stages * stage_bytes + sum_bytes + kSpareSharedBytes;
    launch_.resident_blocks = 1;
    launch_.is_architecture_specific = true;
    launch_.cluster_blocks = static_cast<int>(tiling_.cluster_blocks);
    launch_.is_persistent = true;
    launch_.starts_early = true;
    return std::move(launch_);
  }

  // Returns the number of tiles that are above each other in one matrix.
  int64_t RowTiles() const { return RoundUp(CeilDiv(matmul_.m, kTileRows), tiling_.cluster_blocks); }

 private:
  int64_t TileWidth() const { return tiling_.columns / matmul_.Siblings(); }

  // `side` is the operand's size across the terms.
  std::string AddMap(const Operand& operand, int64_t side, int64_t terms, int64_t box_rows) {
    const bool is_batched = operand.batch_stride != 0;
    const Dims matrix = operand.runs_along_terms ? Dims{terms, side} : Dims{side, terms};
    launch_.tensor_maps.push_back(
        {.argument = static_cast<int>(launch_.arguments.size()),
         .type = matmul_.operand_type,
         .sizes = has_ranges_of_terms_ ? Dims{side, kSide, terms} : Join(matrix, {is_batched ? matmul_.batch : 1}),
         .byte_strides = {operand.line_stride * kHalfBytes,
                          (is_batched ? operand.batch_stride : operand.line_stride) * kHalfBytes},
         .box = {kSide, box_rows, 1},
         .swizzle_bytes = kSwizzleBytes});
    AddPointer({operand.source, operand.offset * kHalfBytes});
    return Cat("&map", launch_.tensor_maps.size() - 1);
  }

  std::string DefineDot(int64_t stages) const {
    const auto& [terms, lhs, rhs] = matmul_.addends[0];
    std::string steps;
    for (size_t addend = 0; addend < matmul_.addends.size(); ++addend)
      Append(steps, "addend == ", addend, " ? ", CeilDiv(matmul_.addends[addend].terms, kSide), " : ");
    return Cat("struct Dot {\nusing Sum = ", matmul_.sum_type == Type::kF32 ? "float" : "u16",
               ";\nstatic constexpr HalfType kType = ", HalfTypeOf(matmul_.operand_type),
               ";\nstatic constexpr Major kLhsMajor = ", MajorOf(lhs), ", kRhsMajor = ", MajorOf(rhs[0]),
               ";\nstatic constexpr bool kLhsIsBatched = ", lhs.batch_stride,
               " != 0, kRhsIsBatched = ", rhs[0].batch_stride, " != 0;\nstatic constexpr int kBatch = ", matmul_.batch,
               ", kM = ", matmul_.m, ", kN = ", matmul_.n, ", kK = ", terms, ", kSteps = ", matmul_.Steps(),
               ", kSiblings = ", rhs.size(), ", kAddends = ", matmul_.addends.size(), ", kTileColumns = ", TileWidth(),
               ", kStages = ", stages, ", kStripsInBatch = ", strips_in_batch_, ", kThreads = ", tiling_.Threads(),
               ", kClusterBlocks = ", tiling_.cluster_blocks,
               ", kBandHeight = ", kBandRows / kTileRows / tiling_.cluster_blocks,
               ";\nstatic __device__ int StepsOf(int addend) { return ", steps, "0; }\n};\n");
  }

  const Matmul& matmul_;
  const Tiling& tiling_;
  const int64_t strips_in_batch_;
  const bool has_ranges_of_terms_;
  CudaLaunch launch_;
  std::vector<std::string> parameters_;
};

}  // namespace

CudaLaunch LaunchOfCall(const TiledCall& call, int operands, const Tiling& tiling) {
  LaunchBuilder builder(call.matmul, tiling, StripsInBatch(call, tiling), /*has_ranges_of_terms=*/false);
  std::vector<std::string> pointers;
  for (const EpilogueInput& input : call.epilogue.inputs) pointers.push_back(builder.AddPointer({input.value}));
  for (int result = 0; result < std::ssize(call.epilogue.outputs); ++result)
    pointers.push_back(builder.AddPointer({operands + result}));
  const int64_t row_tiles = call.matmul.batch * builder.RowTiles();
  return std::move(builder).Finish(call.epilogue.definition, "BatchOrder<Dot>()",
                                   Cat("Epilogue{", absl::StrJoin(pointers, ", "), "}"), row_tiles);
}

CudaLaunch LaunchOfGroupedDot(const Matmul& matmul, compiler::GroupedDotKind kind, const Tiling& tiling) {
  constexpr int kEnds = 2;
  constexpr int kResult = 3;
  const bool has_groups_of_terms = kind == compiler::GroupedDotKind::kTerms;
  LaunchBuilder builder(matmul, tiling, kMaxStripsInBatch, has_groups_of_terms);
  const std::string order = Cat(has_groups_of_terms ? "GroupedTermsOrder" : "GroupedRowsOrder",
                                "<Dot>{static_cast<const int*>(", builder.AddPointer({kEnds}), ")}");
  const std::string epilogue =
      Cat("StoreSums<Dot, ", has_groups_of_terms ? "true" : "false", ">{", builder.AddPointer({kResult}), "}");
  // The end of each group of rows may cut a cluster's tiles in two.
  const int64_t row_tiles = has_groups_of_terms ? matmul.batch * builder.RowTiles()
                                                : builder.RowTiles() + matmul.batch * tiling.cluster_blocks;
  return std::move(builder).Finish("", order, epilogue, row_tiles);
}

}  // namespace hlofarm::backends::tiled_dot
