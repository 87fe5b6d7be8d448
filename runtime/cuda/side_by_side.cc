// A capturing stream makes each new node depend on a set of earlier ones. Replacing that set before each action gives
// the graph any shape, while all actions stay bound to the one stream and its libraries' handles.
#include "runtime/cuda/side_by_side.h"

#include <algorithm>

#include "runtime/cuda/driver.h"

namespace hlofarm::runtime {
namespace {

using Nodes = std::vector<CUgraphNode>;

absl::Status Capture(const CudaDriver& driver, CUstream stream, const std::vector<DependentAction>& actions) {
  std::vector<Nodes> last_nodes;  // For each action, the nodes that it ends with.
  for (const auto& [action, awaited] : actions) {
    Nodes before;
    for (const int earlier : awaited) {
      // An action that adds no node passes on those that it waits for, so a node may come up twice.
      std::ranges::copy_if(last_nodes[earlier], std::back_inserter(before),
                           [&](CUgraphNode node) { return std::ranges::count(before, node) == 0; });
    }
    HF_CUDA(driver, cuStreamUpdateCaptureDependencies, stream, before.data(), nullptr, before.size(),
            CU_STREAM_SET_CAPTURE_DEPENDENCIES);
    HF_RETURN_IF_ERROR(action());
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    const CUgraphNode* nodes = nullptr;
    const CUgraphEdgeData* edges = nullptr;
    size_t count = 0;
    HF_CUDA(driver, cuStreamGetCaptureInfo, stream, &status, nullptr, nullptr, &nodes, &edges, &count);
    last_nodes.emplace_back(nodes, nodes + count);
  }
  // A capture may end only once the stream follows every branch.
  std::vector<bool> is_awaited(actions.size());
  for (const DependentAction& action : actions) {
    for (const int earlier : action.awaited) is_awaited[earlier] = true;
  }
  for (size_t i = 0; i < actions.size(); ++i) {
    if (is_awaited[i] || last_nodes[i].empty()) continue;
    HF_CUDA(driver, cuStreamUpdateCaptureDependencies, stream, last_nodes[i].data(), nullptr, last_nodes[i].size(),
            CU_STREAM_ADD_CAPTURE_DEPENDENCIES);
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Action> CombineSideBySide(Stream& stream, std::vector<DependentAction> actions) {
  std::vector<Action> whole;
  whole.emplace_back([native = static_cast<CUstream>(stream.native()), actions = std::move(actions)] {
    return Capture(*CudaDriver::Get(), native, actions);
  });
  return stream.Combine(std::move(whole));
}

}  // namespace hlofarm::runtime
