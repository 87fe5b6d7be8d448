#include "cli/commands.h"

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"

namespace hlofarm::cli {

std::string Flag::Variable() const {
  return absl::StrReplaceAll(absl::AsciiStrToUpper(LongName()), {{"--", "HLOFARM_"}, {"-", "_"}});
}

Flag Required(Flag flag) {
  flag.required = true;
  return flag;
}

Flag WithMaximum(Flag flag, int maximum) {
  flag.maximum = maximum;
  return flag;
}

Flag SecondsFlag(std::string names, int& seconds, std::string_view help, int minimum) {
  Flag flag{std::move(names), &seconds, Cat(help, " (default: ", seconds, ")"), "SECONDS"};
  flag.minimum = minimum;
  return WithMaximum(std::move(flag), kMaxFlagSeconds);
}

Flag SizeFlag(std::string names, int64_t& bytes, std::string_view help) {
  constexpr int64_t kGibibyte = 1 << 30;
  return {std::move(names), &bytes, Cat(help, " (default: ", bytes / kGibibyte, "G)"), "SIZE"};
}

ExitStatus Fail(std::string_view location, const absl::Status& error, ExitStatus status) {
  reports::PrintErrorLine(FormatError(location, FromAbsl(error.message())));
  return status;
}

std::vector<Command> AllCommands() {
  return std::vector{CompileCommand(), RunCommand(),    EvalCommand(),   CheckCommand(),
                     InspectCommand(), ReportCommand(), DiffCommand(),   ReproCommand(),
                     ReplayCommand(),  SubmitCommand(), StatusCommand(), WaitCommand()} +
         ChangeBatchCommands() +
         std::vector{ListCommand(),  WorkersCommand(),     FetchCommand(),     StoreCommand(),
                     KeysCommand(),  CoordinatorCommand(), WorkerCommand(),    CompletionCommand(),
                     EmbedCommand(), OptionsCommand(),     JobProcessCommand()};
}

}  // namespace hlofarm::cli
