#include "worker/job_process.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <cmath>
#include <csignal>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "base/memory.h"

namespace hlofarm {
namespace {

constexpr off_t kMaxOutputBytes = 2000;
constexpr double kMaxStageSeconds = 1e6;
constexpr std::chrono::milliseconds kWeighingPeriod{50};

// Returns an errno value. The child gets a process group of its own: Ctrl-C at a terminal then reaches only the
// worker, and whatever the compiler starts is killed with it.
int Spawn(const Descriptor& channel, const Descriptor& output, pid_t& id) {
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_adddup2(&files, output.number(), STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&files, output.number(), STDERR_FILENO);
  posix_spawn_file_actions_adddup2(&files, channel.number(), kChannelDescriptor);
  posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t none;
  sigemptyset(&none);
  posix_spawnattr_setsigmask(&attributes, &none);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETPGROUP);
  const char* arguments[] = {program_invocation_name, kJobProcessCommand, nullptr};
  const int error = posix_spawn(&id, "/proc/self/exe", &files, &attributes, const_cast<char**>(arguments), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  return error;
}

absl::Status Garbled() { return Internal("the compiler's process sent a garbled message"); }

}  // namespace

absl::StatusOr<std::unique_ptr<JobProcess>> JobProcess::Start(const std::array<const Alarm*, 2>& interrupts) {
  const auto failure = [] { return absl::AbortedError(Cannot("start a job process").message()); };
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) return failure();
  Descriptor ours(ends[0]);
  const Descriptor theirs(ends[1]);
  const int buffer_bytes = kChunkBytes;
  for (const int end : ends) setsockopt(end, SOL_SOCKET, SO_SNDBUF, &buffer_bytes, sizeof(buffer_bytes));
  Descriptor output(memfd_create("job-output", MFD_CLOEXEC));
  if (!output.valid() || fcntl(output.number(), F_SETFL, O_APPEND) != 0) return failure();
  pid_t id = 0;
  errno = Spawn(theirs, output, id);
  if (errno != 0) return failure();
  return std::unique_ptr<JobProcess>(new JobProcess(id, std::move(ours), std::move(output), interrupts));
}

JobProcess::JobProcess(pid_t id, Descriptor socket, Descriptor output, const std::array<const Alarm*, 2>& interrupts)
    : id_(id),
      channel_(std::move(socket), [this](int ready, short events) { return Wait(ready, events); }),
      output_(std::move(output)),
      interrupts_(interrupts) {}

JobProcess::~JobProcess() {
  if (id_ != 0) KillAndReap();
}

// A process that is already dying keeps its own status.
int JobProcess::KillAndReap() {
  kill(-id_, SIGKILL);
  int status = 0;
  while (waitpid(id_, &status, 0) < 0 && errno == EINTR) continue;
  id_ = 0;
  return status;
}

// Memory is watched from outside, since a limit on the address space would stop CUDA from starting.
absl::Status JobProcess::Wait(int socket, short events) {
  pollfd items[] = {{interrupts_[0]->descriptor(), POLLIN}, {interrupts_[1]->descriptor(), POLLIN}, {socket, events}};
  while (true) {
    const auto now = std::chrono::steady_clock::now();
    if (now >= next_weighing_) {
      next_weighing_ = now + kWeighingPeriod;
      const int64_t limit = memory_limit_bytes_ > 0 ? memory_limit_bytes_ : UsableMemoryBytes() / 5 * 4;
      if (ResidentBytes(id_) > limit) {
        return absl::AbortedError(Cat("it passed the memory limit of ", limit >> 20, " MiB; see --job-memory"));
      }
    }
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(std::min(deadline_, next_weighing_) - now);
    if (poll(items, 3, std::max<int64_t>(left.count(), 0)) != 0) break;
    if (std::chrono::steady_clock::now() >= deadline_) return absl::DeadlineExceededError("");
  }
  return items[0].revents != 0 || items[1].revents != 0 ? absl::CancelledError("interrupted") : absl::OkStatus();
}

