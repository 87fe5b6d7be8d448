#include "worker/job_main.h"

#include <fcntl.h>
#include <malloc.h>
#include <sys/prctl.h>
#include <sys/stat.h>

#include <csignal>
#include <span>

#include "worker/channel.h"
#include "worker/skeleton.h"

namespace hlofarm {
namespace {

// Asks the worker. If the channel breaks, sending the result will notice.
class WorkerKernels final : public KernelCache {
 public:
  WorkerKernels(Channel& channel, std::string_view compiler) : channel_(channel), compiler_(compiler) {}

  std::optional<std::string> Find(const Digest& key) override {
    if (!channel_.Send({{Bytes(Encode(JobEvent(KernelWanted{StoreKey(key)})))}}).ok()) return std::nullopt;
    const auto answer = channel_.Receive();
    if (!answer.ok() || answer->empty()) return std::nullopt;
    return std::string(answer->front().view());
  }

  void Insert(const Digest& key, std::string_view kernel) override {
    channel_.Send({{Bytes(Encode(JobEvent(KernelMade{StoreKey(key)})))}, {Bytes(nullptr, kernel)}}).IgnoreError();
  }

 private:
  Digest StoreKey(const Digest& key) const { return Digest::Of(Encode("kernel", compiler_, key)); }

  Channel& channel_;
  std::string_view compiler_;
};

class WorkerSupervisor final : public Supervisor {
 public:
  explicit WorkerSupervisor(Channel& channel) : channel_(channel) {}

  void Enter(int candidate, double most_seconds) override { Tell({candidate, most_seconds}); }
  void Leave() override { Tell({}); }

 private:
  void Tell(const CandidateOnStage& event) { channel_.Send({{Bytes(Encode(JobEvent(event)))}}).IgnoreError(); }

  Channel& channel_;
};

// One job. Outputs are added in the order of JobResult::Outputs.
class JobRun {
 public:
  JobRun(const Compiler& compiler, Channel& channel, std::span<const Bytes> inputs)
      : compiler_(compiler), channel_(channel), inputs_(inputs) {}

  absl::Status RunAndAnswer(const Job& job) {
    const Stopwatch stopwatch;
    const absl::Status status = std::visit([this](const auto& task) { return Run(task); }, job.task);
    if (!status.ok()) result_.outcome = Failure{Failure::Cause::kJob, std::string(status.message())};
    result_.key = job.key;
    result_.seconds = stopwatch.Seconds();
    outputs_.insert(outputs_.begin(), {Bytes(Encode(JobEvent(std::move(result_))))});
    return channel_.Send(outputs_);
  }

 private:
  absl::Status Run(const CompileRequest& task) {
    const CompileOptions options{task.target, task.highest_matmul_precision, task.prefer, task.tuning, task.triton};
    HF_ASSIGN_OR_RETURN(PlanOutput output,
                        compiler_.plan(inputs_[0].view(), options, {task.verify_each_pass, task.dump_folder}));
    Planned planned{.plan = AddOutput(std::move(output.plan)), .computations = output.computations};
    for (BuildInput& computation : output.distinct) {
      planned.distinct.push_back({computation.key, std::ssize(computation.payload)});
      outputs_.push_back({Bytes(std::move(computation.payload))});
    }
    for (std::string& constant : output.constants) planned.constants.push_back(AddOutput(std::move(constant)));
    for (const uint32_t index : output.to_tune) planned.to_tune.push_back({index});
    for (const uint32_t index : output.need_triton) planned.need_triton.push_back({index});
    return Succeed(std::move(planned), output.timings);
  }

  absl::Status Run(const BuildTask&) {
    WorkerKernels kernels(channel_, compiler_.version());
    HF_ASSIGN_OR_RETURN(BuildOutput output, compiler_.build(inputs_[0].view(), kernels));
    if (output.built.empty()) return Internal("the compiler built nothing");
    result_.verdicts = std::move(output.refusals);
    return Succeed(Built{AddOutput(std::move(output.built)), output.backend, output.kernels_compiled}, output.timings);
  }

