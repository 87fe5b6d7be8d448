#include "options/target.h"

#include <algorithm>

#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace hlofarm::options {

std::string_view Name(Architecture architecture) {
  switch (architecture) {
    case Architecture::kX86_64: return "x86-64";
    case Architecture::kCuda: return "cuda";
  }
  HF_FATAL("unknown architecture");
}

Target Target::Cpu(std::string name, std::vector<std::string> features) {
  return {.architecture = Architecture::kX86_64, .name = std::move(name), .features = std::move(features)};
}

Target Target::Cuda(int sm, std::string toolkit) {
  return {.architecture = Architecture::kCuda, .name = Cat("sm_", sm), .sm = sm, .toolkit = std::move(toolkit)};
}

std::string Target::ToString() const {
  return Cat(ShortName(), ":", is_gpu() ? toolkit : absl::StrJoin(features, ","));
}

absl::StatusOr<Target> Target::Parse(std::string_view text) {
  std::vector<std::string> parts = absl::StrSplit(ToAbsl(text), ':');
  if (parts.size() == 2) parts.emplace_back();
  if (parts.size() == 3) {
    if (parts[0] == "cpu") return Cpu(parts[1], absl::StrSplit(parts[2], ',', absl::SkipEmpty()));
    absl::string_view name = parts[1];
    int sm = 0;
    if (parts[0] == "cuda" && absl::ConsumePrefix(&name, "sm_") && absl::SimpleAtoi(name, &sm) && sm > 0) {
      return Cuda(sm, parts[2]);
    }
  }
  return Invalid("'", text, "' does not describe a target");
}

std::string Target::ShortName() const { return Cat(is_gpu() ? "cuda:" : "cpu:", name); }

bool Target::Has(std::string_view feature) const { return std::ranges::find(features, feature) != features.end(); }

}  // namespace hlofarm::options
