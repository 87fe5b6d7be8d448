#include "worker/job_process.h"

#include <cmath>
#include <csignal>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "base/host.h"

namespace hlofarm::worker {
namespace {

// This keeps a candidate's time limit within the clock's range.
constexpr double kMaxCandidateSeconds = 1e6;
constexpr std::chrono::milliseconds kMemoryCheckPeriod{50};

absl::Status Garbled() { return Internal("the compiler's process sent a garbled message"); }

}  // namespace

absl::StatusOr<std::unique_ptr<JobProcess>> JobProcess::Start(const std::string& program,
                                                              const Interrupts& interrupts) {
  auto process = Subprocess::Start("a job process", {.program = program,
                                                     .arguments = {program_invocation_name, kJobProcessCommand},
                                                     .socket_descriptors = {kChannelDescriptor},
                                                     .has_own_process_group = true});
  if (!process.ok()) return absl::AbortedError(process.status().message());
  return std::unique_ptr<JobProcess>(new JobProcess(*std::move(process), interrupts));
}

// Memory is watched from outside, since a limit on the address space would stop CUDA from starting.
absl::Status JobProcess::Wait(short events) {
  pollfd items[] = {
      {interrupts_[0]->descriptor(), POLLIN}, {interrupts_[1]->descriptor(), POLLIN}, {process_->socket(), events}};
  while (true) {
    const auto now = Clock::now();
    if (now >= next_memory_check_) {
      next_memory_check_ = now + kMemoryCheckPeriod;
      const int64_t limit = memory_limit_bytes_ > 0 ? memory_limit_bytes_ : UsableMemoryBytes() / 5 * 4;
      if (ResidentBytes(process_->id()) > limit) {
        return absl::AbortedError(Cat("it passed the memory limit of ", limit >> 20, " MiB; see --job-memory"));
      }
    }
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(std::min(deadline_, next_memory_check_) - now);
    if (poll(items, std::size(items), std::max<int64_t>(left.count(), 0)) != 0) break;
    if (Clock::now() >= deadline_) return absl::DeadlineExceededError("");
  }
  return items[0].revents != 0 || items[1].revents != 0 ? absl::CancelledError("interrupted") : absl::OkStatus();
}

absl::StatusOr<FinishedJob> JobProcess::Exchange(const protocol::Job& job, std::vector<protocol::Chunks> inputs,
                                                 KernelSource& kernels) {
  inputs.insert(inputs.begin(), {protocol::Bytes(Encode(job))});
  HF_RETURN_IF_ERROR(channel_.Send(std::exchange(inputs, {})));
  while (true) {
    HF_ASSIGN_OR_RETURN(const std::vector<protocol::Bytes> parts, channel_.Receive());
    if (parts.empty()) return Garbled();
    auto event = Decode<JobEvent>(parts[0].view());
    if (!event.ok()) return Garbled();
    if (const auto* wanted = std::get_if<KernelWanted>(&*event)) {
      const std::optional<protocol::Bytes> kernel = kernels.Find(wanted->key);
      HF_RETURN_IF_ERROR(kernel ? channel_.Send({protocol::Chunks{*kernel}}) : channel_.Send({}));
    } else if (const auto* made = std::get_if<KernelMade>(&*event)) {
      if (parts.size() != 2) return Garbled();
      kernels.Insert(made->key, parts[1]);
    } else if (const auto* running = std::get_if<CandidateRunning>(&*event)) {
      running_candidate_ = running->candidate;
      const std::chrono::milliseconds allowed(std::llround(std::min(running->max_seconds, kMaxCandidateSeconds) * 1e3));
      deadline_ = running_candidate_ ? std::min(job_deadline_, Clock::now() + allowed) : job_deadline_;
    } else {
      FinishedJob finished{.result = std::get<protocol::JobResult>(*std::move(event))};
      // A fault on a GPU comes back as an error, and leaves the process unable to use the device.
      const auto* failure = std::get_if<protocol::Failure>(&finished.result.outcome);
      if (failure != nullptr && running_candidate_) return Internal("it failed: ", failure->message);
      const std::vector<protocol::BlobRef> refs = finished.result.Outputs();
      if (parts.size() != 1 + refs.size()) return Garbled();
      for (size_t i = 0; i < refs.size(); ++i) finished.outputs.push_back({refs[i], parts[1 + i]});
      return finished;
    }
  }
}

absl::Status JobProcess::ExplainExit(const protocol::Job& job) {
  const auto [signal, how] = process_->Kill();
  if (signal == SIGKILL || signal == SIGTERM || signal == SIGINT) {
    return absl::AbortedError("its process was killed, perhaps for want of memory");
  }
  // A candidate's output is left out, since it would make the report differ from run to run.
  if (running_candidate_) return Internal("it crashed (", how, ")");
  const std::string output = absl::StrReplaceAll(absl::StripAsciiWhitespace(process_->TakeOutput()), {{"\n", "; "}});
  return Internal("the compiler crashed in a ", Name(job.kind()), " job (", how, ")", output.empty() ? "" : ": ",
                  output);
}

absl::StatusOr<FinishedJob> JobProcess::Run(const protocol::Job& job, std::vector<protocol::Chunks> inputs,
                                            KernelSource& kernels, const JobLimits& limits) {
  deadline_ = job_deadline_ = Clock::now() + limits.time;
  next_memory_check_ = Clock::now() + kMemoryCheckPeriod;
  ++jobs_;
  memory_limit_bytes_ = limits.memory_bytes;
  running_candidate_.reset();
  absl::StatusOr<FinishedJob> finished = Exchange(job, std::move(inputs), kernels);
  if (absl::IsUnavailable(finished.status())) return ExplainExit(job);
  if (absl::IsDeadlineExceeded(finished.status())) {
    if (deadline_ < job_deadline_) return absl::DeadlineExceededError("it hung, and was stopped");
    running_candidate_.reset();
    return Internal("a ", Name(job.kind()), " job ran past its limit of ", limits.time.count(),
                    " s; see --job-timeout");
  }
  std::fputs(process_->TakeOutput().c_str(), stderr);
  return finished;
}

}  // namespace hlofarm::worker
