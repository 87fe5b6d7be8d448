#pragma once

#include "worker/compiler.h"

namespace hlofarm::worker {

// The main loop of a job process. It runs the jobs that arrive on its channel until the worker closes that.
absl::Status ServeJobs(const Compiler& compiler);

}  // namespace hlofarm::worker
