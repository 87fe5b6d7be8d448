// How a command declares its flags and its action. Only main.cc knows the flag library, which is slow to compile.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "base/status.h"

namespace hlofarm {

enum class ExitStatus : uint8_t {
  kDone = 0,
  kFailed = 1,       // A model or an input was refused or failed.
  kUsage = 2,        // The command line is wrong.
  kUnreachable = 3,  // The farm could not be reached, or refused the key.
};

struct Flag {
  std::string names;  // "-o,--output", or "MODEL" for a positional argument.
  // Holds the default, and gets what the user gave. It must outlive the command: let `run` own it.
  // An int64_t is a size in bytes, which may have a unit such as 20G.
  std::variant<bool*, int*, int64_t*, std::string*, std::vector<std::string>*> value;
  std::string help;
  std::string placeholder;  // Stands for the value in the help, such as "FILE".
  bool required = false;
  std::vector<std::string> choices;  // All that a string may be, unless empty.
  int minimum = 1;                   // Of an int.
  int maximum = 1'000'000'000;
  bool* typed = nullptr;  // Set if the flag is on the command line, and not only in the environment.

  // Such as "--output". Empty for a positional argument.
  std::string LongName() const;
  // Such as HLOFARM_OUTPUT, which stands in for the flag. Empty for a positional argument.
  std::string Variable() const;
};

// Has either an action or subcommands.
struct Command {
  std::string name;
  std::string help;  // A command without any is hidden.
  std::vector<Flag> flags;
  std::function<ExitStatus()> run;
  std::vector<Command> subcommands;
};

void Print(const std::string& text);
// On standard error, after "hlofarm: ".
void Note(const std::string& line);
// Prints the error on standard error as "PLACE: error: ..." and returns `status`.
ExitStatus Fail(std::string_view place, const absl::Status& error, ExitStatus status = ExitStatus::kFailed);

}  // namespace hlofarm
