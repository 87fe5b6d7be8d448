#pragma once

#include <atomic>
#include <chrono>
#include <memory>
#include <string>

#include "base/status.h"
#include "monitoring/metrics.h"

struct mg_connection;
struct mg_context;

namespace hlofarm::monitoring {

// The state of a liveness or readiness probe. It passes until a deadline, which its owner renews. It is thread-safe.
class Probe {
 public:
  void PassFor(std::chrono::steady_clock::duration time) { until_ = std::chrono::steady_clock::now() + time; }
  void Pass() { until_ = std::chrono::steady_clock::time_point::max(); }
  void Fail() { until_ = std::chrono::steady_clock::time_point::min(); }
  bool passes() const { return std::chrono::steady_clock::now() < until_.load(); }

 private:
  std::atomic<std::chrono::steady_clock::time_point> until_ = std::chrono::steady_clock::time_point::min();
};

// Serves /metrics, /healthz and /readyz over HTTP, on threads of its own. It starts out live, but not ready.
class StatusServer {
 public:
  StatusServer() { live.Pass(); }

  // Starts to listen at HOST:PORT, where port 0 picks a free one. Returns the URL of the metrics.
  absl::StatusOr<std::string> Serve(const std::string& address);

  Metrics metrics;
  Probe live;
  Probe ready;

 private:
  static int Answer(mg_connection* connection);

  std::unique_ptr<mg_context, void (*)(mg_context*)> context_{nullptr, nullptr};
};

}  // namespace hlofarm::monitoring
