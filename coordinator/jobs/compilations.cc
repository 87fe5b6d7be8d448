// As on the job board, a compilation is removed only after its result is stored.
#include "coordinator/jobs/compilations.h"

#include <algorithm>

#include "coordinator/store/records.h"

namespace hlofarm {
namespace {

constexpr Instant kProgressPeriod{50};

}  // namespace

void Compilations::Compilation::AddToTimeline(JobSpan span, std::optional<size_t> index) {
  if (!wants_timeline) return;
  span.computation = index ? static_cast<int64_t>(*index) + 1 : 0;
  summary.timeline.push_back(std::move(span));
}

void Compilations::Request(Asker asker, const CompileRequest& request) {
  const Digest request_key = KeyOf(request);
  if (Join(asker, request_key)) return;
  Forget(asker.id);
  const uint64_t lookup = lookup_by_asker_[asker.id] = next_lookup_++;
  const Digest product_key = ProductKey(commons_.options.compiler, request, commons_.PlatformsFor(request.target));
  const bool must_run_passes = request.verify_each_pass || !request.dump_folder.empty();
  commons_.store.Post(
      [must_run_passes, product_key, model = request.model.digest](Store& store) -> absl::StatusOr<Known> {
        Known known;
        if (!must_run_passes) {
          HF_ASSIGN_OR_RETURN(known.product, FindStored<Deliverable>(store, product_key));
        }
        HF_ASSIGN_OR_RETURN(known.has_model, store.HasBlob(model));
        return known;
      },
      [=, this, asker = std::move(asker),
       keep_model = commons_.blobs.Find(request.model.digest)](const absl::StatusOr<Known>& known) {
        const auto wanted = lookup_by_asker_.find(asker.id);
        if (wanted == lookup_by_asker_.end() || wanted->second != lookup) return;
        lookup_by_asker_.erase(wanted);
        if (!known.ok()) return Conclude(asker, ToFailure(known.status()));
        if (known->product) {
          commons_.metrics.artifact_cache.hit.Add();
          return Conclude(asker, Compiled{*known->product, /*cached=*/known->product->distinct});
        }
        if (Join(asker, request_key)) return;
        if (!known->has_model && commons_.blobs.Find(request.model.digest) == nullptr) return asker.answer(SendModel{});
        Start(asker, request, request_key, product_key);
      });
}

bool Compilations::Join(const Asker& asker, const Digest& request_key) {
  const auto entry = id_by_request_.find(request_key);
  if (entry == id_by_request_.end()) return false;
  const Id id = entry->second;
  Compilation& compilation = compilations_.at(id);
  if (!compilation.askers.contains(asker.id)) {
    (compilation.askers.empty() ? commons_.metrics.artifact_cache.miss : commons_.metrics.artifact_cache.joined).Add();
    Forget(asker.id);
    board_.AddShare(id, asker.share);
    for (const auto& [index, key] : compilation.tuning) tunings_.AddShare(key, asker.share);
  }
  compilation.askers[asker.id] = asker;
  id_by_asker_[asker.id] = id;
  asker.answer(compilation.progress);
  return true;
}

void Compilations::Start(const Asker& asker, CompileRequest request, const Digest& request_key,
                         const Digest& product_key) {
  const Id id = board_.NewOwner();
  Compilation& compilation = compilations_[id] = {.request_key = request_key,
                                                  .product_key = product_key,
                                                  .target = request.target,
                                                  .effort = request.tuning.effort,
                                                  .progress = {Progress::Stage::kPlanning}};
  // The plan is the same with or without a timeline, and under any deadline.
  compilation.wants_timeline = std::exchange(request.wants_timeline, false);
  if (const Instant allowed(std::exchange(request.deadline_milliseconds, 0)); allowed > Instant::zero()) {
    compilation.deadline = commons_.now + allowed;
    deadlines_.emplace(*compilation.deadline, id);
  }
  id_by_request_[request_key] = id;
  Join(asker, request_key);
  if (commons_.options.on_work) commons_.options.on_work();
  const Digest plan_key = KeyOf("plan", commons_.options.compiler, request);
  board_.Await(id, {Needed(id, {plan_key, std::move(request)},
                           [this, id](const JobResult& result) { OnPlanned(id, std::get<Planned>(result.outcome)); })});
  if (commons_.options.is_lasting) return;
  // This takes milliseconds, which now pass while the plan is made. The first write reports a failure.
  commons_.store.Post([](Store& store) { return store.PrepareToWrite(); }, [](const absl::Status&) {});
}

void Compilations::Forget(uint64_t asker) {
  lookup_by_asker_.erase(asker);
  const auto entry = id_by_asker_.extract(asker);
  if (entry.empty()) return;
  Compilation& compilation = compilations_.at(entry.mapped());
  compilation.askers.erase(asker);
  if (compilation.askers.empty()) End(entry.mapped(), Done{});
}

Progress Compilations::ProgressOf(uint64_t asker) const {
  const auto entry = id_by_asker_.find(asker);
  return entry == id_by_asker_.end() ? Progress{} : compilations_.at(entry->second).progress;
}

void Compilations::Pin(Pins& pins) const {
  tunings_.Pin(pins);
  for (const auto& [id, compilation] : compilations_) {
    pins.Add(BlobsOf(compilation.planned));
    pins.Add(BlobsOf(compilation.summary.product));
    for (const std::optional<BlobRef>& built : compilation.built) {
      if (built) pins.blobs.insert(built->digest);
    }
  }
}

void Compilations::Tick() {
  while (!deadlines_.empty() && deadlines_.begin()->first <= commons_.now) {
    const Id id = deadlines_.extract(deadlines_.begin()).value().second;
    if (compilations_.at(id).tuning.empty()) continue;
    StopTuning(id);
    Advance(id);
  }
}

Compilations::Compilation* Compilations::Find(Id id) {
  const auto entry = compilations_.find(id);
  return entry == compilations_.end() ? nullptr : &entry->second;
}

JobBoard::Order Compilations::Needed(Id id, Job job, std::function<void(const JobResult&)> then,
                                     std::optional<size_t> index) {
  const JobKind kind = job.kind();
  return {std::move(job), [this, id, kind, index, then = std::move(then)](const JobResult& result, bool credited) {
            if (const auto* failure = std::get_if<Failure>(&result.outcome)) return End(id, *failure);
            if (credited) {
              Compilation& compilation = compilations_.at(id);
              Credit(compilation.summary, kind, result);
              compilation.AddToTimeline(SpanOf(kind, result), index);
            }
            then(result);
          }};
}

void Compilations::OnPlanned(Id id, const Planned& planned) {
  Compilation& compilation = compilations_.at(id);
  compilation.planned = planned;
  compilation.held = commons_.blobs.FindAll(JobResult{.outcome = planned}.Outputs());
  const std::vector<std::string> platforms = commons_.PlatformsFor(compilation.target);
  std::vector<std::vector<Digest>> tuned_keys;
  std::vector<std::vector<Digest>> plain_keys;
  for (const BlobRef& payload : planned.distinct) {
    plain_keys.push_back({payload.digest});
    std::vector<Digest>& keys = tuned_keys.emplace_back();
    const auto add = [&](const Digest& key) {
      if (platforms.empty()) keys.push_back(key);
      for (const std::string& platform : platforms) keys.push_back(PlatformKey(key, platform));
    };
    if (compilation.effort != Effort::kOff) add(TunedKey(payload, Effort::kFull));
    if (compilation.effort == Effort::kFast) add(TunedKey(payload, Effort::kFast));
  }
  commons_.store.Post(
      [tuned_keys, plain_keys](Store& store) -> absl::StatusOr<Stored> {
        Stored stored;
        HF_ASSIGN_OR_RETURN(stored.tuned, FindFirstStored(store, tuned_keys));
        HF_ASSIGN_OR_RETURN(stored.plain, FindFirstStored(store, plain_keys));
        return stored;
      },
      [this, id](const absl::StatusOr<Stored>& stored) {
        if (Find(id) == nullptr) return;
        stored.ok() ? SubmitComputations(id, *stored) : End(id, ToFailure(stored.status()));
      });
  if (commons_.options.is_lasting) return;
  Keeping constants;
  for (const BlobRef& constant : planned.constants) constants.Add(constant, commons_.blobs);
  commons_.store.Post(std::move(constants), [this, id](const absl::Status& written) {
    if (!written.ok() && Find(id) != nullptr) End(id, ToFailure(written));
  });
}

void Compilations::SubmitComputations(Id id, const Stored& stored) {
  Compilation& compilation = compilations_.at(id);
  const std::vector<BlobRef>& distinct = compilation.planned.distinct;
  compilation.built = stored.tuned;
  std::vector<size_t> untuned;
  for (const auto [index] : compilation.planned.to_tune) {
    if (index < distinct.size() && !stored.tuned[index]) untuned.push_back(index);
  }
  if (!untuned.empty() && commons_.options.check_hardware) {
    const absl::Status possible = commons_.options.check_hardware(compilation.target);
    if (!possible.ok()) return End(id, ToFailure(possible));
  }
  if (!untuned.empty() && compilation.deadline && *compilation.deadline <= commons_.now) {
    compilation.was_cut_short = true;
    untuned.clear();
  }
  std::set<size_t> awaited(untuned.begin(), untuned.end());
  std::set<size_t> needed_a_job;
  for (const size_t index : untuned) {
    if (Tune(id, index)) needed_a_job.insert(index);
  }

  std::vector<JobBoard::Order> orders;
  std::vector<size_t> ordered;
  for (size_t i = 0; i < distinct.size(); ++i) {
    // Under a deadline every default is built too, so that the model can be linked at any moment.
    if (compilation.built[i] || (compilation.tuning.contains(i) && !compilation.deadline)) continue;
    compilation.built[i] = stored.plain[i];
    if (compilation.built[i]) continue;
    ordered.push_back(i);
    const BuildTask task = BuildTaskFor(distinct, compilation.planned.need_triton, i);
    const auto on_built = [this, id, i](const JobResult& result) {
      Compilation& waiting = compilations_.at(id);
      if (!waiting.built[i]) waiting.built[i] = std::get<Built>(result.outcome).built;
      --waiting.building;
      Advance(id);
    };
    orders.push_back(Needed(id, {distinct[i].digest, task}, on_built, i));
    // Tunings have the longer way to go, so they start first, unless a deadline may call for the defaults.
    orders.back().rank = compilation.deadline ? 0 : UINT64_MAX;
  }
  compilation.building = std::ssize(orders);
  const std::vector<bool> are_new = board_.Await(id, std::move(orders));
  for (size_t order = 0; order < ordered.size(); ++order) {
    if (are_new[order]) needed_a_job.insert(ordered[order]);
  }
  awaited.insert(ordered.begin(), ordered.end());
  const CoordinatorMetrics::OfCache& cache = commons_.metrics.computation_cache;
  cache.hit.Add(distinct.size() - awaited.size());
  cache.joined.Add(awaited.size() - needed_a_job.size());
  cache.miss.Add(needed_a_job.size());
  compilation.summary.cached = std::ssize(distinct) - std::ssize(needed_a_job);
  compilation.progress.distinct = std::ssize(distinct);
  Advance(id);
}

bool Compilations::Tune(Id id, size_t index) {
  Compilation& compilation = compilations_.at(id);
  const MatchTask task{compilation.planned.distinct[index], compilation.effort};
  compilation.tuning[index] = TunedKey(task.payload, task.effort);
  const auto then = [this, id, index](const absl::StatusOr<BlobRef>& built, const Compiled& work) {
    Compilation* waiting = Find(id);
    if (waiting == nullptr || waiting->tuning.erase(index) == 0) return;
    Credit(waiting->summary, work);
    for (const JobSpan& span : work.timeline) waiting->AddToTimeline(span, index);
    if (built.ok()) {
      waiting->built[index] = *built;
    } else if (waiting->deadline && absl::IsAborted(built.status())) {
      waiting->was_cut_short = true;
    } else {
      return End(id, ToFailure(built.status()));
    }
    Advance(id);
  };
  return tunings_.Await(id, task, compilation.target, then);
}

void Compilations::StopTuning(Id id) {
  Compilation& compilation = compilations_.at(id);
  compilation.was_cut_short = true;
  for (const auto& [index, key] : std::exchange(compilation.tuning, {})) tunings_.Abandon(id, key);
}

void Compilations::Advance(Id id) {
  Compilation& compilation = compilations_.at(id);
  Progress& progress = compilation.progress;
  const Progress::Stage stage_before = progress.stage;
  const int64_t tuning = std::ssize(compilation.tuning);
  progress.built = std::max<int64_t>(progress.distinct - compilation.building - tuning, 0);
  progress.waiting_for = tuning > 0 ? compilation.target : "";
  progress.stage = tuning > 0 ? Progress::Stage::kTuning : Progress::Stage::kBuilding;
  if (tuning == 0 && compilation.building == 0) {
    progress.stage = Progress::Stage::kLinking;
    LinkTask link{.plan = compilation.planned.plan, .constants = compilation.planned.constants};
    for (const std::optional<BlobRef>& built : compilation.built) link.built.push_back(*built);
    const Digest key = KeyOf("link", commons_.options.compiler, link);
    board_.Await(id, {Needed(id, {key, std::move(link)},
                             [this, id](const JobResult& result) { OnLinked(id, std::get<Linked>(result.outcome)); })});
  }
  if (progress.stage == stage_before && commons_.now - compilation.progress_sent < kProgressPeriod) return;
  compilation.progress_sent = commons_.now;
  for (const auto& [asker_id, asker] : compilation.askers) asker.answer(progress);
}

void Compilations::OnLinked(Id id, const Linked& linked) {
  Compilation& compilation = compilations_.at(id);
  compilation.summary.product = {linked, compilation.planned.computations, compilation.progress.distinct};
  Keeping keeping;
  compilation.was_cut_short ? keeping.Add(linked.skeleton, commons_.blobs)
                            : keeping.Add(compilation.product_key, compilation.summary.product, commons_.blobs);
  commons_.store.Post(std::move(keeping), [this, id](const absl::Status& written) {
    if (const Compilation* stored = Find(id)) End(id, written.ok() ? Reply(stored->summary) : ToFailure(written));
  });
}

void Compilations::Conclude(const Asker& asker, const Reply& reply) {
  commons_.metrics.CountModel(reply);
  asker.answer(reply);
}

void Compilations::End(Id id, const Reply& reply) {
  StopTuning(id);
  board_.Abandon(id);
  const auto entry = compilations_.extract(id);
  const Compilation& compilation = entry.mapped();
  id_by_request_.erase(compilation.request_key);
  if (compilation.deadline) deadlines_.erase({*compilation.deadline, id});
  commons_.metrics.candidates_measured.Add(compilation.summary.measured);
  commons_.metrics.gpu_seconds.Add(compilation.summary.gpu_seconds);
  for (const auto& [asker_id, asker] : compilation.askers) {
    id_by_asker_.erase(asker_id);
    Conclude(asker, reply);
  }
}

}  // namespace hlofarm
