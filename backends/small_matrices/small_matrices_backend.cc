// Gives a batch of small matrices to the kernels of runtime/calls/small_matrices/, which serve both targets.
#include <bit>

#include "backends/cuda_source.h"
#include "backends/matrix_backend.h"
#include "runtime/calls/small_matrices/small_matrices_calls.h"

namespace hlofarm::backends {
namespace {

using runtime::MatrixProblem;
using runtime::Routine;
using Kind = options::Refusal::Kind;

// A CPU's vectors beat a LAPACK call for each matrix up to these short sides: with all lanes in use, and with one.
constexpr int64_t kMaxCpuSide = 32;
constexpr int64_t kMaxCpuSideAlone = 6;
// The kernels keep one running sum along a side.
constexpr int64_t kMaxSummedSide = 1024;
// Above these short sides, a GPU's libraries are quicker: than Jacobi's method, and than most other kernels.
constexpr int64_t kMaxGpuJacobiSide = 48;
constexpr int64_t kMaxGpuSide = 96;
// The batched eigh already catches up at this side, once the batch fills the GPU.
constexpr int64_t kMaxEighSideInLargeBatch = 32;
constexpr int64_t kLargeBatch = 512;
// A block beats a library call for each matrix if the batch has a matrix for every so many rows.
constexpr int64_t kMaxRowsPerMatrix = 24;
// An svd in global memory needs a matrix for every so many elements. Larger ones would overflow the cache together.
constexpr int64_t kMaxSvdElementsPerMatrix = 4096;
constexpr int64_t kMaxSvdElements = 1 << 16;

constexpr int64_t kWarpThreads = 32;
constexpr int64_t kMinBlockThreads = 64;
constexpr int64_t kMaxTeamThreads = 1024;
// More only pay where they hide the latency of global memory.
constexpr int64_t kUsualMaxTeamThreads = 512;
constexpr int64_t kMaxTermsPerThread = 16;
// Jacobi's method passes over its matrix hundreds of times, so a thread takes at most this many of its elements.
constexpr int64_t kMaxEighElementsPerThread = 8;
// With this much shared memory for each thread, a multiprocessor holds enough of them to hide its latency.
constexpr int64_t kSharedBytesPerThread = 384;
constexpr int64_t kThreadsToFillGpu = 1 << 16;

// Every GPU that can run the target's code allows a block this much.
int64_t MaxSharedBytes(const options::Target& target) {
  return (target.sm < 80 ? 64 : target.sm == 90 ? 227 : 99) << 10;
}

int64_t PowerOfTwoAbove(int64_t value) { return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(value))); }

// An odd distance puts the same entry of neighbouring teams into different banks.
int64_t TeamNumbers(const MatrixProblem& problem) { return *WorkspaceNumbers(problem) | 1; }
int64_t TeamBytes(const MatrixProblem& problem) { return TeamNumbers(problem) * ByteWidth(problem.type); }

// Returns the length of the inner loops that a row of threads shares out.
int64_t WidthOf(const MatrixProblem& problem) {
  if (problem.routine == Routine::kTriangularSolve || problem.routine == Routine::kTridiagonalSolve) {
    return problem.right_hand_sides;
  }
  return problem.iterates() ? problem.long_side() : problem.rows;
}

// Returns the threads in a row of a team. Where each row has work of its own, a team first spreads over that work.
int64_t RowThreads(const MatrixProblem& problem, int64_t team_threads, bool is_shared) {
  using enum Routine;
  const int64_t width = WidthOf(problem);
  const int64_t widest = std::min({team_threads, kWarpThreads, PowerOfTwoAbove(width)});
  const bool spreads = problem.iterates() || problem.routine == kQr || problem.routine == kHouseholderProduct;
  if (!spreads || !is_shared) return widest;
  int64_t narrowest = PowerOfTwoAbove(CeilDiv(width, kMaxTermsPerThread));
  if (problem.routine == kEigh) {
    // Wide rows avoid conflicts between banks, which is worth leaving an eighth of the threads idle.
    narrowest = widest;
    while (8 * width < 7 * RoundUp(width, narrowest)) narrowest /= 2;
  }
  const int64_t tasks = problem.iterates() ? problem.short_side() / 2 : problem.columns;
  return std::min(widest, std::max(team_threads / PowerOfTwoAbove(tasks), narrowest));
}

