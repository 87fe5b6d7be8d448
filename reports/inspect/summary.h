// Describes an artifact and its tuning results.
#pragma once

#include <string>

#include "artifact/provenance.h"

namespace hlofarm {

std::string SummaryText(const DescribedArtifact& described);
// Returns a line for each candidate.
std::string CandidatesText(const Choice& choice);

// Returns the back end and the config, such as "llvm lanes=4".
std::string TrialName(const Trial& trial);
// Returns null if no other candidate passed its checks.
const Trial* RunnerUp(const Choice& choice);
std::vector<std::string> ShapeTexts(const std::vector<Shape>& shapes);
int64_t ConstantBytes(const Artifact& artifact);

}  // namespace hlofarm
