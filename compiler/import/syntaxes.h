// The two readers behind ReadModule. They report what they can to the context, and throw what ends the reading.
#pragma once

#include <vector>

#include "compiler/import/context.h"

namespace hlofarm::compiler::text {

// A module's request to reuse the buffer of one of its entry's flattened parameters.
struct DonationRequest {
  Position position;
  int64_t parameter = 0;
  std::optional<int64_t> result;  // Without one, any result of the same shape will do.
};

// A module as read, before its donations are paired with results.
struct WrittenModule {
  Computation entry;
  std::vector<DonationRequest> donations;
};

Syntax SyntaxOf(std::string_view text);
WrittenModule ReadHlo(std::string_view text, Context& context);
WrittenModule ReadMlir(std::string_view text, Context& context);

}  // namespace hlofarm::compiler::text
