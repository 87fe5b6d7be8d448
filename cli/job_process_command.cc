// A hidden command, with which a worker starts the child processes that run its jobs.
#include "cli/commands.h"
#include "worker/job_main.h"
#include "worker/job_process.h"

namespace hlofarm {

Command JobProcessCommand() {
  return {.name = kJobProcessCommand, .run = [] { return Finish("hlofarm", ServeJobs(ProgramCompiler())); }};
}

}  // namespace hlofarm
