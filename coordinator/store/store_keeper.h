#pragma once

#include "coordinator/peers.h"

namespace hlofarm {

// Keeps the store under its limit, and does what admins ask of it.
class StoreKeeper {
 public:
  // `pin` adds all that work in flight relies on.
  StoreKeeper(Commons& commons, Peers& peers, std::function<void(Pins&)> pin)
      : commons_(commons), peers_(peers), pin_(std::move(pin)) {}

  absl::Status Handle(const Call& call, TendStore request);
  void EvictIfDue();
  // Something has been unpinned, so an eviction that was in vain is worth another try.
  void NoteRoom() { retry_at_ = {}; }
  // The pins alone are over the limit.
  bool is_full() const { return is_full_; }

 private:
  using Work = std::function<absl::StatusOr<StoreReport>(Store&, const Pins&)>;
  void Run(Work work, std::function<void(const absl::StatusOr<StoreReport>&)> then);

  Commons& commons_;
  Peers& peers_;
  std::function<void(Pins&)> pin_;
  bool is_evicting_ = false;
  bool is_full_ = false;
  // After an eviction that left too much, the next waits for either.
  Instant retry_at_{};
  int64_t retry_at_bytes_ = 0;
};

}  // namespace hlofarm
