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

// Each throws RuntimeFailure.
Executable Load(std::string_view artifact);
void Run(HlofarmExecutable& executable, const std::vector<HlofarmBuffer>& arguments,
         const std::vector<HlofarmBuffer>& results, const HlofarmRunOptions& options);

}  // namespace hlofarm::python
