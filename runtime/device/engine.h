// What an executable needs of its device. Addresses are the device's own.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <string_view>
#include <vector>

#include "artifact/artifact.h"
#include "base/status.h"
#include "runtime/calls/algorithm.h"

namespace hlofarm {

// A step with its addresses and plans resolved. It may return before the device has done the work.
using Action = std::function<absl::Status()>;

// Where the places of a library call lie. A convolution's input is `lhs`, and its filter `rhs`.
struct CallAddresses {
  std::byte* lhs = nullptr;
  std::byte* rhs = nullptr;
  std::byte* out = nullptr;
  std::byte* workspace = nullptr;
  std::vector<std::byte*> tail;  // One for each op of the tail; null where it has no operand in memory.
};

// Owns the memory and the code that it hands out, so it must outlive its actions. Work runs in the order given.
class Engine {
 public:
  virtual ~Engine() = default;

  // Makes the calling thread ready for the other calls.
  virtual absl::Status Enter() = 0;
  // Returns when all work so far is done.
  virtual absl::Status Wait() = 0;
  // For a CUDA stream of someone else's, without waiting: our later work follows its work so far, or our work so far
  // precedes its later work.
  virtual absl::Status Follow(void* stream) = 0;
  virtual absl::Status Precede(void* stream) = 0;

  // Zeroed, and aligned for any buffer.
  virtual absl::StatusOr<std::byte*> Allocate(int64_t bytes) = 0;
  // Both have finished with the host's memory when they return.
  virtual absl::Status Upload(std::string_view from, std::byte* to) = 0;
  virtual absl::Status Download(const std::byte* from, void* to, int64_t bytes) = 0;
  // Writes one word after the work so far, without waiting for that.
  virtual absl::Status Store(uint64_t word, std::byte* to) = 0;
  // For timing: pushes the bytes out of the processor's caches, where the device lets us.
  virtual void Evict(const std::byte* from, int64_t bytes) = 0;

  // Binding may overwrite the step's output.
  virtual absl::StatusOr<Action> BindLaunch(int kernel, std::vector<void*> arguments) = 0;
  virtual absl::StatusOr<Action> BindMatmul(const MatmulStep& step, const CallAddresses& at) = 0;
  virtual absl::StatusOr<Action> BindConvolution(const ConvolutionStep& step, const CallAddresses& at) = 0;
  virtual absl::StatusOr<Action> BindMap(const MapStep& step, const CallAddresses& at) = 0;
  virtual absl::StatusOr<Action> BindSum(const SumStep& step, const CallAddresses& at) = 0;
  virtual absl::StatusOr<Action> BindGraph(const GraphStep& step, const CallAddresses& at) = 0;
  virtual Action BindCopy(const std::byte* from, std::byte* to, int64_t bytes) = 0;
  // Until it is called with null, appends the algorithm of each call of a GPU's library that is bound.
  virtual void RecordAlgorithms(std::vector<Algorithm>* /*record*/) {}
  // One action for a straight run of the above.
  virtual absl::StatusOr<Action> Combine(std::vector<Action> actions) = 0;
  // The same, but it waits for the device, and then adds the time of each action to its own total.
  virtual absl::StatusOr<Action> CombineTimed(std::vector<Action> actions, std::vector<double*> seconds) = 0;
};

// Each checks that the host suits the artifact, and loads its kernels.
absl::StatusOr<std::unique_ptr<Engine>> MakeEngine(const Artifact& artifact);
absl::StatusOr<std::unique_ptr<Engine>> MakeCpuEngine(const Artifact& artifact);
absl::StatusOr<std::unique_ptr<Engine>> MakeCudaEngine(const Artifact& artifact);

// Does the actions in turn, up to the first that fails.
Action InOrder(std::vector<Action> actions);

}  // namespace hlofarm
