#include "coordinator/jobs/job_table.h"

#include <algorithm>

#include "coordinator/store/records.h"

namespace hlofarm::coordinator {
namespace {

void AddTime(std::vector<protocol::TimeSpent>& total, std::string_view name, double seconds) {
  auto entry = std::ranges::find(total, name, &protocol::TimeSpent::name);
  if (entry == total.end()) entry = total.insert(entry, {std::string(name)});
  entry->seconds += seconds;
}

// An embedded farm stores only what another model may need. A durable one stores all, to resume after a restart.
std::optional<protocol::Record> RecordOf(const protocol::JobResult& result, bool is_durable) {
  if (const auto* built = std::get_if<protocol::Built>(&result.outcome)) return built->built;
  if (const auto* measured = std::get_if<protocol::Measured>(&result.outcome)) return measured->built;
  if (!is_durable) return std::nullopt;
  if (const auto* planned = std::get_if<protocol::Planned>(&result.outcome)) return *planned;
  if (const auto* matched = std::get_if<protocol::Matched>(&result.outcome)) return *matched;
  if (const auto* linked = std::get_if<protocol::Linked>(&result.outcome)) return *linked;
  return std::nullopt;
}

std::optional<protocol::JobResult> ResultOf(const protocol::Job& job, const protocol::Record& record) {
  const auto as = [&](const auto* outcome) {
    return outcome == nullptr ? std::nullopt : std::optional(protocol::JobResult{job.key, *outcome});
  };
  if (job.kind() == protocol::JobKind::kPlan) return as(std::get_if<protocol::Planned>(&record));
  if (job.kind() == protocol::JobKind::kMatch) return as(std::get_if<protocol::Matched>(&record));
  if (job.kind() == protocol::JobKind::kLink) return as(std::get_if<protocol::Linked>(&record));
  const auto* winner = std::get_if<protocol::BlobRef>(&record);
  if (winner == nullptr || job.kind() != protocol::JobKind::kMeasure) return std::nullopt;
  return protocol::JobResult{job.key, protocol::Measured{*winner}};
}

bool MayUseStoredResult(const protocol::Job& job, const ServerContext& context) {
  // The result under the job's own key may be from another platform.
  if (const auto* measure = std::get_if<protocol::MeasureTask>(&job.task))
    return context.PlatformsFor(measure->target).empty();
  if (const auto* plan = std::get_if<protocol::CompileRequest>(&job.task)) return !plan->diagnostics.verify_each_pass;
  return job.kind() != protocol::JobKind::kBuild;
}

}  // namespace

void JobTable::AddToEvent(const Pending& pending, const std::vector<Share>& shares, Scheduler::JobsSubmitted& event) {
  if (!pending.is_scheduled) return;
  const protocol::Job& job = pending.job;
  const int64_t cost = std::min<int64_t>(job.Inputs().front().size, INT32_MAX);
  Requirements needs;
  if (const auto* measure = std::get_if<protocol::MeasureTask>(&job.task)) needs.target = measure->target;
  if (const auto* build = std::get_if<protocol::BuildTask>(&job.task)) needs.capabilities = build->capabilities;
  for (const Share& share : shares) event.jobs.push_back({job.key, job.kind(), cost, pending.rank, needs, share});
}

void JobTable::AddShare(Owner owner, const Share& share) {
  OwnerState& state = owners_[owner];
  if (std::ranges::count(state.shares, share) > 0) return;
  state.shares.push_back(share);
  Scheduler::JobsSubmitted event;
  for (const Digest& key : state.awaited) {
    if (const auto entry = jobs_.find(key); entry != jobs_.end()) AddToEvent(entry->second, {share}, event);
  }
  if (!event.jobs.empty()) context_.events.emplace_back(std::move(event));
}

std::vector<bool> JobTable::Await(Owner owner, std::vector<Submission> submissions) {
  OwnerState& state = owners_.at(owner);
  Scheduler::JobsSubmitted event;
  std::vector<bool> are_new;
  for (auto& [job, then, rank] : submissions) {
    state.awaited.insert(job.key);
    const auto [entry, is_new] = jobs_.try_emplace(job.key);
    Pending& pending = entry->second;
    if (is_new) {
      pending = {.rank = rank,
                 .serial = next_serial_++,
                 .is_scheduled = !context_.options.is_durable || !MayUseStoredResult(job, context_),
                 .inputs = context_.blobs.FindAll(job.Inputs())};
      pending.job = std::move(job);
      if (!pending.is_scheduled) LookUpResult(pending);
    }
    pending.waiters.emplace_back(owner, std::move(then));
    are_new.push_back(is_new);
    AddToEvent(pending, state.shares, event);
  }
  if (!event.jobs.empty()) context_.events.emplace_back(std::move(event));
  return are_new;
}

void JobTable::LookUpResult(const Pending& pending) {
  const Digest key = pending.job.key;
  const auto then = [this, key, serial = pending.serial](const auto& record) {
    const auto entry = jobs_.find(key);
    if (entry == jobs_.end() || entry->second.serial != serial) return;
    if (!record.ok()) return Fail(key, protocol::ToFailure(record.status()));
    const auto result = *record ? ResultOf(entry->second.job, **record) : std::nullopt;
    if (result) return Settle(*result, /*was_run=*/false);
    entry->second.is_scheduled = true;
    Scheduler::JobsSubmitted event;
    for (const auto& waiter : entry->second.waiters) AddToEvent(entry->second, owners_.at(waiter.first).shares, event);
    context_.events.emplace_back(std::move(event));
  };
  context_.store.Post([key](storage::Store& store) { return FindRecord(store, key); }, then);
}

void JobTable::Abandon(Owner owner) {
  const auto state = owners_.extract(owner);
  if (state.empty()) return;
  for (const Digest& key : state.mapped().awaited) {
    const auto entry = jobs_.find(key);
    if (entry == jobs_.end()) continue;  // It is being settled.
    std::erase_if(entry->second.waiters, [&](const auto& waiter) { return waiter.first == owner; });
    if (!entry->second.waiters.empty()) continue;
    jobs_.erase(entry);
    context_.events.emplace_back(Scheduler::JobAbandoned{key});
  }
}

std::string JobTable::BatchOf(const Digest& key) const {
  for (const auto& [owner, then] : jobs_.at(key).waiters) {
    for (const Share& share : owners_.at(owner).shares) {
      const auto batch = context_.batch_by_flow.find(share.flow);
      if (batch != context_.batch_by_flow.end()) return batch->second;
    }
  }
  return "";
}

void JobTable::Settle(const protocol::JobResult& result, bool was_run) {
  const auto entry = jobs_.extract(result.key);
  if (entry.empty()) return;
  // While its result was being stored, the job may have been abandoned and submitted again.
  if (entry.mapped().is_scheduled) context_.events.emplace_back(Scheduler::JobAbandoned{result.key});
  for (const auto& [owner, then] : entry.mapped().waiters) {
    const auto state = owners_.find(owner);
    if (state == owners_.end()) continue;
    state->second.awaited.erase(result.key);
    then(result, /*credited=*/std::exchange(was_run, false));
  }
}

void JobTable::Finish(std::vector<protocol::JobResult> results, const std::vector<protocol::NewKernel>& kernels,
                      const std::string& origin, std::function<void(const absl::Status&)> on_stored) {
  for (const protocol::JobResult& result : results) jobs_.at(result.key).is_scheduled = false;
  RecordWriteBatch write(origin);
  std::vector<protocol::JobResult> kept;
  for (protocol::JobResult& result : results) {
    if (std::optional<protocol::Record> record = RecordOf(result, context_.options.is_durable)) {
      const auto* measured = std::get_if<protocol::Measured>(&result.outcome);
      if (measured != nullptr && !measured->platform.empty())
        write.Add(PlatformKey(result.key, measured->platform), *record, context_.blobs);
      write.Add(result.key, *std::move(record), context_.blobs);
      kept.push_back(std::move(result));
    } else {
      Settle(result, /*was_run=*/true);
    }
  }
  if (kept.empty()) return on_stored(absl::OkStatus());
  for (const protocol::NewKernel& kernel : kernels) write.Add(kernel.key, kernel.blob, context_.blobs);
  context_.store.Post(std::move(write),
                      [this, kept = std::move(kept), on_stored = std::move(on_stored)](const absl::Status& written) {
                        context_.RecordWrite(written);
                        on_stored(written);
                        for (const protocol::JobResult& result : kept) {
                          if (written.ok()) {
                            Settle(result, /*was_run=*/true);
                          } else {
                            Fail(result.key, protocol::ToFailure(written));
                          }
                        }
                      });
}

void AddWork(protocol::Compiled& summary, protocol::JobKind kind, const protocol::JobResult& result) {
  AddTime(summary.timings, Name(kind), result.seconds);
  for (const protocol::TimeSpent& part : result.timings)
    AddTime(summary.timings, Cat(Name(kind), "/", part.name), part.seconds);
  if (const auto* built = std::get_if<protocol::Built>(&result.outcome))
    summary.kernels_compiled += built->kernels_compiled;
  if (const auto* measured = std::get_if<protocol::Measured>(&result.outcome)) summary.measured += measured->candidates;
}

void AddWork(protocol::Compiled& summary, const protocol::Compiled& work) {
  for (const protocol::TimeSpent& part : work.timings) AddTime(summary.timings, part.name, part.seconds);
  summary.kernels_compiled += work.kernels_compiled;
  summary.measured += work.measured;
  summary.gpu_seconds += work.gpu_seconds;
}

protocol::JobSpan SpanOf(protocol::JobKind kind, const protocol::JobResult& result) {
  const auto* built = std::get_if<protocol::Built>(&result.outcome);
  return {Cat(Name(kind)), 0, built != nullptr ? built->backend : "", result.placement, result.seconds, result.timings};
}

}  // namespace hlofarm::coordinator
