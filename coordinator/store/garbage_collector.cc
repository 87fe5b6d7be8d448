#include "coordinator/store/garbage_collector.h"

namespace hlofarm::coordinator {
namespace {

constexpr std::chrono::seconds kRetryPeriod{30};
// An eviction scans the whole index, so it frees a fifth of the limit. Freeing less than a tenth delays the next one.
constexpr int kGoalDivisor = 5;
constexpr int kMarginDivisor = 10;

}  // namespace

// Store calls finish in order. So when the pins are collected, every blob that was found before the timestamp has
// reached the owner that pins it, and the timestamp protects every blob that is found later.
void GarbageCollector::Run(Work work, std::function<void(const absl::StatusOr<protocol::StoreReport>&)> then) {
  using Stamp = absl::StatusOr<storage::Store::Timestamp>;
  const auto on_stamp = [this, work = std::move(work), then = std::move(then)](const Stamp& stamp) {
    if (!stamp.ok()) return then(stamp.status());
    storage::PinnedBlobs pins{.used_since = *stamp};
    pin_(pins);
    context_.store.Post([work, pins = std::move(pins)](storage::Store& store) { return work(store, pins); }, then);
  };
  context_.store.Post([](storage::Store& store) -> Stamp { return store.NewTimestamp(); }, on_stamp);
}

void GarbageCollector::EvictIfDue() {
  const int64_t bytes = context_.store.store().bytes();
  int64_t limit = context_.options.store_limit_bytes;
  context_.metrics.store_bytes.Set(bytes);
  if (bytes <= limit) is_full_ = false;
  // A volume that is nearly full lowers the limit to less than the store holds.
  if (context_.store.store().is_short_of_space()) limit = std::min(limit, bytes - bytes / kMarginDivisor);
  if (bytes <= limit || is_evicting_ || (context_.now < retry_at_ && bytes < retry_at_bytes_)) return;
  is_evicting_ = true;
  retry_at_ = context_.now + kRetryPeriod;
  const auto evict = [limit](storage::Store& store, const storage::PinnedBlobs& pins) {
    return storage::Evict(store, limit - limit / kGoalDivisor, pins);
  };
  Run(evict, [this, limit](const absl::StatusOr<protocol::StoreReport>& report) {
    is_evicting_ = false;
    const int64_t left = context_.store.store().bytes();
    retry_at_bytes_ = left + limit / kMarginDivisor + 1;
    if (!report.ok()) return context_.log.Warn(Cat("cannot evict: ", report.status().message()));
    context_.metrics.evicted_bytes.Add(report->dropped_bytes);
    if (report->bytes <= limit - limit / kMarginDivisor) retry_at_ = {};
    const bool is_full = report->pinned_bytes > context_.options.store_limit_bytes;
    if (!std::exchange(is_full_, is_full) && is_full)
      context_.log.Warn("batches and running jobs pin more than the store's limit");
  });
}

}  // namespace hlofarm::coordinator
