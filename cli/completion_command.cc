// Generates the script for bash completion from the list of commands.
#include "absl/strings/str_join.h"
#include "cli/commands.h"

namespace hlofarm::cli {
namespace {

constexpr char kScript[] = R"(
_hlofarm() {
  local word path='' current=${COMP_WORDS[COMP_CWORD]}
  for word in "${COMP_WORDS[@]:1:COMP_CWORD-1}"; do
    [[ $word == -* || -z $(_hlofarm_words "$path $word -") ]] || path+=" $word"
  done
  local words=$(_hlofarm_words "$path ${COMP_WORDS[COMP_CWORD-1]} =")
  [[ $words ]] || words=$(_hlofarm_words "$path ${current:0:1}")
  [[ $words || $current == -* ]] || words=$(_hlofarm_words "$path ")
  COMPREPLY=($(compgen -W "$words" -- "$current"))
}
complete -o default -F _hlofarm hlofarm
)";

// Adds a case for the command's subcommands, one for its flags, and one for each flag's choices. Each starts with
// `path`.
void AppendCases(std::string& script, const std::string& path, const Command& command) {
  const auto add = [&](std::string_view last, const std::vector<std::string>& words) {
    if (!words.empty()) Append(script, "    '", path, " ", last, "') echo '", absl::StrJoin(words, " "), "' ;;\n");
  };
  std::vector<std::string> flags = {"--help"};
  for (const Flag& flag : command.flags) {
    if (flag.LongName().empty()) continue;
    flags.push_back(flag.LongName());
    add(Cat(flag.LongName(), " ="), flag.choices);
  }
  add("-", flags);
  std::vector<std::string> names;
  for (const Command& subcommand : command.subcommands) {
    if (subcommand.help.empty()) continue;
    names.push_back(subcommand.name);
    AppendCases(script, Cat(path, " ", subcommand.name), subcommand);
  }
  add("", names);
}

}  // namespace

Command CompletionCommand() {
  return {.name = "completion", .help = "Prints a script that completes commands and flags in bash.", .run = [] {
            std::string script = "_hlofarm_words() {\n  case $1 in\n";
            AppendCases(script, "", {.flags = {{"--version"}}, .subcommands = AllCommands()});
            return Succeed(Cat(script, "  esac\n}\n", kScript));
          }};
}

}  // namespace hlofarm::cli
