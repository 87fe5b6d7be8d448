#include "absl/strings/str_replace.h"
#include "cli/commands.h"
#include "cli/flags/farm_flags.h"
#include "cli/flags/file_flags.h"
#include "cli/signals.h"
#include "client/files/lock_file.h"
#include "reports/farm/farm_report.h"

namespace hlofarm::cli {
namespace {

namespace fs = std::filesystem;

struct FetchFlags : FarmFlags {
  std::string id;
  std::string output = ".";
  std::string lock;
};

// Returns the path for the entry's artifact, and makes its folder. It fails if the entry has no artifact.
absl::StatusOr<fs::path> PreparePath(const FetchFlags& flags, const protocol::BatchStatus& status,
                                     const protocol::EntryStatus& entry) {
  const protocol::EntryState state = entry.outcome.state;
  if (state == protocol::EntryState::kFailed) return Invalid(entry.outcome.error);
  if (state == protocol::EntryState::kCancelled) return Invalid("it was cancelled");
  if (state != protocol::EntryState::kDone) return Invalid("it is not compiled yet; `hlofarm wait` waits for it");
  if (!protocol::IsPlainName(entry.stem) || !protocol::IsPlainName(entry.target))
    return Internal("the farm sent a malformed name");
  fs::path folder = flags.output;
  if (status.targets > 1) folder /= absl::StrReplaceAll(entry.target, {{":", "-"}});
  HF_RETURN_IF_ERROR(MakeFolder(folder));
  return (folder / (entry.stem + ".hfx")).lexically_normal();
}

ExitStatus RunFetch(const FetchFlags& flags, client::FarmClient& client) {
  client::PartialFiles partial_files;
  const SignalWatcher signals([&](int signal) {
    partial_files.RemoveAll();
    DieOf(signal);
  });
  const absl::StatusOr<protocol::BatchStatus> status = client.GetStatus(flags.id);
  if (!status.ok()) return FailOnFarm(flags, flags.id, status.status());
  std::map<std::string, options::Choice> choice_by_key;
  int64_t fetched = 0;
  for (uint32_t index = 0; index < status->entries.size(); ++index) {
    const protocol::EntryStatus& entry = status->entries[index];
    bool was_noted = false;
    const auto on_progress = [&](const protocol::Progress&) {
      if (!std::exchange(was_noted, true))
        reports::Note(Cat("waiting for the farm to make ", reports::Printable(entry.model), " again"));
    };
    const absl::StatusOr<fs::path> path = PreparePath(flags, *status, entry);
    const absl::StatusOr<protocol::Compiled> compiled =
        path.ok() ? client.Fetch(flags.id, index, client::FileSink(*path, partial_files), on_progress) : path.status();
    if (client::IsFarmFault(compiled.status())) return FailOnFarm(flags, flags.id, compiled.status());
    reports::PrintFetched(entry, path.value_or(""), compiled.status(), flags.json);
    if (!compiled.ok()) continue;
    ++fetched;
    for (const options::Choice& choice : compiled->artifact.linked.choices) choice_by_key.emplace(choice.key, choice);
  }
  if (!flags.json) reports::Note(Cat("fetched ", fetched, " of ", status->total(), " artifacts into ", flags.output));
  if (!flags.lock.empty()) {
    std::vector<options::Choice> choices;
    for (auto& [key, choice] : choice_by_key) choices.push_back(std::move(choice));
    if (choices.empty())
      reports::Note("the batch has no tuning choices; only one that is submitted with a lock file keeps them");
    HF_FAIL_IF_ERROR(flags.lock, client::UpdateLockFile(flags.lock, choices));
  }
  return fetched == status->total() ? ExitStatus::kDone : ExitStatus::kFailed;
}

}  // namespace

Command FetchCommand() {
  const auto flags = std::make_shared<FetchFlags>();
  return ClientCommand(
      "fetch", "Downloads a batch's artifacts.", flags,
      {BatchIdArgument(flags->id),
       {"-o,--output", &flags->output, "Write STEM.hfx, or TARGET/STEM.hfx for several targets, in this folder", "DIR"},
       {"--lock", &flags->lock, "Write the batch's tuning choices to this lock file", "FILE"}},
      RunFetch);
}

}  // namespace hlofarm::cli
