#pragma once

#include <map>
#include <string>
#include <vector>

#include "absl/strings/str_join.h"
#include "cli/commands.h"
#include "options/option_table.h"

namespace hlofarm::cli {

// The flags of the compile options, one for each row of the option table. It must outlive the flags that it declares.
class OptionFlags {
 public:
  std::vector<Flag> Declare() {
    std::vector<Flag> flags;
    for (const options::OptionRow& row : options::OptionTable()) {
      Value& value = values_[row.name];
      Flag flag{.names = row.flag(), .value = &value.text, .help = row.help, .placeholder = row.placeholder};
      flag.choices = row.names_backend ? ProgramCompiler().backend_names() : row.choices;
      if (row.syntax == options::OptionSyntax::kRepeated) flag.value = &value.items;
      if (row.syntax == options::OptionSyntax::kSwitch) flag.value = &value.is_on;
      if (row.syntax != options::OptionSyntax::kSwitch) flag.typed = &value.typed;
      flags.push_back(std::move(flag));
    }
    return flags;
  }

  // Sets the options that the command line or the environment gave, and leaves the others as they are.
  absl::Status ApplyTo(options::UserOptions& options) const {
    for (const options::OptionRow& row : options::OptionTable()) {
      if (!WasGiven(row.name)) continue;
      const Value& value = values_.at(row.name);
      if (const absl::Status parsed = row.parse(value.Text(), options); !parsed.ok()) {
        const std::string origin = value.typed ? "" : Cat(" (from ", Flag{.names = row.flag()}.Variable(), ")");
        return Invalid(row.flag(), " ", parsed.message(), origin);
      }
    }
    return absl::OkStatus();
  }

  bool WasGiven(const std::string& name) const { return values_.at(name).typed || !values_.at(name).Text().empty(); }

 private:
  // What the user gave for one row. The row's syntax decides which of the first three members receives it.
  struct Value {
    std::string text;
    bool is_on = false;
    std::vector<std::string> items;
    bool typed = false;

    std::string Text() const { return is_on ? "true" : items.empty() ? text : absl::StrJoin(items, ","); }
  };

  std::map<std::string, Value> values_;
};

}  // namespace hlofarm::cli
