// Builds, checks and times one computation in this process, where a debugger can watch.
#pragma once

#include <string>
#include <string_view>

#include "base/status.h"
#include "options/tuning.h"

namespace hlofarm {

struct ReplayOptions {
  std::string target;  // From ResolveTarget.
  uint32_t starters = kStartAnywhere;
  std::string backend;
  std::string config;  // Empty for all that the back end has.
};

// `region` is a computation as a plan cut it, in HLO text. Fails where no candidate builds and passes its checks.
absl::StatusOr<Choice> Replay(std::string_view region, const ReplayOptions& options);

}  // namespace hlofarm
