#pragma once

#include <atomic>
#include <string>
#include <thread>

#include "base/descriptor.h"

namespace hlofarm {

// A TCP proxy to a coordinator on loopback, which injects faults on demand. It forwards on a thread of its own.
class Relay {
 public:
  enum class Fault : uint8_t { kCut, kFlipBit, kStall };

  explicit Relay(const std::string& coordinator);
  ~Relay();

  const std::string& address() const { return address_; }
  // The fault hits the first connection that carries this many bytes. A stall hits each such one, until ClearFault.
  void InjectFault(Fault fault, int64_t after_bytes);
  void ClearFault() { after_bytes_ = INT64_MAX; }
  void Limit(int64_t bytes_per_second) { bytes_per_second_ = bytes_per_second; }
  int faults() const { return faults_; }
  int64_t bytes() const { return bytes_; }

 private:
  struct Connection;
  void Run();
  // Forwards what one side has sent. Returns false once the connection has ended.
  bool Forward(Connection& connection, int side);

  const int coordinator_port_;
  Descriptor listener_;
  std::string address_;
  Alarm stop_;
  std::atomic<Fault> fault_ = Fault::kCut;
  std::atomic<int64_t> after_bytes_ = INT64_MAX;
  std::atomic<int64_t> bytes_per_second_ = INT64_MAX;
  std::atomic<int> faults_ = 0;
  std::atomic<int64_t> bytes_ = 0;
  std::thread thread_;
};

}  // namespace hlofarm
