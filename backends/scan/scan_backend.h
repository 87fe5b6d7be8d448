// The back end "scan", which has kernels for the op running-total on both kinds of device.
#pragma once

#include "backends/backend.h"

namespace hlofarm::backends {

const Backend& ScanBackend();

// A running total of one array [outer, length, inner] along its middle dimension.
struct ScanProblem {
  Type type = Type::kF32;
  int64_t outer = 1;
  int64_t length = 1;
  int64_t inner = 1;
  bool backward = false;
  Computation body;  // It is straight-line code.
  HF_FIELDS_WITHOUT_EQUALITY(type, outer, length, inner, backward, body)
};

// cpu_scan.cc
// Lists into how many segments each line may be cut, the default first. Several segments need two passes.
std::vector<int64_t> ListCpuScanSegments(const ScanProblem& problem, const options::Target& target);
absl::StatusOr<BuiltComputation> BuildCpuScan(const ScanProblem& problem, int64_t segments,
                                              const options::Target& target, BuildContext& context);

// gpu_scan.cc
// Lists how many elements a thread may hold at most, the default first.
std::vector<int64_t> ListGpuScanElements(const ScanProblem& problem);
absl::StatusOr<BuiltComputation> BuildGpuScan(const ScanProblem& problem, int64_t elements,
                                              const options::Target& target, BuildContext& context);

}  // namespace hlofarm::backends
