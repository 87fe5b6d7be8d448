#include "runtime/cpu/kernel_imports.h"

#include "runtime/shared_library.h"

namespace hlofarm::runtime {

void* FindKernelImport(std::string_view name) {
  for (const char* file : {"libm.so.6", "libc.so.6", "libgcc_s.so.1"}) {
    // This program links all three, so opening one only finds it.
    const absl::StatusOr<SharedLibrary> library = SharedLibrary::Open({file}, "kernels call into it");
    if (void* address = library.ok() ? library->Address(std::string(name).c_str()) : nullptr) return address;
  }
  return nullptr;
}

}  // namespace hlofarm::runtime
