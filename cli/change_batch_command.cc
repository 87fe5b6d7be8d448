// The commands cancel, retry and remove, which differ only in the change that they request.
#include "cli/commands.h"
#include "cli/flags/farm_flags.h"
#include "reports/farm/farm_report.h"

namespace hlofarm::cli {

std::vector<Command> ChangeBatchCommands() {
  using Change = protocol::ChangeBatch::Change;
  struct ChangeFlags : FarmFlags {
    protocol::ChangeBatch request;
  };
  const auto run = [](const ChangeFlags& flags, client::FarmClient& client) {
    const auto status = client.Call<protocol::BatchStatus>(flags.request);
    if (!status.ok()) return FailOnFarm(flags, flags.request.id, status.status());
    const bool is_removed = flags.request.change == Change::kRemove && !flags.json;
    return Succeed(is_removed ? Cat("batch ", status->id, " is removed\n") : reports::FormatBatch(*status, flags.json));
  };
  const auto command = [&](Change change, std::string name, std::string help) {
    const auto flags = std::make_shared<ChangeFlags>();
    flags->request.change = change;
    const Flag admin{"--admin", &flags->admin, "Use the admin's key, which can change any batch"};
    return ClientCommand(std::move(name), std::move(help), flags, {BatchIdArgument(flags->request.id), admin}, run);
  };
  return {command(Change::kCancel, "cancel", "Stops a batch's unfinished models."),
          command(Change::kRetry, "retry", "Queues a batch's failed and cancelled models again."),
          command(Change::kRemove, "remove", "Removes a finished batch, so that its artifacts can be evicted.")};
}

}  // namespace hlofarm::cli
