#include "cli/flags/service_flags.h"

namespace hlofarm::cli {

monitoring::Log ServiceFlags::log() const {
  const monitoring::Log::Format format =
      log_format == "json" ? monitoring::Log::Format::kJson : monitoring::Log::Format::kText;
  if (log_level == "debug") return {format, monitoring::LogLevel::kDebug};
  return {format, log_level == "info" ? monitoring::LogLevel::kInfo : monitoring::LogLevel::kWarning};
}

ExitStatus ServiceFlags::FailAt(std::string_view location, const absl::Status& error, ExitStatus status) const {
  if (log_format != "json") return Fail(location, error, status);
  log().Write(monitoring::LogLevel::kError, FormatError(location, FromAbsl(error.message())));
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

monitoring::StatusServer& ProcessStatus() {
  static auto* const status = new monitoring::StatusServer;
  return *status;
}

}  // namespace hlofarm::cli
