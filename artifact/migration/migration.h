// Reads artifacts of format versions 1 and 2, whose description is a Cap'n Proto message.
#pragma once

#include <string_view>

#include "artifact/provenance.h"

namespace hlofarm::artifact {

// Converts the two parts of a file that follow its header. The caller must check the result.
absl::StatusOr<DescribedArtifact> MigrateArtifact(std::string_view description, std::string_view constants,
                                                  bool with_provenance);

}  // namespace hlofarm::artifact
