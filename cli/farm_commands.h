// The commands that use the farm. The compiler must outlive them.
#pragma once

#include "cli/command.h"
#include "worker/compiler.h"

namespace hlofarm {

// For a flag that gives a time.
inline constexpr int kMaxSeconds = 1'000'000;

// Defined by each program: hlofarm has the real compiler, and the farm's tests have a fake one.
const Compiler& ProgramCompiler();

Command CompileCommand(const Compiler& compiler);
Command SubmitCommand(const Compiler& compiler);
// status, wait, cancel, retry, remove, list and workers.
std::vector<Command> BatchCommands(const Compiler& compiler);
Command FetchCommand(const Compiler& compiler);
Command StoreCommand(const Compiler& compiler);
Command KeysCommand();
Command CoordinatorCommand(const Compiler& compiler);
Command WorkerCommand(const Compiler& compiler);
Command JobProcessCommand(const Compiler& compiler);

}  // namespace hlofarm
