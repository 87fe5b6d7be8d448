// Tests the matmul kernel for sm_90. It is built wherever the toolkit is, and run if there is such a GPU.
#include <catch2/catch.hpp>
#include <random>

#include "absl/strings/str_replace.h"
#include "tests/backends/library_checks.h"
#include "tests/support/hopper.h"

namespace hlofarm::backends {
namespace {

constexpr char kName[] = "tiled-dot";
// Sums of a few hundred terms are rounded to bf16, and some then cancel.
constexpr double kTolerance = 0x1p-4;

// A batch of matmuls. `layout` has a bit for each of the two operands and the result that is stored transposed.
struct Matmuls {
  int64_t m;
  int64_t n;
  int64_t k;
  int layout = 0;
  int64_t batch = 1;
  std::string operands = "bf16";
  std::string result = operands;

  std::string Text() const {
    const auto matrices = [&](int64_t rows, int64_t columns, int bit) {
      return (layout & bit) != 0 ? Cat("[", batch, ",", columns, ",", rows, "]")
                                 : Cat("[", batch, ",", rows, ",", columns, "]");
    };
    return Cat("a = ", operands, matrices(m, k, 1), " parameter(0)  b = ", operands, matrices(k, n, 2),
               " parameter(1)  d = ", result, matrices(m, n, 0),
               " dot(a, b), lhs_batch_dims={0}, rhs_batch_dims={0}, lhs_contracting_dims={", (layout & 1) != 0 ? 1 : 2,
               "}, rhs_contracting_dims={", (layout & 2) != 0 ? 2 : 1, "} ",
               (layout & 4) != 0 ? Cat("t = ", result, matrices(m, n, 4), " transpose(d), dimensions={0,2,1}") : "");
  }
};

// Spells out the shapes of a program with m rows: $X is a left operand, $W a right one, and $Y and $F are results.
std::string WithShapes(std::string text, int64_t m = 200, int64_t n = 384, int64_t k = 136) {
  const std::pair<std::string, std::string> words[] = {{"$X", Cat("bf16[", m, ",", k, "]")},
                                                       {"$W", Cat("bf16[", k, ",", n, "]")},
                                                       {"$Y", Cat("bf16[", m, ",", n, "]")},
                                                       {"$F", Cat("f32[", m, ",", n, "]")},
                                                       {"$M", Cat(m)},
                                                       {"$N", Cat(n)},
                                                       {"$H", Cat(n / 128)},
                                                       {"$C", kContracting}};
  text = "x = $X parameter(0)  w = $W parameter(1)  d = $Y dot(x, w)$C" + text;
  for (const auto& [word, meaning] : words) {
    for (size_t at = text.find(word); at != std::string::npos; at = text.find(word)) text.replace(at, 2, meaning);
  }
  return text;
}

constexpr char kGated[] = R"(u = $W parameter(2)  e = $Y dot(x, u)$C k = bf16[] constant(1)
    o = $Y broadcast(k), dimensions={}  n = $Y negate(d)  p = $Y exponential(n)  q = $Y add(o, p)  s = $Y divide(o, q)  g = $Y multiply(d, s)
    h = $Y multiply(g, e) )";
constexpr char kGatedGradient[] = R"(g = $Y parameter(2)  u = $Y parameter(3)  s = $Y logistic(g)  p = $Y multiply(d, s)
    dg = $Y multiply(p, u)  du = $Y multiply(p, g)  r = ($Y, $Y) tuple(dg, du))";
constexpr char kBiasAndGelu[] = R"(b = bf16[$N] parameter(2)  c = $Y broadcast(b), dimensions={1}  s = $Y add(d, c)
    e = $Y erfc(s)  y = $Y multiply(s, e)  r = ($Y, $Y) tuple(y, s))";
constexpr char kThreeDots[] = R"(p = bf16[$M,72] parameter(2)  q = bf16[72,$N] parameter(3)  e = $Y dot(p, q)$C
    u = $X parameter(4)  v = $W parameter(5)  f = $Y dot(u, v)$C s = $Y add(d, e)  t = $Y add(s, f))";
constexpr char kResidualAndNorm[] = R"(p = $Y parameter(2)  s = $Y add(p, d)  f = $F convert(s)  q = $F multiply(f, f)
    z = f32[] constant(0)  t = f32[$M] reduce(q, z), dimensions={1}, to_apply=sum  o = f32[$M] rsqrt(t)
    b = $F broadcast(o), dimensions={0}  n = $F multiply(f, b)  y = $Y convert(n)  r = ($Y, $Y) tuple(y, s))";
