#pragma once

#include <algorithm>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "artifact/artifact.h"
#include "base/digest.h"
#include "base/stopwatch.h"

namespace hlofarm::backends {

// Keeps compiled kernels under keys of their own, so that different computations can share them.
// It may drop an entry at any time.
class KernelCache {
 public:
  virtual ~KernelCache() = default;
  virtual std::optional<std::string> Find(const Digest& key) = 0;
  virtual void Insert(const Digest& key, std::string_view kernel) = 0;
};

// Gives back ends the kernel cache during a build job, and counts the kernels that they compile. Not thread-safe.
class BuildContext {
 public:
  // `compiler_version` enters the key of every kernel. The cache must outlive the context.
  BuildContext(std::string_view compiler_version, KernelCache& cache)
      : compiler_version_(compiler_version), cache_(cache) {}

  // Returns the cached kernel, or calls `compile` and caches its result. `input` must encode everything but the target
  // that the kernel depends on. The time spent is counted under the name of `backend`.
  absl::StatusOr<artifact::Kernel> FindOrCompile(std::string_view backend, const options::Target& target,
                                                 std::string_view input,
                                                 const std::function<absl::StatusOr<artifact::Kernel>()>& compile) {
    const Digest key = Digest::Of(Encode(compiler_version_, target, backend, input));
    if (const std::optional<std::string> cached = cache_.Find(key)) return Decode<artifact::Kernel>(*cached);
    const Stopwatch stopwatch;
    HF_ASSIGN_OR_RETURN(artifact::Kernel kernel, compile());
    auto timing = std::ranges::find(timings_, backend, &Timing::name);
    if (timing == timings_.end()) timing = timings_.insert(timing, {std::string(backend), 0});
    timing->seconds += stopwatch.Seconds();
    ++kernels_compiled_;
    cache_.Insert(key, Encode(kernel));
    return kernel;
  }

  // The number of kernels that the cache did not have.
  int64_t kernels_compiled() const { return kernels_compiled_; }
  // The time spent on those kernels, with one entry for each back end that compiled any.
  const std::vector<Timing>& timings() const { return timings_; }

 private:
  std::string compiler_version_;
  KernelCache& cache_;
  int64_t kernels_compiled_ = 0;
  std::vector<Timing> timings_;
};

}  // namespace hlofarm::backends
