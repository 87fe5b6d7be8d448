#pragma once

#include "backends/library_calls.h"
#include "compiler/fusion/library_fusion.h"

namespace hlofarm::backends {

// Matches XNNPACK's fusions, which are trees of its f32 operators.
class XnnpackMatcher final : public compiler::LibraryMatcher {
 public:
  Traits traits() const override {
    return {.kind = "operators",
            .prefix = "xnnpack_",
            .fusion_roots = options::kRootAnywhere,
            .grows_up = true,
            .merges = true};
  }
  bool SupportsOp(Opcode opcode) const override;
  std::optional<std::string> Refuses(const Computation& computation, Value value) const override;
  bool MayAbsorb(const Computation& computation, const compiler::LibraryFusion& fusion, Value value) const override;
};

// Returns the call for one op that the matcher accepts.
artifact::ExternalCall XnnpackCallOf(const Computation& body, Value value, const PlaceOf& place_of);

}  // namespace hlofarm::backends
