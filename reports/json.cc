#include "reports/json.h"

#include "absl/strings/str_replace.h"
#include "reports/format/json.h"
#include "reports/inspect/summary.h"
#include "reports/page_template.h"

namespace hlofarm::reports {
namespace {

template <typename Items, typename JsonOfItem>
Json ArrayOf(const Items& items, JsonOfItem json_of) {
  Json array = Json::array();
  for (const auto& item : items) array.push_back(json_of(item));
  return array;
}

template <typename Part>
Json JsonOfTime(const Part& part) {
  return {{"name", part.name}, {"seconds", part.seconds}};
}

Json NumberOrNull(std::optional<double> number) { return number ? Json(*number) : Json(); }
Json ErrorOrNull(const absl::Status& status) { return status.ok() ? Json() : Json(std::string(status.message())); }

Json SecondsOf(const options::Trial& trial) {
  return trial.nanoseconds > 0 ? Json(static_cast<double>(trial.nanoseconds) / 1e9) : Json();
}

Json JsonOfTrial(const options::Trial& trial) {
  return {{"backend", trial.backend},
          {"config", trial.config},
          {"seconds", SecondsOf(trial)},
          {"rejection", TextOrNull(trial.rejection)}};
}

Json JsonOfRefusal(const options::Refusal& refusal) {
  return {{"backend", refusal.backend}, {"reason", refusal.reason}};
}

Json JsonOf(const options::Choice& choice, const std::vector<options::Refusal>& refusals) {
  return {{"backend", choice.winner.backend},
          {"config", choice.winner.config},
          {"seconds", SecondsOf(choice.winner)},
          {"refusals", ArrayOf(refusals, JsonOfRefusal)},
          {"key", choice.key},
          {"computation", choice.computation},
          {"untuned", TextOrNull(choice.untuned)},
          {"runner_up", RunnerUp(choice) != nullptr ? JsonOfTrial(*RunnerUp(choice)) : Json()},
          {"others", ArrayOf(choice.others, JsonOfTrial)}};
}

Json JsonOf(const artifact::DescribedArtifact& described) {
  const artifact::Artifact& artifact = described.artifact;
  const std::vector<Callers> callers = CallersOf(described);
  Json computations = Json::array();
  for (size_t i = 0; i < callers.size(); ++i) {
    const artifact::CompiledComputation& compiled = artifact.computations[i];
    Json& computation = computations.emplace_back(Json{{"ops", compiled.ops}, {"count", callers[i].count}});
    computation.update(JsonOf(compiled.choice, compiled.refusals));
    computation["number"] = i + 1;
    computation["sources"] = callers[i].locations;
  }
  return {{"target", artifact.target.ShortName()},
          {"compiler", artifact.compiler},
          {"cpu_features", artifact.target.features},
          {"parameters", ShapeTexts(artifact.parameters)},
          {"results", ShapeTexts(artifact.results)},
          {"donors", artifact.donors},
          {"peak_bytes", artifact.PeakBytes()},
          {"scratch_bytes", artifact.scratch_bytes},
          {"constant_bytes", ConstantBytes(artifact)},
          {"kernels", artifact.kernels.size()},
          {"computations", computations}};
}

Json JsonOf(const Peaks& peaks) {
  static constexpr std::array kNames = {"f32", "tf32", "16-bit", "f64"};
  Json flops = Json::object();
  for (const auto& [arithmetic, rate] : peaks.multiply_adds) flops[kNames[static_cast<int>(arithmetic)]] = 2 * rate;
  return {{"flops_per_second", flops}, {"bytes_per_second", peaks.bytes}};
}

Json JsonOf(const artifact::DescribedArtifact& described, const Profile& profile) {
  const std::vector<Callers> callers = CallersOf(described);
  Json computations = Json::array();
  for (size_t i = 0; i < callers.size(); ++i) {
    const Profile::Computation& spent = profile.computations[i];
    const options::Choice& choice = described.artifact.computations[i].choice;
    computations.push_back({{"number", i + 1},
                            {"computation", choice.computation},
                            {"backend", choice.winner.backend},
                            {"sources", callers[i].locations},
                            {"runs", spent.runs},
                            {"seconds", spent.seconds},
                            {"roofline_seconds", spent.bound ? Json(spent.bound->seconds) : Json()},
                            {"bound_by", spent.bound ? Json(spent.bound->is_memory ? "memory" : "compute") : Json()},
                            {"kernels", ArrayOf(spent.kernels, JsonOfTime<Profile::Kernel>)}});
  }
  return {{"seconds", profile.whole_seconds},
          {"step_seconds", profile.StepSeconds()},
          {"copy_seconds", profile.copy_seconds},
          {"roofline_seconds", profile.peaks.ok() ? Json(profile.BoundSeconds()) : Json()},
          {"peaks", profile.peaks.ok() ? JsonOf(*profile.peaks) : Json()},
          {"no_roofline", ErrorOrNull(profile.peaks.status())},
          {"computations", computations}};
}

Json JsonOfOp(const OpChange& op) {
  return {{"source", TextOrNull(op.location)},
          {"op", op.op},
          {"detail", op.detail},
          {"number", op.computation},
          {"count", op.count}};
}

Json JsonOf(const Diff::Side& side) {
  return {{"distinct", side.distinct},
          {"peak_bytes", side.peak_bytes},
          {"scratch_bytes", side.scratch_bytes},
          {"seconds", side.profile.ok() ? Json(side.profile->whole_seconds) : Json()},
          {"not_run", ErrorOrNull(side.profile.status())}};
}

Json JsonOfJob(const protocol::JobSpan& job) {
  return {{"kind", job.kind},           {"number", job.computation},
          {"backend", job.backend},     {"worker", job.placement.worker},
          {"slot", job.placement.slot}, {"start", job.placement.end_seconds - job.seconds},
          {"seconds", job.seconds},     {"steps", ArrayOf(job.timings, JsonOfTime<protocol::TimeSpent>)}};
}

}  // namespace

std::string SummaryJson(const artifact::DescribedArtifact& described) { return JsonLine(JsonOf(described)); }

std::string CandidatesJson(const options::Choice& choice) { return JsonLine(JsonOf(choice, /*refusals=*/{})); }

std::string RunJson(const std::vector<double>& seconds, const artifact::DescribedArtifact& described,
                    const std::optional<Profile>& profile) {
  Json run = {{"median_seconds", MedianOf(seconds)},
              {"min_seconds", std::ranges::min(seconds)},
              {"max_seconds", std::ranges::max(seconds)},
              {"repeat", seconds.size()}};
  if (profile) run["profile"] = JsonOf(described, *profile);
  return JsonLine(run);
}

std::string DiffJson(const Diff& diff) {
  const auto json_of_setting = [](const Diff::Setting& setting) {
    return Json{{"name", setting.name}, {"before", TextOrNull(setting.before)}, {"after", TextOrNull(setting.after)}};
  };
  const auto json_of_computation = [&](const Diff::Computation& computation) {
    return Json{{"number_before", computation.before > 0 ? Json(computation.before) : Json()},
                {"number_after", computation.after > 0 ? Json(computation.after) : Json()},
                {"computation", computation.description},
                {"reason", computation.reason},
                {"seconds_before", NumberOrNull(diff.before.SecondsOf(computation.before))},
                {"seconds_after", NumberOrNull(diff.after.SecondsOf(computation.after))}};
  };
  return JsonLine({{"settings", ArrayOf(diff.settings, json_of_setting)},
                   {"removed_ops", diff.ops ? ArrayOf(diff.ops->removed, JsonOfOp) : Json()},
                   {"added_ops", diff.ops ? ArrayOf(diff.ops->added, JsonOfOp) : Json()},
                   {"rebuilt", ArrayOf(diff.rebuilt, json_of_computation)},
                   {"gone", ArrayOf(diff.gone, json_of_computation)},
                   {"before", JsonOf(diff.before)},
                   {"after", JsonOf(diff.after)}});
}

std::string WritePage(const PageContents& contents) {
  const artifact::DescribedArtifact& described = contents.described;
  Json page = {{"name", contents.name},
               {"artifact", JsonOf(described)},
               {"profile", contents.profile.ok() ? JsonOf(described, *contents.profile) : Json()},
               {"not_run", ErrorOrNull(contents.profile.status())}};
  if (contents.timeline) {
    page["compile"] = {{"seconds", contents.timeline->seconds}, {"jobs", ArrayOf(contents.timeline->jobs, JsonOfJob)}};
  }
  if (described.provenance) {
    page["hlo"] = ArrayOf(described.provenance->computations, [](const auto& body) { return body.text; });
    Json& schedule = page["schedule"] = Json::array();
    for (const artifact::CallStep* call : artifact::CallsInOrder(described.artifact)) {
      schedule.push_back(
          {{"number", call->computation + 1}, {"live_bytes", described.provenance->calls[schedule.size()].live_bytes}});
    }
  }
  // Escaping "<" ensures that no name from a model can end the script element.
  const std::string data = absl::StrReplaceAll(JsonLine(page), {{"<", "\\u003c"}});
  return absl::StrReplaceAll(kPageTemplate, {{"PAGE_DATA", data}});
}

}  // namespace hlofarm::reports
