// Jobs that need the same things of a worker form a pool, which has a queue of its own and a label in the metrics.
#pragma once

#include <algorithm>
#include <optional>

#include "options/target.h"

namespace hlofarm::coordinator {

// What a job needs of the slot that runs it. Pools without a target sort first.
struct Requirements {
  std::optional<options::Target> target;  // A measure job needs hardware that can measure for it.
  std::vector<std::string> capabilities;
  friend auto operator<=>(const Requirements&, const Requirements&) = default;

  bool empty() const { return !target && capabilities.empty(); }
};

// Numbers the values of the metrics' `pool` label: "any", "cpu", each GPU as "sm_NN", "other", and then each
// capability. The set is fixed at start-up. A GPU or a capability that is not in it counts as "other".
class PoolLabels {
 public:
  static constexpr int kAny = 0;
  static constexpr int kCpu = 1;
  static constexpr int kOther = kCpu + 1 + options::kComputeCapabilities.size();

  explicit PoolLabels(const std::vector<std::string>& capabilities = {}) {
    for (const int sm : options::kComputeCapabilities) names_.push_back(options::Target::Cuda(sm).name);
    names_.emplace_back("other");
    names_.insert(names_.end(), capabilities.begin(), capabilities.end());
  }

  const std::vector<std::string>& names() const { return names_; }
  static bool IsDevice(int label) { return label >= kCpu && label <= kOther; }
  // A job that needs several capabilities counts under the first.
  int Of(const Requirements& requirements) const {
    if (requirements.empty()) return kAny;
    const auto& [target, capabilities] = requirements;
    if (target && !target->is_gpu()) return kCpu;
    const auto name = std::ranges::find(names_, target ? target->name : capabilities.front());
    return name == names_.end() ? kOther : static_cast<int>(name - names_.begin());
  }

 private:
  std::vector<std::string> names_ = {"any", "cpu"};
};

}  // namespace hlofarm::coordinator