constexpr char kRotation[] =
    R"(c = f32[$M,64] parameter(2)  h = bf16[$M,$H,128] reshape(d)  f = f32[$M,$H,128] convert(h)
    a = f32[$M,$H,64] slice(f), slice={[0:$M],[0:$H],[0:64]}  b = f32[$M,$H,64] slice(f), slice={[0:$M],[0:$H],[64:128]}
    t = f32[$M,$H,64] broadcast(c), dimensions={0,2}  p = f32[$M,$H,64] multiply(a, t)  q = f32[$M,$H,64] multiply(b, t)
    l = f32[$M,$H,64] subtract(p, b)  r = f32[$M,$H,64] add(q, a)  j = f32[$M,$H,128] concatenate(l, r), dimensions={2}
    y = bf16[$M,$H,128] convert(j))";
constexpr char kSwappedPairs[] = R"(h = bf16[$M,$H,64,2] reshape(d)
    a = bf16[$M,$H,64,1] slice(h), slice={[0:$M],[0:$H],[0:64],[0:1]}
    b = bf16[$M,$H,64,1] slice(h), slice={[0:$M],[0:$H],[0:64],[1:2]}  n = bf16[$M,$H,64,1] negate(b)
    y = bf16[$M,$H,64,2] concatenate(n, a), dimensions={3})";
constexpr char kMasks[] = R"(k = pred[$M,$N] parameter(2)  r = f32[$M] parameter(3)  s = s8[] parameter(4)
    i = s32[$M,$N] iota(), iota_dimension=0  j = s32[$M,$N] iota(), iota_dimension=1
    l = pred[$M,$N] compare(i, j), direction=LT  m = pred[$M,$N] xor(k, l)  f = $F convert(d)
    b = $F broadcast(r), dimensions={0}  c = f32[] convert(s)  e = $F broadcast(c), dimensions={}  g = $F add(b, e)
    y = $F select(m, f, g)  t = ($F, pred[$M,$N]) tuple(y, m))";
constexpr char kPaddedBias[] = R"(b = bf16[$M,104] parameter(2)  z = bf16[] constant(2)
    p = $Y pad(b, z), padding=0_0x16_264  y = $Y add(d, p))";

artifact::Artifact Build(const std::string& text, const std::string& config = "", const std::string& prefer = kName) {
  const options::CompileOptions options{.target = OnHopper() ? TestTarget() : TargetNamed("cuda:sm_90"),
                                        .prefer = prefer};
  return Must(CompileInProcess(WholeModule(text), options, ConfigContaining(config)));
}

std::string BackendOf(const artifact::Artifact& artifact) { return artifact.computations.at(0).choice.winner.backend; }

// Returns the outline of the steps.
std::string Check(const std::string& text, const std::string& config = "", double tolerance = kTolerance) {
  CAPTURE(text, config);
  const artifact::Artifact artifact = Build(text, config);
  CHECK(BackendOf(artifact) == kName);
  if (OnHopper()) CheckAgainstInterpreter(text, artifact, SeededArguments(artifact, 1), tolerance);
  return Outline(artifact);
}

TEST_CASE("a tiled dot takes its epilogue, its sibling and the dots that it is added to", "[toolkit]") {
  SkipWithoutToolkit();
  CHECK(Check(WithShapes(Cat(kGated, "r = ($Y, $Y, $Y) tuple(h, d, e)"))) == "K");
  CHECK(Check(WithShapes(kThreeDots), "", 2 * kTolerance) == "K");
  CHECK(Check(WithShapes(kRotation)) == "K");
  CHECK(Check(WithShapes(kMasks)) == "K");
  CHECK(Check(WithShapes(kResidualAndNorm)) == "KK");
}

