#include "reports/format/terminal.h"

#include <cstdio>

#include "base/strings.h"

namespace hlofarm::reports {

void PrintOutput(std::string_view text) {
  std::fwrite(text.data(), 1, text.size(), stdout);
  std::fflush(stdout);
}

void PrintErrorLine(std::string_view line) { std::fputs(Cat(line, "\n").c_str(), stderr); }

void Note(std::string_view line) { PrintErrorLine(Cat("hlofarm: ", line)); }

}  // namespace hlofarm::reports
