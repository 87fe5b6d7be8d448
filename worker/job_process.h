#pragma once

#include <array>
#include <chrono>
#include <memory>
#include <optional>
#include <vector>

#include "base/subprocess.h"
#include "protocol/session.h"
#include "worker/channel.h"
#include "worker/options.h"

namespace hlofarm::worker {

// The hidden command with which the program becomes a job process.
inline constexpr char kJobProcessCommand[] = "job-process";

struct Compiler;
// The main loop of a job process. It runs the jobs that arrive on its channel until the worker closes that.
absl::Status ServeJobs(const Compiler& compiler);

// The worker's side of a job process's kernel cache.
class KernelSource {
 public:
  virtual ~KernelSource() = default;
  virtual std::optional<protocol::Bytes> Find(const Digest& key) = 0;
  virtual void Insert(const Digest& key, const protocol::Bytes& kernel) = 0;
};

// A job's result, with the contents of the blobs that it made.
struct FinishedJob {
  protocol::JobResult result;
  std::vector<protocol::Blob> outputs;
};

// A child process that runs one job after another, so that a crash in the compiler does not take the worker down. It
// dies with this object, or with the thread that started it. Not thread-safe.
class JobProcess {
 public:
  // Raising either alarm interrupts a job. They must outlive the process.
  using Interrupts = std::array<const Alarm*, 2>;
  static absl::StatusOr<std::unique_ptr<JobProcess>> Start(const std::string& program, const Interrupts& interrupts);

  // After an error the process cannot be used again. The error is Cancelled for an interruption. It is Aborted if
  // something else killed the process or if it used too much memory, since another worker may then succeed. Any other
  // error says how the compiler crashed, or that it ran out of time.
  absl::StatusOr<FinishedJob> Run(const protocol::Job& job, std::vector<protocol::Chunks> inputs, KernelSource& kernels,
                                  const JobLimits& limits);
  // After an error, returns the candidate that was running, if any. The error then says what that candidate did.
  std::optional<int> running_candidate() const { return running_candidate_; }
  // Returns how many jobs it has been given.
  int jobs() const { return jobs_; }

 private:
  using Clock = std::chrono::steady_clock;

  JobProcess(std::unique_ptr<Subprocess> process, const Interrupts& interrupts)
      : process_(std::move(process)), interrupts_(interrupts) {}
  absl::Status Wait(short events);
  absl::StatusOr<FinishedJob> Exchange(const protocol::Job& job, std::vector<protocol::Chunks> inputs,
                                       KernelSource& kernels);
  absl::Status ExplainExit(const protocol::Job& job);

  const std::unique_ptr<Subprocess> process_;
  Channel channel_{process_->socket(), [this](short events) { return Wait(events); }};
  Interrupts interrupts_;
  Clock::time_point job_deadline_;
  Clock::time_point deadline_;  // The job's deadline, or the running candidate's if that is earlier.
  Clock::time_point next_memory_check_;
  int64_t memory_limit_bytes_ = 0;
  int jobs_ = 0;
  std::optional<int> running_candidate_;
};

}  // namespace hlofarm::worker
