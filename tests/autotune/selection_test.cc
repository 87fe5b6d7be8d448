// Tests which computations are tuned, and which back ends take part.
#include <catch2/catch.hpp>

#include "autotune/choices.h"
#include "autotune/tuning_job.h"
#include "tests/support/compiled.h"
#include "tests/support/programs.h"

namespace hlofarm::autotune {
namespace {

TEST_CASE("fast tuning selects what dominates the run time, counting a loop's trips") {
  const auto tuned = [](int trips, options::Effort effort) {
    const std::string text = Cat(R"(HloModule m
        more { s = (s32[], f32[16384]) parameter(0)  i = s32[] get-tuple-element(s), index=0  n = s32[] constant()",
                                 trips, R"()
          ROOT c = pred[] compare(i, n), direction=LT }
        step { s = (s32[], f32[16384]) parameter(0)  i = s32[] get-tuple-element(s), index=0  x = f32[16384] get-tuple-element(s), index=1
          one = s32[] constant(1)  j = s32[] add(i, one)  r = f32[16384] reverse(x), dimensions={0}
          y = f32[16384] sine(r)  ROOT t = (s32[], f32[16384]) tuple(j, y) }
        ENTRY e { a = f32[512,512] parameter(0)  x = f32[16384] parameter(1)  zero = s32[] constant(0)
          d = f32[512,512] dot(a, a), lhs_contracting_dims={1}, rhs_contracting_dims={0}
          s = (s32[], f32[16384]) tuple(zero, x)  w = (s32[], f32[16384]) while(s), condition=more, body=step
          y = f32[16384] get-tuple-element(w), index=1  ROOT r = (f32[512,512], f32[16384]) tuple(d, y) })");
    const jobs::PlanOutput plan = Must(jobs::RunPlan(text, {.target = TargetNamed("cpu"), .effort = effort}));
    std::vector<std::string> first_ops;
    for (const uint32_t i : plan.to_tune) {
      const std::string description =
          DescribeComputation(Must(jobs::ComputationJob::Read(plan.distinct[i].payload)).unit.computation);
      first_ops.push_back(description.substr(0, description.find(' ')));
    }
    return first_ops;
  };
  using Texts = std::vector<std::string>;
  CHECK(tuned(2, options::Effort::kFast) == Texts{"dot"});
  CHECK(tuned(2, options::Effort::kFull) == Texts{"dot", "sine"});
  CHECK(tuned(1'000'000, options::Effort::kFast) == Texts{"sine"});
  CHECK(tuned(2, options::Effort::kOff).empty());
}

// Takes every computation and has two configs. If it is optional, tuning uses it only when its search is on.
class FakeBackend : public backends::Backend {
 public:
  FakeBackend(std::string name, bool is_optional)
      : backends::Backend({.name = std::move(name), .takes_everything = !is_optional}) {}

  std::optional<std::string> WhyNotTuned(const options::CompileOptions& options) const override {
    if (info().takes_everything || options.SearchOf(name()) == options::SearchLevel::kOn) return std::nullopt;
    return "its search is off";
  }
  bool Considers(const backends::CompileUnit& /*unit*/) const override { return true; }
  std::optional<options::Refusal> Refuses(const backends::CompileUnit& /*unit*/) const override { return std::nullopt; }
  std::vector<backends::Config> ListConfigs(const backends::CompileUnit& /*unit*/) const override {
    return {{.name = "usual"}, {.name = "unlikely", .promising = false}};
  }
  absl::StatusOr<backends::BuiltComputation> Compile(const backends::CompileUnit& /*unit*/,
                                                     const backends::Config& /*config*/,
                                                     backends::BuildContext& /*context*/) const override {
    return backends::BuiltComputation{};
  }
};

TEST_CASE("an optional back end is tuned only when it is searched or preferred, and is otherwise reported as skipped") {
  const FakeBackend plain("plain", false);
  const FakeBackend extra("extra", true);
  const std::array<const backends::Backend*, 2> backends{&plain, &extra};
  backends::CompileUnit unit{.computation = Parse("x = f32[8] parameter(0)  y = f32[8] negate(x)")};
  const auto listed = [&](options::Effort effort) { return ListCandidates(backends, unit, effort).candidates; };
  using Names = std::vector<CandidateName>;
  CHECK(listed(options::Effort::kFast) == Names{{"plain", "usual"}});
  CHECK(listed(options::Effort::kFull) == Names{{"plain", "usual"}, {"plain", "unlikely"}});

  artifact::CompiledComputation compiled{.choice = {.others = SkippedBackends(backends, unit)}};
  ReportSkippedBackends(compiled);
  CHECK(compiled.choice.others.empty());
  CHECK(compiled.refusals == std::vector<options::Refusal>{{.backend = "extra", .reason = "its search is off"}});

  unit.options.prefer = "extra";
  CHECK(listed(options::Effort::kFull) == Names{{"extra", "usual"}, {"extra", "unlikely"}, {"plain", "usual"}});
  CHECK(SkippedBackends(backends, unit).empty());
  unit.options = {.searches = {{"extra", options::SearchLevel::kOn}}};
  CHECK(listed(options::Effort::kFast) == Names{{"plain", "usual"}, {"extra", "usual"}});
  CHECK(SkippedBackends(backends, unit).empty());
}

}  // namespace
}  // namespace hlofarm::autotune
