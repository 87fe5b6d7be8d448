// Tests cuDNN's configs. They are built wherever the toolkit is, and run if there is a GPU.
#include <catch2/catch.hpp>
#include <set>

#include "absl/strings/str_replace.h"
#include "artifact/file.h"
#include "base/file.h"
#include "compiler/ir/printer.h"
#include "runtime/calls/cudnn/cudnn_calls.h"
#include "runtime/calls/handler_table.h"
#include "runtime/calls/stale_tuning.h"
#include "tests/backends/library_checks.h"
#include "tests/support/random_convolution.h"
#include "tests/support/status.h"

namespace hlofarm::backends {
namespace {

using Catch::Contains;
using Ops = std::vector<runtime::LibraryOp>;

constexpr options::MatmulPrecision kHighest = options::MatmulPrecision::kHighest;

std::vector<runtime::CudnnGraph> GraphsOf(const artifact::Artifact& artifact) {
  return CallsOf<runtime::CudnnGraph>(artifact);
}

std::vector<artifact::ExternalCall> CudnnCallsOf(const artifact::CompiledComputation& computation) {
  std::vector<artifact::ExternalCall> calls;
  for (const artifact::ComputationStep& step : computation.steps) {
    if (runtime::AttributesOf<runtime::CudnnGraph>(step)) calls.push_back(std::get<artifact::ExternalCall>(step));
  }
  return calls;
}

// Whether any call names its plan by a rank other than the default's.
bool HasRank(const artifact::Artifact& artifact) {
  return std::ranges::any_of(artifact.computations, [](const artifact::CompiledComputation& computation) {
    return std::ranges::any_of(CudnnCallsOf(computation),
                               [](const artifact::ExternalCall& call) { return call.algorithm_rank > 0; });
  });
}

// A "same" convolution of stride 2 and both its gradients, as JAX writes them.
constexpr char kTraining[] =
    R"(x = #[4,8,8,16] parameter(0)  w = #[3,3,16,32] parameter(1)  dy = #[4,4,4,32] parameter(2)
    y = #[4,4,4,32] convolution(x, w), window={size=3x3 stride=2x2 pad=0_1x0_1}, dim_labels=b01f_01io->b01f
    r = #[3,3,16,32] reverse(w), dimensions={0,1}
    dx = #[4,8,8,16] convolution(dy, r), window={size=3x3 pad=2_1x2_1 lhs_dilate=2x2}, dim_labels=b01f_01oi->b01f
    dw = #[3,3,16,32] convolution(x, dy), window={size=4x4 pad=0_1x0_1 rhs_dilate=2x2}, dim_labels=f01b_i01o->01bf
    t = (#[4,4,4,32], #[4,8,8,16], #[3,3,16,32]) tuple(y, dx, dw))";

std::string Training(const char* type) { return absl::StrReplaceAll(kTraining, {{"#", type}}); }

TEST_CASE("cuDNN runs a convolution and both its gradients by default", "[cudnn][toolkit]") {
  SkipWithoutToolkit();
  const auto [type, highest, tolerance] = GENERATE(table<const char*, bool, double>(
      {{"f32", true, 2e-5}, {"f32", false, 2e-2}, {"bf16", false, 1e-2}, {"f16", false, 2e-3}}));
  CAPTURE(type, highest);
  const artifact::Artifact artifact =
      BuildForGpu(Training(type), tolerance, {}, highest ? kHighest : options::MatmulPrecision::kDefault);
  std::set<runtime::GraphHead> heads;
  for (const runtime::CudnnGraph& graph : GraphsOf(artifact)) {
    heads.insert(graph.head);
    CHECK(graph.workspace.bytes > 0);
    CHECK(graph.may_use_tf32 == (type == std::string("f32") && !highest));
  }
  CHECK(heads.size() == 3);
  for (const artifact::CompiledComputation& computation : artifact.computations)
    CHECK((computation.choice.winner.backend == "cudnn") == (std::ranges::count(computation.ops, "convolution") > 0));
  CHECK(artifact.results[1].dims == Dims{4, 8, 8, 16});
}

TEST_CASE("a dot in a convolution's computation stays with cuBLASLt", "[cudnn][toolkit]") {
  SkipWithoutToolkit();
  const artifact::Artifact artifact =
      BuildForGpu(R"(x = bf16[2,8,16] parameter(0)  w = bf16[3,16,16] parameter(1)  m = bf16[16,16] parameter(2)
      d = bf16[2,8,16] dot(x, m), lhs_contracting_dims={2}, rhs_contracting_dims={0}
      c = bf16[2,8,16] convolution(x, w), window={size=3 pad=1_1}, dim_labels=b0f_0io->b0f  y = bf16[2,8,16] add(d, c))",
                  6e-2, ConfigContaining("graph:"));
  CHECK(artifact.computations.size() == 1);
  CHECK_THAT(Outline(artifact), Contains("M") && Contains("G"));
}

TEST_CASE("cuDNN runs random convolutions", "[cudnn][toolkit]") {
  constexpr std::pair<Type, double> kTypes[] = {
      {Type::kF32, 1e-4}, {Type::kBF16, 1e-2}, {Type::kF16, 2e-3}, {Type::kF32, 1e-4}};
  SkipWithoutToolkit();
  std::set<runtime::GraphHead> heads;
  for (uint64_t seed = 0; seed < (OnGpu() ? 120 : 24); ++seed) {
    const auto [type, tolerance] = kTypes[seed % 4];
    const std::string text = compiler::Print(compiler::RandomConvolution(seed, type, seed % 5 == 0 ? 8 : 1));
    CAPTURE(seed, text);
    for (const runtime::CudnnGraph& graph : GraphsOf(BuildForGpu(text, tolerance, {}, kHighest)))
      heads.insert(graph.head);
  }
  CHECK(heads.size() == 3);
}

TEST_CASE("cuDNN gets a bias, a residual and an activation with its convolution or its dot", "[cudnn][toolkit]") {
  SkipWithoutToolkit();
  using enum runtime::LibraryOp;
  const auto [head, shape, features] = GENERATE(table<std::string, std::string, std::string>(
      {{R"(x = bf16[2,8,8,16] parameter(0)  w = bf16[3,3,16,32] parameter(1)
           c = $ convolution(x, w), window={size=3x3 pad=1_1x1_1}, dim_labels=b01f_01io->b01f)",
        "bf16[2,8,8,32]", "3"},
       {R"(x = bf16[128,64] parameter(0)  w = bf16[64,32] parameter(1)
           c = $ dot(x, w), lhs_contracting_dims={1}, rhs_contracting_dims={0})",
        "bf16[128,32]", "1"}}));
  const auto epilogue_for = [&](const std::string& epilogue) {
    const std::string text = absl::StrReplaceAll(
        Cat(head, " v = bf16[32] parameter(2)  side = $ parameter(3)  bias = $ broadcast(v), dimensions={", features,
            "} k1 = bf16[] constant(0.5)  k = $ broadcast(k1), dimensions={}  z1 = bf16[] constant(0)",
            "  z = $ broadcast(z1), dimensions={} ", epilogue),
        {{"$", shape}});
    CAPTURE(text);
    const std::vector<runtime::CudnnGraph> graphs = GraphsOf(BuildForGpu(text, 6e-2, ConfigContaining("graph:")));
    return graphs.empty() ? Ops() : OpsOf(graphs[0].epilogue);
  };
  CHECK(epilogue_for("a = $ add(bias, c)  b = $ add(a, side)  y = $ maximum(b, z)") == Ops{kAdd, kAdd, kRelu});
  CHECK(epilogue_for("a = $ multiply(c, k)  b = $ subtract(a, bias)  y = $ tanh(b)") ==
        Ops{kMultiply, kSubtract, kTanh});
  CHECK(epilogue_for("a = $ add(c, bias)  y = $ maximum(a, k)") == Ops{kAdd});
  CHECK(epilogue_for("y = $ subtract(side, c)").empty());
}

