// What an artifact says about itself.
#pragma once

#include <string>

#include "artifact/provenance.h"

namespace hlofarm {

std::string SummaryText(const DescribedArtifact& described);
// Every candidate, a line for each.
std::string CandidatesText(const Choice& choice);

// Such as "onednn sgemm".
std::string NameOf(const Trial& trial);
// Null where no other candidate passed its checks.
const Trial* RunnerUp(const Choice& choice);
std::vector<std::string> ShapeTexts(const std::vector<Shape>& shapes);
int64_t ConstantBytes(const Artifact& artifact);

}  // namespace hlofarm
