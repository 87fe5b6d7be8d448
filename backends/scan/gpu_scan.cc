// Specializes the kernel of scan.cuh, for which it writes a running total's body in CUDA C++.
#include "absl/strings/str_join.h"
#include "backends/cuda_expressions.h"
#include "backends/cuda_source.h"
#include "backends/scan/scan_backend.h"
#include "backends/scan/scan_layout.cuh"
#include "compiler/ir/builder.h"

namespace hlofarm::backends {
namespace {

using kernels::ScanLayout;

constexpr std::string_view kHeader = "backends/scan/scan.cuh";
constexpr int64_t kFewElements = 16;
constexpr int64_t kManyElements = 32;

std::string DefinitionOfOp(const ScanProblem& problem) {
  const Type type = problem.type;
  const bool counts_from_zero = IsFloat(type) && CombinerOf(problem.body) == Opcode::kAdd;
  const std::string arguments[] = {"left", "right"};
  return Cat("struct Op {\nusing Value = ", CudaValueType(type), ";\nusing Stored = ", CudaStoredType(type),
             ";\n__device__ static Value Load(Stored x) { return ", CudaValueOfStored(type, "x"),
             counts_from_zero ? " + Value(0)" : "", "; }\n__device__ static Stored Store(Value x) { return ",
             CudaStoredOfValue(type, "x"), "; }\n__device__ static Value Combine(Value left, Value right) {\n",
             CudaStatements(problem.body, arguments), "return ", CudaName(problem.body.results[0]), ";\n}\n};");
}

ScanLayout LayoutOf(const ScanProblem& problem, int64_t elements) {
  return ScanLayout::Choose(problem.outer, problem.length, problem.inner, problem.backward, ByteWidth(problem.type),
                            static_cast<int>(elements));
}

}  // namespace

std::vector<int64_t> ListGpuScanElements(const ScanProblem& problem) {
  if (LayoutOf(problem, kFewElements).Tiles() == 1) return {kFewElements};
  // Larger tiles wait less often, but wide elements take many registers, and a long body much code.
  if (CombinerOf(problem.body) && ByteWidth(problem.type) <= sizeof(float)) return {kManyElements, kFewElements};
  return {kFewElements, kManyElements};
}

absl::StatusOr<BuiltComputation> BuildGpuScan(const ScanProblem& problem, int64_t elements,
                                              const options::Target& target, BuildContext& context) {
  const ScanLayout layout = LayoutOf(problem, elements);
  if (layout.Blocks() > INT32_MAX) return Unsupported("a running total is too large for one GPU kernel");
  const auto add = [&](CudaLaunch launch, BuiltComputation& built) {
    launch.header = kHeader;
    launch.threads = ScanLayout::kThreads;
    return AddCudaLaunch(ScanBackend().name(), launch, target, context, built);
  };
  const int64_t words = layout.StatusWords(ByteWidth(problem.type));
  BuiltComputation built{.compiled = {.scratch_bytes = words * static_cast<int64_t>(sizeof(uint64_t))}};
  // A kernel that has no statuses gets any buffer in their place.
  const artifact::Place statuses{words > 0 ? 2 : 1};
  if (words > 0) {
    HF_RETURN_IF_ERROR(add({.function = Cat("ClearStatuses<", words, ">"),
                            .arguments = {statuses},
                            .blocks = CeilDiv(words, ScanLayout::kThreads)},
                           built));
  }
  const Dims fields{layout.outer,   layout.length, layout.inner, layout.backward,
                    layout.columns, layout.team,   layout.run,   layout.rounds};
  HF_RETURN_IF_ERROR(add({.definitions = DefinitionOfOp(problem),
                          .function = Cat("Scanner<Op, ScanLayout{", absl::StrJoin(fields, ", "), "}>::Run"),
                          .arguments = {{0}, {1}, statuses},
                          .blocks = layout.Blocks()},
                         built));
  return built;
}

}  // namespace hlofarm::backends
