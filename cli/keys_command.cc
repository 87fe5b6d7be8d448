#include "cli/farm_commands.h"
#include "protocol/keys.h"
#include "reports/farm_report.h"

namespace hlofarm {
namespace {

struct KeysFlags {
  std::string folder;
  std::string name;
  std::string role;
  std::string output;
};

absl::Status ListKeys(const KeysFlags& flags) {
  HF_ASSIGN_OR_RETURN(const AllowList allowed, AllowList::Load(flags.folder));
  std::vector<std::string> lines;
  for (const auto& [key, holder] : allowed.holders())
    lines.push_back(Cat(holder.name, " ", Name(holder.role), " ", key, "\n"));
  std::ranges::sort(lines);
  for (const std::string& line : lines) Print(line);
  return absl::OkStatus();
}

}  // namespace

Command KeysCommand() {
  // Only one of the commands runs, so they can share their flags' values.
  const auto flags = std::make_shared<KeysFlags>();
  const auto doing = [&](absl::Status (*action)(const KeysFlags&)) {
    return [flags, action] {
      const absl::Status status = action(*flags);
      return status.ok() ? ExitStatus::kDone : Fail(flags->folder, status);
    };
  };
  const Flag folder{"DIR", &flags->folder, "The coordinator's folder of keys", "", /*required=*/true};
  const Flag name{"NAME", &flags->name, "Whose key it is", "", /*required=*/true};
  const Flag role{.names = "--role",
                  .value = &flags->role,
                  .help = "What the key may do",
                  .placeholder = "ROLE",
                  .required = true,
                  .choices = {Cat(Name(Role::kClient)), Cat(Name(Role::kWorker)), Cat(Name(Role::kAdmin))}};
  const Flag output{"-o,--output", &flags->output, "The folder to give to the key's holder", "DIR", /*required=*/true};
  return {.name = "keys",
          .help = "Manages the keys of a farm.",
          .subcommands = {
              {"init",
               "Makes keys for a coordinator, its workers, clients and admins.",
               {{"DIR", &flags->folder, "The folder for the keys, made if it is missing", "", /*required=*/true}},
               doing([](const KeysFlags& given) { return CreateKeys(given.folder); })},
              {"add",
               "Makes and allows one more key, also on a running farm.",
               {folder, name, role, output},
               doing([](const KeysFlags& given) {
                 return AddKey(given.folder, {*RoleNamed(given.role), given.name}, given.output);
               })},
              {"revoke", "Shuts a key out, also on a running farm.", {folder, name}, doing([](const KeysFlags& given) {
                 return RevokeKey(given.folder, given.name);
               })},
              {"list", "Prints the name, role and public half of each allowed key.", {folder}, doing(ListKeys)}}};
}

}  // namespace hlofarm
