// What a caller passes to one run of an executable.
#pragma once

#include <optional>
#include <vector>

#include "options/target.h"
#include "runtime/device/stream.h"

namespace hlofarm::runtime {

// An argument or a result, in memory that the caller owns: the host's, or that of the executable's device.
struct BufferView {
  std::byte* data = nullptr;
  int64_t bytes = 0;
  options::DeviceKind device = options::DeviceKind::kCpu;
  bool is_padded = false;  // Whether kBytesReadPastEnd readable bytes are known to follow, as they do in a Buffer.
};

// The time that one run spent in each step.
struct StepTimes {
  struct OfComputation {
    int64_t runs = 0;
    std::vector<double> seconds;  // For each of its steps, summed over its runs.
  };
  std::vector<OfComputation> computations;  // In the artifact's order.
  double copy_seconds = 0;                  // For the copies between computations.
};

struct RunOptions {
  // Executable::scratch_bytes of device memory at a multiple of 256. With null, the executable uses its own.
  std::byte* scratch = nullptr;
  // The run comes after the work that is in this stream, and before the work that is put there later. The call may then
  // return before the run has finished. With no stream, it returns when the results are ready.
  std::optional<NativeStream> stream;
  // Says that more runs on the same addresses will follow, so that CUDA graphs are built now and not once they recur.
  bool will_repeat = false;
  // If set, receives the time of each step. A first timed run on these addresses only binds the steps, so discard it.
  StepTimes* times = nullptr;
};

}  // namespace hlofarm::runtime
