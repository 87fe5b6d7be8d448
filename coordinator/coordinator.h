#pragma once

#include "coordinator/options.h"
#include "protocol/transport.h"

namespace hlofarm::coordinator {

// Schedules jobs and keeps their results, on threads of its own, until it is destroyed. It never reads a model.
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
  virtual ~Coordinator() = default;

  virtual const std::string& address() const = 0;
};

}  // namespace hlofarm::coordinator
