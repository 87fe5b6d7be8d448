#include "cli/commands.h"

namespace hlofarm::cli {

std::vector<Command> AllCommands() {
  return {CompileCommand(),     RunCommand(),     EvalCommand(),       CheckCommand(),  InspectCommand(),
          ReportCommand(),      DiffCommand(),    ReproCommand(),      ReplayCommand(), SubmitCommand(),
          StatusCommand(),      WaitCommand(),    CancelCommand(),     RetryCommand(),  RemoveCommand(),
          ListCommand(),        WorkersCommand(), FetchCommand(),      StoreCommand(),  KeysCommand(),
          CoordinatorCommand(), WorkerCommand(),  CompletionCommand(), EmbedCommand(),  OptionsCommand(),
          JobProcessCommand()};
}

}  // namespace hlofarm::cli
