#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>

namespace hlofarm::runtime {

// Some CPU libraries read this far past the end of an operand.
inline constexpr int64_t kBytesReadPastEnd = 16;

// Memory on a device. It is aligned for any array, and kBytesReadPastEnd readable bytes follow it. Copies share the
// memory, and the last one frees it, so keep one until the work that uses it has finished.
class Buffer {
 public:
  Buffer() = default;
  Buffer(std::shared_ptr<std::byte> memory, int64_t bytes) : memory_(std::move(memory)), bytes_(bytes) {}

  // Returns an address on the device, or null for a default-constructed buffer.
  std::byte* data() const { return memory_.get(); }
  int64_t bytes() const { return bytes_; }

 private:
  std::shared_ptr<std::byte> memory_;
  int64_t bytes_ = 0;
};

}  // namespace hlofarm::runtime
