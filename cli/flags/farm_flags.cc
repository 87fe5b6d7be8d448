#include "cli/flags/farm_flags.h"

#include <cstdlib>

namespace hlofarm::cli {

std::vector<Flag> DeclareFlags(FarmFlags& flags, bool is_optional) {
  return {{.names = "--coordinator",
           .value = &flags.coordinator,
           .help = "Use the running farm at this address, such as tcp://127.0.0.1:7070",
           .placeholder = "ADDRESS",
           .required = !is_optional,
           .typed = &flags.coordinator_was_typed},
          {"--keys", &flags.keys, "Read the running farm's keys from this folder", "DIR", /*required=*/!is_optional},
          SecondsFlag("--connect-timeout", flags.connect_timeout_seconds,
                      "Give up if the coordinator is silent for this long"),
          JsonFlag(flags.json)};
}

Flag BatchIdArgument(std::string& id) { return Required({"BATCH_ID", &id, "The id that `hlofarm submit` printed"}); }

Flag ReconnectFlag(FarmFlags& flags) {
  return SecondsFlag("--reconnect-timeout", flags.reconnect_timeout_seconds,
                     "Once the coordinator has answered, give up if it is silent for this long");
}

ExitStatus WithFarm(const FarmFlags& flags, const std::function<ExitStatus(client::FarmConnection&)>& use) {
  if (flags.keys.empty()) return FailUsage(Invalid("a running farm needs --keys DIR, or HLOFARM_KEYS"));
  HF_ASSIGN_OR_FAIL(auto keys, flags.keys, client::LoadClientKeys(flags.keys, flags.admin));
  const std::chrono::seconds timeout(flags.connect_timeout_seconds);
  const auto farm = client::ConnectToFarm(flags.coordinator, std::move(keys), timeout, ProgramCompiler());
  return farm.ok() ? use(**farm) : Fail(flags.coordinator, farm.status(), ExitStatus::kUsage);
}

ExitStatus WithClient(const FarmFlags& flags, const std::function<ExitStatus(client::FarmClient&)>& use) {
  return WithFarm(flags, [&](client::FarmConnection& farm) {
    const Alarm never_raised;
    const auto client = client::FarmClient::Open(farm, never_raised);
    return client.ok() ? use(**client) : Fail(flags.coordinator, client.status(), ExitStatus::kUsage);
  });
}

ExitStatus FailOnFarm(const FarmFlags& flags, std::string_view location, const absl::Status& error) {
  return client::IsFarmFault(error) ? Fail(flags.coordinator, error, ExitStatus::kUnreachable) : Fail(location, error);
}

std::filesystem::path UserCacheFolder(const char* name) {
  const auto path_in = [](const char* variable) {
    const char* value = std::getenv(variable);
    return std::filesystem::path(value == nullptr ? "" : value);
  };
  std::filesystem::path cache = path_in("XDG_CACHE_HOME");
  if (!cache.is_absolute()) cache = path_in("HOME") / ".cache";
  return cache.is_absolute() ? cache / "hlofarm" / name : "";
}

absl::StatusOr<std::string> ChooseStore(const std::string& flag) {
  std::string store = flag.empty() ? UserCacheFolder("store").string() : flag;
  if (store.empty()) return Invalid("HOME is not set; name the store with --store DIR");
  return store;
}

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
