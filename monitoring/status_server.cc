#include "monitoring/status_server.h"

#include <civetweb.h>

#include "absl/strings/numbers.h"

namespace hlofarm::monitoring {
namespace {

int Send(mg_connection* connection, int status, std::string_view body) {
  const std::string reply =
      Cat("HTTP/1.1 ", status, " ", mg_get_response_code_text(connection, status),
          "\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\nContent-Length: ", body.size(),
          "\r\nConnection: close\r\n\r\n", body);
  mg_write(connection, reply.data(), reply.size());
  return status;
}

}  // namespace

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
