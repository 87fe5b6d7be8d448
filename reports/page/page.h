// Writes a self-contained HTML page about an artifact. page.js draws it from JSON inside the file.
#pragma once

#include <optional>
#include <string>

#include "reports/compile/trace.h"
#include "reports/profile/profile.h"

namespace hlofarm::reports {

// All that the page shows.
struct PageContents {
  std::string name;
  artifact::DescribedArtifact described;
  std::optional<Timeline> timeline;
  absl::StatusOr<Profile> profile = absl::CancelledError("nothing was run");  // An error says why it was not run.
};

std::string WritePage(const PageContents& contents);

}  // namespace hlofarm::reports
