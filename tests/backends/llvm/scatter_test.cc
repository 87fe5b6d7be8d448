// Tests scatters whose updates collide, and stencils.
#include <catch2/catch.hpp>

#include "absl/strings/str_replace.h"
#include "base/summation.h"
#include "tests/backends/library_checks.h"

namespace hlofarm::backends {
namespace {

// A scatter of rows, or of single elements if there are no columns. Every seventh index is out of bounds.
struct Case {
  std::string type;
  std::string body;  // It gives `c` from the old element `a` and the update `b`.
  int64_t slots;
  int64_t updates;
  int64_t columns = 0;
  double tolerance = 0;
};

std::string Indices(int64_t slots, int64_t updates) {
  return absl::StrReplaceAll(
      R"(n = $I iota(), iota_dimension=0  k1 = s32[] constant(7)  k = $I broadcast(k1), dimensions={}
      s1 = s32[] constant($S)  s = $I broadcast(s1), dimensions={}  third = $I divide(n, k)  mixed = $I xor(n, third)
      inside = $I remainder(mixed, s)  whole = $I multiply(third, k)  out = pred[$N,1] compare(n, whole), direction=EQ
      i = $I select(out, s, inside) )",
      {{"$I", Cat("s32[", updates, ",1]")}, {"$S", Cat(slots)}, {"$N", Cat(updates)}});
}

constexpr char kIntoRows[] =
    "inserted_window_dims={0}, scatter_dims_to_operand_dims={0}, index_vector_dim=1, to_apply=f";

std::string TextOf(const Case& one) {
  const std::string row = one.columns > 0 ? Cat(",", one.columns, "]") : "]";
  return absl::StrReplaceAll(
      Cat("HloModule m  f { a = $[] parameter(0)  ", one.body.empty() ? "ROOT " : "", "b = $[] parameter(1) ", one.body,
          " }  ENTRY e { x = $[", one.slots, row, " parameter(0)  u = $[", one.updates, row, " parameter(1) ",
          Indices(one.slots, one.updates), " ROOT y = $[", one.slots, row, " scatter(x, i, u), update_window_dims={",
          one.columns > 0 ? "1" : "", "}, ", kIntoRows, " }"),
      {{"$", one.type}});
}

std::string Op(std::string_view name) { return Cat("c = $[] ", name, "(a, b)"); }

std::vector<Case> Cases() {
  return {{"f32", Op("maximum"), 300, 5000},
          {"bf16", Op("minimum"), 33, 900, 5},
          {"f64", Op("maximum"), 9, 70'001},
          {"s32", Op("add"), 200, 70'001},
          {"u64", Op("minimum"), 40, 900},
          {"s8", Op("add"), 7, 70'001},
          {"u16", Op("multiply"), 301, 900},
          {"s8", Op("multiply"), 301, 900, 64},
          {"u16", Op("maximum"), 301, 900, 48},
          {"pred", Op("xor"), 31, 900},
          {"f32", Op("add"), 10, 22'001, 3, 2e-4},
          {"f32", Op("subtract"), 700, 300, 72, 1e-5},
          {"f32", Op("add"), 5000, 3000, 22, 1e-5},
          {"s32", "d = $[] multiply(b, b)  c = $[] add(a, d)", 5, 3000},
          {"f32", Op("add"), 100, 1100, 64, 1e-5},
          {"bf16", Op("maximum"), 300, 1100, 96},
          {"f32", Op("add"), 900, 1100, 76, 1e-5},
          {"f32", "", 50, 700, 44},
          {"s16", "", 50, 700}};
}

TEST_CASE("a scatter with any body and type takes in every update", "[scatter]") {
  const Case one = GENERATE(from_range(Cases()));
  CAPTURE(TextOf(one));
  CompileAndCheck(TextOf(one), one.tolerance);
}

TEST_CASE("no large scatter runs on one GPU thread", "[scatter][toolkit]") {
  SkipWithoutToolkit();
  const Case one = GENERATE(from_range(Cases()));
  CAPTURE(TextOf(one));
  int64_t threads = 0;
  for (const artifact::Kernel& kernel : BuildForGpu(TextOf(one), one.tolerance).kernels) {
    const auto& on_gpu = std::get<artifact::GpuKernel>(kernel);
    threads = std::max(threads, on_gpu.blocks * on_gpu.threads);
  }
  // A body that may have to be retried gets fewer threads.
  if (!one.body.starts_with("d =")) CHECK(threads * 8 >= one.updates);
}

TEST_CASE("a scatter's maximum and minimum keep NaNs and the sign of zero", "[scatter]") {
  const bool is_maximum = GENERATE(true, false);
  const artifact::Artifact artifact = Compile(TextOf({"f32", Op(is_maximum ? "maximum" : "minimum"), 1, 100}));
  const auto result = [&](double start, double most, double one) {
    std::vector<Tensor> arguments{Tensor(artifact.parameters[0]), Tensor(artifact.parameters[1])};
    arguments[0].SetDouble(0, start);
    for (int index = 0; index < 100; ++index) arguments[1].SetDouble(index, index == 50 ? one : most);
    return Must(RunArtifact(artifact, arguments))[0].GetDouble(0);
  };
  CHECK(std::isnan(result(-NAN, 1, -1)));
  CHECK(std::isnan(result(0, 1, NAN)));
  const double loser = is_maximum ? -0.0 : 0.0;
  CHECK(std::signbit(result(loser, loser, -loser)) == !is_maximum);
}

// Scatters into two arrays at once. `body` gives `c` and `d` from the old `a` and `p` and the updates `b` and `q`.
std::string OfPairs(std::string_view body) {
  return Cat(
      R"(HloModule m  f { a = s64[] parameter(0)  p = s32[] parameter(1)  b = s64[] parameter(2)  q = s32[] parameter(3) )",
      body, R"( }  ENTRY e { x = s64[20] parameter(0)  y = s32[20] parameter(1)  u = s64[3000] parameter(2)
             v = s32[3000] iota(), iota_dimension=0 )",
      Indices(20, 3000), "ROOT r = (s64[20], s32[20]) scatter(x, y, i, u, v), update_window_dims={}, ", kIntoRows,
      " }");
}

constexpr char kArgMax[] = R"(gt = pred[] compare(a, b), direction=GT  eq = pred[] compare(a, b), direction=EQ
    lt = pred[] compare(p, q), direction=LT  tie = pred[] and(eq, lt)  keep = pred[] or(gt, tie)
    c = s64[] select(keep, a, b)  d = s32[] select(keep, p, q)  ROOT t = (s64[], s32[]) tuple(c, d))";

TEST_CASE("the arrays of one scatter are updated together", "[scatter]") {
  CompileAndCheck(
      OfPairs(GENERATE(as<const char*>(), kArgMax, "ROOT t = (s64[], s32[]) tuple(b, q)",
                       "c = s64[] add(b, a)  d = s32[] maximum(p, q)  ROOT t = (s64[], s32[]) tuple(c, d)")),
      0);
}

TEST_CASE("a scatter that needs a lock builds for a GPU", "[scatter][toolkit]") {
  SkipWithoutToolkit();
  CHECK(!BuildForGpu(OfPairs(kArgMax), 0).kernels.empty());
}

TEST_CASE("a scatter into a scalar builds for a GPU", "[scatter][toolkit]") {
  SkipWithoutToolkit();
  CHECK(!BuildForGpu(R"(x = f32[] parameter(0)  i = s32[100,0] parameter(1)  u = f32[100] parameter(2)
      y = f32[] scatter(x, i, u), update_window_dims={}, inserted_window_dims={}, scatter_dims_to_operand_dims={},
          index_vector_dim=1, to_apply=sum)",
                     1e-5)
             .kernels.empty());
}

TEST_CASE("a GPU widens only a part of a large operand at a time", "[scatter][toolkit]") {
  SkipWithoutToolkit();
  const std::string text = TextOf({"bf16", Op("add"), 70'000, 70'001, 128});
  const artifact::Artifact artifact =
      Must(CompileInProcess(text, {.target = OnGpu() ? TestTarget() : TargetNamed("cuda:sm_90")}));
  CHECK(artifact.scratch_bytes < 70'000 * 128 * sizeof(float));
  if (OnGpu()) CheckAgainstInterpreter(text, artifact, SeededArguments(artifact, 1), 2e-2);
}

bool Sorts(const artifact::Artifact& artifact) {
  return std::ranges::any_of(artifact.computations, [](const artifact::CompiledComputation& computation) {
    return computation.choice.winner.backend == "sort";
  });
}

TEST_CASE("a sum into a large operand sorts its indices, and is accurate however many of them are equal", "[scatter]") {
  constexpr int64_t kUpdates = 70'001;
  constexpr int64_t kColumns = 32;
  const int64_t rows = OnGpu() ? 600'000 : 150'000;
  const std::string shape = Cat("f32[", rows, ",", kColumns, "]");
  const artifact::Artifact artifact = Compile(Cat(
      "x = ", shape, " parameter(0)  i = s32[70001,1] parameter(1)  v = f32[70001,32] parameter(2)",
      " u = f32[70001,32] abs(v)  y = ", shape, " scatter(x, i, u), update_window_dims={1}, inserted_window_dims={0},",
      " scatter_dims_to_operand_dims={0}, index_vector_dim=1, to_apply=sum"));
  CHECK(Sorts(artifact));
  CHECK(artifact.scratch_bytes < kUpdates * kColumns * sizeof(float));

  // Row r receives about r terms, and the last row all that remain. A total of f32 would lose every term.
  constexpr double kTerm = 0x1p-24;
  std::vector<Tensor> arguments(artifact.parameters.begin(), artifact.parameters.end());
  for (int64_t place = 0; place < rows * kColumns; ++place) arguments[0].SetDouble(place, 1);
  for (int64_t place = 0; place < kUpdates * kColumns; ++place) arguments[2].SetDouble(place, kTerm);
  std::vector<int64_t> terms(rows);
  for (int64_t update = 0; update < kUpdates; ++update) {
    const auto root = static_cast<int64_t>(std::sqrt(2.0 * static_cast<double>(update)));
    const int64_t row = root < 300 ? root : rows - 1;
    arguments[1].SetDouble(update * 7919 % kUpdates, static_cast<double>(row));
    ++terms[row];
  }
  const Tensor sums = Must(RunArtifact(artifact, arguments))[0];
  double worst = 0;
  for (int64_t place = 0; place < rows * kColumns; ++place) {
    const double exact = 1 + kTerm * static_cast<double>(terms[place / kColumns]);
    worst = std::max(worst, std::abs(sums.GetDouble(place) - exact));
  }
  CHECK(worst <= kSumTolerance);
}

TEST_CASE("a GPU's thread combines successive updates of one row", "[scatter][toolkit]") {
  SkipWithoutToolkit();
  const std::string type = GENERATE("f32", "f64", "s32");
  // Runs of five equal indices straddle the rows of the threads. The first and the last runs are out of bounds.
  BuildForGpu(absl::StrReplaceAll(R"(HloModule m
      f { a = $[] parameter(0)  b = $[] parameter(1)  ROOT c = $[] add(a, b) }
      ENTRY e { x = $[5000,64] parameter(0)  u = $[16384,64] parameter(1)  n = s32[16384,1] iota(), iota_dimension=0
      five = s32[] constant(5)  k = s32[16384,1] broadcast(five), dimensions={}  run = s32[16384,1] divide(n, k)
      twice = s32[16384,1] add(run, run)  i = s32[16384,1] subtract(twice, k)
      ROOT y = $[5000,64] scatter(x, i, u), update_window_dims={1}, inserted_window_dims={0},
          scatter_dims_to_operand_dims={0}, index_vector_dim=1, to_apply=f })",
                                  {{"$", type}}),
              1e-5);
}

TEST_CASE("scatters into zeros do not share one array of them", "[scatter]") {
  const std::string into_zeros =
      "update_window_dims={1}, inserted_window_dims={0}, scatter_dims_to_operand_dims={0},"
      " index_vector_dim=1, to_apply=largest";
  const artifact::Artifact artifact = CompileAndCheck(Cat(
      "u = f32[40,24] parameter(0)  v = f32[40,24] parameter(1)  i = s32[40,1] parameter(2)  zero = f32[] constant(0)",
      " x = f32[50,24] broadcast(zero), dimensions={}  a = f32[50,24] scatter(x, i, u), ", into_zeros,
      " b = f32[50,24] scatter(x, i, v), ", into_zeros, " t = (f32[50,24], f32[50,24]) tuple(a, b)"));
  CHECK(Outline(artifact) == "K K K K");
}

TEST_CASE("rows that are gathered many times over are not stored for their readers", "[scatter]") {
  const artifact::Artifact artifact =
      CompileAndCheck(Cat("x = f32[50,24] parameter(0)  zero = f32[] constant(0) ", Indices(50, 900), R"(
      g = f32[900,24] gather(x, i), offset_dims={1}, collapsed_slice_dims={0}, start_index_map={0}, index_vector_dim=1, slice_sizes={1,24}
      squares = f32[900,24] multiply(g, g)  norms = f32[900] reduce(squares, zero), dimensions={1}, to_apply=sum
      y = f32[50,24] scatter(x, i, g), update_window_dims={1}, inserted_window_dims={0}, scatter_dims_to_operand_dims={0},
          index_vector_dim=1, to_apply=largest  t = (f32[900], f32[50,24]) tuple(norms, y))"));
  CHECK(artifact.scratch_bytes < 900 * 24 * sizeof(float));
}

TEST_CASE("a stencil is one kernel, and stores none of its slices", "[scatter]") {
  const std::string update = GENERATE(
      "one = s32[] constant(1)  two = s32[] constant(2)  ROOT y = f32[20,37] dynamic-update-slice(x, u, one, two)",
      R"(i = s32[2] constant({1, 2})  ROOT y = f32[20,37] scatter(x, i, u), update_window_dims={0,1}, inserted_window_dims={},
         scatter_dims_to_operand_dims={0,1}, index_vector_dim=0, to_apply=sum)");
  const artifact::Artifact artifact = CompileAndCheck(Cat(R"(x = f32[20,37] parameter(0)
      a = f32[18,34] slice(x), slice={[0:18], [1:35]}  b = f32[18,34] slice(x), slice={[2:20], [3:37]}
      u = f32[18,34] subtract(a, b) )",
                                                          update));
  CHECK(Outline(artifact) == "K");
  CHECK(artifact.scratch_bytes == 0);
}

}  // namespace
}  // namespace hlofarm::backends
