// Measures how many small jobs a second the real coordinator finishes, in its own process, over encrypted loopback TCP
// and syncing each result. The workers are threads whose jobs take no time. docs/operators/farm-benchmarks.md has the
// figures.
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <csignal>
#include <thread>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "base/stopwatch.h"
#include "coordinator/coordinator.h"
#include "tests/simulation/toy_compiler.h"
#include "tests/support/scratch_folder.h"

namespace hlofarm {
namespace {

constexpr int kWorkers = 200;
constexpr int kJobsPerModel = 1000;
constexpr size_t kJobBytes = 256;  // Each input and each result has this size.
constexpr int kRequestsPerAttempt = 4;
constexpr char kCompiler[] = "toy";

template <typename Value>
Value Must(absl::StatusOr<Value> result) {
  HF_CHECK(result.ok(), result.status().message());
  return *std::move(result);
}

// Runs the coordinator until the process is killed.
[[noreturn]] void Coordinate(const ScratchFolder& folder, int max_group, const Descriptor& address_pipe) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  protocol::Network network(protocol::Network::Reach::kAnywhere);
  monitoring::Metrics metrics;
  const auto coordinator = Must(coordinator::Coordinator::Start(
      {&network, "tcp://127.0.0.1:*", Must(protocol::LoadCoordinatorKeys(folder / "keys"))},
      Must(storage::Store::Open(folder / "store", {.durable = true})), metrics,
      {.compiler = kCompiler, .is_durable = true, .scheduler = {.max_group = max_group}}));
  address_pipe.WriteAll(coordinator->address());
  while (true) pause();
}

absl::Status Work(protocol::Session session, std::atomic<int64_t>& settled, std::atomic<int64_t>& requests) {
  const protocol::AskForWork ask{.worker = protocol::RandomNumber(), .name = "light"};
  while (true) {
    HF_ASSIGN_OR_RETURN(const protocol::Assignment assignment, session.CallFor<protocol::Assignment>(ask));
    std::vector<protocol::BlobRef> wanted;
    for (const protocol::Job& job : assignment.jobs) std::ranges::copy(job.Inputs(), std::back_inserter(wanted));
    HF_ASSIGN_OR_RETURN(const std::vector<protocol::Chunks> inputs, session.Download(wanted));
    protocol::Report report{assignment.attempt};
    std::vector<protocol::Blob> outputs;
    auto next_input = inputs.begin();
    for (const protocol::Job& job : assignment.jobs) {
      protocol::Frames own;
      for (size_t count = job.Inputs().size(); count > 0; --count) own.emplace_back(protocol::Join(*next_input++));
      simulation::ToyRun run = simulation::RunToyJob(job, own, "");
      report.results.push_back(std::move(run.result));
      std::ranges::move(run.outputs, std::back_inserter(outputs));
    }
    HF_RETURN_IF_ERROR(session.Upload(outputs));
    HF_ASSIGN_OR_RETURN(const protocol::Receipt receipt, session.CallFor<protocol::Receipt>(report));
    settled += std::ssize(receipt.accepted);
    requests += kRequestsPerAttempt;
  }
}

protocol::SubmitBatch Prepare(protocol::Session& client, int models) {
  protocol::SubmitBatch submit{
      {absl::StrFormat("%016x", protocol::RandomNumber()), "", protocol::Priority::kNormal, {}, {{"toy"}}}};
  std::vector<protocol::Blob> blobs;
  for (int number = 0; number < models; ++number) {
    simulation::ToyModel model{Cat(number)};
    for (int i = 0; i < kJobsPerModel; ++i) {
      model.computations.push_back({Cat(number, "-", i)});
      model.computations.back().name.resize(kJobBytes, '.');
    }
    submit.spec.models.push_back({model.name, model.name, blobs.emplace_back(model.ToBlob()).ref});
  }
  Must(client.CallFor<protocol::MissingChunks>(submit));
  for (const protocol::Blob& blob : blobs) HF_CHECK(client.UploadModel(blob, 0).ok());
  return submit;
}

void Measure(int models, int max_group) {
  const ScratchFolder folder;
  HF_CHECK(protocol::CreateKeys(folder / "keys").ok());
  int ends[2];
  HF_CHECK(pipe(ends) == 0);
  const Descriptor from_child(ends[0]);
  const pid_t child = fork();
  if (const Descriptor to_parent(ends[1]); child == 0) Coordinate(folder, max_group, to_parent);
  std::string address(100, '\0');
  address.resize(std::max<ssize_t>(read(from_child.number(), address.data(), address.size()), 0));

  protocol::Network network(protocol::Network::Reach::kAnywhere);
  const Alarm stop;
  const auto connect = [&](protocol::Role role) {
    return Must(protocol::Session::Open(
        {&network, address, Must(protocol::LoadPeerKeys(folder / "keys", role)), kCompiler}, stop));
  };
  std::atomic<int64_t> settled = 0;
  std::atomic<int64_t> requests = 0;
  std::vector<std::thread> workers;
  for (int i = 0; i < kWorkers; ++i) {
    workers.emplace_back([&] {
      const absl::Status ended = Work(connect(protocol::Role::kWorker), settled, requests);
      HF_CHECK(absl::IsCancelled(ended), ended.message());
    });
  }
  protocol::Session client = connect(protocol::Role::kClient);
  const protocol::SubmitBatch submit = Prepare(client, models);
  while (Must(client.CallFor<protocol::WorkerList>(protocol::ListWorkers{})).workers.size() < kWorkers)
    stop.Wait(std::chrono::milliseconds(10));

  const Stopwatch stopwatch;
  Must(client.CallFor<protocol::Done>(submit));
  Must(client.CallFor<protocol::Done>(protocol::AwaitBatch{submit.spec.id}));
  const double seconds = stopwatch.Seconds();
  HF_CHECK(Must(client.CallFor<protocol::BatchStatus>(protocol::GetBatch{submit.spec.id})).done == models);
  stop.Raise();
  for (std::thread& worker : workers) worker.join();
  kill(child, SIGKILL);
  rusage usage{};
  wait4(child, nullptr, 0, &usage);
  const double cpu_microseconds =
      1e6 * (usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) + usage.ru_utime.tv_usec + usage.ru_stime.tv_usec;
  absl::PrintF(
      "%d jobs in %.2f s: %.0f a second; the coordinator took %.0f MB, and %.0f us of CPU and %.2f requests a job\n",
      settled.load(), seconds, settled / seconds, usage.ru_maxrss * 1024 / 1e6, cpu_microseconds / settled,
      1.0 * requests / settled);
}

}  // namespace
}  // namespace hlofarm

int main(int argc, char** argv) {
  int jobs = 0;
  int max_group = hlofarm::coordinator::SchedulerOptions().max_group;
  if (argc < 2 || argc > 3 || (argc == 3 && !absl::SimpleAtoi(argv[2], &max_group)) || max_group < 1 ||
      !absl::SimpleAtoi(argv[1], &jobs) || jobs < hlofarm::kJobsPerModel) {
    std::fputs("usage: farm_throughput JOBS [LARGEST_GROUP], such as 20000\n", stderr);
    return 2;
  }
  hlofarm::Measure(jobs / hlofarm::kJobsPerModel, max_group);
}
