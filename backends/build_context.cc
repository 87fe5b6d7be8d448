#include "backends/build_context.h"

#include <algorithm>

namespace hlofarm::backends {

absl::StatusOr<artifact::Kernel> BuildContext::FindOrCompile(
    std::string_view backend, const options::Target& target, std::string_view input,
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

}  // namespace hlofarm::backends
