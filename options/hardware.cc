#include "options/hardware.h"

#include <algorithm>
#include <set>

#include "absl/strings/str_split.h"
#include "base/strings.h"

namespace hlofarm {
namespace {

std::set<std::string> FeaturesOf(std::string_view cpu) {
  return absl::StrSplit(ToAbsl(cpu.substr(ShortName(cpu).size())), absl::ByAnyChar(":,"), absl::SkipEmpty());
}

}  // namespace

bool CanMeasure(std::string_view hardware, std::string_view target) {
  if (IsGpu(hardware) != IsGpu(target)) return false;
  if (ShortName(hardware) != ShortName(target) && !target.starts_with("cpu:x86-64")) return false;
  return IsGpu(target) || std::ranges::includes(FeaturesOf(hardware), FeaturesOf(target));
}

std::string ShortName(std::string_view target) {
  return std::string(target.substr(0, target.find(':', target.find(':') + 1)));
}

std::string PlatformOf(std::string_view hardware) {
  const std::vector<std::string> parts = absl::StrSplit(ToAbsl(hardware), absl::MaxSplits(':', 3));
  return parts.size() > 3 ? parts.back() : "";
}

int PoolOf(std::string_view target) {
  if (target.empty()) return kAnyPool;
  if (target == kNeedsTriton) return kTritonPool;
  if (!IsGpu(target)) return 1;
  const auto is_it = [name = ShortName(target)](int sm) { return name == Cat("cuda:sm_", sm); };
  return 2 + static_cast<int>(std::ranges::find_if(kGpuCapabilities, is_it) - kGpuCapabilities.begin());
}

std::string PoolName(int pool) {
  if (pool < 2) return pool == kAnyPool ? "any" : "cpu";
  if (pool == kTritonPool) return kNeedsTriton;
  return pool == kTritonPool - 1 ? "other" : Cat("sm_", kGpuCapabilities[pool - 2]);
}

}  // namespace hlofarm