absl::StatusOr<FinishedJob> JobProcess::Converse(const Job& job, std::vector<Chunks> inputs, KernelSource& kernels) {
  inputs.insert(inputs.begin(), {Bytes(Encode(job))});
  HF_RETURN_IF_ERROR(channel_.Send(std::exchange(inputs, {})));
  while (true) {
    HF_ASSIGN_OR_RETURN(const std::vector<Bytes> parts, channel_.Receive());
    if (parts.empty()) return Garbled();
    auto event = Decode<JobEvent>(parts[0].view());
    if (!event.ok()) return Garbled();
    if (const auto* wanted = std::get_if<KernelWanted>(&*event)) {
      const std::optional<Bytes> kernel = kernels.Find(wanted->key);
      HF_RETURN_IF_ERROR(channel_.Send(kernel ? std::vector<Chunks>{{*kernel}} : std::vector<Chunks>{}));
    } else if (const auto* made = std::get_if<KernelMade>(&*event)) {
      if (parts.size() != 2) return Garbled();
      kernels.Insert(made->key, parts[1]);
    } else if (const auto* on_stage = std::get_if<CandidateOnStage>(&*event)) {
      on_stage_ = *on_stage;
      const std::chrono::milliseconds allowed(std::llround(std::min(on_stage->most_seconds, kMaxStageSeconds) * 1e3));
      deadline_ = culprit() ? std::min(job_deadline_, std::chrono::steady_clock::now() + allowed) : job_deadline_;
    } else {
      FinishedJob finished{std::get<JobResult>(*std::move(event))};
      // A fault on a GPU comes back as an error, and leaves the process unable to use the device.
      if (const auto* failure = std::get_if<Failure>(&finished.result.outcome); failure != nullptr && culprit()) {
        return Internal("it failed: ", failure->message);
      }
      const std::vector<BlobRef> refs = finished.result.Outputs();
      if (parts.size() != 1 + refs.size()) return Garbled();
      for (size_t i = 0; i < refs.size(); ++i) finished.outputs.push_back({refs[i], parts[1 + i]});
      return finished;
    }
  }
}

// The end of what the process has printed since the last call.
std::string JobProcess::TakeOutput() {
  const off_t size = lseek(output_.number(), 0, SEEK_END);
  if (size <= 0) return "";
  std::string text(std::min(size, kMaxOutputBytes), '\0');
  text.resize(std::max<ssize_t>(pread(output_.number(), text.data(), text.size(), size - text.size()), 0));
  HF_CHECK(ftruncate(output_.number(), 0) == 0);
  return text;
}

absl::Status JobProcess::ExplainDeath(const Job& job) {
  const int status = KillAndReap();
  const int signal = WIFSIGNALED(status) ? WTERMSIG(status) : 0;
  if (signal == SIGKILL || signal == SIGTERM || signal == SIGINT) {
    return absl::AbortedError("its process was killed, perhaps for want of memory");
  }
  const std::string how = signal != 0 ? sigdescr_np(signal) : Cat("exit status ", WEXITSTATUS(status));
  // What a candidate printed would make the report differ from run to run.
  if (culprit()) return Internal("it crashed (", how, ")");
  const std::string output = absl::StrReplaceAll(absl::StripAsciiWhitespace(TakeOutput()), {{"\n", "; "}});
  return Internal("the compiler crashed in a ", Name(job.kind()), " job (", how, ")", output.empty() ? "" : ": ",
                  output);
}

absl::StatusOr<FinishedJob> JobProcess::Run(const Job& job, std::vector<Chunks> inputs, KernelSource& kernels,
                                            const JobLimits& limits) {
  deadline_ = job_deadline_ = std::chrono::steady_clock::now() + limits.time;
  next_weighing_ = std::chrono::steady_clock::now() + kWeighingPeriod;
  ++jobs_;
  memory_limit_bytes_ = limits.memory_bytes;
  on_stage_ = {};
  absl::StatusOr<FinishedJob> finished = Converse(job, std::move(inputs), kernels);
  if (absl::IsUnavailable(finished.status())) return ExplainDeath(job);
  if (absl::IsDeadlineExceeded(finished.status())) {
    if (deadline_ < job_deadline_) return absl::DeadlineExceededError("it hung, and was stopped");
    on_stage_ = {};
    return Internal("a ", Name(job.kind()), " job ran past its limit of ", limits.time.count(),
                    " s; see --job-timeout");
  }
  std::fputs(TakeOutput().c_str(), stderr);
  return finished;
}

}  // namespace hlofarm
