#include "cli/commands.h"
#include "protocol/keys.h"
#include "reports/farm/farm_report.h"

namespace hlofarm::cli {
namespace {

struct KeysFlags {
  std::string folder;
  std::string name;
  std::string role;
  std::string output;
};

absl::Status Init(const KeysFlags& flags) { return protocol::CreateKeys(flags.folder); }
absl::Status Add(const KeysFlags& flags) {
  return protocol::AddKey(flags.folder, {*protocol::RoleNamed(flags.role), flags.name}, flags.output);
}
absl::Status Revoke(const KeysFlags& flags) { return protocol::RevokeKey(flags.folder, flags.name); }

absl::Status List(const KeysFlags& flags) {
  HF_ASSIGN_OR_RETURN(const protocol::AllowList allowed, protocol::AllowList::Load(flags.folder));
  reports::PrintOutput(reports::FormatAllowList(allowed));
  return absl::OkStatus();
}

}  // namespace

Command KeysCommand() {
  // Only one of the subcommands runs, so they can share their flags' values.
  const auto flags = std::make_shared<KeysFlags>();
  const auto action = [&](absl::Status (*run)(const KeysFlags&)) {
    return [flags, run] { return Finish(flags->folder, run(*flags)); };
  };
  const Flag new_folder = Required({"DIR", &flags->folder, "The folder for the keys, which is made if it is missing"});
  const Flag folder = Required({"DIR", &flags->folder, "The coordinator's folder of keys"});
  const Flag name = Required({"NAME", &flags->name, "The name of the key's holder"});
  const Flag role = WithChoices(
      Required({"--role", &flags->role, "Let the key act in this role", "ROLE"}),
      {Cat(Name(protocol::Role::kClient)), Cat(Name(protocol::Role::kWorker)), Cat(Name(protocol::Role::kAdmin))});
  const Flag output = Required({"-o,--output", &flags->output, "Write the holder's files into this folder", "DIR"});
  return {.name = "keys",
          .help = "Manages the keys of a farm.",
          .subcommands = {
              {"init", "Makes keys for a coordinator, its workers, clients and admins.", {new_folder}, action(Init)},
              {"add",
               "Makes and allows one more key, even while the farm runs.",
               {folder, name, role, output},
               action(Add)},
              {"revoke", "Revokes a key, even while the farm runs.", {folder, name}, action(Revoke)},
              {"list", "Prints the name, role and public half of each allowed key.", {folder}, action(List)}}};
}

}  // namespace hlofarm::cli
