// The table of compile options. The command line, batch files, Python, the farm's messages, artifacts and repro files
// all read and write options through it, so a new option is a member of CompileOptions, a row and its use.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "base/status.h"
#include "options/compile_options.h"

namespace hlofarm::options {

// The options as a user gives them, with the user's defaults. ToCompileOptions completes them.
struct UserOptions {
  CompileOptions compile{.effort = Effort::kFast};
  std::string target = "cpu";    // As it was typed. The client has the compiler resolve it.
  std::string lock_file;         // The client reads it into `compile.choices`.
  int64_t deadline_seconds = 0;  // The time that tuning may take. Zero means no limit.
};

// Says how far an option's value travels.
enum class OptionScope : uint8_t {
  kCode,    // It shapes the code, so it enters keys and the artifact records it.
  kTuning,  // It enters keys, but no artifact records it, because equal choices must give equal bytes.
  kClient,  // It is a member of UserOptions, on which the client acts. Its text enters no key.
};

// Says how an option is written. In every case, its row parses and prints one piece of text.
enum class OptionSyntax : uint8_t {
  kValue,
  kSwitch,    // The flag takes no value. The text is "true" or "false".
  kList,      // The text has commas between its items. A batch file may give a sequence instead.
  kRepeated,  // As kList, and the flag may repeat. The caller joins the values with commas.
};

// One option.
struct OptionRow {
  std::string name;  // Such as "library-fusion". It is also the key in a batch file. Stored files hold it.
  OptionScope scope = OptionScope::kCode;
  OptionSyntax syntax = OptionSyntax::kValue;
  std::string help;
  std::string placeholder;           // Stands for the value in the help, such as "FILE".
  std::vector<std::string> choices;  // All that the text may be, unless empty.
  bool names_backend = false;        // The choices are the compiler's back ends, which the caller must check.
  bool is_batch_key = true;
  // Replaces the option's value. An error continues a sentence that begins with the option's name, such as
  // "is one of off, fast, full; not 'hard'".
  std::function<absl::Status(std::string_view text, UserOptions& options)> parse;
  // Gives text that `parse` reads back. For a default UserOptions, that is the option's default.
  std::function<std::string(const UserOptions& options)> print;

  std::string flag() const { return Cat("--", name); }  // Such as "--library-fusion".
  std::string keyword() const;                          // The name in Python, such as "library_fusion".
  bool enters_keys() const { return scope != OptionScope::kClient; }
};

// Returns every row, in the order of the help.
const std::vector<OptionRow>& OptionTable();
// Returns null if no row has that name.
const OptionRow* FindOption(std::string_view name);

// Refuses options that contradict each other, naming their flags. Otherwise returns `user.compile` with the resolved
// target and with all that the lock flags imply. The caller adds the lock file's choices.
absl::StatusOr<CompileOptions> ToCompileOptions(const UserOptions& user, Target target);

// One option as text. Messages and files hold options in this form, so their formats do not list the options.
// Artifacts store its fields by number.
struct OptionSetting {
  std::string name;
  std::string value;
  HF_FIELDS(OptionSetting, name, value);
};

// Prints the rows that enter keys. That covers all of `options` but `target`, `has_lock` and `choices`.
std::vector<OptionSetting> KeyedSettings(const CompileOptions& options);
// Prints the rows of scope kCode, which artifacts and repro files record.
std::vector<OptionSetting> RecordedSettings(const CompileOptions& options);
// Returns `options` with the settings applied. A name that no keyed row has is an error.
absl::StatusOr<CompileOptions> WithSettings(CompileOptions options, const std::vector<OptionSetting>& settings);

}  // namespace hlofarm::options
