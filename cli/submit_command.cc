#include "absl/strings/match.h"
#include "cli/commands.h"
#include "cli/flags/farm_flags.h"
#include "cli/flags/option_flags.h"
#include "client/requests.h"
#include "reports/farm/farm_report.h"

namespace hlofarm::cli {
namespace {

// A flag that is given overrides the batch file.
struct SubmitFlags : FarmFlags {
  std::vector<std::string> inputs;
  OptionFlags options;
  std::string name;
  std::string priority;
  bool dry_run = false;
};

ExitStatus Send(const SubmitFlags& flags, client::Submission& submission, client::FarmClient& client) {
  if (flags.dry_run) {
    const auto status =
        client.Call<protocol::BatchStatus>(protocol::SubmitBatch{.spec = submission.spec(), .dry_run = true});
    if (!status.ok()) return FailOnFarm(flags, "hlofarm", status.status());
    reports::PrintOutput(reports::FormatDryRun(*status, flags.json));
    return status->failed == 0 ? ExitStatus::kDone : ExitStatus::kFailed;
  }
  if (const absl::Status sent = client.Submit(submission); !sent.ok()) return FailOnFarm(flags, "hlofarm", sent);
  const std::string& id = submission.spec().id;
  return Succeed(flags.json ? Cat(R"({"id":")", id, "\"}\n") : id + "\n");
}

ExitStatus RunSubmit(const SubmitFlags& flags) {
  const worker::Compiler& compiler = ProgramCompiler();
  const bool has_file = std::ranges::any_of(flags.inputs, [](const std::string& path) {
    return absl::EndsWithIgnoreCase(path, ".yaml") || absl::EndsWithIgnoreCase(path, ".yml");
  });
  if (has_file && flags.inputs.size() > 1) return FailUsage(Invalid("name either models or one batch file"));
  // A mistake in a file is bad input, and one on the command line is wrong usage.
  const auto refuse = [&](const absl::Status& error, bool is_in_file) {
    return is_in_file ? Fail(flags.inputs.front(), error) : FailUsage(error);
  };
  auto batch = has_file ? client::ReadBatchFile(flags.inputs.front(), compiler.backend_names())
                        : client::BatchFile{.models = flags.inputs};
  if (!batch.ok()) return refuse(batch.status(), has_file);
  if (const absl::Status parsed = flags.options.ApplyTo(batch->options); !parsed.ok()) return FailUsage(parsed);
  const bool file_names_targets = !batch->targets.empty() && !flags.options.WasGiven("target");
  if (!file_names_targets) batch->targets = {{batch->options.target}};
  if (!flags.name.empty()) batch->name = flags.name;
  if (!flags.priority.empty()) batch->priority = client::PriorityNamed(flags.priority);

  auto targets = client::MakeBatchTargets(*batch, compiler);
  if (!targets.ok()) return refuse(targets.status(), file_names_targets);
  auto spec = client::MakeBatchSpec(*batch, *std::move(targets));
  if (!spec.ok()) return refuse(spec.status(), has_file);
  HF_ASSIGN_OR_FAIL(const auto choices, batch->options.lock_file, client::ReadLockedChoices(batch->options));
  for (protocol::BatchTarget& target : spec->targets) target.request.options.choices = choices;

  client::Submission submission(*std::move(spec));
  size_t unread = 0;
  for (const protocol::BatchModel& model : submission.spec().models) {
    if (model.error.empty()) continue;
    Fail(model.path, Invalid(model.error));
    ++unread;
  }
  if (unread == batch->models.size()) return ExitStatus::kFailed;
  return WithClient(flags, [&](client::FarmClient& client) { return Send(flags, submission, client); });
}

}  // namespace

Command SubmitCommand() {
  const auto flags = std::make_shared<SubmitFlags>();
  const std::vector<Flag> own = {
      {"MODEL", &flags->inputs, "A file of HLO or StableHLO text, or one batch file that ends in .yaml"},
      {"--name", &flags->name, "Give the batch this name", "TEXT"},
      {"--priority", &flags->priority, "Run the batch before those of a lower priority (default: normal)", "LEVEL",
       client::PriorityNames()},
      {"--dry-run", &flags->dry_run, "Say which artifacts are cached, and submit nothing"}};
  std::vector<Flag> options = flags->options.Declare();
  for (Flag& flag : options) {
    if (flag.names == "--deadline")
      flag.help = "Stop tuning this long after the submission, and leave the rest untuned";
    if (flag.names == "--lock") flag.help = "Use the tuning choices in this file; `fetch --lock` writes new ones";
  }
  return MakeCommand("submit", "Sends a batch of models to a running farm, and prints its id.", flags, RunSubmit,
                     own + options + DeclareFlags(*flags));
}

}  // namespace hlofarm::cli
