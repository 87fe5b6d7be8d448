// A hidden command, from which the Python package learns which keyword arguments the program accepts.
#include "cli/commands.h"
#include "options/option_table.h"

namespace hlofarm::cli {

Command OptionsCommand() {
  return {.name = "options", .run = [] {
            for (const options::OptionRow& row : options::OptionTable()) reports::PrintOutput(Cat(row.keyword(), "\n"));
            return ExitStatus::kDone;
          }};
}

}  // namespace hlofarm::cli
