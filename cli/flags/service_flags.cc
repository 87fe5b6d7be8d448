#include "cli/flags/service_flags.h"

namespace hlofarm {

Log ServiceFlags::log() const {
  const Log::Format format = log_format == "json" ? Log::Format::kJson : Log::Format::kText;
  if (log_level == "debug") return {format, LogLevel::kDebug};
  return {format, log_level == "info" ? LogLevel::kInfo : LogLevel::kWarning};
}

ExitStatus ServiceFlags::FailAt(std::string_view location, const absl::Status& error, ExitStatus status) const {
  if (log_format != "json") return Fail(location, error, status);
  log().Write(LogLevel::kError, FormatError(location, FromAbsl(error.message())));
  return status;
}

std::vector<Flag> DeclareFlags(ServiceFlags& flags) {
  return {Required({"--keys", &flags.keys, "Read the keys from this folder, which `hlofarm keys init` made", "DIR"}),
          {"--metrics", &flags.metrics, "Serve /metrics, /healthz and /readyz here (default: a free port on 127.0.0.1)",
           "HOST:PORT"},
          WithChoices({"--log-format", &flags.log_format,
                       "Write the log on standard error in this format (default: text)", "FORMAT"},
                      {"text", "json"}),
          WithChoices({"--log-level", &flags.log_level,
                       "Log from this level up; at debug, a worker logs every job (default: info)", "LEVEL"},
                      {"debug", "info", "warning"})};
}

StatusServer& ProcessStatus() {
  static auto* const status = new StatusServer;
  return *status;
}

}  // namespace hlofarm