TEST_CASE("cuDNN says why it refuses, and is not the default for a dot", "[cudnn][toolkit]") {
  SkipWithoutToolkit();
  const auto reason = [](const std::string& text) {
    const artifact::Artifact artifact = BuildForGpu(text, 1e-4, {}, kHighest);
    CHECK(GraphsOf(artifact).empty());
    for (const artifact::CompiledComputation& computation : artifact.computations) {
      const auto refusal = std::ranges::find(computation.refusals, "cudnn", &options::Refusal::backend);
      if (refusal != computation.refusals.end()) return refusal->reason;
    }
    return std::string();
  };
  const auto convolution = [](const char* type, const char* padding, int size) {
    return Cat("x = ", type, "[1,6,8] parameter(0)  w = ", type, "[3,8,8] parameter(1)  c = ", type, "[1,", size,
               ",8] convolution(x, w), window={size=3 pad=", padding, "}, dim_labels=b0f_0io->b0f");
  };
  const auto dot = [](const char* type, int size) {
    return Cat("a = ", type, "[", size, ",", size, "] parameter(0)  d = f32[", size, ",", size,
               "] dot(a, a), lhs_contracting_dims={1}, rhs_contracting_dims={0}");
  };
  CHECK_THAT(reason(convolution("f64", "1_1", 6)), Contains("f64"));
  CHECK_THAT(reason(convolution("f32", "3_3", 10)), Contains("only padding"));
  CHECK_THAT(reason(dot("f32", 32)), Contains("TF32"));
  CHECK_THAT(reason(dot("bf16", 33)), Contains("16 bytes"));
  CHECK(reason(dot("bf16", 32)).empty());
}

