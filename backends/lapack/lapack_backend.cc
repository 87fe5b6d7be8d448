#include "backends/matrix_backend.h"
#include "runtime/calls/lapack/lapack_calls.h"

namespace hlofarm::backends {
namespace {

using runtime::MatrixProblem;
using runtime::Routine;

// The expansion launches kernels for each column. The host takes about as long for a column of this many elements.
constexpr int64_t kMaxElementsForHost = 1 << 17;

class Lapack final : public MatrixBackend {
 public:
  Lapack() : MatrixBackend({.name = "lapack"}) {}

  bool Considers(const CompileUnit& unit) const override {
    if (!MatrixBackend::Considers(unit)) return false;
    const Routine routine = ProblemOf(unit).routine;
    return !unit.target().is_gpu() || HasNoExpansion(routine) || routine == Routine::kPivotedQr ||
           routine == Routine::kHessenberg || routine == Routine::kTridiagonal;
  }

  std::vector<Config> ListConfigs(const CompileUnit& unit) const override {
    return {{.name = unit.target().is_gpu() ? "on-host" : "openblas"}};
  }

  absl::StatusOr<BuiltComputation> Compile(const CompileUnit& unit, const Config& config,
                                           BuildContext& /*context*/) const override {
    BuiltComputation built{
        .compiled = {.scratch_bytes = unit.target().is_gpu() ? 0 : LapackCopyBytes(ProblemOf(unit))}};
    for (artifact::ExternalCall& call : ListExternalCalls(unit, config))
      built.compiled.steps.emplace_back(std::move(call));
    return built;
  }

  std::vector<artifact::ExternalCall> ListExternalCalls(const CompileUnit& unit,
                                                        const Config& /*config*/) const override {
    const MatrixProblem problem = ProblemOf(unit);
    // An op without an expansion stays whole even if it is empty.
    if (problem.batch == 0 || problem.rows == 0) return {};
    const std::vector<artifact::Place> arrays = ArraysOf(problem);
    if (unit.target().is_gpu()) {
      const auto results = arrays.begin() + std::ssize(unit.computation.parameters);
      return {MakeExternalCall(runtime::LapackOnHost{problem, {arrays.begin(), results}, {results, arrays.end()}})};
    }
    const auto copies = runtime::Workspace::At({static_cast<int>(arrays.size())}, LapackCopyBytes(problem));
    return {MakeExternalCall(runtime::LapackCall{problem, arrays, copies})};
  }

 private:
  static bool HasNoExpansion(Routine routine) { return routine == Routine::kEig || routine == Routine::kSchur; }

  std::optional<options::Refusal> RefusesProblem(const MatrixProblem& problem,
                                                 const options::Target& target) const override {
    if (!target.is_gpu() || HasNoExpansion(problem.routine) ||
        problem.batch * problem.rows * problem.columns <= kMaxElementsForHost) {
      return std::nullopt;
    }
    return MakeRefusal(options::Refusal::Kind::kRefusedShape, "the GPU is quicker than its host on this much");
  }
};

}  // namespace

const Backend& LapackBackend() {
  static const Lapack backend;
  return backend;
}

}  // namespace hlofarm::backends
