#include "options/hardware.h"

#include <algorithm>

namespace hlofarm::options {

bool CanMeasure(const Target& own, const Target& target) {
  const bool is_generic_level = target.name.starts_with("x86-64");
  return own.architecture == target.architecture && (own.name == target.name || is_generic_level) &&
         std::ranges::all_of(target.features, [&](const std::string& feature) { return own.Has(feature); });
}

}  // namespace hlofarm::options
