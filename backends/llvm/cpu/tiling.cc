#include "backends/llvm/cpu/tiling.h"

#include <map>
#include <tuple>

#include "backends/llvm/cpu/architecture.h"
#include "backends/llvm/cpu/matmul_operands.h"
#include "backends/llvm/cpu/prefetch.h"
#include "compiler/cost/cost_model.h"
#include "compiler/fusion/fusion.h"
#include "compiler/fusion/widenings.h"
#include "compiler/ir/contractions.h"
#include "compiler/ir/matrices.h"
#include "compiler/passes/passes.h"

namespace hlofarm::backends {
namespace {

// A panel holds whole taps and lives on the stack, which limits a convolution's features.
constexpr int64_t kMaxFeatures = 2048;
constexpr int kDefaultBlock = 256;
// A filter's gradient has few rows, and all threads should get some.
constexpr int kBlockOfLargeWindows = 64;
constexpr int kDefaultDepth = 768;
// Tilings that are predicted to be this much slower than the best are dropped.
constexpr double kMaxSlowdown = 1.5;

const Instruction* ContractionCalledBy(const Instruction& call) {
  return call.opcode == Opcode::kCall ? FindContraction(*call.bodies[0]) : nullptr;
}

// Estimates how long a few rows wait for each vector of a large operand. A packed panel's lines are scattered. Streams
// flow best if each gives a cache line or two in its turn.
double CyclesOfWaiting(bool is_packed, int64_t bytes_in_turn) {
  if (is_packed) return 8;
  return bytes_in_turn >= kCacheLine && bytes_in_turn <= 2 * kCacheLine ? 1 : 3;
}

// Estimates the cycles on a core that starts two multiply-adds and two loads in each cycle.
double Cycles(const MatrixProblem& problem, int lanes, const std::optional<StreamedDot>& streamed,
              const Tiling& tiling) {
  const auto terms = static_cast<double>(Product(problem.layout.batch) * problem.k);
  if (streamed && streamed->is_transposed && tiling.block == 0)
    return terms * CeilDiv(problem.n, lanes) * (problem.m + 1);
  const int64_t rows = std::min<int64_t>(tiling.rows, problem.m);
  const int64_t vectors = std::min<int64_t>(tiling.vectors, CeilDiv(problem.n, lanes));
  const auto tiles = static_cast<double>(CeilDiv(problem.m, rows));
  constexpr double kLatency = 4;
  // Loads cost a little even when they overlap, and those from the panel more. Many rows exhaust the address registers.
  const double each_step = std::max({rows * vectors / 2.0, 0.6 * (rows + vectors), kLatency, 2.0 * vectors}) +
                           (rows + 5 * vectors + (rows > 8 ? 8 : 0)) / 16.0;
  double packing =
      tiling.block > 0 ? 2.0 * vectors * CeilDiv(problem.m, tiling.block) : std::max(1.0 * vectors, 4.0) * tiles;
  if (streamed)
    packing = vectors * CyclesOfWaiting(tiling.block > 0, vectors * lanes * streamed->bits / compiler::kBitsInByte);
  return terms * CeilDiv(problem.n, vectors * lanes) * (tiles * each_step + packing);
}

// Returns the operand through which `epilogue` reads `matmul`, if it can run on the sums as they are computed.
std::optional<int> SlotInEpilogue(const Instruction& epilogue, Value matmul) {
  if (epilogue.opcode != Opcode::kCall || ContractionCalledBy(epilogue) || IsMatmulKernel(*epilogue.bodies[0]))
    return std::nullopt;
  const auto slot = static_cast<int>(std::ranges::find(epilogue.operands, matmul) - epilogue.operands.begin());
  const bool is_elementwise = std::ranges::binary_search(OverwritesOf(*epilogue.bodies[0]).operands, slot);
  return is_elementwise && ShapeOfKernel(*epilogue.bodies[0]).rows == 0 ? std::optional(slot) : std::nullopt;
}

bool CallsConsecutiveSlice(const Instruction& call) {
  return call.opcode == Opcode::kCall && call.bodies[0]->results.size() == 1 &&
         FindConsecutiveSlice(*call.bodies[0], call.bodies[0]->results[0]);
}

// Wraps `matmul` and the slices and the widening that it reads in one call, together with `epilogue` if there is one.
// That reads the sums as its operand `slot`.
Instruction Nest(const Computation& program, const Instruction& matmul, const Instruction* epilogue, int slot) {
  Instruction outer = epilogue ? *epilogue : matmul;
  outer.operands.clear();
  compiler::Builder body;
  // The operands that are not `given` become parameters.
  const auto add = [&](Instruction call, const std::map<int, Value>& given) {
    for (int i = 0; i < std::ssize(call.operands); ++i) {
      if (!given.contains(i)) outer.operands.push_back(call.operands[i]);
      call.operands[i] =
          given.contains(i) ? given.at(i) : body.Parameter(call.bodies[0]->shape(call.bodies[0]->parameters[i]));
    }
    return body.Add(std::move(call));
  };
  std::map<int, Value> inlined;
  const MatrixProblem problem = ProblemOf(*matmul.bodies[0]);
  for (int i = 0; i < std::ssize(matmul.operands); ++i) {
    const Instruction& producer = program[matmul.operands[i]];
    if (CallsConsecutiveSlice(producer) || (i == problem.rhs && WideningCalledBy(producer)))
      inlined[i] = add(producer, {});
  }
  const Value sums = add(matmul, inlined);
  outer.bodies = {compiler::MakeBody(body.Finish(body.ResultsOf(epilogue ? add(*epilogue, {{slot, sums}}) : sums)))};
  return outer;
}

}  // namespace

MatrixProblem ProblemOf(const Computation& contraction) {
  const Instruction& op = *FindContraction(contraction);
  const int64_t n = op.shape.dims.back();
  if (op.opcode == Opcode::kConvolution) {
    return {.m = op.shape.Count() / n,
            .n = n,
            .k = contraction.shape(op.operands[1]).Count() / n,
            .layout = {.rhs = {.row_stride = n}, .out = {.row_stride = n}},
            .lhs = static_cast<int>(contraction[op.operands[0]].index()),
            .rhs = static_cast<int>(contraction[op.operands[1]].index()),
            .convolution = &op,
            .lists_terms = ListsTerms(op, contraction.shape(op.operands[0]))};
  }
  const auto dot = static_cast<Value>(&op - contraction.instructions.data());
  MatrixProblem problem{op.shape.dims[op.shape.rank() - 2], n, contraction.shape(op.operands[0]).dims.back(),
                        *LayoutOf(contraction, ViewsInBody(contraction, dot))};
  problem.is_float = IsFloat(op.type());
  compiler::DotLayout& layout = problem.layout;
  if (contraction[op.operands[0]].type() == Type::kS16) {
    problem.terms_in_step = 2;
    problem.k /= 2;
    layout.lhs.column_stride *= 2;
    layout.rhs.row_stride *= 2;
  }
  // A column-major result is computed as (A B)^T = B^T A^T. So is a column-major matrix times a vector.
  const bool lanes_fit_rows =
      n == 1 && problem.m > 1 && problem.terms_in_step == 1 && layout.lhs.row_stride == 1 && layout.out.row_stride == 1;
  if (layout.out.column_stride == 1 && !lanes_fit_rows) return problem;
  std::swap(problem.m, problem.n);
  std::swap(problem.lhs, problem.rhs);
  std::swap(layout.lhs, layout.rhs);
  for (compiler::MatrixLayout* matrix : {&layout.lhs, &layout.rhs, &layout.out})
    std::swap(matrix->row_stride, matrix->column_stride);
  return problem;
}

std::optional<StreamedDot> AsStreamed(const MatrixProblem& problem, int bits) {
  const bool is_transposed = problem.layout.rhs.column_stride != 1;
  const StreamedDot dot{Product(problem.layout.batch), problem.m,    problem.n, problem.k,
                        bits * problem.terms_in_step,  is_transposed};
  const bool lanes_fit = !is_transposed || (problem.is_float && problem.layout.lhs.column_stride == 1);
  return !problem.convolution && lanes_fit && dot.Streams() ? std::optional(dot) : std::nullopt;
}

bool CanTile(const Computation& computation) {
  return std::ranges::all_of(computation.instructions, [&](const Instruction& op) {
    if (!IsContraction(op.opcode)) return true;
    if (BitWidth(compiler::AccumulatorOf(op.type())) < 32) return false;
    const Shape& input = computation.shape(op.operands[0]);
    return op.opcode == Opcode::kDot || (op.attr<compiler::ConvolutionAttr>().feature_groups == 1 &&
                                         (input.dims.back() <= kMaxFeatures || ListsTerms(op, input)));
  });
}

std::vector<Tiling> RankTilings(const Computation& computation, const options::Target& target) {
  const CpuTraits cpu = CpuTraitsOf(target);
  const Computation fused = Fuse(PrepareMatmulOperands(computation), compiler::CostModel(target));
  std::vector<std::tuple<MatrixProblem, int, std::optional<StreamedDot>>> problems;
  int64_t max_rows = 0;
  bool needs_packing = false;
  int packed_block = kDefaultBlock;
  for (const Instruction& call : fused.instructions) {
    const Instruction* contraction = ContractionCalledBy(call);
    if (!contraction) continue;
    const MatrixProblem problem = ProblemOf(*call.bodies[0]);
    const std::optional<compiler::Widening> widening = WideningCalledBy(fused[call.operands[problem.rhs]]);
    const Computation& body = *call.bodies[0];
    const int bits = widening ? widening->bits : StoredBits(body, body.parameters[problem.rhs]);
    const std::optional<StreamedDot> streamed = AsStreamed(problem, bits);
    problems.emplace_back(problem, cpu.vector_bytes / ByteWidth(contraction->type()), streamed);
    max_rows = std::max(max_rows, problem.m);
    needs_packing |= problem.layout.rhs.column_stride != 1 && !streamed;
    if (problem.convolution && HasLargerWindowThanResult(*problem.convolution)) packed_block = kBlockOfLargeWindows;
  }
  // The sums, a row of the panel and one number of the left operand must fit in the registers.
  using Shapes = std::vector<std::pair<int, int>>;
  const Shapes shapes = cpu.vector_registers >= 32
                            ? Shapes{{6, 4}, {8, 3}, {5, 5}, {12, 2}, {4, 6}, {2, 8}, {1, 16}, {16, 1}}
                            : Shapes{{6, 2}, {4, 3}, {2, 4}, {1, 8}, {8, 1}};
  std::map<double, Tiling> ranked;
  for (const auto& [rows, vectors] : shapes) {
    for (const int block : {packed_block, 0}) {
      const Tiling tiling{rows, vectors, block, std::min(kDefaultDepth, 4 * kDefaultDepth / vectors)};
      if ((block == 0 && needs_packing) || (rows <= 2 && max_rows > 2 * rows)) continue;
      double cycles = 0;
      for (const auto& [problem, lanes, streamed] : problems) cycles += Cycles(problem, lanes, streamed, tiling);
      // Tilings that the model cannot tell apart are mostly the same once they are clipped to the matrices.
      ranked.emplace(cycles, tiling);
    }
  }
  std::vector<Tiling> tilings;
  for (const auto& [cycles, tiling] : ranked) {
    if (cycles < kMaxSlowdown * ranked.begin()->first) tilings.push_back(tiling);
  }
  return tilings;
}

Computation FuseMatmuls(const Computation& computation, const Tiling& tiling, const options::Target& target) {
  Computation program = PrepareMatmulOperands(computation);
  if (tiling.block == 0) program = ShareTermsOfStreamedDots(program);
  program = Fuse(program, compiler::CostModel(target));
  const std::vector<Value> reader = compiler::FindOnlyUsers(program);
  // If two matmuls feed one epilogue, the later one takes it.
  for (Value value = program.size() - 1; value >= 0; --value) {
    if (!ContractionCalledBy(program[value])) continue;
    const std::optional<int> slot = reader[value] >= 0 ? SlotInEpilogue(program[reader[value]], value) : std::nullopt;
    program.instructions[slot ? reader[value] : value] =
        Nest(program, program[value], slot ? &program[reader[value]] : nullptr, slot.value_or(-1));
  }
  return compiler::RemoveDeadCode(program);
}

}  // namespace hlofarm::backends
