// The CURVE keys of a farm, kept in a folder. docs/operators/access.md has the file formats.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>

#include "base/status.h"

namespace hlofarm::protocol {

// Decides which requests the holder of a key may make.
enum class Role : uint8_t { kClient, kWorker, kAdmin };
inline std::string_view Name(Role role) {
  constexpr std::string_view kNames[] = {"client", "worker", "admin"};
  return kNames[static_cast<int>(role)];
}
std::optional<Role> RoleNamed(std::string_view name);

// The keys with which a client or a worker connects. Each is 40 characters of Z85.
struct PeerKeys {
  std::string secret_key;
  std::string public_key;
  std::string coordinator_key;
};

// Says whom a public key belongs to.
struct KeyHolder {
  Role role = Role::kClient;
  std::string name;
  friend bool operator==(const KeyHolder&, const KeyHolder&) = default;
};

// The public keys that a coordinator admits, kept in step with their file. Not thread-safe.
class AllowList {
 public:
  static absl::StatusOr<AllowList> Load(const std::filesystem::path& folder);

  // Reads the file again if it has changed. If it has become unreadable, that is reported once and the keys stay.
  absl::Status Refresh();
  const std::map<std::string, KeyHolder>& holders() const { return holders_; }

 private:
  std::filesystem::path folder_;
  std::string stamp_;  // The file's inode, size and change time when it was last read.
  std::map<std::string, KeyHolder> holders_;
};

// The keys with which a coordinator listens.
struct CoordinatorKeys {
  std::string secret_key;
  AllowList allowed;
};

// Creates the keys of the coordinator and of each role, and the folder if it is missing. It never overwrites a key.
absl::Status CreateKeys(const std::filesystem::path& folder);
// Allows a new key, and writes all that its holder needs into `output`.
absl::Status AddKey(const std::filesystem::path& folder, const KeyHolder& holder, const std::filesystem::path& output);
// Removes the keys of that name from the allow-list.
absl::Status RevokeKey(const std::filesystem::path& folder, const std::string& name);

bool HasSecretKey(const std::filesystem::path& folder, Role role);
// Both refuse a secret key that every user of the machine can read.
absl::StatusOr<PeerKeys> LoadPeerKeys(const std::filesystem::path& folder, Role role);
absl::StatusOr<CoordinatorKeys> LoadCoordinatorKeys(const std::filesystem::path& folder);

}  // namespace hlofarm::protocol
