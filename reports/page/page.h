// One HTML file about an artifact, which loads nothing else. page.js draws it from JSON inside the file.
#pragma once

#include <optional>
#include <string>

#include "reports/profile.h"
#include "reports/trace.h"

namespace hlofarm {

struct PageContents {
  std::string name;
  DescribedArtifact described;
  std::optional<Timeline> timeline;
  absl::StatusOr<Profile> profile = absl::CancelledError("nothing was run");  // Or why it was not run.
};

std::string WritePage(const PageContents& contents);

}  // namespace hlofarm
