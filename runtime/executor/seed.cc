#include "runtime/executor/seed.h"

#include <unistd.h>

#include <cerrno>
#include <cstring>

namespace hlofarm {

absl::StatusOr<uint64_t> DrawSeed() {
  uint64_t seed = 0;
  if (getentropy(&seed, sizeof(seed)) != 0) return Internal("cannot get a seed for rng: ", std::strerror(errno));
  return seed;
}

}  // namespace hlofarm
