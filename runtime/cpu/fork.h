// Keeps the CPU runtime usable in the child of a fork, where only the forking thread lives on.
#pragma once

#include "absl/functional/function_ref.h"
#include "base/status.h"

namespace hlofarm::runtime {

// Makes forks wait for as long as it exists, so that a child inherits no held lock and no half-made plan from the
// runtime or a library. A thread may have only one at a time.
class ForkBlocker {
 public:
  ForkBlocker();
  ForkBlocker(const ForkBlocker&) = delete;
  ForkBlocker& operator=(const ForkBlocker&) = delete;
  ~ForkBlocker();
};

// Calls `work` on this thread, unless this thread came through a fork. OpenMP would then wait for the team that it had
// in the parent, so a new thread does the work while this one waits.
absl::Status CallWithLiveTeam(absl::FunctionRef<absl::Status()> work);

}  // namespace hlofarm::runtime
