// Builds GPU kernels from CUDA C++, for the algorithms that are no loop nest. Each is a function template in a .cuh
// file of a back end's folder. The program carries those files, and NVRTC specializes them without a GPU.
#pragma once

#include <string>
#include <vector>

#include "backends/build_context.h"
#include "backends/built_computation.h"

namespace hlofarm::backends {

// One launch of a device function whose arguments are pointers and tensor maps.
struct CudaLaunch {
  std::string header;  // The file that defines the function, such as "backends/sort/radix_sort.cuh".
  std::string
      definitions;       // Any C++ that `function` needs, such as a struct of sizes. It must hold no text of a user's.
  std::string function;  // Its name in hlofarm::kernels, with template arguments, such as "CountDigits<Sizes>".
  std::vector<artifact::Place> arguments;
  int64_t blocks = 1;
  int64_t threads = 1;
  int64_t dynamic_shared_bytes = 0;
  // If set, the compiler leaves registers for this many blocks on a multiprocessor. `setmaxnreg` needs it.
  int resident_blocks = 0;
  // Whether it has instructions that only the target's own architecture runs, such as `wgmma`.
  bool is_architecture_specific = false;
  // artifact::GpuKernel explains these. The function takes a `const TensorMap&` for each map, after its pointers.
  std::vector<artifact::TensorMap> tensor_maps;
  int cluster_blocks = 1;
  bool is_persistent = false;
  bool starts_early = false;
};

// Appends the launch to `built`. Launches that differ only in their arguments and their grid share one compile.
absl::Status AddCudaLaunch(std::string_view backend, const CudaLaunch& launch, const options::Target& target,
                           BuildContext& context, BuiltComputation& built);

}  // namespace hlofarm::backends
