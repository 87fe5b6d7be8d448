#include "worker/slot.h"

#include "absl/container/flat_hash_set.h"

namespace hlofarm::worker {
namespace {

// Classifies the error with which a candidate ended its job process.
options::Refusal::Kind RejectionFor(const absl::Status& error) {
  if (absl::IsDeadlineExceeded(error)) return options::Refusal::Kind::kRejectedHang;
  return absl::IsAborted(error) ? options::Refusal::Kind::kRejectedMemory : options::Refusal::Kind::kRejectedCrash;
}

}  // namespace

WorkerMetrics::WorkerMetrics(monitoring::Metrics& metrics) : registry(metrics) {
  for (int index = 0; index < protocol::kJobKinds; ++index) {
    const std::string kind(Name(static_cast<protocol::JobKind>(index)));
    const auto ran = [&](const char* outcome) {
      return metrics.AddCounter("worker_jobs_total", "Jobs run here.", {{"kind", kind}, {"outcome", outcome}});
    };
    jobs[index] = {ran("done"), ran("failed"),
                   metrics.AddHistogram("worker_job_seconds", "Time that a job took here.", {{"kind", kind}})};
  }
}

// Any error counts as a miss, since the job can still compile the kernel.
std::optional<protocol::Bytes> Slot::Find(const Digest& key) {
  if (std::optional<protocol::Bytes> kernel = context_.kernels.Find(key)) {
    context_.metrics.kernels_from_memory.Add();
    return kernel;
  }
  const auto found = session_.CallFor<protocol::Found>(protocol::FindKernel{key});
  if (!found.ok() || found->blobs.empty()) return std::nullopt;
  // Another worker's kernel is remembered by its digest and not by its key, so that a purge of the store takes effect.
  const Digest& digest = found->blobs.front().digest;
  std::optional<protocol::Bytes> kernel = context_.kernels.Find(digest);
  if (!kernel) {
    const auto contents = session_.Download(found->blobs);
    if (!contents.ok()) return std::nullopt;
    kernel = protocol::Bytes(protocol::Join(contents->front()));
    context_.kernels.Insert(digest, *kernel);
  }
  context_.metrics.kernels_from_store.Add();
  return kernel;
}

void Slot::Insert(const Digest& key, const protocol::Bytes& kernel) {
  context_.metrics.kernels_compiled.Add();
  context_.kernels.Insert(key, kernel);
  outputs_.push_back({protocol::BlobRef::Of(kernel.view()), kernel});
  report_.kernels.push_back({key, outputs_.back().ref});
}

void Slot::SetAttempt(std::optional<uint64_t> attempt) {
  const MutexLock lock(mutex_);
  lease_ = attempt ? std::optional(protocol::Lease{session_.peer(), *attempt}) : std::nullopt;
  if (!attempt) revoked_.Clear();
  context_.metrics.busy_slots.Add(attempt ? 1 : -1);
}

absl::Status Slot::EnsureProcess() {
  // Libraries leak, such as CUDA 13.0's assembler with each kernel for sm_120, so processes are replaced.
  constexpr int kMaxJobsPerProcess = 2000;
  if (process_ != nullptr && process_->jobs() < kMaxJobsPerProcess) return absl::OkStatus();
  process_.reset();
  HF_ASSIGN_OR_RETURN(process_, JobProcess::Start(context_.options.program, {&context_.stop, &revoked_}));
  context_.metrics.processes_started.Add();
  return absl::OkStatus();
}

absl::Status Slot::Run() {
  // The process is started before the first job needs it. If that fails, the job tries again and reports the error.
  EnsureProcess().IgnoreError();
  absl::Status status;
  while (status.ok()) status = RunNextAttempt();
  session_.SayGoodbye();
  process_.reset();
  return status;
}

absl::Status Slot::RunNextAttempt() {
  if (context_.drain.raised()) return absl::CancelledError();
  session_.set_stop(context_.drain);
  session_.set_patience(std::nullopt);
  const WorkerOptions& own = context_.options;
  const protocol::AskForWork request{
      .hardware = hardware_, .worker = context_.id, .name = own.name, .capabilities = own.capabilities};
  HF_ASSIGN_OR_RETURN(const protocol::Assignment assignment, session_.CallFor<protocol::Assignment>(request));
  session_.set_stop(context_.stop);
  session_.set_patience(context_.options.transfer_timeout);
  SetAttempt(assignment.attempt);
  absl::Status status = RunAndReport(assignment);
  SetAttempt(std::nullopt);
  if (absl::IsUnavailable(status)) context_.metrics.abandoned_transfers.Add();
  if (context_.stop.raised()) return absl::CancelledError();
  // The slot goes on after any other error, since asking for work again gives the jobs back.
  return absl::IsPermissionDenied(status) ? status : absl::OkStatus();
}

absl::Status Slot::RunAndReport(const protocol::Assignment& assignment) {
  report_ = {.attempt = assignment.attempt};
  absl::Status status = RunJobs(assignment);
  if (status.ok()) status = session_.Upload(outputs_);
  for (size_t i = 0; i < since_job_ends_.size(); ++i)
    report_.results[i].seconds_since_end = since_job_ends_[i].Seconds();
  since_job_ends_.clear();
  outputs_.clear();
  if (absl::IsCancelled(status) || absl::IsUnavailable(status)) return status;
  if (!status.ok()) {
    protocol::Failure failure = protocol::ToFailure(status);
    if (failure.cause != protocol::Failure::Cause::kLostData && failure.cause != protocol::Failure::Cause::kStore) {
      failure.cause = protocol::Failure::Cause::kWorker;
    }
    report_ = {.attempt = assignment.attempt};
    for (const protocol::Job& job : assignment.jobs) report_.results.push_back({job.key, failure});
  }
  HF_ASSIGN_OR_RETURN(const protocol::Receipt receipt, session_.CallFor<protocol::Receipt>(report_));
  context_.metrics.acknowledged.Add(std::ssize(receipt.accepted));
  return absl::OkStatus();
}

absl::StatusOr<std::vector<protocol::Chunks>> Slot::FetchInputs(const std::vector<protocol::Job>& jobs) {
  std::vector<protocol::Chunks> contents;
  std::vector<protocol::BlobRef> missing;
  std::vector<size_t> missing_indices;
  for (const protocol::Job& job : jobs) {
    for (const protocol::BlobRef& input : job.Inputs()) {
      const std::optional<protocol::Bytes> cached = context_.cache.Find(input);
      contents.push_back(cached ? protocol::Chunks{*cached} : protocol::Chunks{});
      if (cached) continue;
      missing.push_back(input);
      missing_indices.push_back(contents.size() - 1);
    }
  }
  HF_ASSIGN_OR_RETURN(std::vector<protocol::Chunks> fetched, session_.Download(missing));
  for (size_t i = 0; i < missing.size(); ++i) {
    context_.cache.Insert(missing[i], fetched[i]);
    contents[missing_indices[i]] = std::move(fetched[i]);
  }
  return contents;
}

void Slot::RecordJob(const protocol::Job& job, const protocol::JobResult& result, const std::string& batch) const {
  const auto* failure = std::get_if<protocol::Failure>(&result.outcome);
  const WorkerMetrics::OfKind& metrics = context_.metrics.jobs[static_cast<int>(job.kind())];
  (failure != nullptr ? metrics.failed : metrics.done).Add();
  metrics.seconds.Observe(result.seconds);
  const monitoring::LogLevel level = failure != nullptr ? monitoring::LogLevel::kWarning : monitoring::LogLevel::kDebug;
  if (!context_.options.log.Takes(level)) return;
  context_.options.log.Write(level, failure != nullptr ? "a job failed" : "a job is done",
                             {{"batch", batch},
                              {"job", job.key.Hex()},
                              {"kind", Cat(Name(job.kind()))},
                              {"seconds", Cat(result.seconds)},
                              {"error", failure != nullptr ? failure->message : ""}});
}

absl::Status Slot::RunJobs(const protocol::Assignment& assignment) {
  HF_ASSIGN_OR_RETURN(std::vector<protocol::Chunks> contents, FetchInputs(assignment.jobs));
  auto next_input = std::make_move_iterator(contents.begin());
  for (const protocol::Job& job : assignment.jobs) {
    const auto first_input = std::exchange(next_input, next_input + std::ssize(job.Inputs()));
    absl::StatusOr<FinishedJob> finished = RunJob(job, {first_input, next_input});
    if (absl::IsCancelled(finished.status())) return finished.status();
    if (!finished.ok()) finished = FinishedJob{{job.key, protocol::ToFailure(finished.status())}};
    const Stopwatch since_end;
    RecordJob(job, finished->result, assignment.batch);
    HF_RETURN_IF_ERROR(DropStoredConstants(*finished));
    std::ranges::move(finished->outputs, std::back_inserter(outputs_));
    report_.results.push_back(std::move(finished->result));
    since_job_ends_.push_back(since_end);
  }
  return absl::OkStatus();
}

absl::StatusOr<FinishedJob> Slot::RunJob(const protocol::Job& job, std::vector<protocol::Chunks> inputs) {
  const auto* measure = std::get_if<protocol::MeasureTask>(&job.task);
  const auto turn = context_.gate.AwaitTurn(/*is_exclusive=*/measure != nullptr && !measure->target.is_gpu());
  if (measure != nullptr) return Measure(job, std::move(inputs));
  HF_RETURN_IF_ERROR(EnsureProcess());
  absl::StatusOr<FinishedJob> finished = process_->Run(job, std::move(inputs), *this, context_.options.limits);
  if (!finished.ok()) process_.reset();
  return finished;
}

// Whenever a candidate takes the process down, this rejects it and measures the others in a new process.
absl::StatusOr<FinishedJob> Slot::Measure(protocol::Job job, std::vector<protocol::Chunks> inputs) {
  const Stopwatch stopwatch;
  std::vector<protocol::BuiltCandidate>& candidates = std::get<protocol::MeasureTask>(job.task).candidates;
  const auto is_built = [](const protocol::BuiltCandidate& candidate) { return candidate.rejection.empty(); };
  while (true) {
    HF_RETURN_IF_ERROR(EnsureProcess());
    absl::StatusOr<FinishedJob> finished = process_->Run(job, inputs, *this, context_.options.limits);
    if (finished.ok()) {
      finished->result.seconds = stopwatch.Seconds();
      return finished;
    }
    const size_t culprit = std::exchange(process_, nullptr)->running_candidate().value_or(-1);
    if (absl::IsCancelled(finished.status()) || culprit >= candidates.size() || !is_built(candidates[culprit])) {
      return finished;
    }
    inputs.erase(inputs.begin() + 1 + std::count_if(candidates.begin(), candidates.begin() + culprit, is_built));
    candidates[culprit].rejection = std::string(finished.status().message());
    candidates[culprit].cause = RejectionFor(finished.status());
  }
}

// Removes the constants that the store already has from a plan's outputs, so that shared weights are uploaded once.
absl::Status Slot::DropStoredConstants(FinishedJob& finished) {
  const auto* planned = std::get_if<protocol::Planned>(&finished.result.outcome);
  if (planned == nullptr || planned->constants.empty()) return absl::OkStatus();
  HF_ASSIGN_OR_RETURN(const auto found, session_.CallFor<protocol::Found>(protocol::FindBlobs{planned->constants}));
  absl::flat_hash_set<Digest> stored;
  for (const protocol::BlobRef& blob : found.blobs) stored.insert(blob.digest);
  std::vector<protocol::Blob>& outputs = finished.outputs;
  const auto is_stored = [&](const protocol::Blob& blob) { return stored.contains(blob.ref.digest); };
  outputs.erase(std::remove_if(outputs.end() - std::ssize(planned->constants), outputs.end(), is_stored),
                outputs.end());
  return absl::OkStatus();
}

}  // namespace hlofarm::worker
