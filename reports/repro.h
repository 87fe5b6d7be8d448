// One computation as a file: its HLO, under a comment that says how it was built. docs/reports.md describes it.
#pragma once

#include <string>
#include <string_view>

#include "artifact/provenance.h"

namespace hlofarm {

struct Repro {
  std::string target;
  uint32_t starters = kStartAnywhere;
  std::string backend;
  std::string config;
  std::string region;
};

// `number` counts from 1.
absl::StatusOr<std::string> WriteRepro(const DescribedArtifact& described, int number);
// Refuses an edited computation, since back ends rely on the forms that the passes leave.
absl::StatusOr<Repro> ReadRepro(std::string_view file);

}  // namespace hlofarm
