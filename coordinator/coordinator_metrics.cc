#include "coordinator/coordinator_metrics.h"

namespace hlofarm::coordinator {
namespace {

constexpr char kOther[] = "other";

template <typename Series>
const Series& FindOrOther(const std::map<std::string, Series>& by_label, const std::string& label) {
  const auto found = by_label.find(label);
  return found == by_label.end() ? by_label.at(kOther) : found->second;
}

std::map<std::string, monitoring::Counter> AddSteps(monitoring::Metrics& metrics, const std::string& kind,
                                                    std::vector<std::string> steps) {
  steps.push_back(Cat(kind, "/", kOther));
  std::map<std::string, monitoring::Counter> series;
  for (const std::string& step : steps) {
    if (!step.starts_with(kind + "/")) continue;
    const std::string name = step.substr(kind.size() + 1);
    series[name] = metrics.AddCounter("step_seconds_total", "Time in each pass or other part of a job.",
                                      {{"kind", kind}, {"step", name}});
  }
  return series;
}

CoordinatorMetrics::PoolSeries AddPool(monitoring::Metrics& metrics, const std::string& pool, bool is_device) {
  const auto jobs = [&](const char* state) {
    return metrics.AddGauge("pool_jobs", "Jobs, by the workers that can run them.", {{"pool", pool}, {"state", state}});
  };
  const auto device = [&](const char* state) {
    if (!is_device) return monitoring::Counter{};
    return metrics.AddCounter("device_seconds_total", "Time of the devices that have joined to measure.",
                              {{"pool", pool}, {"state", state}});
  };
  return {.queued = jobs("queued"),
          .running = jobs("running"),
          .slots = metrics.AddGauge("pool_slots", "Slots that can run a pool's jobs.", {{"pool", pool}}),
          .wait = metrics.AddHistogram("queue_wait_seconds", "Time that a job waited for a slot.", {{"pool", pool}}),
          .measuring_seconds = device("measuring"),
          .idle_seconds = device("idle")};
}

}  // namespace

CoordinatorMetrics::CoordinatorMetrics(monitoring::Metrics& metrics, const CompilerLabels& labels)
    : registry(metrics), pool_labels(labels.capabilities) {
  for (const std::string& pool : pool_labels.names()) {
    pools.push_back(AddPool(metrics, pool, PoolLabels::IsDevice(static_cast<int>(pools.size()))));
  }
  std::vector<std::string> backends = labels.backends;
  backends.emplace_back(kOther);
  for (const std::string& backend : backends) {
    choices[backend] =
        metrics.AddCounter("backend_choices_total", "Distinct computations of linked models.", {{"backend", backend}});
    const auto add = [&](const char* name, const char* help, std::initializer_list<const char*> reasons) {
      for (const char* reason : reasons)
        refusals[backend].push_back(metrics.AddCounter(name, help, {{"backend", backend}, {"reason", reason}}));
    };
    // The reasons are in the order of Refusal::Kind.
    add("backend_refusals_total", "Computations that a back end refused.", {"op", "type", "shape", "target"});
    add("candidates_rejected_total", "Candidates that failed a check.",
        {"unbuilt", "wrong", "trespass", "crash", "hang", "memory"});
  }
  for (int index = 0; index < protocol::kJobKinds; ++index) {
    const std::string kind(Name(static_cast<protocol::JobKind>(index)));
    const auto settled = [&](const char* outcome) {
      return metrics.AddCounter("jobs_total", "Jobs settled.", {{"kind", kind}, {"outcome", outcome}});
    };
    jobs[index] = {metrics.AddGauge("jobs_queued", "Jobs waiting for a slot.", {{"kind", kind}}), settled("done"),
                   settled("failed"),
                   metrics.AddHistogram("job_seconds", "Time in the compiler for a job.", {{"kind", kind}}),
                   AddSteps(metrics, kind, labels.steps)};
  }
}

CoordinatorMetrics::CacheSeries CoordinatorMetrics::AddCache(const char* level) {
  const auto lookups = [&](const char* result) {
    return registry.AddCounter("cache_lookups_total", "Work that was stored, in flight or new.",
                               {{"level", level}, {"result", result}});
  };
  return {.hit = lookups("hit"), .joined = lookups("joined"), .miss = lookups("miss")};
}

void CoordinatorMetrics::Export(const Scheduler& scheduler, Instant now) {
  const double passed = ToSeconds(now - std::exchange(exported.time, now));
  exported.pools.resize(pools.size());
  for (int pool = 0; pool < std::ssize(pools); ++pool) {
    const Scheduler::PoolCounts& current = scheduler.counts_by_label()[pool];
    pools[pool].queued.Set(current.queued);
    pools[pool].running.Set(current.jobs - current.queued);
    pools[pool].slots.Set(current.slots);
    const Scheduler::PoolCounts before = std::exchange(exported.pools[pool], current);
    if (!PoolLabels::IsDevice(pool) || before.slots == 0) continue;
    pools[pool].measuring_seconds.Add(passed * (before.jobs - before.queued));
    pools[pool].idle_seconds.Add(passed * (before.slots - before.jobs + before.queued));
  }
  const Scheduler::Counts counts = scheduler.counts();
  const Scheduler::Counts before = std::exchange(exported.counts, counts);
  for (int kind = 0; kind < protocol::kJobKinds; ++kind) jobs[kind].queued.Set(counts.queued[kind]);
  running.Set(counts.running);
  slots.Set(counts.slots);
  workers.Set(counts.workers);
  retries.Add(counts.retries - before.retries);
  races.Add(counts.races - before.races);
  lapsed_leases.Add(counts.lapsed_leases - before.lapsed_leases);
  workers_lost.Add(counts.workers_lost - before.workers_lost);
  workers_set_aside.Add(counts.workers_set_aside - before.workers_set_aside);
}

void CoordinatorMetrics::CountJob(protocol::JobKind kind, const protocol::JobResult& result) const {
  const KindSeries& series = jobs[static_cast<int>(kind)];
  (std::holds_alternative<protocol::Failure>(result.outcome) ? series.failed : series.done).Add();
  series.seconds.Observe(result.seconds);
  for (const protocol::TimeSpent& step : result.timings) FindOrOther(series.step_seconds, step.name).Add(step.seconds);
  for (const std::string& backend : result.chosen_backends) FindOrOther(choices, backend).Add();
  for (const options::Refusal& refusal : result.refusals) {
    const int reason = static_cast<int>(refusal.kind) - static_cast<int>(options::Refusal::Kind::kRefusedOp);
    if (reason >= 0) FindOrOther(refusals, refusal.backend).at(reason).Add();
  }
}

void CoordinatorMetrics::CountModel(const protocol::Reply& reply) const {
  const auto* compiled = std::get_if<protocol::Compiled>(&reply);
  if (compiled == nullptr) return models_failed.Add();
  models_done.Add();
  computations_cached.Add(compiled->cached);
  computations_built.Add(compiled->artifact.distinct - compiled->cached);
}

}  // namespace hlofarm::coordinator
