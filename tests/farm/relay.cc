#include "tests/farm/relay.h"

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <array>
#include <list>
#include <vector>

namespace hlofarm {
namespace {

sockaddr_in Loopback(int port) { return {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}}; }

Descriptor NewSocket() {
  Descriptor made(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const int on = 1;
  setsockopt(made.number(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
  return made;
}

}  // namespace

struct Relay::Connection {
  std::array<Descriptor, 2> ends;
  int64_t bytes = 0;
  bool is_stalled = false;
};

Relay::Relay(const std::string& coordinator)
    : coordinator_port_(std::stoi(coordinator.substr(coordinator.rfind(':') + 1))), listener_(NewSocket()) {
  sockaddr_in own = Loopback(0);
  socklen_t size = sizeof(own);
  auto* address = reinterpret_cast<sockaddr*>(&own);
  HF_CHECK(bind(listener_.number(), address, size) == 0 && listen(listener_.number(), 16) == 0 &&
           getsockname(listener_.number(), address, &size) == 0);
  address_ = Cat("tcp://127.0.0.1:", ntohs(own.sin_port));
  thread_ = std::thread([this] { Run(); });
}

Relay::~Relay() {
  stop_.Raise();
  thread_.join();
}

void Relay::InjectFault(Fault fault, int64_t after_bytes) {
  fault_ = fault;
  after_bytes_ = after_bytes;
}

bool Relay::Forward(Connection& connection, int side) {
  std::array<char, 64 << 10> buffer;
  const ssize_t count = read(connection.ends[side].number(), buffer.data(), buffer.size());
  if (count <= 0) return false;
  connection.bytes += count;
  if (connection.bytes > after_bytes_ && !connection.is_stalled) {
    connection.is_stalled = fault_ == Fault::kStall;
    if (!connection.is_stalled) ClearFault();
    ++faults_;
    if (fault_ == Fault::kCut) return false;
    buffer[count / 2] ^= 1;
  }
  if (connection.is_stalled) return true;
  bytes_ += count;
  std::this_thread::sleep_for(std::chrono::microseconds(count * 1'000'000 / bytes_per_second_));
  return send(connection.ends[1 - side].number(), buffer.data(), count, MSG_NOSIGNAL) == count;
}

void Relay::Run() {
  std::list<Connection> connections;
  while (!stop_.raised()) {
    std::vector<pollfd> items = {{stop_.descriptor(), POLLIN}, {listener_.number(), POLLIN}};
    for (const Connection& connection : connections) {
      for (const Descriptor& end : connection.ends) items.push_back({end.number(), POLLIN});
    }
    poll(items.data(), items.size(), -1);
    auto item = items.begin() + 2;
    for (auto connection = connections.begin(); connection != connections.end(); item += 2) {
      const bool is_open =
          (item[0].revents == 0 || Forward(*connection, 0)) && (item[1].revents == 0 || Forward(*connection, 1));
      connection = is_open ? std::next(connection) : connections.erase(connection);
    }
    if (items[1].revents == 0) continue;
    Connection added{{Descriptor(accept4(listener_.number(), nullptr, nullptr, SOCK_CLOEXEC)), NewSocket()}};
    const sockaddr_in target = Loopback(coordinator_port_);
    if (connect(added.ends[1].number(), reinterpret_cast<const sockaddr*>(&target), sizeof(target)) == 0) {
      connections.push_back(std::move(added));
    }
  }
}

}  // namespace hlofarm
