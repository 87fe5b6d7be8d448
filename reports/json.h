// Formats the reports as JSON, either as one line or inside the HTML page. docs/users/running.md and
// docs/users/reports.md list the fields.
#pragma once

#include <optional>
#include <string>

#include "reports/compile/trace.h"
#include "reports/diff/diff.h"
#include "reports/profile/profile.h"

namespace hlofarm::reports {

std::string SummaryJson(const artifact::DescribedArtifact& described);
std::string CandidatesJson(const options::Choice& choice);
// `seconds` has the time of each run, and must not be empty.
std::string RunJson(const std::vector<double>& seconds, const artifact::DescribedArtifact& described,
                    const std::optional<Profile>& profile);
std::string DiffJson(const Diff& diff);

// All that the page shows.
struct PageContents {
  std::string name;
  artifact::DescribedArtifact described;
  std::optional<Timeline> timeline;
  absl::StatusOr<Profile> profile = absl::CancelledError("nothing was run");  // An error says why it was not run.
};

// Returns a self-contained HTML page, which page/page.js draws from the JSON inside it.
std::string WritePage(const PageContents& contents);

}  // namespace hlofarm::reports
