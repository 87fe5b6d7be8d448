#pragma once

#include "coordinator/handlers/handlers.h"

namespace hlofarm::coordinator {

// A coordinator without its socket, threads and clocks, so that a simulation can supply those. It is not thread-safe.
// One event loop calls SetTime, then Receive if a request has come, and then Poll. Other threads run the store's queue.
class Server {
 public:
  // Poll must be called at least this often, unless the server is idle.
  static constexpr Instant kTickPeriod{250};

  struct Time {
    Instant steady;
    int64_t date;  // In milliseconds since 1970.
  };

  // `metrics` must outlive it.
  static absl::StatusOr<std::unique_ptr<Server>> Start(CoordinatorOptions options, CoordinatorMetrics& metrics,
                                                       std::unique_ptr<storage::Store> store, ReplySender send_reply,
                                                       Time time);

  // The server's clock advances by at most two ticks at a time, so that suspending the process expires no lease.
  void SetTime(Time time) {
    context_.now += std::min(time.steady - std::exchange(last_time_, time.steady), 2 * kTickPeriod);
    context_.date = time.date;
  }
  void Receive(protocol::Listener::Message message);
  void Receive(Envelope envelope);
  // Handles finished store calls and timers, and starts whatever work has become possible.
  void Poll();

  bool is_idle() const { return !context_.options.is_durable && peers_.empty(); }
  StoreQueue& store() { return context_.store; }
  const ServerContext& context() const { return context_; }

 private:
  Server(CoordinatorOptions options, CoordinatorMetrics& metrics, std::unique_ptr<storage::Store> store,
         ReplySender send_reply, Time time);
  void Pin(storage::PinnedBlobs& pins) const {
    peers_.Pin(pins);
    job_table_.Pin(pins);
    compilations_.Pin(pins);
  }
  void RunScheduler();

  ServerContext context_;
  Peers peers_;
  JobTable job_table_{context_};
  Compilations compilations_{context_, job_table_};
  GarbageCollector collector_{context_, [this](storage::PinnedBlobs& pins) { Pin(pins); }};
  Handlers handlers_{context_, peers_, job_table_, compilations_, collector_};
  Instant last_time_;
  Instant next_tick_{};
};

}  // namespace hlofarm::coordinator
