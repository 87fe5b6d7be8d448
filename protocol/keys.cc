#include "protocol/keys.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <zmq.h>

#include <algorithm>
#include <set>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "base/descriptor.h"
#include "base/file.h"

namespace hlofarm::protocol {
namespace {

namespace fs = std::filesystem;

constexpr char kFormatLine[] = "hlofarm-keys 1";
constexpr char kAllowList[] = "allowed";
constexpr size_t kKeyLength = 40;
constexpr size_t kRawKeyBytes = 32;
constexpr size_t kMaxNameLength = 64;
constexpr int64_t kMaxFileBytes = 16 << 20;
constexpr Role kRoles[] = {Role::kClient, Role::kWorker, Role::kAdmin};

// One line of a key file.
struct Entry {
  std::string label;
  std::string key;
  std::string name;  // Only the allow-list gives names.
  int line = 0;
};

bool IsKey(const std::string& text) {
  uint8_t raw[kRawKeyBytes];
  return text.size() == kKeyLength && text.find('\0') == std::string::npos &&
         zmq_z85_decode(raw, text.c_str()) != nullptr;
}

bool IsName(std::string_view text) {
  const auto is_plain = [](char c) { return absl::ascii_isalnum(c) || c == '-' || c == '_' || c == '.' || c == '@'; };
  return !text.empty() && text.size() <= kMaxNameLength && absl::ascii_isalnum(text[0]) &&
         std::ranges::all_of(text, is_plain);
}

// Reads a file as UTF-8, and converts its line endings to LF.
absl::StatusOr<std::string> ReadText(const fs::path& path) {
  HF_ASSIGN_OR_RETURN(const std::string contents, ReadFile(path, kMaxFileBytes));
  std::string converted;
  HF_ASSIGN_OR_RETURN(const std::string_view text, DecodeText(contents, converted));
  return absl::StrReplaceAll(ToAbsl(text), {{"\r\n", "\n"}, {"\r", "\n"}});
}

// A key file begins with the format line. Each further line has a label, a key and a name, which defaults to the label.
// No error quotes a line, because it may hold a secret.
absl::StatusOr<std::vector<Entry>> ReadEntries(const fs::path& path) {
  const std::string name = path.filename();
  const auto text = ReadText(path);
  if (!text.ok()) return Invalid(name, ": ", text.status().message(), "; `hlofarm keys init` makes the keys");
  std::vector<Entry> entries;
  int number = 0;
  for (absl::string_view line : absl::StrSplit(*text, '\n')) {
    line = absl::StripAsciiWhitespace(line);
    if (++number == 1 && line != kFormatLine) return Invalid(name, " does not begin with '", kFormatLine, "'");
    if (number == 1 || line.empty() || line[0] == '#') continue;
    const std::vector<std::string> words = absl::StrSplit(line, absl::ByAnyChar(" \t"), absl::SkipEmpty());
    if (words.size() < 2 || words.size() > 3 || !IsKey(words[1]) || (words.size() == 3 && !IsName(words[2]))) {
      return Invalid("line ", number, " of ", name, " is not a word, a key of ", kKeyLength,
                     " characters and perhaps a name");
    }
    entries.push_back({words[0], words[1], words[words.size() == 3 ? 2 : 0], number});
  }
  return entries;
}

absl::StatusOr<std::string> ReadKey(const fs::path& folder, std::string_view owner, std::string_view label) {
  const std::string name = Cat(owner, ".", label);
  HF_ASSIGN_OR_RETURN(const auto entries, ReadEntries(folder / name));
  if (entries.size() != 1 || entries[0].label != label) return Invalid(name, " must hold one ", label, " key");
  std::error_code error;
  if (label == "secret" &&
      (fs::status(folder / name, error).permissions() & fs::perms::others_all) != fs::perms::none) {
    return Invalid(name, " is open to every user of this machine; run `chmod 600` on it");
  }
  return entries[0].key;
}

struct NewFile {
  std::string name;
  std::string lines;
  mode_t mode;
};

// Creates all the files, or none if any of them exists already.
absl::Status CreateFiles(const fs::path& folder, const std::vector<NewFile>& files) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) return Invalid("cannot make the folder ", folder.string(), ": ", error.message());
  for (const NewFile& file : files) {
    if (fs::exists(folder / file.name, error)) {
      return Invalid((folder / file.name).string(), " exists already; name another folder, or remove the old keys");
    }
  }
  for (const NewFile& file : files) {
    const Descriptor out(open((folder / file.name).c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, file.mode));
    if (!out.valid() || !out.WriteAll(Cat(kFormatLine, "\n", file.lines))) return Cannot("write ", file.name);
  }
  return absl::OkStatus();
}

// Draws a key pair, adds the file of its secret key to `files`, and returns its public key.
std::string AddKeyPair(std::string_view owner, std::vector<NewFile>& files) {
  char public_key[kKeyLength + 1];
  char secret_key[kKeyLength + 1];
  HF_CHECK(zmq_curve_keypair(public_key, secret_key) == 0, "ZeroMQ was built without CURVE");
  files.push_back({Cat(owner, ".secret"), Cat("secret ", secret_key, "\n"), 0600});
  return public_key;
}

NewFile CoordinatorFile(const std::string& key) { return {"coordinator.public", Cat("public ", key, "\n"), 0644}; }

// The allow-list is replaced whole, so a process that changes it locks the folder instead of the file.
absl::StatusOr<Descriptor> LockFolder(const fs::path& folder) {
  Descriptor lock(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!lock.valid() || flock(lock.number(), LOCK_EX) != 0) return Cannot("open the folder of keys");
  return lock;
}

