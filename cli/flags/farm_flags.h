// The flags with which a command reaches a running farm.
#pragma once

#include <functional>
#include <memory>

#include "cli/command.h"
#include "client/farm_client.h"

namespace hlofarm::cli {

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
Flag BatchIdArgument(std::string& id);
Flag ReconnectFlag(FarmFlags& flags);

// Each calls `use`, or reports why the flags lead to no farm.
ExitStatus WithFarm(const FarmFlags& flags, const std::function<ExitStatus(client::FarmConnection&)>& use);
ExitStatus WithClient(const FarmFlags& flags, const std::function<ExitStatus(client::FarmClient&)>& use);

// Returns a command whose action gets a client. `Flags` has its FarmFlags in the member `farm`.
template <typename Flags>
Command ClientCommand(std::string name, std::string help, std::shared_ptr<Flags> flags, std::vector<Flag> own,
                      ExitStatus (*action)(const Flags&, client::FarmClient&)) {
  return {std::move(name), std::move(help), std::move(own) + DeclareFlags(flags->farm), [flags, action] {
            return WithClient(flags->farm, [&](client::FarmClient& client) { return action(*flags, client); });
          }};
}

// Reports the error at the farm's address if the farm is at fault, and otherwise at `location`.
ExitStatus FailOnFarm(const FarmFlags& flags, std::string_view location, const absl::Status& error);

// Returns the embedded farm's store: the one that the flag names, or else the one in the user's cache.
absl::StatusOr<std::string> ChooseStore(const std::string& flag);

}  // namespace hlofarm::cli