TEST_CASE("a tiled dot leaves to a kernel what needs the sums of another tile", "[toolkit]") {
  SkipWithoutToolkit();
  CHECK(Check(WithShapes(R"(a = bf16[$M,320] slice(d), slice={[0:$M],[0:320]}
      b = bf16[$M,64] slice(d), slice={[0:$M],[320:384]}  y = $Y concatenate(b, a), dimensions={1})")) == "KK");
}

TEST_CASE("a tiled dot is the default only where it should beat the library", "[toolkit]") {
  SkipWithoutToolkit();
  const artifact::Artifact gradient = Build(WithShapes(kGatedGradient, 8192, 4096, 1024), "", "");
  CHECK(BackendOf(gradient) == kName);
  CHECK(BackendOf(Build(WithShapes(kGatedGradient), "", "")) == "cublaslt");
  CHECK(BackendOf(Build(Matmuls{256, 256, 32768}.Text(), "", "")) == "cublaslt");
  const artifact::Artifact odd = Build(Matmuls{128, 128, 65}.Text());
  CHECK(BackendOf(odd) == "cublaslt");
  CHECK(std::ranges::count(odd.computations[0].refusals, kName, &options::Refusal::backend) == 1);
}

TEST_CASE("tiled dots are right in every layout, type and tiling", "[.gpu][sm90]") {
  SkipWithoutHopper();
  std::mt19937 random(Catch::rngSeed());
  const auto side = [&](int64_t most) { return 64 + 8 * static_cast<int64_t>(random() % (most / 8 - 7)); };
  for (int layout = 0; layout < 8; ++layout) {
    const Matmuls matmuls{side(400), side(400), side(200), layout, 1 + layout % 3, layout % 3 == 1 ? "f16" : "bf16"};
    CHECK(Check(matmuls.Text(), Cat("x", 64 + layout % 4 * 64, ",cluster=", 1 + layout / 4), 0x1p-7) == "K");
  }
  CHECK(Check(Matmuls{131, 200, 72, 2, 2, "bf16", "f32"}.Text(), "x128", 1e-4) == "K");
  CHECK(Check(Matmuls{72, 64, 301, 1, 1, "f16", "f32"}.Text(), "x64", 1e-4) == "K");
  CHECK(Check(R"(p = bf16[3,100,3,80] parameter(0)  q = bf16[80,96] parameter(1)
      s = bf16[3,100,1,80] slice(p), slice={[0:3],[0:100],[1:2],[0:80]}  a = bf16[3,100,80] reshape(s)
      b = bf16[3,80,96] broadcast(q), dimensions={1,2}  d = bf16[3,100,96] dot(a, b), lhs_batch_dims={0},
      rhs_batch_dims={0}, lhs_contracting_dims={2}, rhs_contracting_dims={1})") == "K");
}

TEST_CASE("the epilogues of tiled dots are right", "[.gpu][sm90]") {
  SkipWithoutHopper();
  for (const char* epilogue : {kGated, kGatedGradient, kBiasAndGelu, kSwappedPairs, kPaddedBias})
    CHECK(Check(WithShapes(epilogue)) == "K");
}

TEST_CASE("a tiled dot's result overwrites its residual", "[.gpu][sm90]") {
  SkipWithoutHopper();
  CHECK(Check(WithShapes(R"(v = bf16[$N,$N] parameter(2)  a = $Y tanh(d)  b = $Y negate(a)  e = $Y dot(b, v)$C
      s = $Y add(a, e)  u = bf16[$N,64] parameter(3)  y = bf16[$M,64] dot(s, u)$C)",
                         200, 128, 64),
              "", 16 * kTolerance) == "K K K");
}

TEST_CASE("epilogues of f16 are right", "[.gpu][sm90]") {
  SkipWithoutHopper();
  for (const char* epilogue : {kGated, kBiasAndGelu})
    CHECK(Check(absl::StrReplaceAll(WithShapes(epilogue), {{"bf16", "f16"}}), "", 0x1p-7) == "K");
}

// Returns ten random steps after one to three dots of a square shape. None of them magnifies a rounding error.
std::string RandomEpilogue(uint32_t seed) {
  // Each computes `@` from the earlier values `#` and `&`.
  constexpr std::string_view kSteps[] = {
      "@ = $Y add(#, &)",
      "@ = $Y subtract(#, &)",
      "@ = $Y maximum(#, &)",
      "@ = $Y multiply(#, p)",
      "@ = $Y tanh(#)",
      "@ = $Y transpose(#), dimensions={1,0}",
      "@a = $Y broadcast(b), dimensions={0}  @ = $Y add(#, @a)",
      "@a = $Y broadcast(b), dimensions={1}  @ = $Y multiply(#, @a)",
      "@a = $F convert(#)  @b = $F convert(&)  @c = $F add(@a, @b)  @ = $Y convert(@c)",
      R"(@a = $F convert(#)  @b = f32[] constant(0)  @c = f32[$M] reduce(@a, @b), dimensions={1}, to_apply=largest
         @d = $F broadcast(@c), dimensions={0}  @e = $F subtract(@a, @d)  @ = $Y convert(@e))",
      R"(@a = bf16[$M,8,24] reshape(#)  @b = bf16[$M,8,8] slice(@a), slice={[0:$M],[0:8],[0:8]}
         @c = bf16[$M,8,16] slice(@a), slice={[0:$M],[0:8],[8:24]}
         @d = bf16[$M,8,24] concatenate(@c, @b), dimensions={2}  @ = $Y reshape(@d))",
      R"(@a = bf16[$M,3,64] reshape(#)  @b = bf16[] constant(1)  @c = bf16[$M,3,64] pad(@a, @b), padding=0_0x0_0x3_-3
         @ = $Y reshape(@c))",
      R"(@a = bf16[8,$N] slice(p), slice={[0:8],[0:$N]}  @b = bf16[184,$N] slice(#), slice={[8:$M],[0:$N]}
         @ = $Y concatenate(@a, @b), dimensions={0})"};
  std::mt19937 random(seed);
  std::string text = R"(p = $Y parameter(2)  b = bf16[$N] parameter(3)  u = $W parameter(4)  y = $X parameter(5)
      v0 = $Y dot(x, u)$C v1 = $Y dot(y, w)$C v2 = $Y add(d, p) )";
  constexpr int kLast = 12;
  const auto earlier = [&](int value) { return Cat("v", random() % value); };
  for (int value = 3; value <= kLast; ++value) {
    const std::string_view step = kSteps[random() % (random() % 2 == 0 ? 4 : std::size(kSteps))];
    const std::string first = random() % 4 == 0 ? earlier(value) : Cat("v", value - 1);
    Append(text, absl::StrReplaceAll(ToAbsl(step), {{"@", Cat("v", value)}, {"#", first}, {"&", earlier(value)}}),
           "\n");
  }
  if (random() % 2 == 0) Append(text, "r = ($Y, $Y) tuple(v", kLast, ", ", earlier(kLast), ")");
  return WithShapes(text, 192, 192, 64);
}

