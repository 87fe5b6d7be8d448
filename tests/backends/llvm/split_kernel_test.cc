// Runs kernels as several, by each kind of fusion plan.
#include <catch2/catch.hpp>
#include <map>

#include "backends/llvm/llvm_backend.h"
#include "compiler/ir/printer.h"
#include "tests/support/compiled.h"
#include "tests/support/programs.h"
#include "tests/support/random_program.h"

namespace hlofarm::backends {
namespace {

// Picks the plan of that name. A computation without one gets its default.
Picker PlanNamed(const std::string& plan) {
  return [wanted = Cat("split=", plan)](const std::vector<autotune::CandidateName>& names) {
    const auto found = std::ranges::find_if(names, [&](const auto& name) { return name.config.ends_with(wanted); });
    return found == names.end() ? names[0] : *found;
  };
}

int64_t CountSplit(const artifact::Artifact& artifact, const std::string& plan) {
  return std::ranges::count_if(artifact.computations, [&](const artifact::CompiledComputation& computation) {
    return computation.choice.winner.config.ends_with(Cat("split=", plan));
  });
}

// Checks that the plan runs and is right, and returns the outline.
std::string CheckPlan(const std::string& text, const std::string& plan, double tolerance = 2e-5) {
  const artifact::Artifact artifact =
      Must(CompileInProcess(WholeModule(text), {.target = TestTarget()}, PlanNamed(plan)));
  CHECK(CountSplit(artifact, plan) == 1);
  CheckAgainstInterpreter(text, artifact, SeededArguments(artifact, 1), tolerance);
  return Outline(artifact);
}

// Lists the plans that `--tune fast` measures for a program of one computation.
std::string PromisingPlans(const std::string& text) {
  std::string plans;
  for (const Config& config : LlvmBackend().ListConfigs(OnlyJob(text, {.target = TargetNamed("cpu")}).unit)) {
    const size_t start = config.name.find("split=");
    if (config.promising && start != std::string::npos) plans += config.name.substr(start);
  }
  return plans;
}

// Divides the result of `op` by the sum of its row.
std::string Normalized(int rows, const std::string& op) {
  const std::string shape = Cat("f32[", rows, ",1000] ");
  return Cat("x = ", shape, "parameter(0)  e = ", shape, op, "(x)  z = f32[] constant(0)  s = f32[", rows,
             "] reduce(e, z), dimensions={1}, to_apply=sum  b = ", shape, "broadcast(s), dimensions={0}  y = ", shape,
             "divide(e, b)");
}

TEST_CASE("a plan stores what a kernel would compute repeatedly") {
  CHECK(CheckPlan(R"(x = f32[301,50] parameter(0)  s = f32[301,50] sine(x)  c = f32[301,50] cosine(x)
      y = f32[301,100] concatenate(s, c), dimensions={1})",
                  "repeated") == "KKK");
}

TEST_CASE("a plan stores what a kernel would gather lane by lane, even if it is narrow") {
  CHECK(CheckPlan(R"(x = bf16[999,12] parameter(0)  e = bf16[999,12] exponential(x)  w = f32[999,12] convert(e)
      z = f32[] constant(0)  y = f32[999] reduce(w, z), dimensions={1}, to_apply=sum)",
                  "gathered", 1e-2) == "KK");
}

TEST_CASE("a plan gives a reduction a kernel of its own") {
  CHECK(CheckPlan(Normalized(37, "exponential"), "reductions") == "KK");
}

TEST_CASE("a plan halves a large kernel") {
  std::string text = "x0 = f32[1001] parameter(0)";
  for (int i = 0; i < 30; ++i)
    Append(text, "  t", i, " = f32[1001] tanh(x", i, ")  x", i + 1, " = f32[1001] multiply(t", i, ", x0)");
  CHECK(CheckPlan(text, "halves") == "KK");
}

