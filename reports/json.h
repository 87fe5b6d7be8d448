// The reports for programs, each one line of JSON. docs/running.md and docs/reports.md list the fields.
#pragma once

#include <string>

#include "reports/diff.h"
#include "reports/page/page.h"

namespace hlofarm {

std::string SummaryJson(const DescribedArtifact& described);
std::string CandidatesJson(const Choice& choice);
std::string ProfileJson(const DescribedArtifact& described, const Profile& profile);
std::string DiffJson(const Diff& diff);
std::string PageJson(const PageContents& contents);

}  // namespace hlofarm
