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

ExitStatus Init(const KeysFlags& flags) { return Finish(flags.folder, protocol::CreateKeys(flags.folder)); }

ExitStatus Add(const KeysFlags& flags) {
  const protocol::Role role = *protocol::RoleNamed(flags.role);
  return Finish(flags.folder, protocol::AddKey(flags.folder, {role, flags.name}, flags.output));
}

ExitStatus Revoke(const KeysFlags& flags) {
  return Finish(flags.folder, protocol::RevokeKey(flags.folder, flags.name));
}

ExitStatus List(const KeysFlags& flags) {
  HF_ASSIGN_OR_FAIL(const protocol::AllowList allowed, flags.folder, protocol::AllowList::Load(flags.folder));
  return Succeed(reports::FormatAllowList(allowed));
}

}  // namespace

Command KeysCommand() {
  // Only one of the subcommands runs, so they can share their flags' values.
  const auto flags = std::make_shared<KeysFlags>();
  const Flag new_folder{"DIR", &flags->folder, "The folder for the keys, which is made if it is missing"};
  const Flag folder{"DIR", &flags->folder, "The coordinator's folder of keys"};
  const Flag name{"NAME", &flags->name, "The name of the key's holder"};
  using enum protocol::Role;
  const std::vector<std::string> roles = {Cat(Name(kClient)), Cat(Name(kWorker)), Cat(Name(kAdmin))};
  const Flag role = Required({"--role", &flags->role, "Let the key act in this role", "ROLE", roles});
  const Flag output = Required({"-o,--output", &flags->output, "Write the holder's files into this folder", "DIR"});
  std::vector<Command> subcommands = {
      MakeCommand("init", "Makes keys for a coordinator, its workers, clients and admins.", flags, Init, {new_folder}),
      MakeCommand("add", "Makes and allows one more key, even while the farm runs.", flags, Add,
                  {folder, name, role, output}),
      MakeCommand("revoke", "Revokes a key, even while the farm runs.", flags, Revoke, {folder, name}),
      MakeCommand("list", "Prints the name, role and public half of each allowed key.", flags, List, {folder})};
  return {.name = "keys", .help = "Manages the keys of a farm.", .subcommands = std::move(subcommands)};
}

}  // namespace hlofarm::cli
