#include "tests/backends/matrix_cases.h"
#include "tests/support/cuda_emulator.h"
// The emulator must come first.
#include "backends/small_matrices/gpu_team.cuh"

namespace hlofarm::kernels {
namespace {

// NOLINTBEGIN(readability-identifier-naming): these are the names of a MatrixProblem's fields.
template <int kThreads>
struct Problem {
  using Number = float;
  static constexpr int batch = 9, rows = 5, columns = 4, right_hand_sides = 4;
  static constexpr bool lower = true, left_side = true, unit_diagonal = false, transposes = false, conjugates = false;
  static constexpr bool left_vectors = true, full_vectors = true;
  static constexpr int kBlockThreads = 64, kTeamThreads = kThreads, kAcross = std::min(kThreads, 4), kWorkspace = 101,
                       kScratchArray = -1;
};
// NOLINTEND(readability-identifier-naming)

TEMPLATE_TEST_CASE("a team of GPU threads may be one, part of a warp, or a block", "", Problem<1>, Problem<8>,
                   Problem<64>) {
  using namespace runtime::small;
  using Team = GpuTeam<TestType>;
  const std::tuple<const char*, const char*, void (*)(Team&, const TestType&)> routines[] = {
      {"cholesky", "lower=true", Cholesky},
      {"lu", "", Lu},
      {"triangular-solve", "left_side=true, lower=true, transpose_a=NO_TRANSPOSE", TriangularSolve},
      {"tridiagonal-solve", "", TridiagonalSolve},
      {"eigh", "lower=true", Eigh},
      {"svd", "vectors=full", Svd}};
  for (const auto& [op, attributes, routine] : routines) {
    const backends::MatrixCase test{op, attributes, Type::kF32, TestType::batch, TestType::rows, TestType::columns};
    std::vector<Tensor> operands = test.Operands();
    std::vector<Tensor> results;
    for (const Shape& shape : test.Shapes().second) results.emplace_back(shape);
    std::vector<AnyPointer> arrays;
    for (std::vector<Tensor>* tensors : {&operands, &results}) {
      for (Tensor& tensor : *tensors) arrays.push_back({tensor.data()});
    }
    Emulate(CeilDiv(TestType::batch, TestType::kBlockThreads / TestType::kTeamThreads), TestType::kBlockThreads, [&] {
      Team team(arrays.data());
      routine(team, TestType());
    });
    test.Check(operands, results);
  }
}

}  // namespace
}  // namespace hlofarm::kernels
