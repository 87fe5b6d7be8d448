// Reads and writes repro files. One holds a computation as HLO, under a comment that says how it was built.
// docs/users/reports.md describes the format.
#pragma once

#include <string>
#include <string_view>

#include "artifact/provenance.h"

namespace hlofarm::reports {

// The contents of a repro file.
struct Repro {
  options::CompileOptions options;
  std::string backend;
  std::string config;
  std::string computation;
};

// `number` counts from 1.
absl::StatusOr<std::string> WriteRepro(const artifact::DescribedArtifact& described, int number);
// Refuses an edited computation, since back ends rely on the forms that the passes leave.
absl::StatusOr<Repro> ReadRepro(std::string_view contents);

}  // namespace hlofarm::reports
