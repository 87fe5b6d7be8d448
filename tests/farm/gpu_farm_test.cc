// Tests a farm with a real GPU. Without one, the program ends with the status that means "skipped".
#include <catch2/catch.hpp>
#include <nlohmann/json.hpp>

#include "absl/strings/str_split.h"
#include "absl/time/time.h"
#include "base/strings.h"
#include "tests/farm/running_farm.h"

namespace hlofarm {
namespace {

const Launch kReal{.program = REAL_PROGRAM};

// Returns a model with two dots that all models share, and a third that depends on `size`.
std::string Model(const std::string& name, int size) {
  const char* contracting = ", lhs_contracting_dims={1}, rhs_contracting_dims={0}";
  return Cat("HloModule ", name, " ENTRY e { a = bf16[512,256] parameter(0)  b = bf16[256,768] parameter(1)",
             "  c = bf16[768,512] parameter(2)  d = bf16[512,", size, "] parameter(3)",
             "  ab = bf16[512,768] dot(a, b)", contracting, "  abc = bf16[512,512] dot(ab, c)", contracting,
             "  ROOT abcd = bf16[512,", size, "] dot(abc, d)", contracting, " }");
}

// Returns when each timing in a worker's log began and ended.
std::vector<std::pair<absl::Time, absl::Time>> TimingsIn(const std::string& log) {
  std::vector<std::pair<absl::Time, absl::Time>> timings;
  for (const absl::string_view line : absl::StrSplit(log, '\n', absl::SkipEmpty())) {
    const auto entry = nlohmann::json::parse(line.begin(), line.end());
    if (entry.value("kind", "") != "measure") continue;
    absl::Time end;
    REQUIRE(absl::ParseTime(absl::RFC3339_full, entry.value("time", ""), &end, nullptr));
    timings.emplace_back(end - absl::Seconds(std::stod(entry.value("seconds", ""))), end);
  }
  return timings;
}

TEST_CASE_METHOD(RunningFarm,
                 "with separate build and GPU workers, timings never overlap and models share their winners",
                 "[.gpu][fault-29]") {
  Write("one.hlo", Model("one", 384));
  Write("twin.hlo", Model("twin", 384));
  Write("other.hlo", Model("other", 640));
  if (Process(*this, {"compile", "one.hlo", "--target", "cuda", "--tune", "off"}, kReal).Wait() != 0) {
    coordinator.reset();
    std::filesystem::remove_all(path());
    std::exit(77);
  }
  coordinator_launch = kReal;
  StartCoordinator();
  Process builder(*this, Remote({"worker", "--slots", "4"}), kReal);
  Process gpu(*this,
              Remote({"worker", "--slots", "3", "--device", "cuda:0", "--log-format", "json", "--log-level", "debug"}),
              kReal);
  std::deque<Process> clients;
  for (const char* model : {"one.hlo", "twin.hlo", "other.hlo"}) {
    clients.emplace_back(*this, Remote({"compile", model, "--target", "cuda", "--json"}), kReal);
  }
  double held = 0;
  for (Process& client : clients) held += client.Summaries().at(0).number.at("gpu_seconds");
  CHECK(held > 0);
  CHECK(Metric(*coordinator, "gpu_seconds_total") == Approx(held));
  CHECK(Metric(builder, R"(worker_jobs_total{kind="build",outcome="done"})") > 0);
  CHECK(Metric(builder, R"(worker_jobs_total{kind="measure",outcome="done"})") == 0);

  const auto timings = TimingsIn(gpu.errors());
  CHECK(timings.size() == 4);
  // The log's times are cut to milliseconds.
  for (size_t i = 1; i < timings.size(); ++i) CHECK(timings[i - 1].second <= timings[i].first + absl::Milliseconds(1));
  CHECK(bool{Read("one.hfx") == Read("twin.hfx")});
  CHECK(Process(*this, {"run", "other.hfx"}, kReal).Wait() == 0);
}

}  // namespace
}  // namespace hlofarm
