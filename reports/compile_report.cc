#include "reports/compile_report.h"

#include <unistd.h>

#include <cstdio>

#include "absl/strings/str_format.h"
#include "cli/command.h"
#include "options/hardware.h"
#include "reports/json_line.h"

namespace hlofarm {
namespace {

constexpr int kBarWidth = 24;
constexpr double kSecondsPerFrame = 0.03;

void PrintLine(std::FILE* stream, const std::string& line) {
  std::fputs(Cat(line, "\n").c_str(), stream);
  std::fflush(stream);
}

std::string ErrorText(const ModelOutcome& outcome) {
  const std::string place = outcome.farm_at_fault.value_or(outcome.model == "-" ? "<stdin>" : outcome.model);
  return FormatError(place, FromAbsl(outcome.compiled.status().message()));
}

std::string OutcomeJson(const ModelOutcome& outcome) {
  const bool ok = outcome.compiled.ok();
  const Compiled compiled = outcome.compiled.value_or(Compiled{});
  Json timings = Json::object();
  for (const TimeSpent& part : compiled.timings) timings[part.name] = part.seconds;
  const Json line = {{"model", outcome.model},
                     {"artifact", ok ? Json(outcome.artifact) : Json()},
                     {"ok", ok},
                     {"error", ok ? Json() : Json(ErrorText(outcome))},
                     {"seconds", outcome.seconds},
                     {"computations", compiled.product.computations},
                     {"distinct", compiled.product.distinct},
                     {"cached", compiled.cached},
                     {"kernels_compiled", compiled.kernels_compiled},
                     {"measured", compiled.measured},
                     {"gpu_seconds", compiled.gpu_seconds},
                     {"peak_bytes", compiled.product.artifact.peak_bytes},
                     {"timings", timings}};
  return JsonLine(line);
}

std::string Count(int64_t count, std::string_view noun) { return Cat(count, " ", noun, count == 1 ? "" : "s"); }

std::string Summary(const ModelOutcome& outcome) {
  const Compiled& compiled = *outcome.compiled;
  std::string measured = compiled.measured == 0 ? "" : Cat(Count(compiled.measured, "candidate"), " measured, ");
  if (compiled.gpu_seconds > 0) absl::StrAppendFormat(&measured, "GPU held for %.2f s, ", compiled.gpu_seconds);
  return absl::StrFormat("%s: %s, %d distinct, %d cached, %s compiled, %s%.2f s", outcome.artifact,
                         Count(compiled.product.computations, "computation"), compiled.product.distinct,
                         compiled.cached, Count(compiled.kernels_compiled, "kernel"), measured, outcome.seconds);
}

double Fraction(const Progress& progress) {
  if (progress.stage < Progress::Stage::kBuilding) return 0;
  return std::min(1.0, (1.0 + progress.built) / (2.0 + progress.distinct));
}

std::string Describe(const Progress& progress) {
  if (progress.slots == 0) return "waiting for a worker";
  switch (progress.stage) {
    case Progress::Stage::kWaiting: return "waiting for room on the farm";
    case Progress::Stage::kPlanning: return "planning";
    case Progress::Stage::kBuilding: return Cat("building ", progress.built, "/", progress.distinct);
    case Progress::Stage::kTuning: return Cat("tuning ", progress.built, "/", progress.distinct);
    case Progress::Stage::kLinking: return "linking";
  }
  HF_FATAL("unknown stage");
}

bool CanDrawBar() {
  const char* terminal = std::getenv("TERM");
  return isatty(STDERR_FILENO) != 0 && (terminal == nullptr || std::string_view(terminal) != "dumb");
}

}  // namespace

CompileReport::CompileReport(size_t models, bool json) : models_(models), json_(json), draws_bar_(CanDrawBar()) {}

void CompileReport::Note(std::string_view line) {
  const std::lock_guard lock(mutex_);
  EraseBar();
  PrintLine(stderr, Cat("hlofarm: ", line));
}

void CompileReport::ShowProgress(size_t model, const Progress& progress) {
  const std::lock_guard lock(mutex_);
  if (!progress.waiting_for.empty() && !std::exchange(named_missing_hardware_, true)) {
    EraseBar();
    PrintLine(stderr, Cat("hlofarm: waiting for a worker with ", ShortName(progress.waiting_for), " to tune on"));
  }
  const bool stage_changed = std::exchange(running_[model], progress).stage != progress.stage;
  if (!bar_is_drawn_ || stage_changed || since_drawn_.Seconds() >= kSecondsPerFrame) DrawBar();
}

void CompileReport::Add(size_t model, ModelOutcome outcome) {
  const std::lock_guard lock(mutex_);
  running_.erase(model);
  unprinted_.emplace(model, std::move(outcome));
  EraseBar();
  for (; unprinted_.contains(printed_); ++printed_) Print(unprinted_.extract(printed_).mapped());
  DrawBar();
}

void CompileReport::Print(const ModelOutcome& outcome) {
  if (!outcome.compiled.ok()) {
    ++failed_;
    if (!outcome.farm_at_fault || !std::exchange(farm_was_blamed_, true)) PrintLine(stderr, ErrorText(outcome));
  } else {
    for (const Warning& warning : outcome.compiled->product.artifact.warnings)
      PrintLine(stderr, Cat(outcome.model, ": warning: ", warning.text));
  }
  if (json_) {
    hlofarm::Print(OutcomeJson(outcome));
  } else if (outcome.compiled.ok()) {
    PrintLine(stderr, Summary(outcome));
  }
}

void CompileReport::Close(bool summarize) {
  const std::lock_guard lock(mutex_);
  EraseBar();
  draws_bar_ = false;
  if (!summarize || json_ || models_ == 1) return;
  PrintLine(stderr,
            absl::StrFormat("%d of %d models compiled in %.2f s", models_ - failed_, models_, started_.Seconds()));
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
  if (std::exchange(bar_is_drawn_, false)) std::fputs("\r\033[K", stderr);
}

}  // namespace hlofarm
