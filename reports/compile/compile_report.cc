#include "reports/compile/compile_report.h"

#include <unistd.h>

#include <cstdio>

#include "absl/strings/str_format.h"
#include "reports/farm/farm_report.h"
#include "reports/format/json.h"
#include "reports/format/text.h"

namespace hlofarm::reports {
namespace {

constexpr int kBarWidth = 24;
constexpr double kSecondsPerFrame = 0.03;

std::string OutcomeJson(const client::ModelOutcome& outcome, const std::string& error) {
  const bool ok = outcome.compiled.ok();
  const protocol::Compiled compiled = outcome.compiled.value_or(protocol::Compiled{});
  Json timings = Json::object();
  for (const protocol::TimeSpent& part : compiled.timings) timings[part.name] = part.seconds;
  return JsonLine({{"model", outcome.model},
                   {"artifact", ok ? Json(outcome.artifact) : Json()},
                   {"ok", ok},
                   {"error", ok ? Json() : Json(error)},
                   {"seconds", outcome.seconds},
                   {"computations", compiled.artifact.computations},
                   {"distinct", compiled.artifact.distinct},
                   {"cached", compiled.cached},
                   {"kernels_compiled", compiled.kernels_compiled},
                   {"measured", compiled.measured},
                   {"gpu_seconds", compiled.gpu_seconds},
                   {"peak_bytes", compiled.artifact.linked.peak_bytes},
                   {"timings", timings}});
}

std::string Summary(const client::ModelOutcome& outcome) {
  const protocol::Compiled& compiled = *outcome.compiled;
  std::string measured = compiled.measured == 0 ? "" : Cat(CountText(compiled.measured, "candidate"), " measured, ");
  if (compiled.gpu_seconds > 0) absl::StrAppendFormat(&measured, "GPU held for %.2f s, ", compiled.gpu_seconds);
  return absl::StrFormat("%s: %s, %d distinct, %d cached, %s compiled, %s%.2f s", outcome.artifact,
                         CountText(compiled.artifact.computations, "computation"), compiled.artifact.distinct,
                         compiled.cached, CountText(compiled.kernels_compiled, "kernel"), measured, outcome.seconds);
}

// Estimates how much of a model is done. The plan and the link count as one build each.
double Fraction(const protocol::Progress& progress) {
  if (progress.stage < protocol::Progress::Stage::kBuilding) return 0;
  return std::min(1.0, (1.0 + progress.built) / (2.0 + progress.distinct));
}

std::string Describe(const protocol::Progress& progress) {
  if (progress.slots == 0) return "waiting for a worker";
  return progress.stage == protocol::Progress::Stage::kWaiting ? "waiting for room on the farm" : StageText(progress);
}

bool CanDrawBar() {
  const char* terminal = std::getenv("TERM");
  return isatty(STDERR_FILENO) != 0 && (terminal == nullptr || std::string_view(terminal) != "dumb");
}

}  // namespace

CompileReport::CompileReport(size_t models, bool json, std::string farm_name)
    : models_(models), json_(json), farm_name_(std::move(farm_name)), draws_bar_(CanDrawBar()) {}

void CompileReport::ShowNote(std::string_view line) {
  const MutexLock lock(mutex_);
  EraseBar();
  Note(line);
}

void CompileReport::ShowProgress(size_t model, const protocol::Progress& progress) {
  const MutexLock lock(mutex_);
  if (!progress.waiting_for.empty() && !std::exchange(named_missing_worker_, true)) {
    EraseBar();
    Note(Cat("waiting for a worker with ", Printable(progress.waiting_for), " to tune on"));
  }
  const bool stage_changed = std::exchange(running_[model], progress).stage != progress.stage;
  if (!bar_is_drawn_ || stage_changed || since_drawn_.Seconds() >= kSecondsPerFrame) DrawBar();
}

void CompileReport::AddOutcome(size_t model, const client::ModelOutcome& outcome) {
  const MutexLock lock(mutex_);
  running_.erase(model);
  unprinted_.emplace(model, outcome);
  EraseBar();
  for (; unprinted_.contains(printed_); ++printed_) PrintOutcome(unprinted_.extract(printed_).mapped());
  DrawBar();
}

void CompileReport::PrintOutcome(const client::ModelOutcome& outcome) {
  std::string error;
  if (outcome.compiled.ok()) {
    for (const std::string& warning : outcome.compiled->artifact.linked.warnings) {
      PrintErrorLine(Cat(outcome.model, ": warning: ", warning));
    }
    if (!json_) PrintErrorLine(Summary(outcome));
  } else {
    ++failed_;
    const std::string model = outcome.model == "-" ? "<stdin>" : outcome.model;
    error = FormatError(outcome.is_farm_error ? farm_name_ : model, FromAbsl(outcome.compiled.status().message()));
    if (!outcome.is_farm_error || !std::exchange(printed_farm_error_, true)) PrintErrorLine(error);
  }
  if (json_) PrintOutput(OutcomeJson(outcome, error));
}

void CompileReport::Close(bool summarize) {
  const MutexLock lock(mutex_);
  EraseBar();
  draws_bar_ = false;
  if (!summarize || json_ || models_ == 1) return;
  PrintErrorLine(absl::StrFormat("%d of %d models compiled in %.2f s", models_ - failed_, models_, started_.Seconds()));
}

void CompileReport::DrawBar() {
  if (!draws_bar_ || running_.empty()) return;
  const size_t finished = printed_ + unprinted_.size();
  double done = finished;
  for (const auto& [model, progress] : running_) done += Fraction(progress);
  std::string bar(kBarWidth * done / models_, '#');
  bar.resize(kBarWidth, '-');
  const std::string count = models_ == 1 ? "" : Cat(finished, "/", models_, " models, ");
  std::fputs(Cat("\r[", bar, "] ", count, Describe(running_.begin()->second), "\033[K").c_str(), stderr);
  bar_is_drawn_ = true;
  since_drawn_ = {};
}

void CompileReport::EraseBar() {
  if (std::exchange(bar_is_drawn_, false)) std::fputs(kEraseLine, stderr);
}

}  // namespace hlofarm::reports
