#pragma once

#include <dlfcn.h>

#include <string>
#include <vector>

#include "base/status.h"

// A table of a library's functions is a struct with HF_DECLARE_FUNCTION for each, filled by HF_FIND_FUNCTION from
// variables named `library` and `table`. A header's macros, such as cuMemAlloc for cuMemAlloc_v2, apply to both.
#define HF_DECLARE_FUNCTION(name) decltype(&::name) name = nullptr;
#define HF_QUOTE(name) #name
#define HF_FIND_FUNCTION(name) HF_RETURN_IF_ERROR(library.Find(HF_QUOTE(name), table.name));

namespace hlofarm::runtime {

// A library that is opened on first need, so that other processes start without it. It is never closed.
class SharedLibrary {
 public:
  // Opens the first of `names` that loads. The error ends with `advice`.
  static absl::StatusOr<SharedLibrary> Open(const std::vector<std::string>& names, std::string_view advice) {
    std::string first_error;
    for (const std::string& name : names) {
      if (void* handle = dlopen(name.c_str(), RTLD_LAZY | RTLD_LOCAL)) return SharedLibrary(handle, name, advice);
      if (first_error.empty()) first_error = dlerror();
    }
    return absl::FailedPreconditionError(Cat(first_error, "; ", advice));
  }

  // Returns null if the library lacks the symbol.
  void* Address(const char* symbol) const { return dlsym(handle_, symbol); }

  template <typename Function>
  absl::Status Find(const char* symbol, Function*& function) const {
    function = reinterpret_cast<Function*>(Address(symbol));
    if (function != nullptr) return absl::OkStatus();
    return absl::FailedPreconditionError(Cat(name_, " lacks the function ", symbol, "; ", advice_));
  }

 private:
  SharedLibrary(void* handle, std::string name, std::string_view advice)
      : handle_(handle), name_(std::move(name)), advice_(advice) {}

  void* handle_;
  std::string name_;
  std::string advice_;
};

// Returns what the first call of `kOpen` gave. It is never destroyed, since other threads may use it as the process
// exits.
template <auto kOpen>
const auto& OpenOnce() {
  [[clang::no_destroy]] static const auto table = kOpen();
  return table;
}

}  // namespace hlofarm::runtime
