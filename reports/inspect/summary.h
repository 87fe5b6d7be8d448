// Describes an artifact's computations, their callers and their tuning. Reports number them from 1, in their order.
#pragma once

#include <string>
#include <vector>

#include "artifact/provenance.h"
#include "base/strings.h"

namespace hlofarm::reports {

// The calls of one computation.
struct Callers {
  int64_t count = 0;                   // A call in a loop counts once.
  std::vector<std::string> locations;  // They are distinct, and those of its major ops come first.
};

// Returns an entry for each of the artifact's computations.
std::vector<Callers> CallersOf(const artifact::DescribedArtifact& described);
// Returns "train.py:12", or "line 140" for a line of the model's own text, or nothing for an op that a pass added.
std::string LocationOf(const artifact::Provenance& provenance, const artifact::Provenance::Use& use);

std::string SummaryText(const artifact::DescribedArtifact& described);
// Returns a line for each candidate.
std::string CandidatesText(const options::Choice& choice);

// Returns the back end and the config, such as "llvm lanes=4".
inline std::string TrialName(const options::Trial& trial) { return Cat(trial.backend, " ", trial.config); }
// Returns null if no other candidate passed its checks.
inline const options::Trial* RunnerUp(const options::Choice& choice) {
  return !choice.others.empty() && choice.others[0].rejection.empty() ? choice.others.data() : nullptr;
}
std::vector<std::string> ShapeTexts(const std::vector<Shape>& shapes);
int64_t ConstantBytes(const artifact::Artifact& artifact);

}  // namespace hlofarm::reports
