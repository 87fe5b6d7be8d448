#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/status.h"
#include "protocol/bytes.h"

namespace hlofarm::storage {

// An ordered key-value database. It is the part of RocksDB that the store uses, so a simulation can replace it.
// Corruption is reported as DataLoss and any other fault as FailedPrecondition. The const members are thread-safe.
class Database {
 public:
  struct Change {
    std::string key;
    std::optional<protocol::Bytes> value;  // A change without a value deletes the key.
  };
  using Visitor = std::function<absl::Status(std::string_view key, std::string_view value)>;

  virtual ~Database() = default;

  virtual absl::StatusOr<std::optional<std::string>> Get(std::string_view key) const = 0;
  // Visits the keys that begin with `table`, in order. The visitor must not write.
  virtual absl::Status Scan(char table, const Visitor& visit) const = 0;

  // Call this before the first write, and again after any of the calls below has failed. Everything that is visible
  // when it returns is also synced.
  virtual absl::Status PrepareToWrite() = 0;
  // Applies the changes atomically. A crash of the host keeps a prefix of the writes that includes every synced one.
  virtual absl::Status Write(const std::vector<Change>& changes) = 0;
  virtual absl::Status Sync() = 0;
  // Reclaims the space of deleted keys.
  virtual absl::Status Compact() = 0;
};

}  // namespace hlofarm::storage
