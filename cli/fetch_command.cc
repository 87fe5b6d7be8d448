#include <cstdio>

#include "absl/strings/str_replace.h"
#include "cli/farm_commands.h"
#include "cli/farm_flags.h"
#include "cli/signals.h"
#include "client/farm_client.h"
#include "client/lock_file.h"
#include "reports/farm_report.h"

namespace hlofarm {
namespace {

namespace fs = std::filesystem;

struct FetchFlags {
  std::string id;
  std::string output = ".";
  std::string lock;
  FarmFlags farm;
};

absl::StatusOr<fs::path> PlaceOf(const FetchFlags& flags, const BatchStatus& status, const EntryStatus& entry) {
  if (!IsPlainName(entry.stem) || !IsPlainName(entry.target)) return Internal("the farm sent a malformed name");
  fs::path folder = flags.output;
  if (status.targets > 1) folder /= absl::StrReplaceAll(entry.target, {{":", "-"}});
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) return Invalid("cannot make the folder ", folder.string(), ": ", error.message());
  return (folder / (entry.stem + ".hfx")).lexically_normal();
}

absl::Status CheckDone(const EntryOutcome& outcome) {
  if (outcome.state == EntryState::kDone) return absl::OkStatus();
  if (outcome.state == EntryState::kFailed) return Invalid(outcome.error);
  return Invalid(IsFinal(outcome.state) ? "it was cancelled" : "it is not compiled yet; `hlofarm wait` waits for it");
}

ExitStatus Fetch(const FetchFlags& flags, Session& session, PartialFiles& partial_files) {
  const absl::StatusOr<BatchStatus> status = FetchStatus(session, flags.id);
  if (!status.ok()) return FailOnFarm(flags.farm, flags.id, status.status());
  std::map<std::string, Choice> choices;
  int64_t fetched = 0;
  for (uint32_t index = 0; index < status->entries.size(); ++index) {
    const EntryStatus& entry = status->entries[index];
    bool was_noted = false;
    const auto on_progress = [&](const Progress&) {
      if (!std::exchange(was_noted, true)) Note(Cat("waiting for the farm to make ", Printable(entry.model), " again"));
    };
    const auto fetch = [&]() -> absl::StatusOr<fs::path> {
      HF_RETURN_IF_ERROR(CheckDone(entry.outcome));
      HF_ASSIGN_OR_RETURN(fs::path path, PlaceOf(flags, *status, entry));
      const auto ask = [&] { return session.CallFor<Compiled>(GetArtifact{flags.id, index}, on_progress); };
      HF_ASSIGN_OR_RETURN(const Compiled compiled, FetchArtifact(session, ask, path, partial_files));
      for (const Choice& choice : compiled.product.artifact.choices) choices.emplace(choice.key, choice);
      return path;
    };
    const absl::StatusOr<fs::path> path = fetch();
    if (IsFarmFault(path.status())) return FailOnFarm(flags.farm, flags.id, path.status());
    const std::string error =
        ErrorLines({.model = entry.model, .outcome = {.error = std::string(path.status().message())}});
    path.ok() ? void(++fetched) : void(std::fputs(Cat(error, "\n").c_str(), stderr));
    if (flags.farm.json) Print(FormatFetched(entry, path.value_or(""), error));
  }
  if (!flags.farm.json) Note(Cat("fetched ", fetched, " of ", status->total(), " artifacts into ", flags.output));
  if (!flags.lock.empty()) {
    std::vector<Choice> listed;
    for (auto& [key, choice] : choices) listed.push_back(std::move(choice));
    if (listed.empty()) Note("the batch has no tuning choices; only one that is submitted with a lock file keeps them");
    if (const absl::Status updated = UpdateLockFile(flags.lock, listed); !updated.ok())
      return Fail(flags.lock, updated);
  }
  return fetched == status->total() ? ExitStatus::kDone : ExitStatus::kFailed;
}

}  // namespace

Command FetchCommand(const Compiler& compiler) {
  auto flags = std::make_shared<FetchFlags>();
  std::vector<Flag> list = {
      {"BATCH_ID", &flags->id, "What `hlofarm submit` printed", "", /*required=*/true},
      {"-o,--output", &flags->output, "The folder that gets STEM.hfx, or TARGET/STEM.hfx for several targets", "DIR"},
      {"--lock", &flags->lock, "Write the batch's tuning choices to this lock file", "FILE"}};
  std::ranges::move(DeclareFlags(flags->farm), std::back_inserter(list));
  return {"fetch", "Downloads a batch's artifacts.", std::move(list), [flags, &compiler] {
            PartialFiles partial_files;
            const SignalWatcher signals([&](int signal) {
              partial_files.RemoveAll();
              DieOf(signal);
            });
            return WithFarm(flags->farm, compiler,
                            [&](Session& session) { return Fetch(*flags, session, partial_files); });
          }};
}

}  // namespace hlofarm
