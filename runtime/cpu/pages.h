#pragma once

#include <cstddef>
#include <memory>

#include "base/status.h"

namespace hlofarm::runtime {

// Zeroed memory straight from the kernel, in huge pages where it is large and the system allows them. Copies share it.
class Pages {
 public:
  Pages() = default;
  static absl::StatusOr<Pages> Map(int64_t bytes);

  const std::shared_ptr<std::byte>& memory() const { return memory_; }
  std::byte* data() const { return memory_.get(); }
  int64_t size() const { return size_; }
  // Makes the pages readable and executable, and forbids writing to them.
  absl::Status MakeExecutable();

 private:
  std::shared_ptr<std::byte> memory_;
  int64_t size_ = 0;
};

}  // namespace hlofarm::runtime
