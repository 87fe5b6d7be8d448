#include "runtime/borrowed_thread.h"

#include "runtime/cpu/fork.h"
#include "runtime/cuda/context.h"

namespace hlofarm {

BorrowedThread::BorrowedThread(DeviceKind device) {
  if (device == DeviceKind::kCpu) {
    team_ = CurrentTeamSettings();
  } else {
    cuda_context_ = CurrentCudaContext();
  }
}

BorrowedThread::~BorrowedThread() {
  if (team_) SetTeamSettings(*team_);
  if (cuda_context_) SetCudaContext(*cuda_context_);
}

absl::Status CallOnBorrowedThread(DeviceKind device, absl::FunctionRef<absl::Status()> work) {
  const auto borrow = [&] {
    const BorrowedThread thread(device);
    return work();
  };
  // CUDA itself fails in the child of a process that has used it.
  if (device == DeviceKind::kCuda) return borrow();
  const ForkBlocker blocker;
  return CallWithLiveTeam(borrow);
}

}  // namespace hlofarm
