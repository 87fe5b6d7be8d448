// Formats the reports as JSON, one line each. docs/running.md and docs/reports.md list the fields.
#pragma once

#include <string>

#include "reports/diff/diff.h"
#include "reports/page/page.h"

namespace hlofarm {

std::string SummaryJson(const DescribedArtifact& described);
std::string CandidatesJson(const Choice& choice);
// `seconds` has the time of each run, and must not be empty.
std::string RunJson(const std::vector<double>& seconds, const DescribedArtifact& described,
                    const std::optional<Profile>& profile);
std::string DiffJson(const Diff& diff);
std::string PageJson(const PageContents& contents);

}  // namespace hlofarm