TEST_CASE("random epilogues of tiled dots are right", "[toolkit]") {
  SkipWithoutToolkit();
  for (uint32_t seed = 0; seed < (OnHopper() ? 16 : 2); ++seed) {
    const std::string text = RandomEpilogue(Catch::rngSeed() + seed);
    CAPTURE(text);
    const artifact::Artifact artifact = Build(text);
    for (const artifact::CompiledComputation& computation : artifact.computations) {
      if (std::ranges::count(computation.ops, "dot") > 0) CHECK(computation.choice.winner.backend == kName);
    }
    if (OnHopper()) CheckAgainstInterpreter(text, artifact, SeededArguments(artifact, seed), 4 * kTolerance);
  }
}

// The interpreter would take minutes at this size, where each block has many tiles.
TEST_CASE("tiled dots agree with the library at a real size", "[.gpu][sm90]") {
  SkipWithoutHopper();
  for (const char* epilogue : {kGated, kGatedGradient, kThreeDots, kRotation}) {
    const std::string text = WithShapes(epilogue, 4500, 2176, 264);
    CAPTURE(text);
    const artifact::Artifact tiled = Build(text);
    REQUIRE(BackendOf(tiled) == kName);
    const std::vector<Tensor> arguments = SeededArguments(tiled, 1);
    const Tensor actual = Must(RunArtifact(tiled, arguments))[0];
    const Tensor expected = Must(RunArtifact(Build(text, "", "cublaslt"), arguments))[0];
    int64_t wrong = 0;
    for (int64_t i = 0; i < actual.shape().Count(); ++i) {
      const double wanted = expected.GetDouble(i);
      wrong += std::abs(actual.GetDouble(i) - wanted) <= 4 * kTolerance * (1 + std::abs(wanted)) ? 0 : 1;
    }
    CHECK(wrong == 0);
  }
}

TEST_CASE("grouped dots are right with empty groups and spare rows, and keep a NaN in its group", "[toolkit]") {
  SkipWithoutToolkit();
  const std::vector<int> ends{0, 3, 3, 300, 364, 421};
  const auto [kind, rhs, result] =
      GENERATE(table<std::string, std::string, std::string>({{"rows", "[6,72,136]", "bf16[600,136]"},
                                                             {"rows_by_transposes", "[6,264,72]", "f32[600,264]"},
                                                             {"terms", "[600,136]", "bf16[6,72,136]"}}));
  const std::string text =
      Cat("a = bf16[600,72] parameter(0)  b = bf16", rhs, " parameter(1)  e = s32[6] parameter(2)  d = ", result,
          " grouped-dot(a, b, e), groups=", kind);
  for (const char* config : {"cluster=1", "cluster=2"}) {
    const artifact::Artifact artifact = Build(text, config, "");
    CHECK(BackendOf(artifact) == kName);
    if (!OnHopper()) break;
    std::vector<Tensor> arguments = SeededArguments(artifact, 1);
    for (size_t group = 0; group < ends.size(); ++group) arguments[2].SetBits(group, ends[group]);
    for (const int64_t row : {3, 421}) arguments[0].SetDouble(row * 72, NAN);
    CheckAgainstInterpreter(text, artifact, arguments, 0x1p-7);
  }
}

}  // namespace
}  // namespace hlofarm::backends
