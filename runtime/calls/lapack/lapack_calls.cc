#include "runtime/calls/lapack/lapack_calls.h"

#include <cmath>

#include "runtime/calls/lapack/solver.h"
#include "runtime/cpu/pool.h"

namespace hlofarm::runtime {
namespace {

// A thread does this much of MatrixProblem::Work in about the time that it takes to wake one.
constexpr double kWorkWorthAThread = 1 << 16;
// Calling the library at all costs as much as this.
constexpr double kWorkOfACall = 1 << 12;
// The library's own threads meet often, and each meeting is slow if one of them shares its core. Their number times the
// work must reach this to be worth the risk.
constexpr double kThreadsTimesWork = 1 << 30;

// Finding a reflector makes the threads meet for each column. Their number times the side must reach this to repay
// that.
constexpr double kThreadsTimesSideForReflectors = 8192;

bool IsWorthAllThreads(const MatrixProblem& problem, int threads) {
  using enum Routine;
  const Routine routine = problem.routine;
  const bool finds_reflectors = problem.iterates() || routine == kQr || routine == kPivotedQr ||
                                routine == kHessenberg || routine == kTridiagonal;
  const double side = std::sqrt(static_cast<double>(problem.rows) * problem.columns);
  return threads * problem.Work() >= kThreadsTimesWork &&
         (!finds_reflectors || threads * side >= kThreadsTimesSideForReflectors);
}

// Either the pool shares out the batch, or the library shares out each matrix.
void SolveBatch(const Lapack& lapack, const MatrixProblem& problem, const MatrixArrays& arrays,
                std::span<std::byte> copies) {
  const int threads = PoolThreads();
  if (lapack.set_threads == nullptr || (problem.batch < threads && IsWorthAllThreads(problem, threads))) {
    SolveWithLapack(lapack, problem, arrays, copies, 0, problem.batch, threads);
    return NoteOpenMpStep();
  }
  const auto grain = static_cast<int64_t>(1 + kWorkWorthAThread / (kWorkOfACall + problem.Work()));
  if (problem.batch <= grain) lapack.set_threads(1);
  ParallelFor(problem.batch, grain, [&](int64_t begin, int64_t end) {
    SolveWithLapack(lapack, problem, arrays, begin == 0 ? copies : std::span<std::byte>(), begin, end,
                    problem.batch == 1 ? threads : 1);
  });
  lapack.set_threads(threads);
}

}  // namespace

absl::Status CheckHostHasLapack() { return Lapack::For(Type::kF32).status(); }

absl::StatusOr<Action> LapackCall::Bind(const artifact::ExternalCall& /*call*/, const CallSite& site) const {
  HF_ASSIGN_OR_RETURN(const Lapack* const lapack, Lapack::For(problem.type));
  return [lapack, problem = problem, addresses = MatrixArrays(problem, arrays, site),
          spare = std::span(site.At(copies.place), copies.bytes)] {
    SolveBatch(*lapack, problem, addresses, spare);
    return absl::OkStatus();
  };
}

std::optional<CallInfo> LapackOnHost::Inspect(CallBounds& bounds) const {
  LapackCall call{problem, operands};
  call.arrays.insert(call.arrays.end(), results.begin(), results.end());
  return call.Inspect(bounds);
}

absl::StatusOr<Action> LapackOnHost::Bind(const artifact::ExternalCall& /*call*/, const CallSite& site) const {
  HF_ASSIGN_OR_RETURN(const Lapack* const lapack, Lapack::For(problem.type));
  std::vector<std::byte*> on_device;
  for (const auto* places : {&operands, &results}) {
    for (const artifact::Place& place : *places) on_device.push_back(site.At(place));
  }
  return [lapack, problem = problem, &stream = site.context.stream(), on_device, inputs = operands.size()] {
    std::vector<std::string> on_host;
    for (const Shape& shape : problem.Shapes()) on_host.emplace_back(problem.batch * shape.Bytes(), '\0');
    std::vector<std::byte*> starts;
    for (std::string& bytes : on_host) starts.push_back(reinterpret_cast<std::byte*>(bytes.data()));
    for (size_t i = 0; i < inputs; ++i) HF_RETURN_IF_ERROR(stream.Download(on_device[i], starts[i], on_host[i].size()));
    HF_RETURN_IF_ERROR(BorrowForPool([&] {
      SolveBatch(*lapack, problem, MatrixArrays(problem, starts), {});
      return absl::OkStatus();
    }));
    for (size_t i = inputs; i < on_host.size(); ++i) HF_RETURN_IF_ERROR(stream.Upload(on_host[i], on_device[i]));
    return absl::OkStatus();
  };
}

}  // namespace hlofarm::runtime
