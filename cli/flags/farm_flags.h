// The flags with which a command reaches a farm or serves as a part of one.
#pragma once

#include <chrono>
#include <filesystem>
#include <functional>
#include <memory>

#include "cli/commands.h"
#include "client/farm_client.h"
#include "monitoring/log.h"
#include "monitoring/metrics.h"

namespace hlofarm::cli {

// The flags of a client of a running farm.
struct FarmFlags {
  std::string coordinator;
  std::string keys;
  int connect_timeout_seconds = 20;
  int reconnect_timeout_seconds = 120;  // Only the commands that follow a batch declare this one.
  bool coordinator_was_typed = false;
  bool admin = false;
  bool json = false;
};

// With `is_optional`, the command also works without a running farm.
std::vector<Flag> DeclareFlags(FarmFlags& flags, bool is_optional = false);
inline Flag BatchIdArgument(std::string& id) { return {"BATCH_ID", &id, "The id that `hlofarm submit` printed"}; }
inline Flag ReconnectFlag(FarmFlags& flags) {
  return SecondsFlag("--reconnect-timeout", flags.reconnect_timeout_seconds,
                     "Once the coordinator has answered, give up if it is silent for this long");
}

// Each calls `use`, or reports why the flags lead to no farm.
ExitStatus WithFarm(const FarmFlags& flags, const std::function<ExitStatus(client::FarmConnection&)>& use);
ExitStatus WithClient(const FarmFlags& flags, const std::function<ExitStatus(client::FarmClient&)>& use);

// Returns a command whose action gets its flags and a client. `Flags` is FarmFlags or extends it.
template <typename Flags, typename Action>
Command ClientCommand(std::string name, std::string help, std::shared_ptr<Flags> flags, std::vector<Flag> own,
                      Action action) {
  return {std::move(name), std::move(help), std::move(own) + DeclareFlags(*flags), [flags, action] {
            return WithClient(*flags, [&](client::FarmClient& client) { return action(*flags, client); });
          }};
}

// Reports the error at the farm's address if the farm is at fault, and otherwise at `location`.
inline ExitStatus FailOnFarm(const FarmFlags& flags, std::string_view location, const absl::Status& error) {
  return client::IsFarmFault(error) ? Fail(flags.coordinator, error, ExitStatus::kUnreachable) : Fail(location, error);
}

// Returns the folder `name` in hlofarm's part of the user's cache, or an empty path if the user has no home.
std::filesystem::path UserCacheFolder(const char* name);
// Returns the embedded farm's store: the one that the flag names, or else the one in the user's cache.
absl::StatusOr<std::string> ChooseStore(const std::string& flag);

// The flags that the coordinator and the worker share.
struct ServiceFlags {
  std::string address;
  std::string keys;
  std::string metrics = "127.0.0.1:0";
  std::string log_format = "text";
  std::string log_level = "info";

  monitoring::Log log() const;
  // Reports an error in the format of the log, and returns `status`.
  ExitStatus FailAt(std::string_view location, const absl::Status& error,
                    ExitStatus status = ExitStatus::kFailed) const;
};

std::vector<Flag> DeclareFlags(ServiceFlags& flags);

// Converts a default time for use in a SecondsFlag.
inline int WholeSeconds(std::chrono::milliseconds time) {
  return std::chrono::ceil<std::chrono::seconds>(time).count();
}

// Returns the server of metrics and probes. It is never destroyed, since stopping it would delay the exit by 2 s.
inline monitoring::StatusServer& ProcessStatus() {
  static auto* const status = new monitoring::StatusServer;
  return *status;
}

}  // namespace hlofarm::cli
