#pragma once

#include "backends/backend.h"

namespace hlofarm::backends {

// The base of a back end that hands some of a computation's ops to a library, and generates kernels for the rest.
class LibraryCallBackend : public Backend {
 public:
  using Backend::Backend;

  absl::StatusOr<BuiltComputation> Compile(const CompileUnit& unit, const Config& config,
                                           BuildContext& context) const final;
  std::vector<artifact::ExternalCall> ListExternalCalls(const CompileUnit& unit, const Config& config) const final;

 private:
  // Fuses the computation into library calls and kernel calls (see compiler/fusion/library_fusion.h).
  virtual Computation FuseCalls(const CompileUnit& unit, const Config& config) const = 0;
  // Returns the external calls and the scratch size for the body of one library call. The calls' buffers are the
  // body's operands, its result and that scratch.
  virtual artifact::CompiledComputation Lower(const Computation& body, const options::Target& target,
                                              const Config& config) const = 0;
};

}  // namespace hlofarm::backends
