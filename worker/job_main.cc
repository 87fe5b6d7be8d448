// The code that runs inside a job process.
#include <fcntl.h>
#include <malloc.h>
#include <sys/prctl.h>
#include <sys/stat.h>

#include <csignal>
#include <span>

#include "base/descriptor.h"
#include "worker/compiler.h"
#include "worker/job_process.h"

namespace hlofarm::worker {
namespace {

protocol::Chunks Part(const JobEvent& event) { return {protocol::Bytes(Encode(event))}; }

// What the worker does for a running job. It serves kernels, and it learns which candidate is running, so that it can
// blame that one for a crash or a hang. A broken channel is ignored, since it shows when the job's result is sent.
class WorkerServices final : public backends::KernelCache, public autotune::Supervisor {
 public:
  WorkerServices(Channel& channel, std::string_view compiler) : channel_(channel), compiler_(compiler) {}

  std::optional<std::string> Find(const Digest& key) override {
    if (!channel_.Send({Part(KernelWanted{StoreKey(key)})}).ok()) return std::nullopt;
    const auto answer = channel_.Receive();
    if (!answer.ok() || answer->empty()) return std::nullopt;
    return std::string(answer->front().view());
  }

  void Insert(const Digest& key, std::string_view kernel) override {
    channel_.Send({Part(KernelMade{StoreKey(key)}), {protocol::Bytes(nullptr, kernel)}}).IgnoreError();
  }

  void Enter(int candidate, double max_seconds) override { Tell({.candidate = candidate, .max_seconds = max_seconds}); }
  void Leave() override { Tell({}); }

 private:
  Digest StoreKey(const Digest& key) const { return Digest::Of(Encode("kernel", compiler_, key)); }
  void Tell(const CandidateRunning& event) { channel_.Send({Part(event)}).IgnoreError(); }

  Channel& channel_;
  std::string_view compiler_;
};

// Runs one job and sends its result. Outputs are added in the order of JobResult::Outputs.
class JobRun {
 public:
  JobRun(const Compiler& compiler, Channel& channel, std::span<const protocol::Bytes> inputs)
      : compiler_(compiler), channel_(channel), inputs_(inputs) {}

  absl::Status RunAndAnswer(const protocol::Job& job) {
    const Stopwatch stopwatch;
    const absl::Status status = std::visit([this](const auto& task) { return Run(task); }, job.task);
    if (!status.ok())
      result_.outcome = protocol::Failure{protocol::Failure::Cause::kJob, std::string(status.message())};
    result_.key = job.key;
    result_.seconds = stopwatch.Seconds();
    outputs_.insert(outputs_.begin(), Part(std::move(result_)));
    return channel_.Send(outputs_);
  }

 private:
  absl::Status Run(const protocol::CompileRequest& task) {
    HF_ASSIGN_OR_RETURN(jobs::PlanOutput output, compiler_.plan(inputs_[0].view(), task.options, task.diagnostics));
    protocol::Planned planned{.plan = AddOutput(std::move(output.plan)),
                              .computations = output.computations,
                              .to_tune = std::move(output.to_tune)};
    AddPayloads(std::move(output.distinct), planned.distinct, planned.requirements);
    for (std::string& constant : output.constants) planned.constants.push_back(AddOutput(std::move(constant)));
    return Succeed(std::move(planned), output.timings);
  }

  absl::Status Run(const protocol::BuildTask& /*task*/) {
    WorkerServices kernels(channel_, compiler_.version());
    HF_ASSIGN_OR_RETURN(jobs::BuildOutput output, compiler_.build(inputs_[0].view(), kernels));
    if (output.built.empty()) return Internal("the compiler built nothing");
    result_.refusals = std::move(output.refusals);
    return Succeed(protocol::Built{.built = AddOutput(std::move(output.built)),
                                   .backend = output.backend,
                                   .kernels_compiled = output.kernels_compiled},
                   output.timings);
  }

  absl::Status Run(const protocol::LinkTask& task) {
    std::vector<std::string_view> built;
    for (const protocol::Bytes& input : inputs_.subspan(1)) built.push_back(input.view());
    HF_ASSIGN_OR_RETURN(jobs::LinkOutput output, compiler_.link(inputs_[0].view(), built));
    if (output.skeleton.empty()) return Internal("the compiler linked nothing");
    if (output.constant_offsets.size() != task.constants.size()) return Internal("the plan has other constants");
    result_.chosen_backends = std::move(output.chosen_backends);
    protocol::Linked linked{.skeleton = AddOutput(std::move(output.skeleton)),
                            .peak_bytes = output.peak_bytes,
                            .choices = std::move(output.choices),
                            .warnings = std::move(output.warnings)};
    for (size_t i = 0; i < task.constants.size(); ++i) {
      linked.insertions.push_back({.offset = output.constant_offsets[i], .blob = task.constants[i]});
    }
    return Succeed(std::move(linked), output.timings);
  }

