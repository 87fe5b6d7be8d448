// The name of a config of a GPU's library begins with the rank of a suggestion, as "plan=2,workspace=32MiB" does.
// Measuring replaces the rank with the algorithm of each call, as in "algorithm=23.2.1+0.14.3,workspace=32MiB".
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "artifact/artifact.h"

namespace hlofarm::autotune {

std::string NameWithAlgorithms(std::string_view config, const std::vector<artifact::Algorithm>& algorithms);
// Returns an empty list unless the name has algorithms in the right form.
std::vector<artifact::Algorithm> AlgorithmsInName(std::string_view config);
// Returns the rest of the name after its first field, starting with the comma.
std::string_view SettingsInName(std::string_view config);

// Gives one algorithm to each of the computation's calls that has a choice of them.
absl::Status SetAlgorithms(const std::vector<artifact::Algorithm>& algorithms,
                           artifact::CompiledComputation& computation);

}  // namespace hlofarm::autotune
