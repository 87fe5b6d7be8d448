#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/digest.h"

namespace hlofarm::backends {

// Keeps compiled kernels under keys of their own, so that different computations can share them.
// It may drop an entry at any time.
class KernelCache {
 public:
  virtual ~KernelCache() = default;
  virtual std::optional<std::string> Find(const Digest& key) = 0;
  virtual void Insert(const Digest& key, std::string_view kernel) = 0;
};

}  // namespace hlofarm::backends
