#include "monitoring/metrics.h"

#include <civetweb.h>
#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>

#include "absl/strings/numbers.h"

namespace hlofarm::monitoring {
namespace {

template <typename Builder>
auto& Family(Builder builder, const std::string& name, const std::string& help, prometheus::Registry& registry) {
  return builder.Name("hlofarm_" + name).Help(help).Register(registry);
}

int Send(mg_connection* connection, int status, std::string_view body) {
  const std::string reply =
      Cat("HTTP/1.1 ", status, " ", mg_get_response_code_text(connection, status),
          "\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\nContent-Length: ", body.size(),
          "\r\nConnection: close\r\n\r\n", body);
  mg_write(connection, reply.data(), reply.size());
  return status;
}

}  // namespace

void Counter::Add(double amount) const { series->Increment(amount); }
void Gauge::Set(double value) const { series->Set(value); }
void Gauge::Add(double amount) const { amount < 0 ? series->Decrement(-amount) : series->Increment(amount); }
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

int StatusServer::Answer(mg_connection* connection) {
  const mg_request_info& request = *mg_get_request_info(connection);
  const auto& server = *static_cast<const StatusServer*>(request.user_data);
  const std::string_view path = request.local_uri == nullptr ? "" : request.local_uri;
  if (path == "/metrics") return Send(connection, 200, server.metrics.Page());
  if (path != "/healthz" && path != "/readyz") return Send(connection, 404, "see /metrics, /healthz and /readyz\n");
  const bool passes = (path == "/healthz" ? server.live : server.ready).passes();
  return passes ? Send(connection, 200, "yes\n") : Send(connection, 503, "no\n");
}

absl::StatusOr<std::string> StatusServer::Serve(const std::string& address) {
  // Given a port without a host, CivetWeb would listen on every interface.
  const size_t colon = address.rfind(':');
  uint32_t port = 0;
  if (colon == 0 || colon == std::string::npos || !absl::SimpleAtoi(address.substr(colon + 1), &port) ||
      port > UINT16_MAX) {
    return Invalid("the address for metrics is HOST:PORT, such as 127.0.0.1:9100");
  }
  // A client that stalls must not keep the probes waiting for long.
  const char* options[] = {"listening_ports",    address.c_str(), "num_threads", "4",
                           "request_timeout_ms", "3000",          nullptr};
  const mg_callbacks callbacks{.begin_request = Answer};
  context_ = {mg_start(&callbacks, this, options), mg_stop};
  mg_server_port bound{};
  if (context_ == nullptr || mg_get_server_ports(context_.get(), 1, &bound) != 1) {
    return Invalid("cannot serve metrics: the port is taken, or the host is not this machine");
  }
  return Cat("http://", address.substr(0, colon), ":", bound.port, "/metrics");
}

}  // namespace hlofarm::monitoring
