#include "monitoring/log.h"

#include <cstdio>
#include <nlohmann/json.hpp>

#include "absl/time/clock.h"
#include "base/strings.h"

namespace hlofarm::monitoring {
namespace {

using Json = nlohmann::ordered_json;

// Escapes the text, so that a name from a user cannot start a line of its own or send control characters to a terminal.
std::string Dump(const Json& value) {
  return value.dump(-1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace);
}

std::string JsonLine(LogLevel level, std::string_view message, const LogFields& fields) {
  constexpr std::string_view kLevels[] = {"debug", "info", "warning", "error"};
  Json line = {{"time", absl::FormatTime("%Y-%m-%dT%H:%M:%E3SZ", absl::Now(), absl::UTCTimeZone())},
               {"level", kLevels[static_cast<int>(level)]},
               {"message", message}};
  for (const auto& [name, value] : fields) {
    if (!value.empty()) line[std::string(name)] = value;
  }
  return Dump(line);
}

std::string TextLine(std::string_view message, const LogFields& fields) {
  const std::string quoted = Dump(message);
  std::string line = Cat("hlofarm: ", quoted.substr(1, quoted.size() - 2));
  for (const auto& [name, value] : fields) {
    if (!value.empty()) Append(line, " ", name, "=", Dump(value));
  }
  return line;
}

}  // namespace

void Log::Write(LogLevel level, std::string_view message, const LogFields& fields) const {
  if (!Takes(level)) return;
  const std::string line = format_ == Format::kJson ? JsonLine(level, message, fields) : TextLine(message, fields);
  std::fputs(Cat(line, "\n").c_str(), stderr);
}

}  // namespace hlofarm::monitoring
