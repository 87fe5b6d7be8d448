#include "cli/flags/farm_flags.h"

#include <cstdlib>

namespace hlofarm::cli {

std::vector<Flag> DeclareFlags(FarmFlags& flags, bool is_optional) {
  Flag address{"--coordinator", &flags.coordinator,
               "Use the running farm at this address, such as tcp://127.0.0.1:7070", "ADDRESS"};
  Flag keys{"--keys", &flags.keys, "Read the running farm's keys from this folder", "DIR"};
  address.required = keys.required = !is_optional;
  address.typed = &flags.coordinator_was_typed;
  return {address, keys,
          SecondsFlag("--connect-timeout", flags.connect_timeout_seconds,
                      "Give up if the coordinator is silent for this long"),
          JsonFlag(flags.json)};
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
  const auto format = log_format == "json" ? monitoring::Log::Format::kJson : monitoring::Log::Format::kText;
  if (log_level == "debug") return {format, monitoring::LogLevel::kDebug};
  return {format, log_level == "info" ? monitoring::LogLevel::kInfo : monitoring::LogLevel::kWarning};
}

ExitStatus ServiceFlags::FailAt(std::string_view location, const absl::Status& error, ExitStatus status) const {
  if (log_format != "json") return Fail(location, error, status);
  log().Write(monitoring::LogLevel::kError, FormatError(location, FromAbsl(error.message())));
  return status;
}

std::vector<Flag> DeclareFlags(ServiceFlags& flags) {
  Flag format{"--log-format", &flags.log_format, "Write the log on standard error in this format (default: text)",
              "FORMAT"};
  format.choices = {"text", "json"};
  Flag level{"--log-level", &flags.log_level,
             "Log from this level up; at debug, a worker logs every job (default: info)", "LEVEL"};
  level.choices = {"debug", "info", "warning"};
  return {Required({"--keys", &flags.keys, "Read the keys from this folder, which `hlofarm keys init` made", "DIR"}),
          {"--metrics", &flags.metrics, "Serve /metrics, /healthz and /readyz here (default: a free port on 127.0.0.1)",
           "HOST:PORT"},
          format,
          level};
}

}  // namespace hlofarm::cli
