#include "backends/cuda_source.h"

#include <catch2/catch.hpp>
#include <numeric>

#include "jobs/in_process.h"
#include "tests/support/compiled.h"
#include "tests/support/cuda_emulator.h"
#include "tests/support/status.h"

namespace hlofarm::backends {
namespace {

TEST_CASE("launches of one CUDA function share a compile, and a mistake in it is an error", "[toolkit]") {
  SkipWithoutToolkit();
  jobs::MemoryKernelCache cache;
  BuildContext context("test", cache);
  BuiltComputation built;
  const options::Target target = TargetNamed("cuda:sm_90");
  CudaLaunch launch{.header = "backends/kernels.cuh",
                    .definitions = "template <int kStep> __device__ void Fill(u32* out) { out[blockIdx.x] = kStep; }",
                    .function = "Fill<3>",
                    .arguments = {{.buffer = 0}}};
  for (launch.blocks = 1; launch.blocks <= 2; ++launch.blocks) {
    REQUIRE(AddCudaLaunch("test", launch, target, context, built) == absl::OkStatus());
  }
  CHECK(context.kernels_compiled() == 1);
  CHECK(std::get<artifact::GpuKernel>(built.kernels.at(1)).blocks == 2);
  launch.function = "Missing";
  CHECK_THAT(std::string(AddCudaLaunch("test", launch, target, context, built).message()), Catch::Contains("Missing"));
}

TEST_CASE("the CUDA emulator exchanges values within warps and blocks") {
  using namespace kernels;
  constexpr int kWarps = 3;
  std::vector<u32> sums(2);
  Emulate(2, kWarps * kWarpSize, [&] {
    __shared__ u32 of_warps[kWarps];
    u32 sum = threadIdx.x + blockIdx.x;
    for (int distance = 1; distance < kWarpSize; distance *= 2) sum += __shfl_xor_sync(kAllLanes, sum, distance);
    of_warps[threadIdx.x / kWarpSize] = sum;
    __syncthreads();
    if (threadIdx.x == 0) sums[blockIdx.x] = std::accumulate(of_warps, of_warps + kWarps, 0U);
  });
  CHECK(sums == std::vector<u32>{95 * 48, 97 * 48});
}

}  // namespace
}  // namespace hlofarm::backends
