// The program's commands and their flags. Only main.cc includes the flag library, because it is slow to compile.
#pragma once

#include <algorithm>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "base/status.h"
#include "reports/format/text.h"
#include "worker/compiler.h"

// Is like HF_ASSIGN_OR_RETURN, but for a command's action: it reports an error at `location` and returns kFailed.
#define HF_ASSIGN_OR_FAIL(target, location, ...)                                                            \
  auto HF_PASTE(hf_result_, __LINE__) = (__VA_ARGS__);                                                      \
  if (!HF_PASTE(hf_result_, __LINE__).ok()) return Fail(location, HF_PASTE(hf_result_, __LINE__).status()); \
  target = *std::move(HF_PASTE(hf_result_, __LINE__))

// Is the same for HF_RETURN_IF_ERROR.
#define HF_FAIL_IF_ERROR(location, ...) \
  if (const absl::Status hf_error = (__VA_ARGS__); !hf_error.ok()) return Fail(location, hf_error)

namespace hlofarm::cli {

enum class ExitStatus : uint8_t {
  kDone = 0,
  kFailed = 1,       // A model or an input was refused or failed.
  kUsage = 2,        // The command line is wrong.
  kUnreachable = 3,  // The farm could not be reached, or refused the key.
};

// The limit of every flag that gives a time.
inline constexpr int kMaxFlagSeconds = 1'000'000;

// A flag or a positional argument of a command.
struct Flag {
  std::string names;  // For example "-o,--output", or "MODEL" for a positional argument.
  // Points to the default, and receives what the user gave. The command's `run` function should own that variable.
  // An int64_t is a size in bytes, which may have a unit such as 20G.
  std::variant<bool*, int*, int64_t*, std::string*, std::vector<std::string>*> value;
  std::string help;
  std::string placeholder;           // Stands for the value in the help, such as "FILE".
  std::vector<std::string> choices;  // If there are any, a string must be one of them.
  bool required = false;             // A positional argument is required regardless.
  int minimum = 1;                   // The bounds apply to an int.
  int maximum = 1'000'000'000;
  bool* typed = nullptr;  // Is set to true if the flag is on the command line, and not only in the environment.

  // Returns a name such as "--output", or nothing for a positional argument.
  std::string LongName() const { return names.substr(std::min(names.find("--"), names.size())); }
  // Returns the environment variable that can replace the flag, such as HLOFARM_OUTPUT, or nothing.
  std::string Variable() const;
};

// A command has either an action or subcommands.
struct Command {
  std::string name;
  std::string help;  // A command without help is hidden.
  std::vector<Flag> flags;
  std::function<ExitStatus()> run;
  std::vector<Command> subcommands;
};

// Returns a command that owns the values of its flags, and passes them to `action`.
template <typename Flags, typename Action>
Command MakeCommand(std::string name, std::string help, std::shared_ptr<Flags> values, Action action,
                    std::vector<Flag> flags) {
  return {std::move(name), std::move(help), std::move(flags),
          [values = std::move(values), action] { return action(*values); }};
}

Flag Required(Flag flag);
Flag WithMaximum(Flag flag, int maximum);
// Returns a flag that takes a number of seconds. Its help ends with the default, which is the value of `seconds`.
Flag SecondsFlag(std::string names, int& seconds, std::string_view help, int minimum = 1);
// Returns a flag that takes a size. Its help ends with the default, which is the value of `bytes`.
Flag SizeFlag(std::string names, int64_t& bytes, std::string_view help);
inline Flag JsonFlag(bool& json) { return {"--json", &json, "Print JSON instead of text"}; }

// Joins two lists of flags or of commands.
template <typename T>
std::vector<T> operator+(std::vector<T> first, const std::vector<T>& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

// Prints the text on standard output, and returns kDone.
inline ExitStatus Succeed(std::string_view output) {
  reports::PrintOutput(output);
  return ExitStatus::kDone;
}
// Prints "LOCATION: error: ..." on standard error, and returns `status`.
ExitStatus Fail(std::string_view location, const absl::Status& error, ExitStatus status = ExitStatus::kFailed);
// Reports an error that is about no file. It counts as wrong usage if it is InvalidArgument.
inline ExitStatus FailUsage(const absl::Status& error) {
  return Fail("hlofarm", error, absl::IsInvalidArgument(error) ? ExitStatus::kUsage : ExitStatus::kFailed);
}
// Reports the status if it is an error.
inline ExitStatus Finish(std::string_view location, const absl::Status& status) {
  return status.ok() ? ExitStatus::kDone : Fail(location, status);
}

// Each program defines this: hlofarm returns the real compiler, and the farm's tests return a fake one.
const worker::Compiler& ProgramCompiler();

// Returns the commands in the order of the help.
std::vector<Command> AllCommands();

// Each is defined in NAME_command.cc.
std::vector<Command> ChangeBatchCommands();  // These are cancel, retry and remove.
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
Command ReplayCommand();
Command ReportCommand();
Command ReproCommand();
Command RunCommand();
Command StatusCommand();
Command StoreCommand();
Command SubmitCommand();
Command WaitCommand();
Command WorkerCommand();
Command WorkersCommand();

}  // namespace hlofarm::cli
