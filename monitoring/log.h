#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace hlofarm::monitoring {

enum class LogLevel : uint8_t { kDebug, kInfo, kWarning, kError };
// The names and values that go with a message, such as "batch" and its id. A field with an empty value is left out.
using LogFields = std::vector<std::pair<std::string_view, std::string>>;

// Writes a coordinator's or worker's events to standard error, one to a line. It is thread-safe, and silent by default.
class Log {
 public:
  enum class Format : uint8_t { kText, kJson };

  Log() = default;
  Log(Format format, LogLevel min_level) : is_on_(true), format_(format), min_level_(min_level) {}

  bool Takes(LogLevel level) const { return is_on_ && level >= min_level_; }
  void Write(LogLevel level, std::string_view message, const LogFields& fields = {}) const;
  void Info(std::string_view message, const LogFields& fields = {}) const { Write(LogLevel::kInfo, message, fields); }
  void Warn(std::string_view message, const LogFields& fields = {}) const {
    Write(LogLevel::kWarning, message, fields);
  }

 private:
  bool is_on_ = false;
  Format format_ = Format::kText;
  LogLevel min_level_ = LogLevel::kInfo;
};

}  // namespace hlofarm::monitoring
