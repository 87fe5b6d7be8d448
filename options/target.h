// The hardware that code is generated for.
#pragma once

#include <algorithm>
#include <array>
#include <compare>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/encoding.h"
#include "base/status.h"

namespace hlofarm::options {

enum class DeviceKind : uint8_t { kCpu, kCuda };

// The instruction set of generated code.
enum class Architecture : uint8_t { kX86_64, kCuda };
// Returns "x86-64" or "cuda".
std::string_view Name(Architecture architecture);

// Every argument, result, constant and scratch buffer starts at a multiple of this, except a caller's on a CPU.
inline constexpr int64_t kCpuBufferAlignment = 64;
inline constexpr int64_t kGpuBufferAlignment = 256;

// The GPUs that code can be generated for, as the NN of sm_NN.
inline constexpr std::array kComputeCapabilities{75, 80, 86, 87, 89, 90, 100, 103, 120, 121};

// A full description of a processor, which means the same on every host. A job's target comes from its request, never
// from the worker's own hardware. Artifacts store its fields and enums by number, so new ones must come last.
struct Target {
  Architecture architecture = Architecture::kX86_64;
  std::string name;                   // An LLVM CPU name, or a GPU's "sm_90".
  std::vector<std::string> features;  // For a CPU, all the features that the code may use.
  int sm = 0;                         // For a GPU, its compute capability.
  std::string toolkit;                // For a GPU, the CUDA version that assembles its code.
  HF_FIELDS(Target, architecture, name, features, sm, toolkit);
  friend std::strong_ordering operator<=>(const Target&, const Target&) = default;

  static Target Cpu(std::string name, std::vector<std::string> features = {}) {
    return {.architecture = Architecture::kX86_64, .name = std::move(name), .features = std::move(features)};
  }
  static Target Cuda(int sm, std::string toolkit = "") {
    return {.architecture = Architecture::kCuda, .name = Cat("sm_", sm), .sm = sm, .toolkit = std::move(toolkit)};
  }

  // Returns "cpu:NAME:FEATURE,..." or "cuda:sm_NN:TOOLKIT". The keys of lock files hash this text, so it must not
  // change.
  std::string ToString() const;
  // Reads the text of ToString from a stored file. What a user types is resolved by the compiler instead.
  static absl::StatusOr<Target> Parse(std::string_view text);
  // Returns the target as a user spells it, such as "cuda:sm_90".
  std::string ShortName() const { return Cat(is_gpu() ? "cuda:" : "cpu:", name); }

  bool is_gpu() const { return architecture == Architecture::kCuda; }
  DeviceKind device() const { return is_gpu() ? DeviceKind::kCuda : DeviceKind::kCpu; }
  int64_t alignment() const { return is_gpu() ? kGpuBufferAlignment : kCpuBufferAlignment; }
  bool Has(std::string_view feature) const { return std::ranges::find(features, feature) != features.end(); }
};

// One processor of a worker.
struct Hardware {
  Target target;
  // For a GPU, its model and the versions of its libraries, which are part of the keys of its tuning results.
  std::string platform;
  HF_FIELDS(Hardware, target, platform);
};

// Returns whether timings on the processor `own` hold for `target`. A GPU must have the target's compute capability.
// A CPU must have the target's features and, unless the target is a generic level such as x86-64-v3, its name.
inline bool CanMeasure(const Target& own, const Target& target) {
  const bool is_generic_level = target.name.starts_with("x86-64");
  return own.architecture == target.architecture && (own.name == target.name || is_generic_level) &&
         std::ranges::all_of(target.features, [&](const std::string& feature) { return own.Has(feature); });
}

}  // namespace hlofarm::options
