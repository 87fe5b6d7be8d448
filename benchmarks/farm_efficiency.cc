// Times every job of some real models on this CPU, and replays those times through the real coordinator in the
// simulation, on 1 to 1,000 workers. docs/operators/farm-benchmarks.md has the figures.
#include <algorithm>
#include <ctime>
#include <filesystem>
#include <list>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "base/file.h"
#include "jobs/in_process.h"
#include "jobs/stages.h"
#include "tests/simulation/client.h"
#include "tests/simulation/worker.h"

namespace hlofarm::simulation {
namespace {

using namespace std::chrono_literals;

constexpr int kBatchModels = 200;

absl::StatusOr<ToyModel> TimeJobs(const std::filesystem::path& path) {
  HF_ASSIGN_OR_RETURN(const std::string text, ReadFile(path));
  HF_ASSIGN_OR_RETURN(const options::Target target, jobs::ResolveTarget("cpu"));
  // This counts microseconds of CPU time, which other work on the machine disturbs less than wall time.
  std::clock_t last = std::clock();
  const auto lap = [&] {
    const std::clock_t start = std::exchange(last, std::clock());
    return last - start;
  };
  HF_ASSIGN_OR_RETURN(const jobs::PlanOutput planned, jobs::RunPlan(text, {.target = target}));
  ToyModel model{path.stem(), lap()};
  jobs::MemoryKernelCache kernels;  // A farm compiles a kernel once, whichever computation needs it first.
  std::vector<std::string> built;
  for (const jobs::BuildInput& computation : planned.distinct) {
    HF_ASSIGN_OR_RETURN(jobs::BuildOutput output, jobs::RunBuild(computation.payload, kernels));
    built.push_back(std::move(output.built));
    model.computations.push_back({Cat(built.size()), lap()});
  }
  HF_RETURN_IF_ERROR(jobs::RunLink(planned.plan, {built.begin(), built.end()}).status());
  model.link_microseconds = lap();
  return model;
}

// Renames a model and its computations, so that it shares no work with any other.
ToyModel Variant(ToyModel model, int number) {
  model.name = Cat(number);
  for (ToyComputation& computation : model.computations) Append(computation.name, "-", number);
  return model;
}

Time LongestPath(const ToyModel& model) {
  int64_t longest_build = 0;
  for (const ToyComputation& computation : model.computations)
    longest_build = std::max(longest_build, computation.microseconds);
  return Time(model.plan_microseconds + longest_build + model.link_microseconds);
}

double Seconds(Time time) { return std::chrono::duration<double>(time).count(); }

void Simulate(const std::vector<ToyModel>& models, int worker_count, FarmSpeed speed) {
  World world(1);
  Farm farm(world, {}, speed);
  WorkLog log;
  std::list<Worker> workers;
  for (int i = 0; i < worker_count; ++i) workers.emplace_back(farm, WorkerSpec{}, log);
  Winners winners;
  const Client client(farm, {.models = models, .delay = 1s}, winners);
  // The time counts from the first job, which leaves out the upload of the models.
  HF_CHECK(world.RunUntil([&] { return !log.runs.empty(); }, 1h));
  const Time busy_before = farm.busy_time();
  HF_CHECK(world.RunUntil([&] { return client.finished_at() > Time::zero(); }, 1h));
  const Time taken = client.finished_at() - log.runs.front().start;
  Time longest_path{};
  for (const ToyModel& model : models) longest_path = std::max(longest_path, LongestPath(model));
  const auto [bound, limit] = std::max({std::pair(log.compiling / worker_count, "the workers"),
                                        std::pair(longest_path, "one model's plan, longest build and link"),
                                        std::pair(farm.busy_time() - busy_before, "the coordinator")});
  HF_CHECK(world.RunUntil([&] { return client.done(); }, 1h) && world.violations().empty());
  absl::PrintF("| %d | %.3f | %.1f%% | %s: %.3f s |\n", worker_count, Seconds(taken),
               100 * Seconds(log.compiling) / (worker_count * Seconds(taken)), limit, Seconds(bound));
}

void Tabulate(const std::string& title, const std::vector<ToyModel>& models, FarmSpeed speed) {
  size_t jobs = 0;
  for (const ToyModel& model : models) jobs += model.computations.size() + 2;
  absl::PrintF("\n%s, %d jobs\n\n| Workers | Seconds | Efficiency | Largest lower bound |\n|---|---|---|---|\n", title,
               jobs);
  for (const int workers : {1, 3, 10, 30, 100, 300, 1000}) Simulate(models, workers, speed);
}

}  // namespace
}  // namespace hlofarm::simulation

int main(int argc, char** argv) {
  using namespace hlofarm::simulation;
  uint32_t request_microseconds = 0;
  uint32_t job_microseconds = 0;
  if (argc < 4 || !absl::SimpleAtoi(argv[1], &request_microseconds) || !absl::SimpleAtoi(argv[2], &job_microseconds)) {
    std::fputs("usage: farm_efficiency MICROSECONDS_A_REQUEST MICROSECONDS_A_JOB LARGE_MODEL OTHER_MODEL...\n", stderr);
    return 2;
  }
  std::vector<ToyModel> measured;
  for (int i = 3; i < argc; ++i) {
    absl::StatusOr<ToyModel> model = TimeJobs(argv[i]);
    if (!model.ok()) {
      absl::FPrintF(stderr, "%s\n", hlofarm::FormatError(argv[i], hlofarm::FromAbsl(model.status().message())));
      return 1;
    }
    measured.push_back(*std::move(model));
  }
  const FarmSpeed speed{.per_request = Time(request_microseconds), .per_job = Time(job_microseconds)};
  Tabulate(measured.front().name, {measured.front()}, speed);
  std::vector<ToyModel> batch;
  for (int i = 0; i < kBatchModels; ++i) batch.push_back(Variant(measured[i % measured.size()], i));
  Tabulate("A batch of 200", batch, speed);
}
