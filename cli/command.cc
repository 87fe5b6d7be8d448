#include "cli/command.h"

#include <cstdio>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"

namespace hlofarm {

std::string Flag::LongName() const { return names.substr(std::min(names.find("--"), names.size())); }

std::string Flag::Variable() const {
  return absl::StrReplaceAll(absl::AsciiStrToUpper(LongName()), {{"--", "HLOFARM_"}, {"-", "_"}});
}

void Print(const std::string& text) {
  std::fwrite(text.data(), 1, text.size(), stdout);
  std::fflush(stdout);
}

void Note(const std::string& line) { std::fputs(Cat("hlofarm: ", line, "\n").c_str(), stderr); }

ExitStatus Fail(std::string_view place, const absl::Status& error, ExitStatus status) {
  std::fputs(Cat(FormatError(place, FromAbsl(error.message())), "\n").c_str(), stderr);
  return status;
}

}  // namespace hlofarm
