#pragma once

#include <map>
#include <string>
#include <vector>

#include "cli/commands.h"
#include "options/option_table.h"

namespace hlofarm::cli {

// The flags of the compile options, one for each row of the option table. It must outlive the flags that it declares.
class OptionFlags {
 public:
  std::vector<Flag> Declare();
  // Sets the options that the command line or the environment gave, and leaves the others as they are.
  absl::Status ApplyTo(options::UserOptions& options) const;
  bool WasGiven(const std::string& name) const;

 private:
  // What the user gave for one row. The row's syntax decides which of the first three members receives it.
  struct Value {
    std::string text;
    bool is_on = false;
    std::vector<std::string> items;
    bool typed = false;

    std::string Text() const;
  };

  std::map<std::string, Value> values_;
};

}  // namespace hlofarm::cli
