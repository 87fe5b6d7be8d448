#include "base/status.h"

#include <cstdio>
#include <cstdlib>

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"

namespace hlofarm {
namespace {

bool HasPosition(absl::string_view message) {
  const size_t end = message.find_first_not_of("0123456789:");
  return end != absl::string_view::npos && end > 0 && absl::StartsWith(message.substr(end), " error: ");
}

}  // namespace

void Fatal(const char* file, int line, std::string_view message) {
  std::fputs(Cat("hlofarm: internal error at ", file, ":", line, ": ", message, "\n").c_str(), stderr);
  std::abort();
}

absl::Status At(Position position, const absl::Status& error) {
  if (error.ok() || position.line == 0 || HasPosition(error.message())) return error;
  return {error.code(), Cat(position.line, ":", position.column, ": error: ", error.message())};
}

std::string FormatError(std::string_view file, std::string_view message) {
  std::string text;
  for (const absl::string_view line : absl::StrSplit(ToAbsl(message), '\n', absl::SkipEmpty())) {
    Append(text, text.empty() ? "" : "\n", file, HasPosition(line) ? ":" : ": error: ", line);
  }
  return text;
}

}  // namespace hlofarm
