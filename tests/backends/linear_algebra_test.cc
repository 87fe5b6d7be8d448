#include "artifact/file.h"
#include "jobs/in_process.h"
#include "runtime/calls/lapack/lapack_calls.h"
#include "tests/backends/library_checks.h"
#include "tests/backends/matrix_cases.h"
#include "tests/support/skip.h"

namespace hlofarm::backends {
namespace {

constexpr int64_t kEveryForm = 11;

// An op, and the attributes that it is tried with.
using Variants = std::pair<std::string, std::vector<std::string>>;

std::vector<std::string> SolveAttributes() {
  std::vector<std::string> all;
  for (const char* transpose : {"ADJOINT", "NO_TRANSPOSE", "TRANSPOSE"}) {
    for (const char* flags :
         {"true, lower=true", "false, lower=false, unit_diagonal=true", "true, lower=false", "false, lower=true"}) {
      all.push_back(Cat("transpose_a=", transpose, ", left_side=", flags));
    }
  }
  return all;
}

const std::vector<std::string> kTriangles{"lower=true", "lower=false"};
const std::vector<Variants> kCommonOps{{"cholesky", kTriangles},
                                       {"lu", {""}},
                                       {"qr", {""}},
                                       {"householder-product", {""}},
                                       {"triangular-solve", SolveAttributes()},
                                       {"eigh", kTriangles},
                                       {"svd", {"vectors=thin", "vectors=full", "vectors=none"}},
                                       {"tridiagonal-solve", {""}}};
const std::vector<Variants> kLibraryOps{
    {"apply-reflectors",
     {"left_side=true, adjoint=true", "left_side=false, adjoint=false", "left_side=false, adjoint=true"}}};
const std::vector<Variants> kHostOps{
    {"pivoted-qr", {""}},
    {"hessenberg", {""}},
    {"tridiagonal", kTriangles},
    {"eig", {"left=true, right=true", "left=false, right=true", "left=true, right=false"}},
    {"schur", {"left=false, right=true"}}};

std::string Library() { return OnGpu() ? "cusolver" : "lapack"; }

// Runs the case under the config of that name, or else the back end's default. It is built without the fallback steps,
// which are slow to compile and would hide a missing library.
void CheckCase(const MatrixCase& test, const std::string& backend, const std::string& config = "") {
  CAPTURE(test.Text(), backend, config);
  const jobs::PlanOutput plan = Must(jobs::RunPlan(WholeModule(test.Text()), {.target = TestTarget()}));
  REQUIRE(plan.distinct.size() == 1);
  const CompileUnit unit = Must(jobs::ComputationJob::Read(plan.distinct[0].payload)).unit;
  const std::vector<const Backend*> accepting = autotune::QueryBackends(jobs::AllBackends(), unit).accepting;
  const auto chosen = std::ranges::find(accepting, backend, &Backend::name);
  REQUIRE(chosen != accepting.end());
  const std::vector<Config> configs = (*chosen)->ListConfigs(unit);
  const auto named = config.empty() ? configs.begin() : std::ranges::find(configs, config, &Config::name);
  REQUIRE(named != configs.end());
  jobs::MemoryKernelCache cache;
  BuildContext context("test", cache);
  const std::string built = Encode(Must((*chosen)->Compile(unit, *named, context)));
  const artifact::Artifact artifact = Must(artifact::ReadArtifact(Must(jobs::RunLink(plan.plan, {built})).skeleton));
  const std::vector<Tensor> operands = test.Operands();
  test.Check(operands, Must(RunArtifact(artifact, operands)));
}

// Tries each op at each size. The attributes take turns, and on a CPU, which compiles quickly, all are tried.
void CheckOps(const std::vector<Variants>& ops, Type type, const std::vector<Dims>& sizes, const std::string& backend) {
  for (const auto& [op, attributes] : ops) {
    for (size_t turn = sizes.size() * static_cast<size_t>(type); const Dims& size : sizes) {
      for (size_t tried = 0; tried < (OnGpu() ? 1 : attributes.size()); ++tried) {
        CheckCase({op, attributes[turn++ % attributes.size()], type, size[0], size[1], size[2]}, backend);
      }
    }
  }
}

void CheckOpsInEachType(const std::vector<Variants>& ops, const std::vector<Dims>& sizes, const std::string& backend) {
  for (const Type type : {Type::kF32, Type::kF64, Type::kC64, Type::kC128}) {
    DYNAMIC_SECTION(Name(type)) { CheckOps(ops, type, sizes, backend); }
  }
}

TEST_CASE("a batch of small matrices is one kernel") {
  CheckOpsInEachType(kCommonOps, {{kEveryForm, 3, 4}, {kEveryForm, 21, 14}, {2, 1, 1}}, "small-matrices");
}

TEST_CASE("the library does the ops that small matrices have too") {
  CheckOpsInEachType(kCommonOps, {{kEveryForm, 5, 7}, {1, 37, 1}, {2, 41, 35}}, Library());
}

TEST_CASE("the library applies reflectors") {
  CheckOpsInEachType(kLibraryOps, {{kEveryForm, 5, 7}, {1, 41, 35}}, Library());
}

TEST_CASE("LAPACK does the remaining ops for either target") {
  if (OnGpu()) SkipUnlessOk(runtime::CheckHostHasLapack());
  CheckOpsInEachType(kHostOps, {{kEveryForm, 5, 7}, {1, 41, 35}}, "lapack");
}

TEST_CASE("large matrices go to the library, and large batches of small ones do not") {
  for (const auto& [op, attributes] : kCommonOps) {
    const Dims size = op == "tridiagonal-solve" ? Dims{20000, 2} : Dims{270, op == "lu" ? 230 : 130};
    for (const auto& [test, backend] :
         {std::pair(MatrixCase{op, attributes[0], Type::kF32, 1, size[0], size[1]}, Library()),
          {MatrixCase{op, attributes[0], Type::kF32, 1001, 4, 4}, "small-matrices"}}) {
      const CompileUnit unit = OnlyJob(test.Text(), {.target = TestTarget()}).unit;
      CHECK(autotune::QueryBackends(jobs::AllBackends(), unit).accepting.front()->name() == backend);
      CheckCase(test, backend);
    }
  }
}

TEST_CASE("the library's large eigh and svd are right in stages") {
  for (const Type type : {Type::kF64, Type::kC64}) {
    CheckCase({"eigh", "lower=true", type, 1, 197}, Library());
    CheckCase({"svd", "vectors=thin", type, 1, 230, 193}, Library());
  }
  CheckCase({"svd", "vectors=full", Type::kF32, 4, 194, 194}, Library());
}

TEST_CASE("an LU of small matrices works in panels") {
  for (const Dims& size : {Dims{17, 17}, {32, 32}, {70, 31}, {20, 45}})
    CheckCase({"lu", "", Type::kC64, kEveryForm, size[0], size[1]}, "small-matrices");
}

TEST_CASE("a matrix that is not positive definite gives a triangle of NaNs") {
  for (const std::string& backend : {std::string("small-matrices"), Library()}) {
    for (const std::string& triangle : kTriangles) {
      const MatrixCase test{"cholesky", triangle, Type::kF32, kEveryForm, 6};
      CheckAgainstInterpreter(test.Text(), Compile(test.Text(), backend), test.Operands(), 1e-5);
    }
  }
}

TEST_CASE("Jacobi's method finds values that are far smaller than the largest") {
  const std::vector<double> elements{1e10, 0, 0, 0, 2, 1, 0, 1, 2};
  Tensor graded(Shape{Type::kF32, {1, 3, 3}});
  for (int64_t at = 0; at < std::ssize(elements); ++at) graded.SetDouble(at, elements[at]);
  for (const auto& [op, attributes] : {std::pair("eigh", "lower=true"), {"svd", "vectors=none"}}) {
    const MatrixCase test{op, attributes, Type::kF32, 1, 3, 3};
    CHECK(Must(RunArtifact(Compile(test.Text()), std::span(&graded, 1))).back().GetDouble(1) == Approx(3));
  }
}

TEST_CASE("LAPACK's LU takes denormals, and its LU and QR keep NaNs") {
  for (const auto& [op, corner] : {std::pair("lu", 3e-40), {"lu", NAN}, {"qr", NAN}}) {
    const MatrixCase test{op, "", Type::kF32, 1, 2, 1};
    Tensor column(test.Shapes().first[0]);
    column.SetDouble(0, corner);
    column.SetDouble(1, 1e-40);
    const artifact::Artifact artifact =
        Must(CompileInProcess(WholeModule(test.Text()), {.target = TargetNamed("cpu"), .prefer = "lapack"}));
    CheckAgainstInterpreter(test.Text(), artifact, {column}, 1e-5);
  }
}

TEST_CASE("any number of pivots becomes a permutation") {
  for (const auto& [swaps, rows] : {std::pair(1, 1), {6, 9}, {301, 301}}) {
    const artifact::Artifact artifact =
        Compile(Cat("p = s32[2,", swaps, "] parameter(0)  ROOT r = s32[2,", rows,
                    "] custom-call(p), custom_call_target=\"cu_lu_pivots_to_permutation\""));
    Tensor pivots(artifact.parameters[0]);
    Dims expected = Join(Sequence(rows), Sequence(rows));
    for (int at = 0; at < 2 * swaps; ++at) {
      pivots.SetInteger(at, (at * at + 5) % rows);
      std::swap(expected[at / swaps * rows + at % swaps], expected[at / swaps * rows + pivots.GetInteger(at)]);
    }
    const Tensor order = RunOne(artifact, pivots);
    CHECK(compiler::ListOf<Dims>(Sequence(2 * rows), [&](int64_t at) { return order.GetInteger(at); }) == expected);
  }
}

TEST_CASE("the other methods of cuSOLVER are right too", "[gpu]") {
  SkipWithoutGpu();
  for (const char* method : {"each", "batched"}) {
    CheckCase({"cholesky", "lower=true", Type::kC64, kEveryForm, 40}, "cusolver", method);
    CheckCase({"lu", "", Type::kF32, kEveryForm, 40, 40}, "cusolver", method);
    CheckCase({"eigh", "lower=true", Type::kC64, kEveryForm, 40}, "cusolver", method);
  }
  CheckCase({"svd", "vectors=thin", Type::kF32, kEveryForm, 70, 40}, "cusolver", "each");
  CheckCase({"svd", "vectors=full", Type::kC128, kEveryForm, 30, 50}, "cusolver", "each");
  CheckCase({"svd", "vectors=none", Type::kF64, kEveryForm, 30, 30}, "cusolver", "each");
}

TEST_CASE("cuSOLVER reduces large matrices to tridiagonal form", "[gpu]") {
  SkipWithoutGpu();
  for (int64_t form = 0; form < kEveryForm - 2; form += 2) {
    CheckCase({"tridiagonal", "lower=true", Type::kF32, 2, 150, 1, form}, "cusolver");
    CheckCase({"tridiagonal", "lower=false", Type::kC128, 2, 67, 1, form}, "cusolver");
  }
  CheckCase({"tridiagonal", "lower=false", Type::kF64, 1, 300}, "cusolver");
  CheckCase({"tridiagonal", "lower=true", Type::kC64, 1, 270}, "cusolver");
}

TEST_CASE("a GPU's reduction to tridiagonal form goes to cuSOLVER unless the matrices are small or many") {
  for (const auto& [batch, side, backend] :
       {std::tuple(1, 2048, "cusolver"), {8, 2048, "cusolver"}, {1, 32, "lapack"}, {16, 256, "expansion"}}) {
    const MatrixCase test{"tridiagonal", "lower=true", Type::kF32, batch, side};
    const CompileUnit unit{OnlyJob(test.Text(), {.target = TargetNamed("cpu")}).unit.computation,
                           {.target = options::Target::Cuda(90)}};
    CHECK(autotune::QueryBackends(jobs::AllBackends(), unit).accepting.front()->name() == backend);
  }
}

TEST_CASE("cuSOLVER's default svd takes very tall matrices", "[gpu]") {
  SkipWithoutGpu();
  for (const int64_t rows : {1 << 20, (1 << 20) + 1})
    CheckCase({"svd", "vectors=thin", Type::kF32, 1, rows, 2}, "cusolver");
}

TEST_CASE("teams of threads take matrices that fill shared memory", "[gpu]") {
  SkipWithoutGpu();
  CheckOps(kCommonOps, Type::kF32, {{kEveryForm, 48, 45}, {70000, 3, 3}}, "small-matrices");
  CheckCase({"lu", "", Type::kF32, kEveryForm, 230, 210}, "small-matrices");
}

TEST_CASE("a batch that cuSOLVER would take one by one may have its workspace in global memory", "[gpu]") {
  SkipWithoutGpu();
  CheckCase({"qr", "", Type::kF64, kEveryForm, 200, 150}, "small-matrices");
  CheckCase({"householder-product", "", Type::kF64, kEveryForm, 200, 150}, "small-matrices");
  CheckCase({"svd", "vectors=full", Type::kF32, kEveryForm, 40, 240}, "small-matrices");
  CheckCase({"svd", "vectors=thin", Type::kC128, kEveryForm, 100, 90}, "small-matrices");
  CheckCase({"lu", "", Type::kC64, kEveryForm, 180, 180}, "small-matrices");
}

TEST_CASE("linear algebra compiles for a GPU without one", "[toolkit]") {
  SkipWithoutToolkit();
  for (const auto& [side, backend] : {std::pair(3, "small-matrices"), {300, "cusolver"}}) {
    const MatrixCase test{"svd", "vectors=thin", Type::kC64, 2, side, side};
    const artifact::Artifact artifact =
        Must(CompileInProcess(WholeModule(test.Text()), {.target = TargetNamed("cuda:sm_90")}));
    CHECK(artifact.computations.at(0).choice.winner.backend == backend);
  }
}

}  // namespace
}  // namespace hlofarm::backends
