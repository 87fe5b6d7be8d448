#include "coordinator/scheduler/pools.h"

#include <algorithm>

namespace hlofarm::coordinator {

PoolLabels::PoolLabels(const std::vector<std::string>& capabilities) {
  for (const int sm : options::kComputeCapabilities) names_.push_back(options::Target::Cuda(sm).name);
  names_.emplace_back("other");
  names_.insert(names_.end(), capabilities.begin(), capabilities.end());
}

int PoolLabels::Of(const Requirements& requirements) const {
  if (requirements.empty()) return kAny;
  const auto& [target, capabilities] = requirements;
  if (target && !target->is_gpu()) return kCpu;
  const auto name = std::ranges::find(names_, target ? target->name : capabilities.front());
  return name == names_.end() ? kOther : static_cast<int>(name - names_.begin());
}

}  // namespace hlofarm::coordinator
