// The parts of the CUDA toolkit that compiling needs. They are found under CUDA_HOME or /usr/local/cuda, and are
// loaded on first use. None of them needs a GPU.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "base/status.h"

namespace hlofarm::backends {

// Returns the toolkit's release, such as "13.0". The error says what to install.
absl::StatusOr<std::string> CudaToolkitVersion();

// Returns the assembler's full version, such as "13.0.88".
absl::StatusOr<std::string> AssemblerVersion();

// Returns NVIDIA's math library as LLVM bitcode.
absl::StatusOr<std::string_view> LibdeviceBitcode();

// A file that CUDA C++ may include.
struct CudaHeader {
  const char* name;
  const char* text;
};

// Compiles CUDA C++ into a cubin with NVRTC. One that is specific to its architecture, as for sm_90a, runs on no other.
// NVRTC also assembles it, because nvJitLink assembles for linking, and so ignores `setmaxnreg`.
absl::StatusOr<std::string> CompileCuda(const std::string& source, std::span<const CudaHeader> headers, int sm,
                                        bool is_architecture_specific);

// Assembles PTX into a cubin for the compute capability `sm`.
absl::StatusOr<std::string> AssemblePtx(const std::string& ptx, int sm);

}  // namespace hlofarm::backends