int64_t DefaultTeamThreads(const MatrixProblem& problem, bool is_shared) {
  if (problem.routine == Routine::kSvd && !is_shared) return kMaxTeamThreads;
  const int64_t elements =
      problem.rows * (problem.routine == Routine::kTriangularSolve ? problem.right_hand_sides : problem.columns);
  int64_t useful = problem.routine == Routine::kTridiagonalSolve ? WidthOf(problem) : CeilDiv(elements, 4);
  int64_t to_fill = kThreadsToFillGpu / problem.batch;
  if (problem.routine == Routine::kEigh) {
    // It rotates the vectors too, which doubles its elements.
    useful *= 2;
    to_fill = std::max(2 * to_fill, elements / kMaxEighElementsPerThread);
  }
  const int64_t for_memory = CeilDiv(TeamBytes(problem), kSharedBytesPerThread);
  const int64_t wanted = std::min(std::max(for_memory, to_fill), useful);
  return std::min(PowerOfTwoAbove(std::max(wanted, std::min(for_memory, kWarpThreads))), kUsualMaxTeamThreads);
}

int64_t BlockThreads(int64_t team_threads) { return team_threads < kWarpThreads ? kMinBlockThreads : team_threads; }

bool FitsSharedMemory(const MatrixProblem& problem, const options::Target& target) {
  return TeamBytes(problem) <= MaxSharedBytes(target);
}

int64_t BlockBytes(const MatrixProblem& problem, int64_t team_threads) {
  return BlockThreads(team_threads) / team_threads * TeamBytes(problem);
}

// Returns the name of the routine's function, such as "TriangularSolve".
std::string FunctionOf(Routine routine) {
  std::string name;
  for (char previous = '-'; const char letter : Name(routine)) {
    if (letter != '-') name += previous == '-' ? static_cast<char>(letter - 'a' + 'A') : letter;
    previous = letter;
  }
  return name;
}

// Defines the struct that GpuTeam takes.
std::string DefineProblem(const MatrixProblem& problem, int64_t team_threads, int scratch_array) {
  const std::pair<std::string_view, int64_t> sizes[] = {
      {"batch", problem.batch},
      {"rows", problem.rows},
      {"columns", problem.columns},
      {"right_hand_sides", problem.right_hand_sides},
      {"reflectors", problem.reflectors},
      {"kBlockThreads", BlockThreads(team_threads)},
      {"kTeamThreads", team_threads},
      {"kAcross", RowThreads(problem, team_threads, /*is_shared=*/scratch_array < 0)},
      {"kWorkspace", TeamNumbers(problem)},
      {"kScratchArray", scratch_array}};
  const std::pair<std::string_view, bool> flags[] = {{"lower", problem.lower},
                                                     {"left_side", problem.left_side},
                                                     {"unit_diagonal", problem.unit_diagonal},
                                                     {"transposes", problem.transposes},
                                                     {"conjugates", problem.conjugates},
                                                     {"left_vectors", problem.left_vectors},
                                                     {"full_vectors", problem.full_vectors}};
  std::string text = Cat("struct Problem {\n  using Number = ", CudaNumberType(problem.type), ";\n");
  for (const auto& [name, size] : sizes) Append(text, "  static constexpr int ", name, " = ", size, ";\n");
  for (const auto& [name, flag] : flags) Append(text, "  static constexpr bool ", name, " = ", flag ? 1 : 0, ";\n");
  return Cat(text, "  template <typename Team> __device__ static void Solve(Team& team) { runtime::small::",
             FunctionOf(problem.routine), "(team, Problem()); }\n};");
}

std::optional<options::Refusal> RefusesOnCpu(const MatrixProblem& problem, const options::Target& target) {
  if (!target.Has("avx2") || !target.Has("fma")) return MakeRefusal(Kind::kRefusedTarget, "it needs AVX2 and FMA");
  const int64_t lanes = runtime::SmallMatrices::kVectorBytes / ByteWidth(RealType(problem.type));
  const int64_t side = problem.routine == Routine::kTridiagonalSolve ? 1 : problem.short_side();
  if (side > std::max(kMaxCpuSideAlone, kMaxCpuSide * std::min(problem.batch, lanes) / lanes) ||
      *WorkspaceNumbers(problem) > runtime::SmallMatrices::kMaxWorkspaceNumbers) {
    return MakeRefusal(Kind::kRefusedShape, "the matrices are too large, or too few, for a vector lane each");
  }
  return std::nullopt;
}

