// Lets jobs run in the caller's process, without a farm.
#pragma once

#include <map>

#include "autotune/measurement.h"
#include "backends/build_context.h"

namespace hlofarm::jobs {

// Keeps every kernel in memory. Not thread-safe.
class MemoryKernelCache final : public backends::KernelCache {
 public:
  std::optional<std::string> Find(const Digest& key) override {
    const auto found = kernels_.find(key);
    return found == kernels_.end() ? std::nullopt : std::optional(found->second);
  }
  void Insert(const Digest& key, std::string_view kernel) override { kernels_.emplace(key, kernel); }

 private:
  std::map<Digest, std::string> kernels_;
};

// Watches nothing, so a candidate that crashes ends the caller's process.
class NoSupervisor final : public autotune::Supervisor {
 public:
  void Enter(int /*candidate*/, double /*max_seconds*/) override {}
  void Leave() override {}
};

// Builds the job's candidates and measures them without a supervisor. The result has a winner, with a complete choice.
absl::StatusOr<autotune::Measurement> BuildAndMeasure(const autotune::TuningJob& job);

}  // namespace hlofarm::jobs
