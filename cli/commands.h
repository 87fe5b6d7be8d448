// The program's commands. Each is defined in NAME_command.cc; cancel, retry and remove share change_batch_command.cc.
#pragma once

#include <vector>

#include "cli/command.h"
#include "worker/compiler.h"

namespace hlofarm::cli {

// Each program defines this: hlofarm returns the real compiler, and the farm's tests return a fake one.
const worker::Compiler& ProgramCompiler();

// Returns the commands in the order of the help.
std::vector<Command> AllCommands();

Command CancelCommand();
Command CheckCommand();
Command CompileCommand();
Command CompletionCommand();
Command CoordinatorCommand();
Command DiffCommand();
Command EmbedCommand();
Command EvalCommand();
Command FetchCommand();
Command InspectCommand();
Command JobProcessCommand();
Command KeysCommand();
Command ListCommand();
Command OptionsCommand();
Command RemoveCommand();
Command ReplayCommand();
Command ReportCommand();
Command ReproCommand();
Command RetryCommand();
Command RunCommand();
Command StatusCommand();
Command StoreCommand();
Command SubmitCommand();
Command WaitCommand();
Command WorkerCommand();
Command WorkersCommand();

}  // namespace hlofarm::cli
