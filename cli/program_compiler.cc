#include "cli/commands.h"
#include "client/real_compiler.h"

namespace hlofarm {

const Compiler& ProgramCompiler() { return kRealCompiler; }

}  // namespace hlofarm
