#include <catch2/catch.hpp>
#include <set>

#include "compiler/interpreter/interpreter.h"
#include "runtime/executor/host_call.h"
#include "tests/support/compiled.h"
#include "tests/support/programs.h"

namespace hlofarm::backends {
namespace {

// Draws in a function that is called twice, in a loop's body, in a branch inside that, and in a map. Every element
// of the result is a draw of its own, and none depends on an argument.
std::string DrawsEverywhere(std::string_view distribution) {
  return Cat(R"(HloModule m
    draw { a = f64[] constant(0)  b = f64[] constant(1)  r = f64[2] rng(a, b), distribution=)",
             distribution, R"( }
    branch { unused = s32[] parameter(0)  r = f64[2] call(), to_apply=draw }
    element { a = f64[] parameter(0)  b = f64[] constant(1)  r = f64[] rng(a, b), distribution=)",
             distribution, R"( }
    more { s = (s32[], f64[16]) parameter(0)  i = s32[] get-tuple-element(s), index=0
           n = s32[] constant(16)  r = pred[] compare(i, n), direction=LT }
    trip { s = (s32[], f64[16]) parameter(0)  i = s32[] get-tuple-element(s), index=0
           all = f64[16] get-tuple-element(s), index=1
           x = f64[2] call(), to_apply=draw
           y = f64[2] conditional(i, i, i), branch_computations={branch, branch}
           both = f64[4] concatenate(x, y), dimensions={0}
           filled = f64[16] dynamic-update-slice(all, both, i)
           four = s32[] constant(4)  next = s32[] add(i, four)  r = (s32[], f64[16]) tuple(next, filled) }
    ENTRY e { zero = f64[] constant(0)  zeros = f64[16] broadcast(zero), dimensions={}  i = s32[] constant(0)
              start = (s32[], f64[16]) tuple(i, zeros)
              loop = (s32[], f64[16]) while(start), condition=more, body=trip
              looped = f64[16] get-tuple-element(loop), index=1
              x = f64[2] call(), to_apply=draw  y = f64[2] call(), to_apply=draw
              mapped = f64[16] map(zeros), dimensions={0}, to_apply=element
              r = f64[36] concatenate(looped, x, y, mapped), dimensions={0} })");
}

void Collect(const Tensor& draws, std::set<double>& seen) {
  for (int64_t i = 0; i < draws.shape().Count(); ++i) seen.insert(draws.GetDouble(i));
}

TEST_CASE("rng gives fresh numbers at every call site, on every trip and in every run") {
  const std::string model = DrawsEverywhere(GENERATE("rng_uniform", "rng_normal"));
  const artifact::Artifact artifact = Compile(model);
  CHECK(artifact.parameters.empty());
  CHECK(artifact::WriteArtifact(Compile(model)) == artifact::WriteArtifact(artifact));
  const auto executable = Must(runtime::Executable::Load(artifact));
  Tensor result(artifact.results[0]);
  std::set<double> seen;
  // Enough runs on the same buffers for a GPU to replay its graphs.
  for (int run = 0; run < 6; ++run) {
    Collect(Must(runtime::CallOnHost(*executable, {}))[0], seen);
    REQUIRE(executable->Run({}, std::vector<runtime::BufferView>{{result.data(), result.shape().Bytes()}}).ok());
    Collect(result, seen);
    Collect(Must(compiler::Evaluate(Parse(model), std::vector{Tensor::Scalar(Type::kU64, run)}))[0], seen);
  }
  CHECK(seen.size() == 6 * 3 * 36);
}

TEST_CASE("for one seed, an artifact draws the interpreter's numbers") {
  const std::string model = DrawsEverywhere(GENERATE("rng_uniform", "rng_normal"));
  artifact::Artifact artifact = Compile(model);
  REQUIRE(std::exchange(artifact.takes_seed, false));
  artifact.parameters.push_back({Type::kU64, {}});
  CheckAgainstInterpreter(model, artifact, {Tensor::Scalar(Type::kU64, 12345)}, 1e-9);
}

TEST_CASE("rng in a loop's condition is drawn again for each trip") {
  // Each trip goes on with a chance of one half. With one draw for all trips, a loop would make 0 or 100.
  const auto executable = Must(runtime::Executable::Load(Compile(R"(HloModule m
    more { i = s32[] parameter(0)  a = s32[] constant(0)  b = s32[] constant(2)
           coin = s32[] rng(a, b), distribution=rng_uniform  heads = pred[] compare(coin, a), direction=EQ
           n = s32[] constant(100)  below = pred[] compare(i, n), direction=LT  r = pred[] and(heads, below) }
    trip { i = s32[] parameter(0)  one = s32[] constant(1)  r = s32[] add(i, one) }
    ENTRY e { i = s32[] constant(0)  r = s32[] while(i), condition=more, body=trip })")));
  std::set<double> trips;
  for (int run = 0; run < 400; ++run) Collect(Must(runtime::CallOnHost(*executable, {}))[0], trips);
  CHECK(trips.size() > 2);
  CHECK_FALSE(trips.contains(100));
}

TEST_CASE("rng in the body of a reduction is refused") {
  CHECK_THAT(ErrorOf(compiler::ReadModule(R"(HloModule m
    noisy { a = f32[] parameter(0)  b = f32[] parameter(1)  r = f32[] rng(a, b), distribution=rng_normal }
    ENTRY e { x = f32[8] parameter(0)  zero = f32[] constant(0)
      r = f32[] reduce(x, zero), dimensions={0}, to_apply=noisy })")),
             Catch::StartsWith("4:") && Catch::Contains("the body of reduce uses rng"));
}

}  // namespace
}  // namespace hlofarm::backends
