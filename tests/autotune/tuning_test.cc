// What is tuned, and what the checks catch, on this CPU. Candidates that take a process down are in tests/cli.
#include <catch2/catch.hpp>

#include "autotune/checking/inputs.h"
#include "tests/support/compiled.h"
#include "tests/support/programs.h"
#include "tests/support/status.h"

namespace hlofarm {
namespace {

using Catch::Contains;

const std::string kLayer = R"(a = f32[200,96] parameter(0)  b = f32[96,160] parameter(1)  bias = f32[160] parameter(2)
    d = f32[200,160] dot(a, b), lhs_contracting_dims={1}, rhs_contracting_dims={0}
    biases = f32[200,160] broadcast(bias), dimensions={1}  y = f32[200,160] add(d, biases) )";
constexpr int kResult = 3;
constexpr int64_t kResultBytes = 200 * 160 * 4;

Choice Tune(const std::string& text, const Tamper& tamper, const CompileOptions& options = {.target = "cpu"},
            Effort effort = Effort::kFast) {
  return Must(Decode<BuiltRegion>(Must(TuneInProcess(Encode(OnlyJob(text, options)), effort, tamper)))).routine.choice;
}

// Why the one candidate that was tampered with was rejected. The others must pass.
std::string RejectionOf(int victim, const std::function<void(Routine&)>& tamper) {
  const Choice choice = Tune(kLayer, [&](int candidate, BuiltRegion& built) {
    if (candidate == victim) tamper(built.routine);
  });
  CHECK(choice.winner.rejection.empty());
  CHECK(std::ranges::count(choice.others, "", &Trial::rejection) == std::ssize(choice.others) - 1);
  return choice.others.back().rejection;
}

std::function<void(Routine&)> Copying(Place from, Place to, int64_t bytes) {
  return [=](Routine& routine) { routine.steps.emplace_back(CopyBytesStep{from, to, bytes}); };
}

TEST_CASE("a wrong candidate is rejected by its fault, the default too, and taints no other") {
  const int victim = GENERATE(0, 1);
  CHECK_THAT(RejectionOf(victim, [](Routine& routine) { routine.steps.clear(); }),
             Contains("it is wrong") && Contains("is -nan"));
  CHECK_THAT(RejectionOf(victim, [](Routine& routine) { --std::get<MatmulStep>(routine.steps[0]).k; }),
             Contains("it is wrong"));
  // No sample falls on this element, so only the comparison of whole results finds it.
  CHECK_THAT(RejectionOf(victim, Copying({0, 40}, {kResult, 4 * 12'345}, 4)), Contains("element 12345 of result 0"));
  CHECK(RejectionOf(victim, Copying({0, 40}, {kResult, kResultBytes}, 1)) == "it writes past the end of result 0");
  CHECK(RejectionOf(victim, Copying({0, 40}, {kResult, -1}, 1)) == "it writes before the start of result 0");
  CHECK(RejectionOf(victim, [](Routine& routine) {
          Copying({0, 40}, {kResult + 1, routine.scratch_bytes}, 1)(routine);
        }) == "it writes past the end of its scratch");
  CHECK(RejectionOf(victim, Copying({0, 40}, {1, 400}, 4)) == "it overwrites an operand");
}

TEST_CASE("a candidate that loses a NaN is rejected") {
  CHECK_THAT(RejectionOf(1, Copying({kResult, 160 * 4}, {kResult, 0}, 160 * 4)), Contains("not nan"));
}

TEST_CASE("no NaN is planted where it would reach the right operand of a gradient") {
  const auto operands = [](std::string_view source) {
    return OperandsOfContraction(Parse(
        Cat("dy = f32[1,2,7] parameter(0)  other = f32[1,2,7] parameter(1)  r = f32[2,7] reshape(", source,
            ")  w = f32[2,15,7] broadcast(r), dimensions={0,2}",
            "  dx = f32[1,3,15] convolution(dy, w), window={size=2}, dim_labels=b0f_0io->b0f, gradient_of=input")));
  };
  CHECK(operands("other") == std::vector{0});
  CHECK(operands("dy").empty());
}

TEST_CASE("a candidate that needs too much memory is rejected without a run") {
  CHECK_THAT(RejectionOf(1, [](Routine& routine) { routine.scratch_bytes = int64_t{1} << 40; }),
             Contains("too much memory"));
}

TEST_CASE("a lone candidate is checked too, and with none left the compile fails") {
  const ComputationJob job = OnlyJob(kLayer, {.target = "cpu"});
  CHECK_THAT(ErrorOf(TuneInProcess(Encode(job), Effort::kFast, [](int, BuiltRegion& built) { built = {}; })),
             Contains("every candidate for dot add") && Contains("onednn sgemm: it is wrong"));
}

TEST_CASE("full tries more than fast, and every back end") {
  const Choice fast = Tune(kLayer, {});
  const Choice full = Tune(kLayer, {}, {.target = "cpu"}, Effort::kFull);
  CHECK(fast.others.size() < full.others.size());
  std::vector<Trial> trials = full.others;
  trials.push_back(full.winner);
  CHECK(std::ranges::count(trials, 0, &Trial::nanoseconds) == 0);
  for (const char* backend : {"llvm", "onednn", "xnnpack"})
    CHECK(std::ranges::count(trials, backend, &Trial::backend) > 0);
}

TEST_CASE("a preferred back end wins wherever it has a valid candidate") {
  const std::string backend = GENERATE("llvm", "onednn", "xnnpack");
  CHECK(Tune(kLayer, {}, {.target = "cpu", .prefer = backend}).winner.backend == backend);
  const auto spoil = [&](int, BuiltRegion& built) {
    if (built.routine.choice.winner.backend == backend) built.routine.steps.clear();
  };
  CHECK(Tune(kLayer, spoil, {.target = "cpu", .prefer = backend}).winner.backend != backend);
}

TEST_CASE("a region that cannot be measured keeps its default, and says why") {
  const Choice choice = Tune("x = f32[1000000000] parameter(0)  y = f32[1000000000] negate(x)", {});
  CHECK(choice.untuned == "its arrays are too large to measure");
  CHECK(choice.winner.nanoseconds == 0);
}

TEST_CASE("fast tunes what dominates the run time, counting a loop's trips") {
  const auto tuned = [](int trips, Effort effort) {
    const std::string text = Cat(R"(HloModule m
        more { s = (s32[], f32[4096]) parameter(0)  i = s32[] get-tuple-element(s), index=0  n = s32[] constant()",
                                 trips, R"()
          ROOT c = pred[] compare(i, n), direction=LT }
        step { s = (s32[], f32[4096]) parameter(0)  i = s32[] get-tuple-element(s), index=0  x = f32[4096] get-tuple-element(s), index=1
          one = s32[] constant(1)  j = s32[] add(i, one)  y = f32[4096] sine(x)  ROOT t = (s32[], f32[4096]) tuple(j, y) }
        ENTRY e { a = f32[512,512] parameter(0)  x = f32[4096] parameter(1)  zero = s32[] constant(0)
          d = f32[512,512] dot(a, a), lhs_contracting_dims={1}, rhs_contracting_dims={0}
          s = (s32[], f32[4096]) tuple(zero, x)  w = (s32[], f32[4096]) while(s), condition=more, body=step
          y = f32[4096] get-tuple-element(w), index=1  ROOT r = (f32[512,512], f32[4096]) tuple(d, y) })");
    const PlanOutput plan = Must(RunPlan(text, {.target = Must(ResolveTarget("cpu")), .tuning = {effort}}));
    std::vector<std::string> first_ops;
    for (const uint32_t i : plan.to_tune) {
      const std::string description = Must(ComputationJob::Read(plan.distinct[i].payload)).Named().computation;
      first_ops.push_back(description.substr(0, description.find(' ')));
    }
    return first_ops;
  };
  using Texts = std::vector<std::string>;
  CHECK(tuned(3, Effort::kFast) == Texts{"dot"});
  CHECK(tuned(3, Effort::kFull) == Texts{"dot", "sine", "add"});
  CHECK(tuned(1'000'000, Effort::kFast) == Texts{"sine", "add"});
  CHECK(tuned(3, Effort::kOff).empty());
}

TEST_CASE("the target and each option that matters are part of a computation's keys") {
  const ComputationJob usual = OnlyJob(kLayer, {.target = "cpu:x86-64-v3"});
  for (const CompileOptions& options :
       std::vector<CompileOptions>{{.target = "cpu:x86-64-v4"},
                                   {.target = "cpu:x86-64-v3", .highest_matmul_precision = true},
                                   {.target = "cpu:x86-64-v3", .prefer = "llvm"},
                                   {.target = "cpu:x86-64-v3", .tuning = {.starters = 0}}}) {
    const ComputationJob other = OnlyJob(kLayer, options);
    CHECK(Encode(other) != Encode(usual));
    CHECK(other.Named().key != usual.Named().key);
  }
  CHECK(Encode(OnlyJob(kLayer, {.target = "cpu:x86-64-v3", .prefer = "cublaslt"})) == Encode(usual));
  ComputationJob older = usual;
  older.compiler = "hlofarm 0.0";
  CHECK(older.Named().key == usual.Named().key);
  CHECK_THAT(ErrorOf(RunMatch(Encode(older), Effort::kFast)), Contains("hlofarm 0.0"));
}

}  // namespace
}  // namespace hlofarm
