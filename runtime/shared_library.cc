#include "runtime/shared_library.h"

#include <dlfcn.h>

namespace hlofarm::runtime {

absl::StatusOr<SharedLibrary> SharedLibrary::Open(const std::vector<std::string>& names, std::string_view advice) {
  std::string first_error;
  for (const std::string& name : names) {
    if (void* handle = dlopen(name.c_str(), RTLD_LAZY | RTLD_LOCAL)) return SharedLibrary(handle, name, advice);
    if (first_error.empty()) first_error = dlerror();
  }
  return absl::FailedPreconditionError(Cat(first_error, "; ", advice));
}

void* SharedLibrary::Address(const char* symbol) const { return dlsym(handle_, symbol); }

}  // namespace hlofarm::runtime
