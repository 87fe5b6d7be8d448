#include "options/target.h"

#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"

namespace hlofarm::options {

std::string_view Name(Architecture architecture) {
  switch (architecture) {
    case Architecture::kX86_64: return "x86-64";
    case Architecture::kCuda: return "cuda";
  }
  HF_FATAL("unknown architecture");
}

std::string Target::ToString() const {
  return Cat(ShortName(), ":", is_gpu() ? toolkit : absl::StrJoin(features, ","));
}

absl::StatusOr<Target> Target::Parse(std::string_view text) {
  std::vector<std::string> parts = absl::StrSplit(ToAbsl(text), ':');
  if (parts.size() == 2) parts.emplace_back();
  if (parts.size() == 3) {
    if (parts[0] == "cpu") return Cpu(parts[1], absl::StrSplit(parts[2], ',', absl::SkipEmpty()));
    int sm = 0;
    if (text.starts_with("cuda:sm_") && absl::SimpleAtoi(parts[1].substr(3), &sm) && sm > 0) return Cuda(sm, parts[2]);
  }
  return Invalid("'", text, "' does not describe a target");
}

}  // namespace hlofarm::options
