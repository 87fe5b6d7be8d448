#include "backends/opaque_call.h"

#include "runtime/calls/opaque_call.h"

namespace hlofarm {

BuiltComputation BuildOpaqueCall(const Computation& computation) {
  const Instruction& call = *FindOpaqueCall(computation);
  const auto& attr = call.attr<OpaqueCallAttr>();
  // Partition gives the computation exactly the call's operands and results, in their order.
  OpaqueCallAttributes attributes{.config = attr.attributes};
  int buffer = 0;
  for (const Value operand : call.operands) attributes.operands.push_back({{buffer++}, computation.shape(operand)});
  for (const Value result : computation.results) attributes.results.push_back({{buffer++}, computation.shape(result)});
  return {
      .compiled = {.steps = {MakeExternalCall(std::move(attributes), attr.target)}, .has_effects = attr.has_effects}};
}

}  // namespace hlofarm
