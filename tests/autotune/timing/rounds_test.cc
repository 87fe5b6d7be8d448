// Tests the selection of a winner, with times that each test scripts.
#include "autotune/timing/rounds.h"

#include "tests/support/status.h"

namespace hlofarm::autotune {
namespace {

// Lists the microseconds of each candidate's runs, starting with the run that was checked. The last time repeats.
using Script = std::vector<std::vector<double>>;

struct Outcome {
  size_t winner;
  std::vector<size_t> runs;
};

Outcome Run(const Script& script, options::Effort effort = options::Effort::kFast,
            options::DeviceKind device = options::DeviceKind::kCpu, std::vector<CandidateTimes> candidates = {}) {
  candidates.resize(script.size());
  for (size_t i = 0; i < script.size(); ++i) candidates[i].first_seconds = script[i][0] * 1e-6;
  std::vector<size_t> runs(script.size());
  const auto time = [&](size_t i) { return script[i][std::min(++runs[i], script[i].size() - 1)] * 1e-6; };
  const size_t winner = Must(TimeAndSelect(candidates, TimingRules::For(effort, device), time));
  return {winner, runs};
}

TEST_CASE("the fastest wins, and a lone candidate is timed too") {
  CHECK(Run({{100}, {80}, {90}}).winner == 1);
  CHECK(Run({{100}}).runs[0] == 2);
}

TEST_CASE("noise alone does not displace the default") {
  CHECK(Run({{100}, {99}}).winner == 0);
  CHECK(Run({{100}, {100, 100, 96, 100}}).winner == 0);
  CHECK(Run({{500, 300, 100}, {105}}).winner == 0);
  CHECK(Run({{100}, {100, 100, 96, 96, 100}}).winner == 1);
}

TEST_CASE("a slow candidate drops out early, and a hopeless one is not run again") {
  const Outcome fast = Run({{1000}, {1010}, {2000}, {90'000}});
  CHECK(fast.runs[1] > 4);
  CHECK(fast.runs[2] == 1);
  CHECK(fast.runs[3] == 0);
  CHECK(Run({{1000}, {1010}, {2000}}, options::Effort::kFull).runs == std::vector<size_t>{40, 40, 3});
}

TEST_CASE("a slow first run does not count against a candidate") { CHECK(Run({{100}, {9000, 50}}).winner == 1); }

TEST_CASE("long runs get only the minimum of rounds") {
  CHECK(Run({{50'000}, {50'500}}).runs == std::vector<size_t>{2, 2});
}

TEST_CASE("a candidate that was faster once gets further rounds to show it again") {
  CHECK(Run({{50'000}, {40'000, 40'000, 55'000, 40'000}}).winner == 1);
}

TEST_CASE("on a GPU, the least scratch wins within two microseconds of the fastest") {
  const std::vector<CandidateTimes> candidates{{.scratch_bytes = 32 << 20}, {}, {}};
  CHECK(Run({{10}, {11.5}, {12.5}}, options::Effort::kFast, options::DeviceKind::kCuda, candidates).winner == 1);
  CHECK(Run({{10}, {12.5}, {12.5}}, options::Effort::kFast, options::DeviceKind::kCuda, candidates).winner == 0);
  CHECK(Run({{10}, {11.5}, {12.5}}, options::Effort::kFast, options::DeviceKind::kCpu, candidates).winner == 0);
}

TEST_CASE("a preferred candidate wins however slow it is") {
  CHECK(Run({{10}, {90'000}, {50'000}}, options::Effort::kFast, options::DeviceKind::kCpu,
            {{}, {.preferred = true}, {.preferred = true}})
            .winner == 2);
}

TEST_CASE("a run that fails ends the timing") {
  std::vector<CandidateTimes> candidates(1);
  CHECK(ErrorOf(TimeAndSelect(candidates, {}, [](size_t) { return Internal("a fault"); })) == "a fault");
}

}  // namespace
}  // namespace hlofarm::autotune
