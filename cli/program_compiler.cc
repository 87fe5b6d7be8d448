#include "cli/commands.h"
#include "client/real_compiler.h"

namespace hlofarm::cli {

const worker::Compiler& ProgramCompiler() { return client::kRealCompiler; }

}  // namespace hlofarm::cli
