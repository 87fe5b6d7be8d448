#pragma once

#include <atomic>
#include <thread>

#include "coordinator/options.h"
#include "protocol/transport.h"

namespace hlofarm::coordinator {

class Server;

// Runs a Server with a real socket, real threads and real clocks, until it is destroyed. It never reads a model.
class Coordinator {
 public:
  // Where the coordinator listens. Only an inproc:// address needs no keys.
  struct Endpoint {
    protocol::Network* network = nullptr;
    std::string address;
    std::optional<protocol::CoordinatorKeys> keys;
  };

  // The network and `metrics` must outlive it. An error about the address is InvalidArgument.
  static absl::StatusOr<std::unique_ptr<Coordinator>> Start(Endpoint endpoint, std::unique_ptr<storage::Store> store,
                                                            monitoring::Metrics& metrics, CoordinatorOptions options);
  // Waits for the store's pending writes.
  ~Coordinator();

  const std::string& address() const { return address_; }

 private:
  Coordinator(monitoring::Metrics& metrics, const CompilerLabels& labels);
  absl::Status Run(Endpoint endpoint, std::unique_ptr<storage::Store> store, CoordinatorOptions options);
  void Serve();

  CoordinatorMetrics metrics_;
  Alarm wake_;
  std::atomic<bool> stopping_ = false;
  std::unique_ptr<protocol::Listener> listener_;
  std::string address_;
  std::unique_ptr<Server> server_;
  std::vector<std::thread> threads_;  // The event loop's thread comes first, and then the store's.
};

}  // namespace hlofarm::coordinator
