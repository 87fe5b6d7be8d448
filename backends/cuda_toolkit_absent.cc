// Replaces cuda_toolkit.cc in a build without the toolkit.
#include "backends/cuda_toolkit.h"

namespace hlofarm::backends {
namespace {

absl::Status Absent() {
  return Unsupported(
      "this hlofarm was built without CUDA; for a GPU target, install NVIDIA's cuda-toolkit-13-0 and build again");
}

}  // namespace

absl::StatusOr<std::string> CudaToolkitVersion() { return Absent(); }
absl::StatusOr<std::string> AssemblerVersion() { return Absent(); }
absl::StatusOr<std::string_view> LibdeviceBitcode() { return Absent(); }
absl::StatusOr<std::string> CompileCuda(const std::string&, std::span<const CudaHeader>, int, bool) { return Absent(); }
absl::StatusOr<std::string> AssemblePtx(const std::string&, int) { return Absent(); }

}  // namespace hlofarm::backends
