#include "runtime/cpu/cpu_kernels.h"

#include <cstring>

#include "runtime/cpu/kernel_imports.h"
#include "runtime/cpu/pages.h"
#include "runtime/cpu/pool.h"

namespace hlofarm::runtime {
namespace {

constexpr int64_t kImageAlignment = 64;

struct LoadedKernel {
  void (*entry)(void* const* arguments, int64_t begin, int64_t end) = nullptr;
  int64_t work_items = 1;
  int64_t grain = 1;
};

// UBSan's check of a callee's type reads the bytes before its entry, which may not be mapped here.
[[clang::no_sanitize("function")]] void CallKernel(const LoadedKernel& kernel, void* const* arguments, int64_t begin,
                                                   int64_t end) {
  kernel.entry(arguments, begin, end);
}

struct CpuKernels final : LoadedKernels {
  Action BindLaunch(int kernel, std::vector<void*> arguments, Stream& /*stream*/) const override {
    return [loaded = kernels[kernel], arguments = std::move(arguments)] {
      ParallelFor(loaded.work_items, loaded.grain,
                  [&](int64_t begin, int64_t end) { CallKernel(loaded, arguments.data(), begin, end); });
      return absl::OkStatus();
    };
  }

  Pages code;
  std::vector<LoadedKernel> kernels;
};

}  // namespace

absl::StatusOr<std::unique_ptr<LoadedKernels>> LoadCpuKernels(const std::vector<artifact::Kernel>& kernels) {
  int64_t total = 0;
  for (const artifact::Kernel& kernel : kernels)
    total += RoundUp(std::ssize(std::get<artifact::CpuKernel>(kernel).image), kImageAlignment);
  auto loaded = std::make_unique<CpuKernels>();
  HF_ASSIGN_OR_RETURN(loaded->code, Pages::Map(total));
  std::byte* image = loaded->code.data();
  for (const artifact::Kernel& any : kernels) {
    const auto& kernel = std::get<artifact::CpuKernel>(any);
    std::memcpy(image, kernel.image.data(), kernel.image.size());
    for (const artifact::CpuKernel::Import& import : kernel.imports) {
      void* const address = FindKernelImport(import.name);
      if (address == nullptr) {
        return absl::FailedPreconditionError(
            Cat("a kernel calls `", import.name, "`, which this host's libm, libc and libgcc_s lack"));
      }
      std::memcpy(image + import.offset, static_cast<const void*>(&address), sizeof(address));
    }
    loaded->kernels.push_back({.entry = reinterpret_cast<decltype(LoadedKernel::entry)>(image + kernel.entry_offset),
                               .work_items = kernel.work_items,
                               .grain = kernel.grain});
    image += RoundUp(std::ssize(kernel.image), kImageAlignment);
  }
  HF_RETURN_IF_ERROR(loaded->code.MakeExecutable());
  return loaded;
}

}  // namespace hlofarm::runtime
