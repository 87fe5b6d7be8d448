#include "coordinator/jobs/job_board.h"

#include <algorithm>

#include "coordinator/store/records.h"

namespace hlofarm {
namespace {

void AddTime(std::vector<TimeSpent>& total, std::string_view name, double seconds) {
  auto entry = std::ranges::find(total, name, &TimeSpent::name);
  if (entry == total.end()) entry = total.insert(entry, {std::string(name)});
  entry->seconds += seconds;
}

// An embedded farm keeps only what another model may need. A lasting one keeps all, to go on after a restart.
std::optional<Record> RecordOf(const JobResult& result, bool is_lasting) {
  if (const auto* built = std::get_if<Built>(&result.outcome)) return built->built;
  if (const auto* measured = std::get_if<Measured>(&result.outcome)) return measured->built;
  if (!is_lasting) return std::nullopt;
  if (const auto* planned = std::get_if<Planned>(&result.outcome)) return *planned;
  if (const auto* matched = std::get_if<Matched>(&result.outcome)) return *matched;
  if (const auto* linked = std::get_if<Linked>(&result.outcome)) return *linked;
  return std::nullopt;
}

std::optional<JobResult> ResultOf(const Job& job, const Record& record) {
  const auto as = [&](const auto* outcome) {
    return outcome == nullptr ? std::nullopt : std::optional(JobResult{job.key, *outcome});
  };
  if (job.kind() == JobKind::kPlan) return as(std::get_if<Planned>(&record));
  if (const auto* winner = std::get_if<BlobRef>(&record); winner != nullptr && job.kind() == JobKind::kMeasure) {
    return JobResult{job.key, Measured{*winner}};
  }
  return job.kind() == JobKind::kMatch  ? as(std::get_if<Matched>(&record))
         : job.kind() == JobKind::kLink ? as(std::get_if<Linked>(&record))
                                        : std::nullopt;
}

bool IsRecalled(const Job& job, const Commons& commons) {
  // The result under the job's own key may be from another platform.
  if (const auto* measure = std::get_if<MeasureTask>(&job.task)) return commons.PlatformsFor(measure->target).empty();
  if (const auto* plan = std::get_if<CompileRequest>(&job.task)) return !plan->verify_each_pass;
  return job.kind() != JobKind::kBuild;
}

std::string NeedOf(const Job& job) {
  if (const auto* measure = std::get_if<MeasureTask>(&job.task)) return measure->target;
  const auto* build = std::get_if<BuildTask>(&job.task);
  return build != nullptr && build->needs_triton ? kNeedsTriton : "";
}

}  // namespace

void JobBoard::Offer(const Pending& pending, const std::vector<Share>& shares,
                     Scheduler::JobsSubmitted& submission) const {
  if (!pending.is_scheduled) return;
  const Job& job = pending.job;
  const int64_t cost = std::min<int64_t>(job.Inputs().front().size, INT32_MAX);
  for (const Share& share : shares) {
    submission.jobs.push_back({job.key, job.kind(), cost, pending.rank, NeedOf(job), share});
  }
}

void JobBoard::AddShare(Owner owner, const Share& share) {
  Account& account = accounts_[owner];
  if (std::ranges::count(account.shares, share) > 0) return;
  account.shares.push_back(share);
  Scheduler::JobsSubmitted submission;
  for (const Digest& key : account.awaited) {
    if (const auto entry = jobs_.find(key); entry != jobs_.end()) Offer(entry->second, {share}, submission);
  }
  if (!submission.jobs.empty()) commons_.events.emplace_back(std::move(submission));
}

std::vector<bool> JobBoard::Await(Owner owner, std::vector<Order> orders) {
  Account& account = accounts_.at(owner);
  Scheduler::JobsSubmitted submission;
  std::vector<bool> are_new;
  for (auto& [job, then, rank] : orders) {
    account.awaited.insert(job.key);
    const auto [entry, is_new] = jobs_.try_emplace(job.key);
    Pending& pending = entry->second;
    if (is_new) {
      pending = {.rank = rank,
                 .serial = next_serial_++,
                 .is_scheduled = !commons_.options.is_lasting || !IsRecalled(job, commons_),
                 .inputs = commons_.blobs.FindAll(job.Inputs())};
      pending.job = std::move(job);
      if (!pending.is_scheduled) Recall(pending);
    }
    pending.waiters.emplace_back(owner, std::move(then));
    are_new.push_back(is_new);
    Offer(pending, account.shares, submission);
  }
  if (!submission.jobs.empty()) commons_.events.emplace_back(std::move(submission));
  return are_new;
}

void JobBoard::Recall(const Pending& pending) {
  const Digest key = pending.job.key;
  const auto then = [this, key, serial = pending.serial](const absl::StatusOr<std::optional<Record>>& record) {
    const auto entry = jobs_.find(key);
    if (entry == jobs_.end() || entry->second.serial != serial) return;
    if (!record.ok()) return Fail(key, ToFailure(record.status()));
    if (const auto result = *record ? ResultOf(entry->second.job, **record) : std::nullopt) {
      return Settle(*result, /*was_run=*/false);
    }
    entry->second.is_scheduled = true;
    Scheduler::JobsSubmitted submission;
    for (const auto& waiter : entry->second.waiters)
      Offer(entry->second, accounts_.at(waiter.first).shares, submission);
    commons_.events.emplace_back(std::move(submission));
  };
  commons_.store.Post([key](Store& store) { return FindRecord(store, key); }, then);
}

void JobBoard::Abandon(Owner owner) {
  const auto account = accounts_.extract(owner);
  if (account.empty()) return;
  for (const Digest& key : account.mapped().awaited) {
    const auto entry = jobs_.find(key);
    if (entry == jobs_.end()) continue;  // It is being settled.
    std::erase_if(entry->second.waiters, [&](const auto& waiter) { return waiter.first == owner; });
    if (!entry->second.waiters.empty()) continue;
    jobs_.erase(entry);
    commons_.events.emplace_back(Scheduler::JobAbandoned{key});
  }
}

const Job* JobBoard::Find(const Digest& key) const {
  const auto entry = jobs_.find(key);
  return entry == jobs_.end() ? nullptr : &entry->second.job;
}

std::string JobBoard::BatchOf(const Digest& key) const {
  for (const auto& [owner, then] : jobs_.at(key).waiters) {
    for (const Share& share : accounts_.at(owner).shares) {
      const auto batch = commons_.batch_by_flow.find(share.flow);
      if (batch != commons_.batch_by_flow.end()) return batch->second;
    }
  }
  return "";
}

void JobBoard::Pin(Pins& pins) const {
  for (const auto& [key, pending] : jobs_) pins.Add(pending.job.Inputs());
}

void JobBoard::Settle(const JobResult& result, bool was_run) {
  const auto entry = jobs_.extract(result.key);
  if (entry.empty()) return;
  // While its result was being stored, the job may have been abandoned and submitted anew.
  if (entry.mapped().is_scheduled) commons_.events.emplace_back(Scheduler::JobAbandoned{result.key});
  for (const auto& [owner, then] : entry.mapped().waiters) {
    const auto account = accounts_.find(owner);
    if (account == accounts_.end()) continue;
    account->second.awaited.erase(result.key);
    then(result, /*credited=*/std::exchange(was_run, false));
  }
}

void JobBoard::Fail(const Digest& key, const Failure& failure) { Settle({key, failure}, /*was_run=*/false); }

void JobBoard::Finish(std::vector<JobResult> results, const std::vector<NewKernel>& kernels, const std::string& origin,
                      std::function<void(const absl::Status&)> on_stored) {
  for (const JobResult& result : results) jobs_.at(result.key).is_scheduled = false;
  Keeping keeping(origin);
  std::vector<JobResult> kept;
  for (JobResult& result : results) {
    if (std::optional<Record> record = RecordOf(result, commons_.options.is_lasting)) {
      const auto* measured = std::get_if<Measured>(&result.outcome);
      if (measured != nullptr && !measured->platform.empty())
        keeping.Add(PlatformKey(result.key, measured->platform), *record, commons_.blobs);
      keeping.Add(result.key, *std::move(record), commons_.blobs);
      kept.push_back(std::move(result));
    } else {
      Settle(result, /*was_run=*/true);
    }
  }
  if (kept.empty()) return on_stored(absl::OkStatus());
  for (const NewKernel& kernel : kernels) keeping.Add(kernel.key, kernel.blob, commons_.blobs);
  commons_.store.Post(std::move(keeping),
                      [this, kept = std::move(kept), on_stored = std::move(on_stored)](const absl::Status& written) {
                        commons_.NoteWrite(written);
                        on_stored(written);
                        for (const JobResult& result : kept) {
                          written.ok() ? Settle(result, /*was_run=*/true) : Fail(result.key, ToFailure(written));
                        }
                      });
}

void Credit(Compiled& summary, JobKind kind, const JobResult& result) {
  AddTime(summary.timings, Name(kind), result.seconds);
  for (const TimeSpent& part : result.timings) AddTime(summary.timings, Cat(Name(kind), "/", part.name), part.seconds);
  if (const auto* built = std::get_if<Built>(&result.outcome)) summary.kernels_compiled += built->kernels_compiled;
  if (const auto* measured = std::get_if<Measured>(&result.outcome)) summary.measured += measured->candidates;
}

void Credit(Compiled& summary, const Compiled& work) {
  for (const TimeSpent& part : work.timings) AddTime(summary.timings, part.name, part.seconds);
  summary.kernels_compiled += work.kernels_compiled;
  summary.measured += work.measured;
  summary.gpu_seconds += work.gpu_seconds;
}

JobSpan SpanOf(JobKind kind, const JobResult& result) {
  const auto* built = std::get_if<Built>(&result.outcome);
  return {Cat(Name(kind)), 0, built != nullptr ? built->backend : "", result.stint, result.seconds, result.timings};
}

}  // namespace hlofarm
