#include "cli/flags/option_flags.h"

#include "absl/strings/str_join.h"

namespace hlofarm::cli {

std::string OptionFlags::Value::Text() const {
  if (is_on) return "true";
  return items.empty() ? text : absl::StrJoin(items, ",");
}

std::vector<Flag> OptionFlags::Declare() {
  std::vector<Flag> flags;
  for (const options::OptionRow& row : options::OptionTable()) {
    Value& value = values_[row.name];
    Flag flag{.names = row.flag(), .value = &value.text, .help = row.help, .placeholder = row.placeholder};
    flag.choices = row.names_backend ? ProgramCompiler().backend_names() : row.choices;
    if (row.syntax == options::OptionSyntax::kSwitch) {
      flag.value = &value.is_on;
    } else {
      if (row.syntax == options::OptionSyntax::kRepeated) flag.value = &value.items;
      flag.typed = &value.typed;
    }
    flags.push_back(std::move(flag));
  }
  return flags;
}

bool OptionFlags::WasGiven(const std::string& name) const {
  return values_.at(name).typed || !values_.at(name).Text().empty();
}

absl::Status OptionFlags::ApplyTo(options::UserOptions& options) const {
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

}  // namespace hlofarm::cli