  absl::Status Run(const LinkTask& task) {
    std::vector<std::string_view> built;
    std::vector<std::string_view> constants;
    for (const Bytes& input : inputs_.subspan(1)) {
      (built.size() < task.built.size() ? built : constants).push_back(input.view());
    }
    HF_ASSIGN_OR_RETURN(LinkOutput output, compiler_.link(inputs_[0].view(), built, constants));
    if (output.artifact.empty()) return Internal("the compiler linked nothing");
    result_.verdicts = std::move(output.chosen);
    Linked linked{.peak_bytes = output.peak_bytes, .choices = std::move(output.choices)};
    for (std::string& warning : output.warnings) linked.warnings.push_back({std::move(warning)});
    outputs_.push_back(CutOutConstants(Bytes(std::move(output.artifact)), task.constants, constants, linked));
    return Succeed(std::move(linked), output.timings);
  }

  absl::Status Run(const MatchTask& task) {
    HF_ASSIGN_OR_RETURN(MatchOutput output, compiler_.match(inputs_[0].view(), task.effort));
    if (output.candidates.empty()) return Internal("the compiler matched nothing");
    Matched matched{AddOutput(std::move(output.contest))};
    for (std::string& payload : output.candidates) matched.candidates.push_back(AddOutput(std::move(payload)));
    for (const uint32_t index : output.need_triton) matched.need_triton.push_back({index});
    return Succeed(std::move(matched), output.timings);
  }

  absl::Status Run(const MeasureTask& task) {
    std::vector<CandidateBuild> contenders;
    auto next = inputs_.begin() + 1;
    for (const BuiltCandidate& candidate : task.candidates) {
      contenders.push_back({candidate.rejection.empty() ? next++->view() : "", candidate.rejection, candidate.cause});
    }
    WorkerSupervisor supervisor(channel_);
    HF_ASSIGN_OR_RETURN(MeasureOutput output, compiler_.measure(inputs_[0].view(), contenders, supervisor));
    if (output.built.empty()) return Internal("the compiler measured nothing");
    result_.verdicts = std::move(output.rejections);
    return Succeed(Measured{AddOutput(std::move(output.built)), output.measured, output.platform}, output.timings);
  }

  BlobRef AddOutput(std::string bytes) {
    return BlobRef::Of(outputs_.emplace_back(Chunks{Bytes(std::move(bytes))}).front().view());
  }

  template <typename Outcome>
  absl::Status Succeed(Outcome outcome, const std::vector<Timing>& timings) {
    result_.outcome = std::move(outcome);
    for (const Timing& timing : timings) result_.timings.push_back({timing.name, std::max(timing.seconds, 0.0)});
    return absl::OkStatus();
  }

  const Compiler& compiler_;
  Channel& channel_;
  std::span<const Bytes> inputs_;
  JobResult result_;
  std::vector<Chunks> outputs_;
};

}  // namespace

absl::Status ServeJobs(const Compiler& compiler) {
  struct stat facts{};
  if (fstat(kChannelDescriptor, &facts) != 0 || !S_ISSOCK(facts.st_mode)) {
    return Invalid("only a worker starts this command");
  }
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  prctl(PR_SET_NAME, "hlofarm-job");
  // If the machine runs out of memory first, the kernel should end this process and not its worker.
  Descriptor(open("/proc/self/oom_score_adj", O_WRONLY | O_CLOEXEC)).WriteAll("1000");
  // Keeps one job's memory for the next, which would otherwise fault it in again.
  mallopt(M_TRIM_THRESHOLD, 64 << 20);
  mallopt(M_MMAP_THRESHOLD, 4 << 20);
  mallopt(M_TOP_PAD, 1 << 20);
  fcntl(kChannelDescriptor, F_SETFD, FD_CLOEXEC);
  // A copy, so that the worker sees the channel close only once the process has ended and has a status.
  Channel channel{Descriptor(fcntl(kChannelDescriptor, F_DUPFD_CLOEXEC, 0))};
  while (true) {
    const auto parts = channel.Receive();
    if (!parts.ok() || parts->empty()) return absl::OkStatus();
    HF_ASSIGN_OR_RETURN(const Job job, Decode<Job>(parts->front().view()));
    HF_CHECK(parts->size() == 1 + job.Inputs().size());
    HF_RETURN_IF_ERROR(JobRun(compiler, channel, std::span(*parts).subspan(1)).RunAndAnswer(job));
  }
}

}  // namespace hlofarm
