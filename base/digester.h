#pragma once

#include <memory>
#include <string_view>

#include "base/digest.h"

struct SHA256state_st;  // NOLINT(readability-identifier-naming): OpenSSL names it.

namespace hlofarm {

// Computes a digest incrementally, for bytes that are never all in memory at once.
class Digester {
 public:
  Digester();
  ~Digester();

  void Add(std::string_view bytes);
  // The digester must not be used after this call.
  Digest Finish();

 private:
  std::unique_ptr<SHA256state_st> state_;
};

}  // namespace hlofarm