  absl::Status Run(const protocol::MatchTask& task) {
    HF_ASSIGN_OR_RETURN(jobs::MatchOutput output, compiler_.match(inputs_[0].view(), task.effort));
    if (output.candidates.empty()) return Internal("the compiler matched nothing");
    protocol::Matched matched{.tuning_job = AddOutput(std::move(output.tuning_job))};
    AddPayloads(std::move(output.candidates), matched.candidates, matched.requirements);
    return Succeed(std::move(matched), output.timings);
  }

  absl::Status Run(const protocol::MeasureTask& task) {
    std::vector<jobs::CandidateBuild> builds;
    auto next_input = inputs_.begin() + 1;
    for (const protocol::BuiltCandidate& candidate : task.candidates) {
      builds.push_back({.rejection = candidate.rejection, .cause = candidate.cause});
      if (candidate.rejection.empty()) builds.back().built = next_input++->view();
    }
    WorkerServices supervisor(channel_, compiler_.version());
    HF_ASSIGN_OR_RETURN(jobs::MeasureOutput output, compiler_.measure(inputs_[0].view(), builds, supervisor));
    if (output.built.empty()) return Internal("the compiler measured nothing");
    result_.refusals = std::move(output.rejections);
    const protocol::BlobRef winner = AddOutput(std::move(output.built));
    return Succeed(protocol::Measured{.built = winner, .candidates = output.measured, .platform = output.platform},
                   output.timings);
  }

  void AddPayloads(std::vector<jobs::BuildInput> inputs, std::vector<protocol::BlobRef>& payloads,
                   std::vector<protocol::BuildRequirement>& requirements) {
    for (jobs::BuildInput& input : inputs) {
      for (const std::string& capability : input.capabilities) {
        requirements.push_back({.index = static_cast<uint32_t>(payloads.size()), .capability = capability});
      }
      payloads.push_back(AddOutput(std::move(input.payload)));
    }
  }

  protocol::BlobRef AddOutput(std::string bytes) {
    outputs_.push_back({protocol::Bytes(std::move(bytes))});
    return protocol::BlobRef::Of(outputs_.back().front().view());
  }

  template <typename Outcome>
  absl::Status Succeed(Outcome outcome, const std::vector<Timing>& timings) {
    result_.outcome = std::move(outcome);
    for (const Timing& timing : timings) result_.timings.push_back({timing.name, std::max(timing.seconds, 0.0)});
    return absl::OkStatus();
  }

  const Compiler& compiler_;
  Channel& channel_;
  std::span<const protocol::Bytes> inputs_;
  protocol::JobResult result_;
  std::vector<protocol::Chunks> outputs_;
};

}  // namespace

absl::Status ServeJobs(const Compiler& compiler) {
  struct stat descriptor{};
  if (fstat(kChannelDescriptor, &descriptor) != 0 || !S_ISSOCK(descriptor.st_mode)) {
    return Invalid("only a worker starts this command");
  }
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  prctl(PR_SET_NAME, "hlofarm-job");
  // If the machine runs out of memory first, the kernel should end this process and not its worker.
  Descriptor(open("/proc/self/oom_score_adj", O_WRONLY | O_CLOEXEC)).WriteAll("1000");
  // These keep one job's memory for the next, which would otherwise fault it in again.
  mallopt(M_TRIM_THRESHOLD, 64 << 20);
  mallopt(M_MMAP_THRESHOLD, 4 << 20);
  mallopt(M_TOP_PAD, 1 << 20);
  fcntl(kChannelDescriptor, F_SETFD, FD_CLOEXEC);
  // The descriptor is never closed, so that the worker sees its end only once this process has an exit status.
  Channel channel(kChannelDescriptor);
  while (true) {
    const auto parts = channel.Receive();
    if (!parts.ok() || parts->empty()) return absl::OkStatus();
    HF_ASSIGN_OR_RETURN(const protocol::Job job, Decode<protocol::Job>(parts->front().view()));
    HF_CHECK(parts->size() == 1 + job.Inputs().size());
    HF_RETURN_IF_ERROR(JobRun(compiler, channel, std::span(*parts).subspan(1)).RunAndAnswer(job));
  }
}

}  // namespace hlofarm::worker
