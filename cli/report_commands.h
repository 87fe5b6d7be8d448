// The commands that explain a build.
#pragma once

#include "cli/command.h"
#include "worker/compiler.h"

namespace hlofarm {

Command ReportCommand();
Command DiffCommand();
Command ReproCommand();
Command ReplayCommand(const Compiler& compiler);

}  // namespace hlofarm
