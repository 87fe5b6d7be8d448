#include "coordinator/jobs/compilations.h"

#include <algorithm>

#include "coordinator/store/records.h"

namespace hlofarm::coordinator {

void Compilations::Request(Requester requester, const protocol::CompileRequest& request) {
  const Digest request_key = KeyOf(request);
  if (Join(requester, request_key)) return;
  Forget(requester.id);
  const uint64_t lookup = lookup_by_requester_[requester.id] = next_lookup_++;
  const Digest artifact_key =
      ArtifactKey(context_.options.compiler, request, context_.PlatformsFor(request.options.target));
  const bool must_run_passes = request.diagnostics.verify_each_pass || !request.diagnostics.dump_folder.empty();
  context_.store.Post(
      [must_run_passes, artifact_key,
       model = request.model.digest](storage::Store& store) -> absl::StatusOr<RequestLookup> {
        RequestLookup found;
        if (!must_run_passes) {
          HF_ASSIGN_OR_RETURN(found.artifact, FindStored<protocol::StoredArtifact>(store, artifact_key));
        }
        HF_ASSIGN_OR_RETURN(found.has_model, store.HasBlob(model));
        return found;
      },
      [=, this, requester = std::move(requester),
       keep_model = context_.blobs.Find(request.model.digest)](const absl::StatusOr<RequestLookup>& found) {
        const auto wanted = lookup_by_requester_.find(requester.id);
        if (wanted == lookup_by_requester_.end() || wanted->second != lookup) return;
        lookup_by_requester_.erase(wanted);
        if (!found.ok()) return Conclude(requester, protocol::ToFailure(found.status()));
        if (found->artifact) {
          context_.metrics.artifact_cache.hit.Add();
          return Conclude(requester, protocol::Compiled{*found->artifact, /*cached=*/found->artifact->distinct});
        }
        if (Join(requester, request_key)) return;
        if (!found->has_model && context_.blobs.Find(request.model.digest) == nullptr)
          return requester.answer(protocol::SendModel{});
        Start(requester, request, request_key, artifact_key);
      });
}

bool Compilations::Join(const Requester& requester, const Digest& request_key) {
  const auto entry = id_by_request_.find(request_key);
  if (entry == id_by_request_.end()) return false;
  const Id id = entry->second;
  Compilation& compilation = compilations_.at(id);
  if (!compilation.requesters.contains(requester.id)) {
    (compilation.requesters.empty() ? context_.metrics.artifact_cache.miss : context_.metrics.artifact_cache.joined)
        .Add();
    Forget(requester.id);
    job_table_.AddShare(id, requester.share);
    for (const auto& [index, key] : compilation.tuning) tunings_.AddShare(key, requester.share);
  }
  compilation.requesters[requester.id] = requester;
  id_by_requester_[requester.id] = id;
  requester.answer(compilation.progress);
  return true;
}

void Compilations::Start(const Requester& requester, protocol::CompileRequest request, const Digest& request_key,
                         const Digest& artifact_key) {
  const Id id = job_table_.NewOwner();
  Compilation& compilation = compilations_[id] = {.request_key = request_key,
                                                  .artifact_key = artifact_key,
                                                  .target = request.options.target,
                                                  .effort = request.options.effort,
                                                  .progress = {protocol::Progress::Stage::kPlanning}};
  // The plan is the same with or without a timeline, and under any deadline.
  compilation.wants_timeline = std::exchange(request.wants_timeline, false);
  if (const Instant allowed(std::exchange(request.deadline_milliseconds, 0)); allowed > Instant::zero()) {
    compilation.deadline = context_.now + allowed;
    deadlines_.emplace(*compilation.deadline, id);
  }
  id_by_request_[request_key] = id;
  Join(requester, request_key);
  if (context_.options.on_work) context_.options.on_work();
  const Digest plan_key = KeyOf("plan", context_.options.compiler, request);
  job_table_.Await(id, {RequiredJob(id, {plan_key, std::move(request)}, [this, id](const protocol::JobResult& result) {
                     OnPlanned(id, std::get<protocol::Planned>(result.outcome));
                   })});
  if (context_.options.is_durable) return;
  // Opening for writing takes milliseconds, so it overlaps with the plan job. The first write reports any failure.
  context_.store.Post([](storage::Store& store) { return store.PrepareToWrite(); }, [](const absl::Status&) {});
}

void Compilations::Forget(uint64_t requester) {
  lookup_by_requester_.erase(requester);
  const auto entry = id_by_requester_.extract(requester);
  if (entry.empty()) return;
  std::map<uint64_t, Requester>& requesters = compilations_.at(entry.mapped()).requesters;
  requesters.erase(requester);
  if (requesters.empty()) End(entry.mapped(), protocol::Done{});
}

void Compilations::Pin(storage::PinnedBlobs& pins) const {
  tunings_.Pin(pins);
  for (const auto& [id, compilation] : compilations_) {
    pins.Add(protocol::BlobsOf(compilation.planned));
    pins.Add(protocol::BlobsOf(compilation.summary.artifact));
    for (const std::optional<protocol::BlobRef>& built : compilation.built) {
      if (built) pins.blobs.insert(built->digest);
    }
  }
}

void Compilations::Tick() {
  while (!deadlines_.empty() && deadlines_.begin()->first <= context_.now) {
    const Id id = deadlines_.extract(deadlines_.begin()).value().second;
    if (compilations_.at(id).tuning.empty()) continue;
    StopTuning(id);
    Advance(id);
  }
}

JobTable::Submission Compilations::RequiredJob(Id id, protocol::Job job,
                                               std::function<void(const protocol::JobResult&)> then,
                                               std::optional<size_t> index) {
  auto on_result = [this, id, kind = job.kind(), index, then = std::move(then)](const auto& result, bool credited) {
    if (const auto* failure = std::get_if<protocol::Failure>(&result.outcome)) return End(id, *failure);
    if (credited) {
      AddWork(compilations_.at(id).summary, kind, result);
      compilations_.at(id).AddToTimeline(SpanOf(kind, result), index);
    }
    then(result);
  };
  return {std::move(job), std::move(on_result)};
}

void Compilations::OnPlanned(Id id, const protocol::Planned& planned) {
  Compilation& compilation = compilations_.at(id);
  compilation.planned = planned;
  compilation.resident = context_.blobs.FindAll(protocol::JobResult{.outcome = planned}.Outputs());
  const std::vector<std::string> platforms = context_.PlatformsFor(compilation.target);
  std::vector<std::vector<Digest>> tuned_keys;
  std::vector<std::vector<Digest>> plain_keys;
  for (const protocol::BlobRef& payload : planned.distinct) {
    plain_keys.push_back({payload.digest});
    std::vector<Digest>& keys = tuned_keys.emplace_back();
    const auto add = [&](const Digest& key) {
      if (platforms.empty()) keys.push_back(key);
      for (const std::string& platform : platforms) keys.push_back(PlatformKey(key, platform));
    };
    if (compilation.effort != options::Effort::kOff) add(TunedKey(payload, options::Effort::kFull));
    if (compilation.effort == options::Effort::kFast) add(TunedKey(payload, options::Effort::kFast));
  }
  context_.store.Post(
      [tuned_keys, plain_keys](storage::Store& store) -> absl::StatusOr<StoredComputations> {
        HF_ASSIGN_OR_RETURN(auto tuned, FindFirstStored(store, tuned_keys));
        HF_ASSIGN_OR_RETURN(auto plain, FindFirstStored(store, plain_keys));
        return StoredComputations{std::move(tuned), std::move(plain)};
      },
      [this, id](const absl::StatusOr<StoredComputations>& stored) {
        if (!compilations_.contains(id)) return;
        if (!stored.ok()) return End(id, protocol::ToFailure(stored.status()));
        SubmitComputations(id, *stored);
      });
  if (context_.options.is_durable) return;
  // An embedded farm stores no plan, so it writes the large constants here, while the computations are built.
  RecordWriteBatch constants;
  for (const protocol::BlobRef& constant : planned.constants) constants.Add(constant, context_.blobs);
  context_.store.Post(std::move(constants), [this, id](const absl::Status& written) {
    if (!written.ok() && compilations_.contains(id)) End(id, protocol::ToFailure(written));
  });
}

void Compilations::SubmitComputations(Id id, const StoredComputations& stored) {
  Compilation& compilation = compilations_.at(id);
  const std::vector<protocol::BlobRef>& distinct = compilation.planned.distinct;
  compilation.built = stored.tuned;
  std::vector<size_t> untuned;
  for (const uint32_t index : compilation.planned.to_tune) {
    if (index < distinct.size() && !stored.tuned[index]) untuned.push_back(index);
  }
  if (!untuned.empty() && context_.options.check_hardware) {
    const absl::Status possible = context_.options.check_hardware(compilation.target);
    if (!possible.ok()) return End(id, protocol::ToFailure(possible));
  }
  if (!untuned.empty() && compilation.deadline && *compilation.deadline <= context_.now) {
    compilation.hit_deadline = true;
    untuned.clear();
  }
  std::set<size_t> awaited(untuned.begin(), untuned.end());
  std::set<size_t> needed_a_job;
  for (const size_t index : untuned) {
    if (Tune(id, index)) needed_a_job.insert(index);
  }

  std::vector<JobTable::Submission> submissions;
  std::vector<size_t> submitted;
  for (size_t i = 0; i < distinct.size(); ++i) {
    // Under a deadline every default is built too, so that the model can be linked at any moment.
    if (compilation.built[i] || (compilation.tuning.contains(i) && !compilation.deadline)) continue;
    compilation.built[i] = stored.plain[i];
    if (compilation.built[i]) continue;
    submitted.push_back(i);
    const protocol::BuildTask task = protocol::BuildTaskFor(distinct, compilation.planned.requirements, i);
    const auto on_built = [this, id, i](const protocol::JobResult& result) {
      Compilation& waiting = compilations_.at(id);
      if (!waiting.built[i]) waiting.built[i] = std::get<protocol::Built>(result.outcome).built;
      --waiting.building;
      Advance(id);
    };
    submissions.push_back(RequiredJob(id, {distinct[i].digest, task}, on_built, i));
    // Tunings take longer than default builds, so they start first, unless a deadline may call for the defaults.
    submissions.back().rank = compilation.deadline ? 0 : UINT64_MAX;
  }
  compilation.building = std::ssize(submissions);
  const std::vector<bool> are_new = job_table_.Await(id, std::move(submissions));
  for (size_t order = 0; order < submitted.size(); ++order) {
    if (are_new[order]) needed_a_job.insert(submitted[order]);
  }
  awaited.insert(submitted.begin(), submitted.end());
  const CoordinatorMetrics::CacheSeries& cache = context_.metrics.computation_cache;
  cache.hit.Add(distinct.size() - awaited.size());
  cache.joined.Add(awaited.size() - needed_a_job.size());
  cache.miss.Add(needed_a_job.size());
  compilation.summary.cached = std::ssize(distinct) - std::ssize(needed_a_job);
  compilation.progress.distinct = std::ssize(distinct);
  Advance(id);
}

bool Compilations::Tune(Id id, size_t index) {
  Compilation& compilation = compilations_.at(id);
  const protocol::MatchTask task{compilation.planned.distinct[index], compilation.effort};
  compilation.tuning[index] = TunedKey(task.payload, task.effort);
  const auto then = [this, id, index](const absl::StatusOr<protocol::BlobRef>& built, const protocol::Compiled& work) {
    if (!compilations_.contains(id)) return;
    Compilation& waiting = compilations_.at(id);
    if (waiting.tuning.erase(index) == 0) return;
    AddWork(waiting.summary, work);
    for (const protocol::JobSpan& span : work.timeline) waiting.AddToTimeline(span, index);
    if (built.ok()) {
      waiting.built[index] = *built;
    } else if (waiting.deadline && absl::IsAborted(built.status())) {
      waiting.hit_deadline = true;
    } else {
      return End(id, protocol::ToFailure(built.status()));
    }
    Advance(id);
  };
  return tunings_.Await(id, task, compilation.target, then);
}

void Compilations::StopTuning(Id id) {
  Compilation& compilation = compilations_.at(id);
  compilation.hit_deadline = true;
  for (const auto& [index, key] : std::exchange(compilation.tuning, {})) tunings_.Abandon(id, key);
}

void Compilations::Advance(Id id) {
  constexpr Instant kProgressPeriod{50};
  Compilation& compilation = compilations_.at(id);
  protocol::Progress& progress = compilation.progress;
  const protocol::Progress::Stage stage_before = progress.stage;
  const int64_t tuning = std::ssize(compilation.tuning);
  progress.built = std::max<int64_t>(progress.distinct - compilation.building - tuning, 0);
  progress.stage = tuning > 0 ? protocol::Progress::Stage::kTuning : protocol::Progress::Stage::kBuilding;
  if (tuning == 0 && compilation.building == 0) {
    progress.stage = protocol::Progress::Stage::kLinking;
    protocol::LinkTask link{.plan = compilation.planned.plan, .constants = compilation.planned.constants};
    for (const std::optional<protocol::BlobRef>& built : compilation.built) link.built.push_back(*built);
    const Digest key = KeyOf("link", context_.options.compiler, link);
    job_table_.Await(id, {RequiredJob(id, {key, std::move(link)}, [this, id](const protocol::JobResult& result) {
                       OnLinked(id, std::get<protocol::Linked>(result.outcome));
                     })});
  }
  if (progress.stage == stage_before && context_.now - compilation.progress_sent < kProgressPeriod) return;
  compilation.progress_sent = context_.now;
  for (const auto& [requester_id, requester] : compilation.requesters) requester.answer(progress);
}

void Compilations::OnLinked(Id id, const protocol::Linked& linked) {
  Compilation& compilation = compilations_.at(id);
  compilation.summary.artifact = {linked, compilation.planned.computations, compilation.progress.distinct};
  RecordWriteBatch write;
  if (compilation.hit_deadline) {
    write.Add(linked.skeleton, context_.blobs);
  } else {
    write.Add(compilation.artifact_key, compilation.summary.artifact, context_.blobs);
  }
  context_.store.Post(std::move(write), [this, id](const absl::Status& written) {
    if (!compilations_.contains(id)) return;
    End(id, written.ok() ? protocol::Reply(compilations_.at(id).summary) : protocol::ToFailure(written));
  });
}

void Compilations::End(Id id, const protocol::Reply& reply) {
  StopTuning(id);
  job_table_.Abandon(id);
  const auto entry = compilations_.extract(id);
  const Compilation& compilation = entry.mapped();
  id_by_request_.erase(compilation.request_key);
  if (compilation.deadline) deadlines_.erase({*compilation.deadline, id});
  context_.metrics.candidates_measured.Add(compilation.summary.measured);
  context_.metrics.gpu_seconds.Add(compilation.summary.gpu_seconds);
  for (const auto& [requester_id, requester] : compilation.requesters) {
    id_by_requester_.erase(requester_id);
    Conclude(requester, reply);
  }
}

}  // namespace hlofarm::coordinator
