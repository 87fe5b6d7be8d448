// Wraps the C runtime in owning handles and exceptions.
#pragma once

#include <hlofarm.h>

#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace hlofarm::python {

using Executable = std::shared_ptr<HlofarmExecutable>;

// An error that the C runtime has returned.
class RuntimeFailure : public std::runtime_error {
 public:
  explicit RuntimeFailure(const HlofarmError* error)
      : std::runtime_error(HlofarmErrorMessage(error)), kind(HlofarmErrorKindOf(error)) {}

  HlofarmErrorKind kind;
};

// Each of these throws RuntimeFailure.
inline void ThrowIfError(HlofarmError* error) {
  const std::unique_ptr<HlofarmError, decltype(&HlofarmFreeError)> owner(error, HlofarmFreeError);
  if (error != nullptr) throw RuntimeFailure(error);
}

inline Executable Load(std::string_view artifact) {
  HlofarmExecutable* executable = nullptr;
  ThrowIfError(HlofarmLoad(artifact.data(), artifact.size(), &executable));
  return {executable, HlofarmUnload};
}

inline void Run(HlofarmExecutable& executable, const std::vector<HlofarmBuffer>& arguments,
                const std::vector<HlofarmBuffer>& results, const HlofarmRunOptions& options) {
  ThrowIfError(HlofarmRun(&executable, arguments.data(), arguments.size(), results.data(), results.size(), &options));
}

}  // namespace hlofarm::python