TEST_CASE("tuning checks each kind of convolution, and records cuDNN's version", "[cudnn][.gpu]") {
  SkipWithoutGpu();
  const std::string text = Training("bf16");
  const artifact::Artifact artifact = Must(CompileInProcess(
      WholeModule(text), {.target = TestTarget(), .prefer = "cudnn", .effort = options::Effort::kFull}));
  CheckAgainstInterpreter(text, artifact, SeededArguments(artifact, 1), 1e-2);
  for (const artifact::CompiledComputation& computation : artifact.computations) {
    if (CudnnCallsOf(computation).empty()) continue;
    for (const artifact::ExternalCall& call : CudnnCallsOf(computation)) CHECK_FALSE(call.algorithm.empty());
    CHECK(computation.choice.library == Must(runtime::LocalCudnn()));
    CHECK(computation.choice.winner.nanoseconds > 0);
    for (const options::Trial& trial : computation.choice.others) CHECK(trial.rejection.empty());
  }
  CHECK(GraphsOf(artifact).size() == 3);
  artifact::Artifact loaded = artifact;
  CHECK_FALSE(runtime::DropStaleTuning(loaded, runtime::GpuHost::For(loaded.computations, TestTarget().sm)));
  CHECK(loaded.computations == artifact.computations);
}

TEST_CASE("a wrong element in a large result is found on the GPU", "[cudnn][.gpu]") {
  SkipWithoutGpu();
  const std::string type = GENERATE("f32", "bf16", "f16");
  const int64_t position = GENERATE(123'456, 999'990);
  const int64_t width = type == "f32" ? 4 : 2;
  const jobs::ComputationJob job =
      OnlyJob(Cat("x = ", type, "[1000000] parameter(0)  y = ", type, "[1000000] cosine(x)"), {.target = TestTarget()});
  const auto corrupt = [&](int candidate, BuiltComputation& built) {
    if (candidate == 1)
      built.compiled.steps.emplace_back(artifact::CopyBytesStep{{0, 40}, {1, width * position}, width});
  };
  const options::Choice choice = Must(TuneInProcess(Encode(job), options::Effort::kFast, corrupt)).compiled.choice;
  CHECK_THAT(choice.others.back().rejection, Contains(Cat("element ", position, " of result 0")));
}

TEST_CASE("an artifact of format version 2 reads, and runs the default in place of a rank", "[cudnn]") {
  const std::string file = Must(ReadFile("tests/fixtures/artifact-2.hfx"));
  CHECK(file[offsetof(artifact::ArtifactHeader, version)] == 2);
  artifact::Artifact artifact = Must(artifact::ReadArtifact(file));
  CHECK(GraphsOf(artifact).size() == 3);
  CHECK(Must(artifact::ReadArtifact(artifact::WriteArtifact(artifact))).computations == artifact.computations);
  artifact::Artifact loaded = artifact;
  CHECK(runtime::DropStaleTuning(loaded, {90, {{"cuDNN", "cuDNN 9.14.0"}}}).has_value() == HasRank(artifact));
  CHECK_FALSE(HasRank(loaded));
  if (OnGpu() && TestTarget().sm == 90)
    CheckAgainstInterpreter(Training("bf16"), artifact, SeededArguments(artifact, 1), 1e-2);

  for (artifact::CompiledComputation& computation : artifact.computations) {
    for (artifact::ComputationStep& step : computation.steps) {
      std::optional<runtime::CudnnGraph> graph = runtime::AttributesOf<runtime::CudnnGraph>(step);
      if (!graph) continue;
      graph->out.strides[0] *= 1 << 24;
      std::get<artifact::ExternalCall>(step).attributes = artifact::EncodeRecord(*graph);
    }
  }
  CHECK_THAT(ErrorOf(runtime::CheckArtifactAndCalls(artifact)), Contains("is not given the"));
}

TEST_CASE("a cuDNN before 9 is refused by name", "[cudnn]") {
  CHECK(Must(runtime::NameOfCudnn(91400)) == "cuDNN 9.14.0");
  CHECK_THAT(ErrorOf(runtime::NameOfCudnn(8907)), Contains("cuDNN 8.9.7") && Contains("9 or later"));
}

}  // namespace
}  // namespace hlofarm::backends
