// Tests what the checks catch, on this CPU. Candidates that crash or hang are tested in tests/cli.
#include <catch2/catch.hpp>

#include "autotune/checking/inputs.h"
#include "runtime/calls/attributes.h"
#include "runtime/calls/onednn/onednn_calls.h"
#include "tests/support/compiled.h"
#include "tests/support/programs.h"
#include "tests/support/status.h"

namespace hlofarm::autotune {
namespace {

using Catch::Contains;

const std::string kLayer = R"(a = f32[200,96] parameter(0)  b = f32[96,160] parameter(1)  bias = f32[160] parameter(2)
    d = f32[200,160] dot(a, b), lhs_contracting_dims={1}, rhs_contracting_dims={0}
    biases = f32[200,160] broadcast(bias), dimensions={1}  y = f32[200,160] add(d, biases) )";
constexpr int kResult = 3;
constexpr int64_t kResultBytes = 200 * 160 * 4;

options::Choice Tune(const std::string& text, const Tamper& tamper, const std::string& prefer = "",
                     options::Effort effort = options::Effort::kFast) {
  const jobs::ComputationJob job = OnlyJob(text, {.target = TargetNamed("cpu"), .prefer = prefer});
  return Must(TuneInProcess(Encode(job), effort, tamper)).compiled.choice;
}

// The attributes of every CPU matmul are a record with one MatmulAttributes.
void DropLastTerm(artifact::CompiledComputation& compiled) {
  std::string& attributes = std::get<artifact::ExternalCall>(compiled.steps[0]).attributes;
  runtime::OneDnnMatmul call = Must(artifact::DecodeRecord<runtime::OneDnnMatmul>(attributes));
  --call.matmul.k;
  attributes = artifact::EncodeRecord(call);
}

// Returns why the one candidate that was tampered with was rejected. The others must pass.
std::string RejectionOf(int victim, const std::function<void(artifact::CompiledComputation&)>& tamper) {
  const options::Choice choice = Tune(kLayer, [&](int candidate, backends::BuiltComputation& built) {
    if (candidate == victim) tamper(built.compiled);
  });
  CHECK(choice.winner.rejection.empty());
  CHECK(std::ranges::count(choice.others, "", &options::Trial::rejection) == std::ssize(choice.others) - 1);
  return choice.others.back().rejection;
}

std::function<void(artifact::CompiledComputation&)> Copying(artifact::Place from, artifact::Place to, int64_t bytes) {
  return [=](artifact::CompiledComputation& compiled) {
    compiled.steps.emplace_back(artifact::CopyBytesStep{from, to, bytes});
  };
}

TEST_CASE("a wrong candidate is rejected with its fault, even the default, and the others still pass") {
  const int victim = GENERATE(0, 1);
  CHECK_THAT(RejectionOf(victim, [](artifact::CompiledComputation& compiled) { compiled.steps.clear(); }),
             Contains("it is wrong") && Contains("is -nan"));
  CHECK_THAT(RejectionOf(victim, DropLastTerm), Contains("it is wrong"));
  // No sample falls on this element, so only the comparison of whole results finds it.
  CHECK_THAT(RejectionOf(victim, Copying({0, 40}, {kResult, 4 * 12'345}, 4)), Contains("element 12345 of result 0"));
  CHECK(RejectionOf(victim, Copying({0, 40}, {kResult, kResultBytes}, 1)) == "it writes past the end of result 0");
  CHECK(RejectionOf(victim, Copying({0, 40}, {kResult, -1}, 1)) == "it writes before the start of result 0");
  CHECK(RejectionOf(victim, [](artifact::CompiledComputation& compiled) {
          Copying({0, 40}, {kResult + 1, compiled.scratch_bytes}, 1)(compiled);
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
  CHECK_THAT(RejectionOf(1, [](artifact::CompiledComputation& compiled) { compiled.scratch_bytes = int64_t{1} << 40; }),
             Contains("too much memory"));
}

TEST_CASE("a lone candidate is checked too, and with none left the compile fails") {
  const jobs::ComputationJob job = OnlyJob(kLayer, {.target = TargetNamed("cpu")});
  CHECK_THAT(ErrorOf(TuneInProcess(Encode(job), options::Effort::kFast,
                                   [](int, backends::BuiltComputation& built) { built = {}; })),
             Contains("every candidate for dot add") && Contains("onednn sgemm: it is wrong"));
}

TEST_CASE("full tuning tries more candidates than fast, from every back end") {
  const options::Choice fast = Tune(kLayer, {});
  const options::Choice full = Tune(kLayer, {}, "", options::Effort::kFull);
  CHECK(fast.others.size() < full.others.size());
  std::vector<options::Trial> trials = full.others;
  trials.push_back(full.winner);
  CHECK(std::ranges::count(trials, 0, &options::Trial::nanoseconds) == 0);
  for (const char* backend : {"llvm", "onednn", "xnnpack"})
    CHECK(std::ranges::count(trials, backend, &options::Trial::backend) > 0);
}

TEST_CASE("a preferred back end wins wherever it has a valid candidate") {
  const std::string backend = GENERATE("llvm", "onednn", "xnnpack");
  CHECK(Tune(kLayer, {}, backend).winner.backend == backend);
  const auto spoil = [&](int, backends::BuiltComputation& built) {
    if (built.compiled.choice.winner.backend == backend) built.compiled.steps.clear();
  };
  CHECK(Tune(kLayer, spoil, backend).winner.backend != backend);
}

TEST_CASE("a computation that cannot be measured keeps its default, and says why") {
  const options::Choice choice = Tune("x = f32[1000000000] parameter(0)  y = f32[1000000000] negate(x)", {});
  CHECK(choice.untuned == "its arrays are too large to measure");
  CHECK(choice.winner.nanoseconds == 0);
}

}  // namespace
}  // namespace hlofarm::autotune
