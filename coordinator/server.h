#pragma once

#include "coordinator/handlers/batch_handler.h"
#include "coordinator/handlers/blob_handler.h"
#include "coordinator/handlers/compile_handler.h"
#include "coordinator/handlers/worker_handler.h"

namespace hlofarm {

// All of a coordinator but its socket, its threads and its clocks, so that a simulation can stand in for those.
// One loop calls, over and over: SetTime, Receive if a request has come, and Settle. Others work off the store's queue.
class Server {
 public:
  // Settle must be called at least this often, unless the server is idle.
  static constexpr Instant kTickPeriod{250};

  struct Time {
    Instant steady;
    int64_t date;  // Milliseconds since 1970.
  };

  // `metrics` must outlive it.
  static absl::StatusOr<std::unique_ptr<Server>> Start(CoordinatorOptions options, CoordinatorMetrics& metrics,
                                                       std::unique_ptr<Store> store, Outlet outlet, Time time);

  void SetTime(Time time);
  // Parses the message first.
  void Receive(Listener::Message message);
  void Receive(Envelope envelope);
  void Settle();

  bool is_idle() const { return !commons_.options.is_lasting && peers_.empty(); }
  StoreQueue& store() { return commons_.store; }
  const Commons& commons() const { return commons_; }

 private:
  Server(CoordinatorOptions options, CoordinatorMetrics& metrics, std::unique_ptr<Store> store, Outlet outlet,
         Time time);
  template <typename Kind>
  absl::Status Route(const Call& call, Kind& request);
  void Pin(Pins& pins) const;
  void RunScheduler();

  Commons commons_;
  Peers peers_;
  JobBoard board_;
  Compilations compilations_;
  StoreKeeper keeper_;
  BlobHandler blob_desk_;
  WorkerHandler worker_desk_;
  CompileHandler compile_desk_;
  BatchHandler batch_desk_;
  Instant last_time_;
  Instant next_tick_{};
};

}  // namespace hlofarm
