// Runs the kernels for small matrices on a CPU. A team is one thread, whose numbers are vectors.
#include "runtime/calls/small_matrices/small_matrices_calls.h"
#include "runtime/cpu/pool.h"
#include "runtime/device/compatibility.h"

#pragma clang fp contract(fast)
#define __device__ __attribute__((target("avx2,fma")))  // NOLINT(readability-identifier-naming)
#include "runtime/calls/small_matrices/jacobi.cuh"

namespace hlofarm::runtime {
namespace small {

template <typename Scalar>
using Vector = Scalar __attribute__((ext_vector_type(SmallMatrices::kVectorBytes / sizeof(Scalar))));

template <>
struct Format<Vector<float>> : Format<float> {
  using Bits = Vector<int32_t>;
};
template <>
struct Format<Vector<double>> : Format<double> {
  using Bits = Vector<int64_t>;
};

namespace {

// A thread does this many multiply-adds of vectors in about the time that it takes to wake one.
constexpr double kWorkWorthAThread = 1 << 13;

// Works on as many matrices of a batch as a vector has lanes. Lanes past the end repeat the last matrix.
template <typename Scalar, typename VectorNumber>
class CpuTeam : public TeamMember<VectorNumber, 1, 1> {
 public:
  using Number = VectorNumber;
  static constexpr int kLanes = sizeof(Vector<Scalar>) / sizeof(Scalar);
  static constexpr int kParts = std::is_same_v<Number, Vector<Scalar>> ? 1 : 2;

  __device__ CpuTeam(const MatrixArrays& arrays, int64_t first, int64_t batch, Number* workspace)
      : TeamMember<Number, 1, 1>(0, workspace), arrays_(arrays), first_(first), last_(batch - 1) {}

  void Sync() const {}
  __device__ Vector<Scalar> FromPartner(Vector<Scalar> x, int /*bit*/) const { return x; }
  __device__ bool AnyUnfinished(MaskOf<Number> mask) const { return AnyLane(mask); }

  [[gnu::noinline]] __device__ void Load(int array, Matrix<Number> to) const {
    const std::array<Scalar*, kLanes> from = Starts<Scalar>(array);
    for (int i = 0, at = 0; i < to.rows; ++i) {
      for (int j = 0; j < to.columns; ++j) {
        for (int part = 0; part < kParts; ++part, ++at) {
          Vector<Scalar> lanes{};
          for (int lane = 0; lane < kLanes; ++lane) lanes[lane] = from[lane][at];
          reinterpret_cast<Vector<Scalar>*>(&to(i, j))[part] = lanes;
        }
      }
    }
  }

  __device__ void Store(int array, Matrix<Number> from, Stored stored = Stored::kWhole) const {
    if (stored == Stored::kIndex) return StoreParts<int32_t, 1>(array, from);
    return stored == Stored::kWhole ? StoreParts<Scalar, kParts>(array, from) : StoreParts<Scalar, 1>(array, from);
  }

 private:
  template <typename Element>
  std::array<Element*, kLanes> Starts(int array) const {
    std::array<Element*, kLanes> starts{};
    for (int lane = 0; lane < kLanes; ++lane) starts[lane] = arrays_.At<Element>(array, std::min(first_ + lane, last_));
    return starts;
  }

  template <typename Element, int kStoredParts>
  [[gnu::noinline]] __device__ void StoreParts(int array, Matrix<Number> from) const {
    const std::array<Element*, kLanes> to = Starts<Element>(array);
    for (int i = 0, at = 0; i < from.rows; ++i) {
      for (int j = 0; j < from.columns; ++j) {
        for (int part = 0; part < kStoredParts; ++part, ++at) {
          const Vector<Scalar> lanes = reinterpret_cast<const Vector<Scalar>*>(&from(i, j))[part];
          for (int lane = 0; lane < kLanes; ++lane) to[lane][at] = static_cast<Element>(lanes[lane]);
        }
      }
    }
  }

