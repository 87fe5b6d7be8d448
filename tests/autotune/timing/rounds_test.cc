// Who wins, on a clock that the test scripts.
#include "autotune/timing/rounds.h"

#include "tests/support/status.h"

namespace hlofarm {
namespace {

// Each runner's microseconds in turn, the checked run first. The last repeats.
using Script = std::vector<std::vector<double>>;

struct Outcome {
  size_t winner;
  std::vector<size_t> runs;
};

Outcome Run(const Script& script, Effort effort = Effort::kFast, DeviceKind device = DeviceKind::kCpu,
            std::vector<CandidateTimes> runners = {}) {
  runners.resize(script.size());
  for (size_t i = 0; i < script.size(); ++i) runners[i].first_seconds = script[i][0] * 1e-6;
  std::vector<size_t> runs(script.size());
  const auto time = [&](size_t i) { return script[i][std::min(++runs[i], script[i].size() - 1)] * 1e-6; };
  const size_t winner = Must(Race(runners, RaceRules::For(effort, device), time));
  return {winner, runs};
}

TEST_CASE("the fastest wins, and a lone runner is timed too") {
  CHECK(Run({{100}, {80}, {90}}).winner == 1);
  CHECK(Run({{100}}).runs[0] == 2);
}

TEST_CASE("noise alone does not unseat the default") {
  CHECK(Run({{100}, {99}}).winner == 0);
  CHECK(Run({{100}, {100, 100, 96, 100}}).winner == 0);
  CHECK(Run({{500, 300, 100}, {105}}).winner == 0);
  CHECK(Run({{100}, {100, 100, 96, 96, 100}}).winner == 1);
}

TEST_CASE("a slow runner drops out early, and a hopeless one is not run again") {
  const Outcome fast = Run({{1000}, {1010}, {2000}, {90'000}});
  CHECK(fast.runs[1] > 4);
  CHECK(fast.runs[2] == 1);
  CHECK(fast.runs[3] == 0);
  CHECK(Run({{1000}, {1010}, {2000}}, Effort::kFull).runs == std::vector<size_t>{40, 40, 3});
}

TEST_CASE("a slow first run is forgiven") { CHECK(Run({{100}, {9000, 50}}).winner == 1); }

TEST_CASE("long runs get only the least rounds") { CHECK(Run({{50'000}, {50'500}}).runs == std::vector<size_t>{2, 2}); }

TEST_CASE("a runner that was faster once gets further rounds to show it again") {
  CHECK(Run({{50'000}, {40'000, 40'000, 55'000, 40'000}}).winner == 1);
}

TEST_CASE("on a GPU, the least scratch wins within two microseconds of the fastest") {
  const std::vector<CandidateTimes> runners{{.scratch_bytes = 32 << 20}, {}, {}};
  CHECK(Run({{10}, {11.5}, {12.5}}, Effort::kFast, DeviceKind::kCuda, runners).winner == 1);
  CHECK(Run({{10}, {12.5}, {12.5}}, Effort::kFast, DeviceKind::kCuda, runners).winner == 0);
  CHECK(Run({{10}, {11.5}, {12.5}}, Effort::kFast, DeviceKind::kCpu, runners).winner == 0);
}

TEST_CASE("a preferred runner wins however slow") {
  CHECK(Run({{10}, {90'000}, {50'000}}, Effort::kFast, DeviceKind::kCpu, {{}, {.preferred = true}, {.preferred = true}})
            .winner == 2);
}

TEST_CASE("a run that fails ends the race") {
  std::vector<CandidateTimes> runners(1);
  CHECK(ErrorOf(Race(runners, {}, [](size_t) { return Internal("a fault"); })) == "a fault");
}

}  // namespace
}  // namespace hlofarm
