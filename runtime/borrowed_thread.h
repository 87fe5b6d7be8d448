#pragma once

#include <optional>

#include "absl/functional/function_ref.h"
#include "artifact/artifact.h"
#include "runtime/cpu/pool.h"

namespace hlofarm {

// For the time that another program's thread works for us. It gets the standard floating-point mode, since XLA's
// threads flush subnormal numbers. Afterwards it has its own mode, OpenMP settings and CUDA context again.
class BorrowedThread {
 public:
  explicit BorrowedThread(DeviceKind device);
  BorrowedThread(const BorrowedThread&) = delete;
  BorrowedThread& operator=(const BorrowedThread&) = delete;
  ~BorrowedThread();

 private:
  StandardFloatMode float_mode_;
  std::optional<TeamSettings> team_;
  std::optional<void*> cuda_context_;  // Null if the thread has none.
};

// Calls `work` on a borrowed thread, and on a CPU also keeps it safe from forks.
absl::Status CallOnBorrowedThread(DeviceKind device, absl::FunctionRef<absl::Status()> work);

}  // namespace hlofarm
