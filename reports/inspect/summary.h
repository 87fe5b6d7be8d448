// Describes an artifact and its tuning results.
#pragma once

#include <string>

#include "artifact/provenance.h"

namespace hlofarm::reports {

std::string SummaryText(const artifact::DescribedArtifact& described);
// Returns a line for each candidate.
std::string CandidatesText(const options::Choice& choice);

// Returns the back end and the config, such as "llvm lanes=4".
std::string TrialName(const options::Trial& trial);
// Returns null if no other candidate passed its checks.
const options::Trial* RunnerUp(const options::Choice& choice);
std::vector<std::string> ShapeTexts(const std::vector<Shape>& shapes);
int64_t ConstantBytes(const artifact::Artifact& artifact);

}  // namespace hlofarm::reports
