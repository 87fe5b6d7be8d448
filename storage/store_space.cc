// The members of Store that deal with a volume that fills up before the store's limit is reached.
#include "storage/database/rocks_database.h"
#include "storage/database/tables.h"
#include "storage/files/volume.h"
#include "storage/maintenance.h"

namespace hlofarm::storage {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kMinHeadroomBytes = 256 << 10;
constexpr int64_t kMaxHeadroomBytes = 64 << 20;
// A coordinator starts to evict with this many times the headroom left, so that its writes need not fail meanwhile.
constexpr int64_t kEarlyEvictionFactor = 3;

}  // namespace

// The headroom is for RocksDB, which must copy its log into a table before it can delete the log.
int64_t Store::MissingBytes(int64_t needed, int64_t headroom_factor) const {
  if (rocks_ == nullptr) return 0;
  const auto [capacity, available] = SpaceAt(folder_);
  const int64_t headroom = std::max(std::min({capacity / 16, kMaxHeadroomBytes, bytes_.load()}), kMinHeadroomBytes);
  return std::max<int64_t>(needed + headroom_factor * headroom - available, ran_out_of_space_ ? 1 : 0);
}

void Store::CheckSpace(int64_t needed) {
  if (rocks_ == nullptr || !options_.durable) return;
  if (!has_reserve_ && MissingBytes(needed, kEarlyEvictionFactor + 1) == 0) has_reserve_ = KeepReserve(folder_);
  is_short_of_space_ = MissingBytes(needed, kEarlyEvictionFactor) > 0;
}

void Store::UseReserve() {
  ReleaseReserve(folder_);
  has_reserve_ = false;
}

absl::Status Store::MakeRoom(int64_t needed) {
  CheckSpace(needed);
  const int64_t missing = MissingBytes(needed);
  if (missing == 0) return absl::OkStatus();
  UseReserve();
  // A coordinator that is running evicts by itself, because only it knows what its jobs rely on.
  if (!options_.durable || !was_writable_) {
    // If a failed eviction matters, the write that follows reports it.
    const auto report = Evict(*this, std::max<int64_t>(bytes_ - bytes_ / 4 - missing, 0), {});
    if (report.ok() && report->dropped_bytes > 0) {
      Notify(Cat("the store's volume is full, so ", report->dropped_bytes, " bytes were evicted"));
    }
  }
  ran_out_of_space_ = false;
  // The headroom is kept for the writes that make room, such as the removal of a batch.
  if (!options_.durable || needed == 0 || MissingBytes(needed) == 0) return absl::OkStatus();
  return absl::FailedPreconditionError(Cat("the store failed: ", std::strerror(ENOSPC)));
}

// Until the deletion is written, the index names blobs that are gone. That is safe, since every read is checked.
absl::Status Store::FreeBeforeDeleting(const std::vector<protocol::BlobRef>& blobs) {
  UseReserve();
  std::set<std::string, std::less<>> keys;
  for (const protocol::BlobRef& blob : blobs) {
    if (blob.size > protocol::kChunkBytes) {
      files_.Remove(blob.digest);
    } else {
      keys.insert(Key(kBlobData, blob.digest));
    }
  }
  if (writable_ && needs_sync_) RecordFault(database_->Sync()).IgnoreError();  // The next Sync reports it.
  writable_ = false;
  return rocks_->Discard(keys);
}

absl::Status Store::Clear() {
  writable_ = false;
  HF_RETURN_IF_ERROR(rocks_->WhileClosed([&] {
    std::error_code error;
    fs::remove_all(folder_ / "db", error);
    return error ? absl::FailedPreconditionError(Cat("cannot empty the store: ", error.message())) : absl::OkStatus();
  }));
  files_.Sweep([](const std::string&) { return false; });
  bytes_ = 0;
  ran_out_of_space_ = false;
  Notify("the store's volume had no room to keep part of the cache, so all of it was evicted");
  return absl::OkStatus();
}

}  // namespace hlofarm::storage
