#include "cli/farm_flags.h"

#include <cstdio>

#include "cli/farm_commands.h"

namespace hlofarm {

Flag SecondsFlag(std::string names, int& seconds, std::string_view help, int minimum) {
  return {.names = std::move(names),
          .value = &seconds,
          .help = Cat(help, " (default: ", seconds, ")"),
          .placeholder = "SECONDS",
          .minimum = minimum,
          .maximum = kMaxSeconds};
}

std::vector<Flag> DeclareFlags(FarmFlags& flags, bool is_optional) {
  return {{.names = "--coordinator",
           .value = &flags.coordinator,
           .help = "The running farm, such as tcp://127.0.0.1:7070",
           .placeholder = "ADDRESS",
           .required = !is_optional,
           .typed = &flags.coordinator_was_typed},
          {"--keys", &flags.keys, "The running farm's keys", "DIR", /*required=*/!is_optional},
          SecondsFlag("--connect-timeout", flags.connect_timeout_seconds,
                      "Give up on a coordinator that is silent this long"),
          {"--json", &flags.json, "Print JSON"}};
}

absl::StatusOr<PeerKeys> LoadClientKeys(const std::string& folder, bool admin) {
  admin = admin || (!HasSecretKey(folder, Role::kClient) && HasSecretKey(folder, Role::kAdmin));
  return LoadPeerKeys(folder, admin ? Role::kAdmin : Role::kClient);
}

ExitStatus WithFarm(const FarmFlags& flags, const Compiler& compiler, const std::function<ExitStatus(Session&)>& use) {
  auto keys = LoadClientKeys(flags.keys, flags.admin);
  if (!keys.ok()) return Fail(flags.keys, keys.status());
  const Alarm never;
  Network network(Network::Reach::kAnywhere);
  auto session = Session::Open({&network, flags.coordinator, *std::move(keys), std::string(compiler.version()),
                                std::chrono::seconds(flags.connect_timeout_seconds)},
                               never);
  if (!session.ok()) return Fail(flags.coordinator, session.status(), ExitStatus::kUsage);
  const ExitStatus status = use(*session);
  session->SayGoodbye();
  if (std::fflush(stdout) == 0 && std::ferror(stdout) == 0) return status;
  return Fail("hlofarm", Internal("cannot write to standard output"));
}

bool IsFarmFault(const absl::Status& error) {
  return absl::IsUnavailable(error) || absl::IsPermissionDenied(error) || absl::IsResourceExhausted(error) ||
         absl::IsFailedPrecondition(error);
}

ExitStatus FailOnFarm(const FarmFlags& flags, std::string_view place, const absl::Status& error) {
  return IsFarmFault(error) ? Fail(flags.coordinator, error, ExitStatus::kUnreachable) : Fail(place, error);
}

absl::StatusOr<BatchStatus> FetchStatus(Session& session, const std::string& id) {
  HF_ASSIGN_OR_RETURN(BatchStatus status, session.CallFor<BatchStatus>(GetBatch{id}));
  while (std::ssize(status.entries) < status.total()) {
    const auto first_entry = static_cast<uint32_t>(status.entries.size());
    HF_ASSIGN_OR_RETURN(BatchStatus page, session.CallFor<BatchStatus>(GetBatch{id, first_entry}));
    if (page.entries.empty()) return Internal("the coordinator sent a malformed status");
    std::ranges::move(page.entries, std::back_inserter(status.entries));
  }
  // The batch moves on between pages.
  status.queued = status.running = status.done = status.failed = status.cancelled = 0;
  for (const EntryStatus& entry : status.entries) ++status.CountOf(entry.outcome.state);
  return status;
}

}  // namespace hlofarm
