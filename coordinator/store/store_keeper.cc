#include "coordinator/store/store_keeper.h"

namespace hlofarm {
namespace {

constexpr std::chrono::seconds kRetryPeriod{30};

}  // namespace

// Whatever a store call found before the stamp has reached its owner when the pins are taken, since calls end in order.
void StoreKeeper::Run(Work work, std::function<void(const absl::StatusOr<StoreReport>&)> then) {
  const auto on_stamp = [this, work = std::move(work),
                         then = std::move(then)](const absl::StatusOr<Store::Stamp>& stamp) {
    if (!stamp.ok()) return then(stamp.status());
    Pins pins{.used_since = *stamp};
    pin_(pins);
    commons_.store.Post([work, pins = std::move(pins)](Store& store) { return work(store, pins); }, then);
  };
  commons_.store.Post([](Store& store) -> absl::StatusOr<Store::Stamp> { return store.NewStamp(); }, on_stamp);
}

absl::Status StoreKeeper::Handle(const Call& call, TendStore request) {
  if (request.task == TendStore::Task::kBackUp && !request.folder.starts_with('/')) {
    return Invalid("the coordinator writes the backup on its own host, so name the folder by an absolute path");
  }
  if (!request.has_limit) request.limit_bytes = commons_.options.store_limit_bytes;
  Run([request](Store& store, const Pins& pins) { return Tend(store, request, pins); },
      [this, waiter = call.waiter](const absl::StatusOr<StoreReport>& report) { peers_.AnswerWith(waiter, report); });
  return absl::OkStatus();
}

void StoreKeeper::EvictIfDue() {
  const int64_t bytes = commons_.store.store().bytes();
  int64_t limit = commons_.options.store_limit_bytes;
  commons_.metrics.store_bytes.Set(bytes);
  if (bytes <= limit) is_full_ = false;
  // A volume that is nearly full lowers the limit to less than the store holds.
  if (commons_.store.store().is_short_of_space()) limit = std::min(limit, bytes - bytes / 10);
  if (bytes <= limit || is_evicting_ || (commons_.now < retry_at_ && bytes < retry_at_bytes_)) return;
  is_evicting_ = true;
  retry_at_ = commons_.now + kRetryPeriod;
  // An eviction reads the whole index, so it makes room for a good while.
  const auto evict = [limit](Store& store, const Pins& pins) { return Evict(store, limit - limit / 5, pins); };
  Run(evict, [this, limit](const absl::StatusOr<StoreReport>& report) {
    is_evicting_ = false;
    const int64_t left = commons_.store.store().bytes();
    retry_at_bytes_ = left + limit / 10 + 1;
    if (!report.ok()) return commons_.log.Warn(Cat("cannot evict: ", report.status().message()));
    commons_.metrics.evicted_bytes.Add(report->dropped_bytes);
    if (report->bytes <= limit - limit / 10) retry_at_ = {};
    const bool is_full = report->pinned_bytes > commons_.options.store_limit_bytes;
    if (!std::exchange(is_full_, is_full) && is_full)
      commons_.log.Warn("batches and running jobs pin more than the store's limit");
  });
}

}  // namespace hlofarm
