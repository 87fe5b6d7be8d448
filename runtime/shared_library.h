#pragma once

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
  static absl::StatusOr<SharedLibrary> Open(const std::vector<std::string>& names, std::string_view advice);

  // Returns null if the library lacks the symbol.
  void* Address(const char* symbol) const;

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

}  // namespace hlofarm::runtime
