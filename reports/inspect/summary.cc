#include "reports/inspect/summary.h"

#include <set>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "reports/format/text.h"

namespace hlofarm::reports {
namespace {

std::string ShapesSummary(const std::vector<Shape>& shapes) {
  constexpr size_t kShown = 4;
  std::vector<std::string> texts = ShapeTexts(shapes);
  texts.resize(std::min(texts.size(), kShown));
  return Cat(shapes.size(), shapes.empty() ? "" : ": ", absl::StrJoin(texts, " "),
             shapes.size() > kShown ? " ..." : "");
}

std::string TextOf(const options::Trial& trial) {
  return Cat(TrialName(trial),
             trial.nanoseconds > 0 ? absl::StrFormat(" in %.1f us", static_cast<double>(trial.nanoseconds) / 1e3) : "");
}

std::string ComputationText(const artifact::CompiledComputation& computation, size_t number, const Callers& callers) {
  const options::Choice& choice = computation.choice;
  std::string text = Cat("\n", callers.count, " x ", Printable(choice.computation), "\n");
  const auto row = [&](const char* name, const std::string& value) {
    absl::StrAppendFormat(&text, "  %-12s%s\n", name, Printable(value));
  };
  row("number", Cat(number));
  constexpr size_t kLocationsShown = 3;
  if (!callers.locations.empty()) row("source", ListText(callers.locations, kLocationsShown));
  row("ops", absl::StrJoin(computation.ops, " "));
  row(choice.untuned.empty() ? "winner" : "untuned",
      Cat(TextOf(choice.winner), choice.untuned.empty() ? "" : ": ", choice.untuned));
  if (const options::Trial* second = RunnerUp(choice)) row("runner-up", TextOf(*second));
  for (const options::Trial& trial : choice.others) {
    if (!trial.rejection.empty()) row("rejected", Cat(TextOf(trial), ": ", trial.rejection));
  }
  for (const auto& refusal : computation.refusals) row("refused", Cat(refusal.backend, ": ", refusal.reason));
  return text;
}

}  // namespace

std::vector<Callers> CallersOf(const artifact::DescribedArtifact& described) {
  const std::vector<const artifact::CallStep*> calls = artifact::CallsInOrder(described.artifact);
  std::vector<Callers> callers(described.artifact.computations.size());
  for (const artifact::CallStep* call : calls) ++callers[call->computation].count;
  if (!described.provenance) return callers;

  const artifact::Provenance& provenance = *described.provenance;
  std::set<std::pair<int, std::string>> listed;
  for (const bool is_major : {true, false}) {
    for (size_t i = 0; i < calls.size(); ++i) {
      for (const artifact::Provenance::Use& use : provenance.calls[i].uses) {
        if (provenance.ops[use.op].is_major != is_major) continue;
        std::string location = LocationOf(provenance, use);
        if (!location.empty() && listed.emplace(calls[i]->computation, location).second) {
          callers[calls[i]->computation].locations.push_back(std::move(location));
        }
      }
    }
  }
  return callers;
}

std::string LocationOf(const artifact::Provenance& provenance, const artifact::Provenance::Use& use) {
  if (use.source >= 0) return provenance.sources[use.source];
  return use.line > 0 ? Cat("line ", use.line) : "";
}

std::string SummaryText(const artifact::DescribedArtifact& described) {
  const artifact::Artifact& artifact = described.artifact;
  std::string text = Table({{"target", artifact.target.ShortName()},
                            {"compiler", artifact.compiler},
                            {"parameters", ShapesSummary(artifact.parameters)},
                            {"results", ShapesSummary(artifact.results)},
                            {"peak memory", Cat(SizeText(artifact.PeakBytes()), " planned for arguments, results and ",
                                                SizeText(artifact.scratch_bytes), " of scratch")},
                            {"constants", SizeText(ConstantBytes(artifact))},
                            {"computations", Cat(artifact.computations.size(), " distinct, with ",
                                                 CountText(artifact.kernels.size(), "kernel"))}});
  const std::vector<Callers> callers = CallersOf(described);
  for (size_t i = 0; i < callers.size(); ++i) text += ComputationText(artifact.computations[i], i + 1, callers[i]);
  return text;
}

std::string CandidatesText(const options::Choice& choice) {
  Rows rows = {{"winner", TextOf(choice.winner)}};
  for (const options::Trial& trial : choice.others) {
    rows.push_back({trial.rejection.empty() ? "other" : "rejected", TextOf(trial), trial.rejection});
  }
  return Cat(Printable(choice.computation), "\n", Table(rows));
}

std::vector<std::string> ShapeTexts(const std::vector<Shape>& shapes) {
  std::vector<std::string> texts;
  for (const Shape& shape : shapes) texts.push_back(shape.ToString());
  return texts;
}

int64_t ConstantBytes(const artifact::Artifact& artifact) {
  int64_t bytes = 0;
  for (const std::string& constant : artifact.constants) bytes += std::ssize(constant);
  return bytes;
}

}  // namespace hlofarm::reports
