// A hidden command, with which a worker starts the child processes that run its jobs.
#include "cli/commands.h"
#include "worker/job_process.h"

namespace hlofarm::cli {

Command JobProcessCommand() {
  return {.name = worker::kJobProcessCommand,
          .run = [] { return Finish("hlofarm", worker::ServeJobs(ProgramCompiler())); }};
}

}  // namespace hlofarm::cli
