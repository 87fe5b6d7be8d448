#include "backends/opaque_call.h"

#include "runtime/calls/opaque_call.h"

namespace hlofarm::backends {

BuiltComputation BuildOpaqueCall(const Computation& computation) {
  const Instruction& call = *compiler::FindOpaqueCall(computation);
  const auto& attr = call.attr<compiler::OpaqueCallAttr>();
  // Partition gives the computation exactly the call's operands and results, in their order.
  runtime::OpaqueCallAttributes attributes{.config = attr.attributes};
  int buffer = 0;
  for (const Value operand : call.operands) attributes.operands.push_back({{buffer++}, computation.shape(operand)});
  for (const Value result : computation.results) attributes.results.push_back({{buffer++}, computation.shape(result)});
  return {.compiled = {.steps = {runtime::MakeExternalCall(std::move(attributes), attr.target)},
                       .has_effects = attr.has_effects}};
}

}  // namespace hlofarm::backends
