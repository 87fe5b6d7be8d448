// Prometheus metrics. Series are made at start-up, with labels from small fixed sets; updates are thread-safe.
#pragma once

#include <map>
#include <memory>
#include <string>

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

}  // namespace hlofarm::monitoring
