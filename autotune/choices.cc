#include "autotune/choices.h"

#include <algorithm>
#include <set>

#include "absl/strings/str_join.h"
#include "compiler/ir/printer.h"
#include "options/option_table.h"

namespace hlofarm::autotune {
namespace {

constexpr size_t kKeyDigits = 32;
constexpr size_t kMaxWordsShown = 4;

std::string JoinFirstWords(std::vector<std::string> words) {
  if (words.size() > kMaxWordsShown) {
    words.resize(kMaxWordsShown);
    words.emplace_back("...");
  }
  return absl::StrJoin(words, " ");
}

}  // namespace

// The computation enters as text, which changes less between releases than its encoding does. The lock file's format
// fixes how three options enter. Any other enters only when it is set, so that adding an option changes no key.
std::string ChoiceKey(const compiler::Computation& computation, const options::CompileOptions& options) {
  std::string text = Cat(options.target.ToString(), "\n", options.prefer, "\n", options.fusion_roots, "\n",
                         compiler::Print(computation));
  const std::vector<options::OptionSetting> covered =
      options::RecordedSettings({.prefer = options.prefer, .fusion_roots = options.fusion_roots});
  for (const options::OptionSetting& setting : options::RecordedSettings(options)) {
    if (std::ranges::count(covered, setting) == 0) Append(text, "\n", setting.name, "=", setting.value);
  }
  return Digest::Of(text).Hex().substr(0, kKeyDigits);
}

std::string DescribeComputation(const compiler::Computation& computation) {
  std::vector<std::string> ops;
  for (const compiler::Trait trait : {compiler::kCostly, compiler::kElementwise, compiler::kMovesData}) {
    for (const compiler::Instruction& op : computation.instructions) {
      const std::string name(Name(op.opcode));
      if (compiler::Has(op.opcode, trait) && std::ranges::count(ops, name) == 0) ops.push_back(name);
    }
  }
  const auto shapes = [&](const std::vector<compiler::Value>& values) {
    std::vector<std::string> texts;
    for (const compiler::Value value : values) texts.push_back(computation.shape(value).ToString());
    return JoinFirstWords(std::move(texts));
  };
  return Cat(ops.empty() ? "values" : JoinFirstWords(ops), computation.parameters.empty() ? "" : " of ",
             shapes(computation.parameters), " giving ",
             computation.results.empty() ? "nothing" : shapes(computation.results));
}

void SortTrials(std::vector<options::Trial>& trials) {
  std::ranges::sort(trials, {}, [](const options::Trial& trial) {
    return std::tie(trial.rejection, trial.nanoseconds, trial.backend, trial.config);
  });
}

std::vector<options::Trial> SkippedBackends(BackendList backends, const backends::CompileUnit& unit) {
  std::vector<options::Trial> skipped;
  for (const backends::Backend* backend : backends) {
    if (backend->name() == unit.options.prefer) continue;
    std::optional<std::string> reason = backend->WhyNotTuned(unit.options);
    if (reason && backend->Considers(unit)) skipped.push_back({.backend = backend->name(), .rejection = *reason});
  }
  return skipped;
}

void ReportSkippedBackends(artifact::CompiledComputation& computation) {
  for (const options::Trial& trial : computation.choice.others) {
    if (!trial.config.empty() ||
        std::ranges::count(computation.refusals, trial.backend, &options::Refusal::backend) > 0)
      continue;
    computation.refusals.push_back({.backend = trial.backend, .reason = trial.rejection});
  }
  std::erase_if(computation.choice.others, [](const options::Trial& trial) { return trial.config.empty(); });
}

void WarnOfRejectedBackends(const options::Choice& choice, std::vector<std::string>& warnings) {
  // Rejected trials come last, so a back end that first appears among them has no other trials.
  std::set<std::string> seen{choice.winner.backend};
  for (const options::Trial& trial : choice.others) {
    if (!seen.insert(trial.backend).second || trial.rejection.empty()) continue;
    warnings.push_back(Cat("every candidate of ", trial.backend, " for ", choice.computation, " was rejected, so ",
                           choice.winner.backend, " runs it; ", trial.config, ": ", trial.rejection));
  }
}

}  // namespace hlofarm::autotune