absl::Status ReplaceAllowList(const fs::path& folder, const Descriptor& lock, const std::string& text) {
  HF_RETURN_IF_ERROR(ReplaceFile(folder / kAllowList, [&](const fs::path& temporary) {
    const Descriptor out(open(temporary.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644));
    const bool written = out.valid() && out.WriteAll(text) && fsync(out.number()) == 0;
    return written ? absl::OkStatus() : Cannot("write ", kAllowList);
  }));
  return fsync(lock.number()) == 0 ? absl::OkStatus() : Cannot("write ", kAllowList);
}

}  // namespace

std::optional<Role> RoleNamed(std::string_view name) {
  const Role* role = std::ranges::find_if(kRoles, [&](Role known) { return Name(known) == name; });
  return role == std::end(kRoles) ? std::nullopt : std::optional(*role);
}

absl::StatusOr<AllowList> AllowList::Load(const fs::path& folder) {
  AllowList list;
  list.folder_ = folder;
  HF_RETURN_IF_ERROR(list.Refresh());
  return list;
}

absl::Status AllowList::Refresh() {
  struct stat facts{};
  stat((folder_ / kAllowList).c_str(), &facts);
  const std::string stamp =
      Cat(facts.st_ino, " ", facts.st_size, " ", facts.st_ctim.tv_sec, " ", facts.st_ctim.tv_nsec);
  if (std::exchange(stamp_, stamp) == stamp) return absl::OkStatus();
  HF_ASSIGN_OR_RETURN(const auto entries, ReadEntries(folder_ / kAllowList));
  std::map<std::string, KeyHolder> holders;
  for (const Entry& entry : entries) {
    const std::optional<Role> role = RoleNamed(entry.label);
    if (!role) {
      return Invalid(kAllowList, " names the role '", entry.label, "'; the roles are client, worker and admin");
    }
    const auto known = holders.emplace(entry.key, KeyHolder{*role, entry.name}).first;
    if (known->second.role != *role) return Invalid(kAllowList, " gives one key two roles");
  }
  holders_ = std::move(holders);
  return absl::OkStatus();
}

absl::Status CreateKeys(const fs::path& folder) {
  std::vector<NewFile> files;
  files.push_back(CoordinatorFile(AddKeyPair("coordinator", files)));
  std::string allowed;
  for (const Role role : kRoles) Append(allowed, Name(role), " ", AddKeyPair(Name(role), files), "\n");
  files.push_back({kAllowList, allowed, 0644});
  return CreateFiles(folder, files);
}

absl::Status AddKey(const fs::path& folder, const KeyHolder& holder, const fs::path& output) {
  if (!IsName(holder.name)) {
    return Invalid("a key's name is a letter or digit, then up to ", kMaxNameLength - 1, " of these or of - _ . @");
  }
  HF_ASSIGN_OR_RETURN(const Descriptor lock, LockFolder(folder));
  HF_ASSIGN_OR_RETURN(const auto entries, ReadEntries(folder / kAllowList));
  if (std::ranges::count(entries, holder.name, &Entry::name) > 0) {
    return Invalid("a key is named ", holder.name, " already; revoke it, or choose another name");
  }
  HF_ASSIGN_OR_RETURN(const std::string coordinator_key, ReadKey(folder, "coordinator", "public"));
  HF_ASSIGN_OR_RETURN(std::string text, ReadText(folder / kAllowList));
  std::vector<NewFile> files = {CoordinatorFile(coordinator_key)};
  const std::string key = AddKeyPair(Name(holder.role), files);
  HF_RETURN_IF_ERROR(CreateFiles(output, files));
  Append(text, text.ends_with('\n') ? "" : "\n", Name(holder.role), " ", key, " ", holder.name, "\n");
  return ReplaceAllowList(folder, lock, text);
}

absl::Status RevokeKey(const fs::path& folder, const std::string& name) {
  HF_ASSIGN_OR_RETURN(const Descriptor lock, LockFolder(folder));
  HF_ASSIGN_OR_RETURN(const auto entries, ReadEntries(folder / kAllowList));
  HF_ASSIGN_OR_RETURN(const std::string text, ReadText(folder / kAllowList));
  std::set<std::string> keys;
  for (const Entry& entry : entries) {
    if (entry.name == name) keys.insert(entry.key);
  }
  if (keys.empty()) return Invalid("no key is named ", name, "; `hlofarm keys list` shows the names");
  std::vector<absl::string_view> lines = absl::StrSplit(text, '\n');
  for (const Entry& entry : entries) {
    if (keys.contains(entry.key)) lines.at(entry.line - 1) = "# Revoked.";
  }
  return ReplaceAllowList(folder, lock, absl::StrJoin(lines, "\n"));
}

bool HasSecretKey(const fs::path& folder, Role role) { return PathExists(folder / Cat(Name(role), ".secret")); }

absl::StatusOr<PeerKeys> LoadPeerKeys(const fs::path& folder, Role role) {
  PeerKeys keys;
  HF_ASSIGN_OR_RETURN(keys.secret_key, ReadKey(folder, Name(role), "secret"));
  HF_ASSIGN_OR_RETURN(keys.coordinator_key, ReadKey(folder, "coordinator", "public"));
  char public_key[kKeyLength + 1];
  HF_CHECK(zmq_curve_public(public_key, keys.secret_key.c_str()) == 0, "ZeroMQ was built without CURVE");
  keys.public_key = public_key;
  return keys;
}

absl::StatusOr<CoordinatorKeys> LoadCoordinatorKeys(const fs::path& folder) {
  CoordinatorKeys keys;
  HF_ASSIGN_OR_RETURN(keys.secret_key, ReadKey(folder, "coordinator", "secret"));
  HF_ASSIGN_OR_RETURN(keys.allowed, AllowList::Load(folder));
  return keys;
}

}  // namespace hlofarm::protocol
