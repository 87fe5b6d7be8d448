#include <CLI/CLI.hpp>
#include <type_traits>

#include "cli/commands.h"

namespace hlofarm::cli {
namespace {

template <typename T>
CLI::Option* AddOption(CLI::App& app, const Flag& flag, T& value) {
  if constexpr (std::is_same_v<T, bool>) {
    return app.add_flag(flag.names, value, flag.help);
  } else {
    CLI::Option* option = app.add_option(flag.names, value, flag.help)->type_name(flag.placeholder);
    if constexpr (std::is_same_v<T, int>) option->check(CLI::Range(flag.minimum, flag.maximum).description(""));
    if constexpr (std::is_same_v<T, int64_t>) {
      constexpr int64_t kMaxBytes = int64_t{1} << 60;
      option->check(CLI::Range(int64_t{0}, kMaxBytes).description(""));
      option->transform(CLI::AsSizeValue(/*kb_is_1000=*/false).description(""));
    }
    // A flag that may repeat takes one value each time, and leaves the words after it to the positional arguments.
    if (!flag.LongName().empty()) option->allow_extra_args(false);
    if (!flag.choices.empty()) option->check(CLI::IsMember(flag.choices));
    return option;
  }
}

bool WasTyped(const CLI::App& app, const CLI::Option* option) {
  return std::ranges::count(app.parse_order(), option) > 0;
}

// Names the environment variables that set the flags in an error message, since CLI11 names only the flags.
std::string VariablesBehind(const CLI::App& app, std::string_view message) {
  std::string text;
  for (const CLI::Option* option : app.get_options()) {
    if (option->count() > 0 && !WasTyped(app, option) && message.find(option->get_name()) != std::string_view::npos) {
      Append(text, " (from ", option->get_envname(), ")");
    }
  }
  for (const CLI::App* chosen : app.get_subcommands()) text += VariablesBehind(*chosen, message);
  return text;
}

// Adds the command to the parser, which will point `chosen` at it if the user names it.
void Declare(CLI::App& parent, const Command& command, const Command*& chosen) {
  CLI::App& app = *parent.add_subcommand(command.name, command.help);
  if (command.help.empty()) app.group("");
  for (const Flag& flag : command.flags) {
    CLI::Option* option = std::visit([&](auto* value) { return AddOption(app, flag, *value); }, flag.value);
    option->required(flag.required || flag.LongName().empty())->envname(flag.Variable());
  }
  for (const Command& subcommand : command.subcommands) Declare(app, subcommand, chosen);
  if (!command.run) app.require_subcommand(1);
  app.callback([&] {
    if (command.run) chosen = &command;
    for (const Flag& flag : command.flags) {
      if (flag.typed != nullptr && WasTyped(app, app.get_option(flag.LongName()))) *flag.typed = true;
    }
  });
}

ExitStatus Main(int argc, char** argv) {
  CLI::App app("Compiles XLA models on a farm, and runs them.", "hlofarm");
  app.set_version_flag("--version", "hlofarm " HLOFARM_VERSION);
  app.require_subcommand(0, 1);
  app.failure_message([](const CLI::App* top, const CLI::Error& error) {
    return Cat("hlofarm: error: ", error.what(), VariablesBehind(*top, error.what()), "; see --help\n");
  });
  const std::vector<Command> commands = AllCommands();
  const Command* chosen = nullptr;
  for (const Command& command : commands) Declare(app, command, chosen);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? ExitStatus::kDone : ExitStatus::kUsage;
  }
  if (chosen == nullptr) {
    std::cerr << app.help();
    return ExitStatus::kUsage;
  }
  const ExitStatus status = chosen->run();
  return std::ferror(stdout) == 0 ? status : Fail("hlofarm", Internal("cannot write to standard output"));
}

}  // namespace
}  // namespace hlofarm::cli

int main(int argc, char** argv) {
  try {
    return static_cast<int>(hlofarm::cli::Main(argc, argv));
  } catch (const std::bad_alloc&) {
    std::fputs("hlofarm: error: out of memory\n", stderr);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "hlofarm: internal error: %s\n", error.what());
  }
  return static_cast<int>(hlofarm::cli::ExitStatus::kFailed);
}