  const MatrixArrays& arrays_;
  int64_t first_;
  int64_t last_;
};

template <typename Team>
__device__ void Solve(Team& team, const MatrixProblem& problem) {
  switch (problem.routine) {
    case Routine::kCholesky: return Cholesky(team, problem);
    case Routine::kLu: return Lu(team, problem);
    case Routine::kQr: return Qr(team, problem);
    case Routine::kHouseholderProduct: return HouseholderProduct(team, problem);
    case Routine::kTriangularSolve: return TriangularSolve(team, problem);
    case Routine::kTridiagonalSolve: return TridiagonalSolve(team, problem);
    case Routine::kEigh: return Eigh(team, problem);
    case Routine::kSvd: return Svd(team, problem);
    default: HF_FATAL("there is no kernel for a small ", Name(problem.routine));
  }
}

template <typename Team>
__device__ void SolveGroups(const MatrixProblem& problem, const MatrixArrays& arrays, int64_t begin, int64_t end) {
  const int64_t numbers = *WorkspaceNumbers(problem);
  const auto workspace = std::make_unique_for_overwrite<typename Team::Number[]>(numbers);
  for (int64_t group = begin; group < end; ++group) {
    Team team(arrays, group * Team::kLanes, problem.batch, workspace.get());
    Solve(team, problem);
    HF_CHECK(team.first_free() == workspace.get() + numbers);
  }
}

template <typename Team>
Action BindTeams(const MatrixProblem& problem, MatrixArrays arrays) {
  const auto grain = static_cast<int64_t>(1 + kWorkWorthAThread / problem.Work());
  return [problem, grain, arrays = std::move(arrays)] {
    ParallelFor(CeilDiv(problem.batch, Team::kLanes), grain,
                [&](int64_t begin, int64_t end) { SolveGroups<Team>(problem, arrays, begin, end); });
    return absl::OkStatus();
  };
}

template <typename Scalar>
Action BindScalar(const MatrixProblem& problem, MatrixArrays arrays) {
  if (IsComplex(problem.type)) return BindTeams<CpuTeam<Scalar, Complex<Vector<Scalar>>>>(problem, std::move(arrays));
  return BindTeams<CpuTeam<Scalar, Vector<Scalar>>>(problem, std::move(arrays));
}

}  // namespace
}  // namespace small

std::optional<int64_t> WorkspaceNumbers(const MatrixProblem& problem) {
  const auto matrix = [](int64_t rows, int64_t columns) { return rows * (columns | 1); };
  const int64_t m = problem.long_side();
  const int64_t n = problem.short_side();
  const int64_t a = matrix(problem.columns, problem.rows);
  const int64_t b = matrix(problem.rows, problem.right_hand_sides);
  switch (problem.routine) {
    case Routine::kCholesky: return a;
    case Routine::kLu:
    case Routine::kQr: return a + matrix(1, n);
    case Routine::kHouseholderProduct: return a + matrix(1, problem.reflectors);
    case Routine::kTriangularSolve: return a + b;
    case Routine::kTridiagonalSolve: return 2 * matrix(3, n) + b;
    case Routine::kEigh: return matrix(2 * n + 1, n) + matrix(2, n / 2);
    case Routine::kSvd:
      return matrix(problem.full_vectors ? m : n, m + (problem.left_vectors ? n : 0) + 1) + matrix(1, n);
    default: return std::nullopt;
  }
}

absl::StatusOr<Action> SmallMatrices::Bind(const artifact::ExternalCall& /*call*/, const CallSite& site) const {
  if (!HostHasCpuFeature("avx2") || !HostHasCpuFeature("fma")) {
    return Unsupported(
        "the kernels for small matrices need AVX2 and FMA; compile the model again here with --target cpu");
  }
  const auto bind = RealType(problem.type) == Type::kF32 ? small::BindScalar<float> : small::BindScalar<double>;
  return bind(problem, MatrixArrays(problem, arrays, site));
}

}  // namespace hlofarm::runtime
