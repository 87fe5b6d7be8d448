#include "monitoring/metrics.h"

#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>

namespace hlofarm::monitoring {
namespace {

template <typename Builder>
auto& Family(Builder builder, const std::string& name, const std::string& help, prometheus::Registry& registry) {
  return builder.Name("hlofarm_" + name).Help(help).Register(registry);
}

}  // namespace

void Counter::Add(double amount) const { series->Increment(amount); }
void Gauge::Set(double value) const { series->Set(value); }
void Gauge::Add(double amount) const {
  if (amount < 0) return series->Decrement(-amount);
  series->Increment(amount);
}
void SecondsHistogram::Observe(double seconds) const { series->Observe(seconds); }

Metrics::Metrics() : registry_(std::make_unique<prometheus::Registry>()) {}
Metrics::~Metrics() = default;

Counter Metrics::AddCounter(const std::string& name, const std::string& help, const Labels& labels) {
  return {&Family(prometheus::BuildCounter(), name, help, *registry_).Add(labels)};
}

Gauge Metrics::AddGauge(const std::string& name, const std::string& help, const Labels& labels) {
  return {&Family(prometheus::BuildGauge(), name, help, *registry_).Add(labels)};
}

SecondsHistogram Metrics::AddHistogram(const std::string& name, const std::string& help, const Labels& labels) {
  const prometheus::Histogram::BucketBoundaries buckets = {0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1,
                                                           3,     10,    30,   100,  300, 1800};
  return {&Family(prometheus::BuildHistogram(), name, help, *registry_).Add(labels, buckets)};
}

std::string Metrics::Page() const { return prometheus::TextSerializer().Serialize(registry_->Collect()); }

}  // namespace hlofarm::monitoring
