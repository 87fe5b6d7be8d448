#include "backends/cuda_toolkit.h"

#include <cuda.h>
#include <dlfcn.h>
#include <nvJitLink.h>
#include <nvrtc.h>

#include <array>
#include <filesystem>
#include <memory>
#include <vector>

#include "base/file.h"
#include "runtime/cuda/toolkit.h"
#include "runtime/shared_library.h"

namespace hlofarm::backends {
namespace {

absl::Status Missing(std::string_view cause) {
  return Unsupported("a GPU target needs the CUDA toolkit (", cause, "); install NVIDIA's cuda-toolkit-",
                     CUDA_VERSION / 1000, "-0, or set CUDA_HOME to where it is");
}

// The entry points of nvJitLink, which contains ptxas and so saves starting a process for each kernel.
struct Assembler {
  decltype(&nvJitLinkVersion) version;
  decltype(&nvJitLinkCreate) create;
  decltype(&nvJitLinkDestroy) destroy;
  decltype(&nvJitLinkAddData) add_data;
  decltype(&nvJitLinkComplete) complete;
  decltype(&nvJitLinkGetLinkedCubinSize) cubin_size;
  decltype(&nvJitLinkGetLinkedCubin) cubin;
  decltype(&nvJitLinkGetErrorLogSize) log_size;
  decltype(&nvJitLinkGetErrorLog) log;
};

absl::StatusOr<Assembler> OpenAssembler() {
  const std::filesystem::path path =
      runtime::CudaToolkitFolder() / "lib64" / Cat("libnvJitLink.so.", CUDA_VERSION / 1000);
  void* library = dlopen(path.c_str(), RTLD_LAZY | RTLD_LOCAL);
  if (!library) return Missing(dlerror());
  Assembler assembler{};
  std::string missing_symbol;
  const auto find = [&]<typename Function>(Function& function, const char* name) {
    function = reinterpret_cast<Function>(dlsym(library, name));
    if (!function) missing_symbol = name;
  };
  find(assembler.version, "nvJitLinkVersion");
  find(assembler.create, "nvJitLinkCreate");
  find(assembler.destroy, "nvJitLinkDestroy");
  find(assembler.add_data, "nvJitLinkAddData");
  find(assembler.complete, "nvJitLinkComplete");
  find(assembler.cubin_size, "nvJitLinkGetLinkedCubinSize");
  find(assembler.cubin, "nvJitLinkGetLinkedCubin");
  find(assembler.log_size, "nvJitLinkGetErrorLogSize");
  find(assembler.log, "nvJitLinkGetErrorLog");
  if (!missing_symbol.empty()) return Missing(Cat(path.string(), " lacks ", missing_symbol));
  return assembler;
}

const absl::StatusOr<Assembler>& TheAssembler() {
  static const absl::StatusOr<Assembler> assembler = OpenAssembler();
  return assembler;
}

#define HF_NVRTC_FUNCTIONS(F) \
  F(nvrtcCreateProgram)       \
  F(nvrtcDestroyProgram)      \
  F(nvrtcCompileProgram) F(nvrtcGetCUBINSize) F(nvrtcGetCUBIN) F(nvrtcGetProgramLogSize) F(nvrtcGetProgramLog)

struct Nvrtc {
  HF_NVRTC_FUNCTIONS(HF_DECLARE_FUNCTION)
};

absl::StatusOr<Nvrtc> OpenNvrtc() {
  constexpr std::string_view kAdvice =
      "attention, sorts and other special GPU kernels need NVRTC, which is part of the CUDA toolkit";
  const std::string stem = (runtime::CudaToolkitFolder() / "lib64/libnvrtc").string();
  // NVRTC opens this by its bare name, which finds it outside the loader's path only if it is loaded already.
  HF_ASSIGN_OR_RETURN(const std::string release, CudaToolkitVersion());
  HF_RETURN_IF_ERROR(runtime::SharedLibrary::Open({Cat(stem, "-builtins.so.", release)}, kAdvice).status());
  HF_ASSIGN_OR_RETURN(const auto library,
                      runtime::SharedLibrary::Open({Cat(stem, ".so.", CUDA_VERSION / 1000)}, kAdvice));
  Nvrtc table;
  HF_NVRTC_FUNCTIONS(HF_FIND_FUNCTION)
  return table;
}

}  // namespace

absl::StatusOr<std::string> CudaToolkitVersion() {
  HF_RETURN_IF_ERROR(TheAssembler().status());
  unsigned major = 0;
  unsigned minor = 0;
  if (TheAssembler()->version(&major, &minor) != NVJITLINK_SUCCESS) return Internal("nvJitLinkVersion failed");
  return Cat(major, ".", minor);
}

// The library reports only major and minor, but it stamps each cubin with text like "release 13.0, V13.0.88".
absl::StatusOr<std::string> AssemblerVersion() {
  HF_ASSIGN_OR_RETURN(const std::string release, CudaToolkitVersion());
  HF_ASSIGN_OR_RETURN(const std::string cubin, AssemblePtx(".version 8.0\n.target sm_75\n.address_size 64\n", 75));
  const std::string mark = Cat("release ", release, ", V");
  const size_t found = cubin.find(mark);
  if (found == std::string::npos) return Unsupported("the assembler of CUDA ", release, " does not give its version");
  return std::string(cubin.c_str() + found + mark.size());
}

absl::StatusOr<std::string_view> LibdeviceBitcode() {
  static const std::filesystem::path path = runtime::CudaToolkitFolder() / "nvvm/libdevice/libdevice.10.bc";
  static const absl::StatusOr<std::string> bitcode = ReadFile(path);
  if (!bitcode.ok()) return Missing(Cat(path.string(), ": ", bitcode.status().message()));
  return *bitcode;
}

absl::StatusOr<std::string> CompileCuda(const std::string& source, std::span<const CudaHeader> headers, int sm,
                                        bool is_architecture_specific) {
  HF_ASSIGN_OR_RETURN(const Nvrtc api, runtime::OpenOnce<OpenNvrtc>());
  std::vector<const char*> names;
  std::vector<const char*> texts;
  for (const CudaHeader& header : headers) {
    names.push_back(header.name);
    texts.push_back(header.text);
  }
  nvrtcProgram program = nullptr;
  if (api.nvrtcCreateProgram(&program, source.c_str(), "kernel.cu", std::ssize(headers), texts.data(), names.data()) !=
      NVRTC_SUCCESS) {
    return Internal("nvrtcCreateProgram failed");
  }
  const std::unique_ptr<nvrtcProgram, decltype(api.nvrtcDestroyProgram)> owner(&program, api.nvrtcDestroyProgram);
  const std::string architecture = Cat("-arch=sm_", sm, is_architecture_specific ? "a" : "");
  // NVRTC's own cache would start the driver. Functions that the host compiles too have no mark for the device.
  const std::array options{architecture.c_str(), "-std=c++20", "-no-cache", "-default-device"};
  size_t size = 0;
  if (api.nvrtcCompileProgram(program, options.size(), options.data()) == NVRTC_SUCCESS &&
      api.nvrtcGetCUBINSize(program, &size) == NVRTC_SUCCESS) {
    std::string cubin(size, '\0');
    if (api.nvrtcGetCUBIN(program, cubin.data()) == NVRTC_SUCCESS) return cubin;
  }
  api.nvrtcGetProgramLogSize(program, &size);
  std::string log(size + 1, '\0');
  api.nvrtcGetProgramLog(program, log.data());
  return Internal("NVRTC refused a kernel: ", log.c_str());
}

absl::StatusOr<std::string> AssemblePtx(const std::string& ptx, int sm) {
  HF_RETURN_IF_ERROR(TheAssembler().status());
  const Assembler& api = *TheAssembler();
  const std::string architecture = Cat("-arch=sm_", sm);
  std::array options{architecture.c_str(), "-no-cache"};
  nvJitLinkHandle handle = nullptr;
  if (api.create(&handle, options.size(), options.data()) != NVJITLINK_SUCCESS) {
    return Unsupported("the CUDA toolkit here cannot assemble for sm_", sm);
  }
  const std::unique_ptr<nvJitLinkHandle, decltype(api.destroy)> owner(&handle, api.destroy);
  size_t size = 0;
  if (api.add_data(handle, NVJITLINK_INPUT_PTX, ptx.c_str(), ptx.size() + 1, "kernel") == NVJITLINK_SUCCESS &&
      api.complete(handle) == NVJITLINK_SUCCESS && api.cubin_size(handle, &size) == NVJITLINK_SUCCESS) {
    std::string cubin(size, '\0');
    if (api.cubin(handle, cubin.data()) == NVJITLINK_SUCCESS) return cubin;
  }
  api.log_size(handle, &size);
  std::string log(size + 1, '\0');
  api.log(handle, log.data());
  return Internal("nvJitLink refused a kernel: ", log.c_str());
}

}  // namespace hlofarm::backends
