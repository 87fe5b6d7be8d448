#include "reports/compile/trace.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "absl/strings/str_join.h"
#include "base/file.h"
#include "reports/format/json.h"

namespace hlofarm::reports {
namespace {

// Unlike ordered JSON, this type parses an object with many keys quickly.
using SortedJson = nlohmann::json;

constexpr int kTraceVersion = 1;
constexpr double kTicksPerSecond = 1e6;

struct Entry {
  size_t model;
  const protocol::JobSpan* job;
};

double StartOf(const protocol::JobSpan& job) { return job.placement.end_seconds - job.seconds; }

std::string NameOf(const protocol::JobSpan& job, const Timeline& timeline) {
  if (job.computation == 0) return Cat(job.kind, " ", timeline.model);
  const bool has_label = job.computation > 0 && job.computation <= std::ssize(timeline.labels);
  return Cat(job.kind, " ", job.computation, has_label ? Cat(": ", timeline.labels[job.computation - 1]) : "");
}

std::string NameEvent(const char* what, int pid, int tid, const std::string& name) {
  return JsonLine(SortedJson{{"ph", "M"}, {"name", what}, {"pid", pid}, {"tid", tid}, {"args", {{"name", name}}}});
}

SortedJson ArgumentsOf(const Entry& entry) {
  std::map<std::string, double> steps;
  const protocol::JobSpan& job = *entry.job;
  for (const protocol::TimeSpent& spent : job.timings) steps[spent.name] += spent.seconds;
  return {{"model", entry.model}, {"computation", job.computation}, {"backend", job.backend}, {"seconds", steps}};
}

}  // namespace

Timeline TimelineOf(const client::ModelOutcome& outcome) {
  Timeline timeline{.model = outcome.model, .seconds = outcome.seconds, .jobs = outcome.compiled->timeline};
  // An artifact that went to a pipe cannot be read back.
  std::error_code error;
  if (!std::filesystem::is_regular_file(outcome.artifact, error)) return timeline;
  const std::string file = ReadFile(outcome.artifact).value_or("");
  timeline.artifact_digest = Digest::Of(file).Hex();
  const artifact::Artifact artifact = artifact::ReadArtifact(file).value_or(artifact::Artifact());
  for (const auto& computation : artifact.computations) timeline.labels.push_back(computation.choice.computation);
  return timeline;
}

std::string WriteTrace(std::span<const Timeline> timelines) {
  std::map<std::string, std::map<uint64_t, std::vector<Entry>>> lanes;  // The jobs by worker and slot.
  double origin = INFINITY;
  SortedJson models = SortedJson::array();
  for (const Timeline& timeline : timelines) {
    for (const protocol::JobSpan& job : timeline.jobs) {
      lanes[job.placement.worker][job.placement.slot].push_back({models.size(), &job});
      origin = std::min(origin, StartOf(job));
    }
    models.push_back(
        {{"model", timeline.model}, {"artifact_sha256", timeline.artifact_digest}, {"seconds", timeline.seconds}});
  }
  const auto ticks = [&](double seconds) { return std::llround((seconds - origin) * kTicksPerSecond); };

  std::vector<std::string> events;
  // Perfetto merges threads that have the same number, even across processes, so all numbers are distinct.
  int last_number = 0;
  for (auto& [worker, slots] : lanes) {
    const int process = ++last_number;
    events.push_back(NameEvent("process_name", process, process, worker.empty() ? "embedded worker" : worker));
    for (auto& [slot, entries] : slots) {
      const int thread = ++last_number;
      events.push_back(NameEvent("thread_name", process, thread, Cat("slot ", thread - process)));
      std::ranges::sort(entries, {}, [](const Entry& entry) { return StartOf(*entry.job); });
      // The coordinator's clock is coarser than a job's, and a viewer hides jobs of one thread that overlap.
      int64_t free_at = 0;
      for (const Entry& entry : entries) {
        const int64_t start = std::max<int64_t>(free_at, ticks(StartOf(*entry.job)));
        free_at = start + std::llround(entry.job->seconds * kTicksPerSecond);
        events.push_back(JsonLine(SortedJson{{"ph", "X"},
                                             {"name", NameOf(*entry.job, timelines[entry.model])},
                                             {"cat", entry.job->kind},
                                             {"pid", process},
                                             {"tid", thread},
                                             {"ts", start},
                                             {"dur", free_at - start},
                                             {"args", ArgumentsOf(entry)}}));
      }
    }
  }
  return Cat("{\"traceEvents\":[\n", absl::StrJoin(events, ","),
             "],\"otherData\":", JsonLine(SortedJson{{"hlofarm_trace", kTraceVersion}, {"models", models}}), "}\n");
}

absl::StatusOr<Timeline> ReadTrace(std::string_view text, const Digest& artifact) try {
  const SortedJson trace = SortedJson::parse(text);
  const SortedJson& about = trace.at("otherData");
  if (const int version = about.at("hlofarm_trace").get<int>(); version > kTraceVersion) {
    return Unsupported("the trace has version ", version, ", and this hlofarm reads up to ", kTraceVersion);
  }
  const SortedJson& models = about.at("models");
  Timeline timeline{.artifact_digest = artifact.Hex()};
  size_t model = 0;
  while (model < models.size() && models.at(model).at("artifact_sha256") != timeline.artifact_digest) ++model;
  if (model == models.size()) return Invalid("the compile in this trace did not make that artifact");
  models.at(model).at("model").get_to(timeline.model);
  models.at(model).at("seconds").get_to(timeline.seconds);

  std::map<int, std::string> workers;
  for (const SortedJson& event : trace.at("traceEvents")) {
    const SortedJson& arguments = event.at("args");
    const int process = event.at("pid").get<int>();
    if (event.at("name") == "process_name") arguments.at("name").get_to(workers[process]);
    if (event.at("ph") != "X" || arguments.at("model") != model) continue;
    protocol::JobSpan& job = timeline.jobs.emplace_back();
    event.at("cat").get_to(job.kind);
    arguments.at("computation").get_to(job.computation);
    arguments.at("backend").get_to(job.backend);
    job.seconds = event.at("dur").get<double>() / kTicksPerSecond;
    job.placement = {workers[process], event.at("tid").get<uint64_t>(),
                     event.at("ts").get<double>() / kTicksPerSecond + job.seconds};
    for (const auto& [name, seconds] : arguments.at("seconds").items()) job.timings.push_back({name, seconds});
  }
  return timeline;
} catch (const SortedJson::exception& error) {
  return Invalid("this is not a trace from hlofarm compile --trace: ", error.what());
}

}  // namespace hlofarm::reports
