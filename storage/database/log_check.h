// Distinguishes damage in RocksDB's logs from the torn tail that a crash leaves. docs/operators/store.md has the rules.
#pragma once

#include <filesystem>

#include "base/status.h"

namespace hlofarm::storage {

struct LogCheck {
  bool has_torn_tail = false;
  bool lost_synced_writes = false;  // The torn tail includes the last sync, which the disk had confirmed.
  uint64_t last_sequence = 0;
};

// Reads the manifest and the write-ahead logs of a database, and fails with DataLoss if they are damaged.
absl::StatusOr<LogCheck> CheckLogs(const std::filesystem::path& folder);

// Records that every change up to this sequence number is synced. The mark itself is not synced, and a failure to write
// it is ignored, because an earlier mark is still true.
void MarkSynced(const std::filesystem::path& folder, uint64_t sequence);
bool HasSyncMark(const std::filesystem::path& folder);

}  // namespace hlofarm::storage
