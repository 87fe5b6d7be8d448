#include "cli/commands.h"

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"

namespace hlofarm::cli {

std::string Flag::LongName() const { return names.substr(std::min(names.find("--"), names.size())); }

std::string Flag::Variable() const {
  return absl::StrReplaceAll(absl::AsciiStrToUpper(LongName()), {{"--", "HLOFARM_"}, {"-", "_"}});
}

Flag Required(Flag flag) {
  flag.required = true;
  return flag;
}

Flag WithChoices(Flag flag, std::vector<std::string> choices) {
  flag.choices = std::move(choices);
  return flag;
}

Flag WithMaximum(Flag flag, int maximum) {
  flag.maximum = maximum;
  return flag;
}

Flag SecondsFlag(std::string names, int& seconds, std::string_view help, int minimum) {
  return {.names = std::move(names),
          .value = &seconds,
          .help = Cat(help, " (default: ", seconds, ")"),
          .placeholder = "SECONDS",
          .minimum = minimum,
          .maximum = kMaxFlagSeconds};
}

Flag SizeFlag(std::string names, int64_t& bytes, std::string_view help) {
  constexpr int64_t kGibibyte = 1 << 30;
  return {std::move(names), &bytes, Cat(help, " (default: ", bytes / kGibibyte, "G)"), "SIZE"};
}

Flag JsonFlag(bool& json) { return {"--json", &json, "Print JSON instead of text"}; }

std::vector<Flag> operator+(std::vector<Flag> first, const std::vector<Flag>& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

ExitStatus Succeed(std::string_view output) {
  reports::PrintOutput(output);
  return ExitStatus::kDone;
}

ExitStatus Fail(std::string_view location, const absl::Status& error, ExitStatus status) {
  reports::PrintErrorLine(FormatError(location, FromAbsl(error.message())));
  return status;
}

ExitStatus FailUsage(const absl::Status& error) {
  return Fail("hlofarm", error, absl::IsInvalidArgument(error) ? ExitStatus::kUsage : ExitStatus::kFailed);
}

ExitStatus Finish(std::string_view location, const absl::Status& status) {
  return status.ok() ? ExitStatus::kDone : Fail(location, status);
}

std::vector<Command> AllCommands() {
  return {CompileCommand(),     RunCommand(),     EvalCommand(),       CheckCommand(),  InspectCommand(),
          ReportCommand(),      DiffCommand(),    ReproCommand(),      ReplayCommand(), SubmitCommand(),
          StatusCommand(),      WaitCommand(),    CancelCommand(),     RetryCommand(),  RemoveCommand(),
          ListCommand(),        WorkersCommand(), FetchCommand(),      StoreCommand(),  KeysCommand(),
          CoordinatorCommand(), WorkerCommand(),  CompletionCommand(), EmbedCommand(),  OptionsCommand(),
          JobProcessCommand()};
}

}  // namespace hlofarm::cli
