// A config of a GPU's library begins with the rank of a suggestion, as "plan=2,workspace=32MiB" does. Measuring puts
// the algorithms themselves in its place, one for each call: "algorithm=23.2.1+0.14.3,workspace=32MiB".
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/calls/algorithm.h"

namespace hlofarm {

std::string NameWithAlgorithms(std::string_view config, const std::vector<Algorithm>& algorithms);
// Empty unless the config names some, in the right form.
std::vector<Algorithm> AlgorithmsInName(std::string_view config);
// All but the first field, from its comma on.
std::string_view SettingsInName(std::string_view config);

// Gives one to each library call of a routine for a GPU.
absl::Status SetAlgorithms(const std::vector<Algorithm>& algorithms, Routine& routine);

}  // namespace hlofarm
