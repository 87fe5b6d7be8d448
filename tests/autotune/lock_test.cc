// Tests which entries of a lock file apply. The literal keys are from lock files of version 0.1.0.
#include <catch2/catch.hpp>

#include "autotune/choices.h"
#include "base/file.h"
#include "tests/support/compiled.h"
#include "tests/support/status.h"

namespace hlofarm::autotune {
namespace {

using Catch::Contains;

const std::string kTanh = "x = f32[64] parameter(0)  y = f32[64] tanh(x)";

std::string Layer() {
  const std::string text = Must(ReadFile("tests/fixtures/lock-1.hlo"));
  return text.substr(text.find("HloModule"));
}

options::Choice LayerEntry() {
  return {.key = "8ea022bf7293997d4c5205d8f76af2ae",
          .computation = "dot add broadcast of f32[64,96] f32[96,80] f32[80] giving f32[64,80]",
          .winner = {"llvm", "tile=6x2,block=256,depth=768,threads=one", 25699}};
}

options::CompileOptions WithLock(const options::Choice& entry, bool locked = true) {
  return {.target = TargetNamed("cpu:x86-64"), .has_lock = true, .locked = locked, .choices = {entry}};
}

// Returns the candidate that the lock file gives to the program's only computation.
CandidateName LockedCandidate(const std::string& text, const options::CompileOptions& options) {
  const jobs::PlanOutput plan = Must(jobs::RunPlan(WholeModule(text), options));
  return Must(Decode<jobs::ComputationJob>(plan.distinct.at(0).payload)).candidate.value();
}

std::vector<std::string> WarningsOf(const options::CompileOptions& options) {
  std::vector<std::string> warnings;
  Must(CompileInProcess(Layer(), options, {}, &warnings));
  return warnings;
}

TEST_CASE("a released entry still applies, with or without options that its key holds") {
  std::vector<std::string> warnings;
  const artifact::Artifact artifact = Must(CompileInProcess(Layer(), WithLock(LayerEntry()), {}, &warnings));
  CHECK(artifact.computations.at(0).choice == LayerEntry());
  CHECK(warnings.empty());

  options::CompileOptions options =
      WithLock({.key = "07daf5d9449d605741b8fe07e2118538", .winner = {"xnnpack", "operators:xnnpack_dot_add"}});
  options.matmul_precision = options::MatmulPrecision::kHighest;
  options.prefer = "xnnpack";
  options.fusion_roots = options::kRootAtDots;
  options.external_calls = {"unused"};
  CHECK(LockedCandidate(Layer(), options).backend == "xnnpack");
}

TEST_CASE("any other recorded option enters a key only when it is set") {
  const backends::CompileUnit unit = OnlyJob(Layer(), {.target = TargetNamed("cpu:x86-64")}).unit;
  CHECK(ChoiceKey(unit.computation, unit.options) == LayerEntry().key);
  CHECK(ChoiceKey(unit.computation, {.target = unit.target(), .external_calls = {"f"}}) != LayerEntry().key);
}

TEST_CASE("an entry that was chosen without a preference serves a request that prefers its winner, and no other") {
  const options::Choice entry{.key = "dbbf3e6646292ae489b489be308b9101",
                              .computation = "tanh of f32[64] giving f32[64]",
                              .winner = {"llvm", "lanes=8"}};
  options::CompileOptions options = WithLock(entry);
  options.target = options::Target::Cuda(90, "13.0");
  options.prefer = "llvm";
  CHECK(LockedCandidate(kTanh, options) == CandidateName{"llvm", "lanes=8"});
  options.prefer = "triton";
  CHECK_THAT(ErrorOf(jobs::RunPlan(WholeModule(kTanh), options)), Contains(entry.key) && Contains("is stale"));
}

TEST_CASE("an entry that cannot be used is named as stale, in a warning or under --locked in the error") {
  options::Choice entry = LayerEntry();
  std::string reason;
  SECTION("its config is gone") {
    entry.winner.config = "tile=1x1";
    reason = "this hlofarm lacks (llvm tile=1x1)";
  }
  SECTION("its key has changed") {
    entry.key[0] = '0';
    reason = "or is for another";
  }
  std::vector<std::string> messages = WarningsOf(WithLock(entry, /*locked=*/false));
  REQUIRE(messages.size() == 1);
  messages.push_back(ErrorOf(jobs::RunPlan(Layer(), WithLock(entry))));
  for (const std::string& message : messages) {
    CHECK_THAT(message, Contains("entry " + entry.key) && Contains("is stale") && Contains(reason));
  }
}

TEST_CASE("an entry for another computation is not called stale") {
  const options::Choice other{
      .key = "0", .computation = "tanh of f32[64] giving f32[64]", .winner = {"llvm", "lanes=4"}};
  CHECK(WarningsOf(WithLock(other, /*locked=*/false)).empty());
  CHECK_THAT(ErrorOf(jobs::RunPlan(Layer(), WithLock(other))), Contains("no choice for dot add") && !Contains("stale"));
}

}  // namespace
}  // namespace hlofarm::autotune