TEST_CASE("a split kernel still updates in place") {
  CHECK(CheckPlan(R"(x = f32[8,100] parameter(0)  u = f32[100,12] parameter(1)  i = s32[] parameter(2)
      e = f32[100,12] exponential(u)  z = f32[] constant(0)  s = f32[100] reduce(e, z), dimensions={1}, to_apply=sum
      r = f32[1,100] reshape(s)  n = f32[8,100] negate(x)  o = s32[] constant(0)
      y = f32[8,100] dynamic-update-slice(n, r, i, o))",
                  "gathered") == "K KK");
}

TEST_CASE("a split kernel overwrites only an operand that its last kernel allows") {
  const auto outline = [](const std::string& last_read) {
    return CheckPlan(Cat("HloModule m, input_output_alias={ {}: (0, {}, may-alias) }\n", R"(
        sum { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = f32[] add(a, b) }
        ENTRY e { x = f32[40,100] parameter(0)  z = f32[] constant(0)  q = f32[40,100] multiply(x, x)
        s = f32[40] reduce(q, z), dimensions={1}, to_apply=sum  b = f32[40,100] broadcast(s), dimensions={0}
        v = f32[40,100] )",
                         last_read, "  ROOT y = f32[40,100] divide(v, b) }"),
                     "reductions");
  };
  CHECK(outline("negate(x)") == "KK");
  CHECK(outline("reverse(x), dimensions={0}") == "KK c");
}

TEST_CASE("a plan is promising only if it may save enough time for its memory") {
  CHECK(PromisingPlans(Normalized(200, "exponential")) == "split=repeated");
  CHECK(PromisingPlans(Normalized(200, "abs")).empty());
  CHECK(PromisingPlans(Normalized(20000, "exponential")).empty());
}

TEST_CASE("tuning measures a promising plan, and the artifact records it") {
  const std::string text = R"(x = f32[2000,50] parameter(0)  s = f32[2000,50] sine(x)  c = f32[2000,50] cosine(x)
      y = f32[2000,100] concatenate(s, c), dimensions={1})";
  const options::Effort effort = OnGpu() ? options::Effort::kFull : options::Effort::kFast;
  const artifact::Artifact artifact =
      Must(CompileInProcess(WholeModule(text), {.target = TestTarget(), .effort = effort}));
  const options::Choice& choice = artifact.computations.at(0).choice;
  std::vector<options::Trial> trials = choice.others;
  trials.push_back(choice.winner);
  const auto plan =
      std::ranges::find_if(trials, [](const auto& trial) { return trial.config.ends_with("split=repeated"); });
  REQUIRE(plan != trials.end());
  CHECK(plan->rejection.empty());
  CHECK(plan->nanoseconds > 0);
}

TEST_CASE("random programs agree with the interpreter under their plans") {
  size_t turn = 0;
  const Picker any_plan = [&](const std::vector<autotune::CandidateName>& names) {
    std::vector<autotune::CandidateName> plans = names;
    std::erase_if(plans, [](const auto& name) { return name.config.find("split=") == std::string::npos; });
    return plans.empty() ? names[0] : plans[turn++ % plans.size()];
  };
  const options::CompileOptions options{.target = TestTarget(), .matmul_precision = options::MatmulPrecision::kHighest};
  std::map<std::string, int64_t> runs{{"repeated", 0}, {"gathered", 0}, {"reductions", 0}};
  for (uint64_t seed = 3000; seed < 3024; ++seed) {
    CAPTURE(seed);
    const compiler::RandomProgram program = compiler::MakeRandomProgram(seed);
    const artifact::Artifact artifact = Must(CompileInProcess(compiler::Print(program.module), options, any_plan));
    for (auto& [plan, count] : runs) count += CountSplit(artifact, plan);
    CHECK(std::string(CheckResults(program, Must(RunArtifact(artifact, program.arguments))).message()).empty());
  }
  for (const auto& [plan, count] : runs) {
    INFO(plan);
    CHECK(count > 0);
  }
}

}  // namespace
}  // namespace hlofarm::backends
