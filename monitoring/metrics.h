// What a process shows over HTTP: its Prometheus metrics and its probes.
// Series are made at start-up, with labels from small fixed sets; updates are thread-safe.
#pragma once

#include <atomic>
#include <chrono>
#include <map>
#include <memory>
#include <string>

#include "base/status.h"

struct mg_connection;
struct mg_context;

namespace prometheus {
class Counter;
class Gauge;
class Histogram;
class Registry;
}  // namespace prometheus

namespace hlofarm::monitoring {

// Counter, Gauge and SecondsHistogram are handles to a series. They are valid as long as the Metrics that made them.
struct Counter {
  void Add(double amount = 1) const;
  prometheus::Counter* series = nullptr;
};

struct Gauge {
  void Set(double value) const;
  void Add(double amount) const;
  prometheus::Gauge* series = nullptr;
};

struct SecondsHistogram {
  void Observe(double seconds) const;
  prometheus::Histogram* series = nullptr;
};

// Owns the series of one process.
class Metrics {
 public:
  using Labels = std::map<std::string, std::string>;

  Metrics();
  ~Metrics();

  // Each name gets the prefix "hlofarm_".
  Counter AddCounter(const std::string& name, const std::string& help, const Labels& labels = {});
  Gauge AddGauge(const std::string& name, const std::string& help, const Labels& labels = {});
  SecondsHistogram AddHistogram(const std::string& name, const std::string& help, const Labels& labels = {});

  // Returns every series in Prometheus's text format.
  std::string Page() const;

 private:
  std::unique_ptr<prometheus::Registry> registry_;
};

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