std::optional<options::Refusal> RefusesOnGpu(const MatrixProblem& problem, const options::Target& target) {
  using enum Routine;
  const Routine routine = problem.routine;
  // The libraries take these one matrix at a time, so even a workspace in global memory is better.
  const bool suits_svd =
      FitsSharedMemory(problem, target) ||
      problem.rows * problem.columns <= std::min(kMaxSvdElementsPerMatrix * problem.batch, kMaxSvdElements);
  const bool is_unbatched = routine == kQr || routine == kHouseholderProduct ||
                            (routine == kLu && IsComplex(problem.type)) || (routine == kSvd && suits_svd);
  if (is_unbatched && problem.long_side() <= kMaxRowsPerMatrix * problem.batch) return std::nullopt;
  if (!FitsSharedMemory(problem, target)) {
    return MakeRefusal(Kind::kRefusedShape, "a matrix and its workspace do not fit into shared memory");
  }
  const bool is_crowded = routine == kEigh && problem.batch >= kLargeBatch;
  const int64_t max_side = is_crowded ? kMaxEighSideInLargeBatch : problem.iterates() ? kMaxGpuJacobiSide : kMaxGpuSide;
  if (routine != kTridiagonalSolve && routine != kLu && problem.short_side() > max_side) {
    return MakeRefusal(Kind::kRefusedShape, "the matrices are too large, or too few, for a block each");
  }
  return std::nullopt;
}

class SmallMatrices final : public MatrixBackend {
 public:
  SmallMatrices() : MatrixBackend({.name = "small-matrices", .compiles_kernels = true}) {}

  std::vector<Config> ListConfigs(const CompileUnit& unit) const override {
    if (!unit.target().is_gpu()) return {{.name = "lanes"}};
    const MatrixProblem problem = ProblemOf(unit);
    const int64_t usual = DefaultTeamThreads(problem, FitsSharedMemory(problem, unit.target()));
    std::vector<Config> configs;
    for (const int64_t threads : {usual, usual * 2, usual / 2, usual * 4, usual / 4}) {
      if (threads < 1 || threads > kMaxTeamThreads) continue;
      if (threads < kWarpThreads && BlockBytes(problem, threads) > MaxSharedBytes(unit.target())) continue;
      configs.push_back({.name = Cat("team=", threads),
                         .promising = threads >= usual / 2 && threads <= usual * 2,
                         .settings = Encode(threads)});
    }
    return configs;
  }

  absl::StatusOr<BuiltComputation> Compile(const CompileUnit& unit, const Config& config,
                                           BuildContext& context) const override {
    const MatrixProblem problem = ProblemOf(unit);
    BuiltComputation built;
    // A team loads all its operands before it stores anything.
    for (int i = 0; i < std::ssize(unit.computation.parameters); ++i) built.overwrites.operands.push_back(i);
    for (int i = 0; i < std::ssize(unit.computation.results); ++i) built.overwrites.results.push_back(i);
    if (!unit.target().is_gpu()) {
      built.compiled.steps = {ListExternalCalls(unit, config).front()};
      return built;
    }
    const auto team_threads = config.SettingsAs<int64_t>();
    const bool is_shared = FitsSharedMemory(problem, unit.target());
    std::vector<artifact::Place> arrays = ArraysOf(problem);
    const int scratch_array = is_shared ? -1 : static_cast<int>(arrays.size());
    if (!is_shared) {
      arrays.push_back({scratch_array});
      built.compiled.scratch_bytes = problem.batch * TeamBytes(problem);
    }
    const CudaLaunch launch{.header = "backends/small_matrices/gpu_team.cuh",
                            .definitions = DefineProblem(problem, team_threads, scratch_array),
                            .function = "SolveSmallMatrices<Problem>",
                            .arguments = std::move(arrays),
                            .blocks = CeilDiv(problem.batch, BlockThreads(team_threads) / team_threads),
                            .threads = BlockThreads(team_threads),
                            .dynamic_shared_bytes = is_shared ? BlockBytes(problem, team_threads) : 0};
    HF_RETURN_IF_ERROR(AddCudaLaunch(name(), launch, unit.target(), context, built));
    return built;
  }

  std::vector<artifact::ExternalCall> ListExternalCalls(const CompileUnit& unit,
                                                        const Config& /*config*/) const override {
    if (unit.target().is_gpu()) return {};
    const MatrixProblem problem = ProblemOf(unit);
    return {MakeExternalCall(runtime::SmallMatrices{problem, ArraysOf(problem)})};
  }

 private:
  std::optional<options::Refusal> RefusesProblem(const MatrixProblem& problem,
                                                 const options::Target& target) const override {
    if (!WorkspaceNumbers(problem))
      return MakeRefusal(Kind::kRefusedOp, "it has no kernel for ", Name(problem.routine));
    if (problem.long_side() > kMaxSummedSide && problem.routine != Routine::kTridiagonalSolve) {
      return MakeRefusal(Kind::kRefusedShape, "a side of ", problem.long_side(), " is not small");
    }
    return target.is_gpu() ? RefusesOnGpu(problem, target) : RefusesOnCpu(problem, target);
  }
};

}  // namespace

const Backend& SmallMatricesBackend() {
  static const SmallMatrices backend;
  return backend;
}

}  // namespace hlofarm::backends
