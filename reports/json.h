// Formats the reports as JSON, one line each. docs/users/running.md and docs/users/reports.md list the fields.
#pragma once

#include <string>

#include "reports/diff/diff.h"
#include "reports/page/page.h"

namespace hlofarm::reports {

std::string SummaryJson(const artifact::DescribedArtifact& described);
std::string CandidatesJson(const options::Choice& choice);
// `seconds` has the time of each run, and must not be empty.
std::string RunJson(const std::vector<double>& seconds, const artifact::DescribedArtifact& described,
                    const std::optional<Profile>& profile);
std::string DiffJson(const Diff& diff);
std::string PageJson(const PageContents& contents);

}  // namespace hlofarm::reports
