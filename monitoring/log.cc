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

}  // namespace

void Log::Write(LogLevel level, std::string_view message, const LogFields& fields) const {
  if (!Takes(level)) return;
  LogFields given = fields;
  std::erase_if(given, [](const auto& field) { return field.second.empty(); });
  std::string line;
  if (format_ == Format::kJson) {
    constexpr std::string_view kLevels[] = {"debug", "info", "warning", "error"};
    Json object = {{"time", absl::FormatTime("%Y-%m-%dT%H:%M:%E3SZ", absl::Now(), absl::UTCTimeZone())},
                   {"level", kLevels[static_cast<int>(level)]},
                   {"message", message}};
    for (const auto& [name, value] : given) object[std::string(name)] = value;
    line = Dump(object);
  } else {
    const std::string quoted = Dump(message);
    line = Cat("hlofarm: ", quoted.substr(1, quoted.size() - 2));
    for (const auto& [name, value] : given) Append(line, " ", name, "=", Dump(value));
  }
  std::fputs(Cat(line, "\n").c_str(), stderr);
}

}  // namespace hlofarm::monitoring
