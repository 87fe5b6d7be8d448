// What the libraries' back ends share: a base class, and descriptions of ops as attributes of external calls.
#pragma once

#include <functional>
#include <span>

#include "backends/backend.h"
#include "compiler/fusion/matrix_views.h"
#include "runtime/calls/gemm.h"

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

// Returns the place in memory of a value that is not a view.
using PlaceOf = std::function<artifact::Place(Value)>;

// Returns the places for a body in which only the parameters and the result are in memory.
PlaceOf PlacesOfInterface(const Computation& body);
// The scratch buffer follows the body's operands and its one result.
inline artifact::Place ScratchPlace(const Computation& body) {
  return {.buffer = static_cast<int>(body.parameters.size()) + 1};
}

runtime::MatmulAttributes DescribeMatmul(const Computation& computation, const compiler::ViewedDot& viewed,
                                         const PlaceOf& place_of);
// Describes the one dot in the body of a library call, without its epilogue.
runtime::MatmulAttributes MatmulInBody(const Computation& body);
// Describes a dot as a library would get it if the result were dense. The addresses are null.
runtime::Gemm GemmOf(const Computation& computation, Value dot);

runtime::BroadcastOperand DescribeBroadcast(const Computation& body, Value operand, const PlaceOf& place_of);

// A row of a library's table of element-wise ops.
struct MappedOp {
  Opcode opcode;
  runtime::LibraryOp op;
};
std::optional<runtime::LibraryOp> Lookup(std::span<const MappedOp> table, Opcode opcode);
// Describes the ops of `table` in the body of a library call, where they form a chain after the contraction.
std::vector<runtime::EpilogueOp> DescribeEpilogue(const Computation& body, std::span<const MappedOp> table);

// Lowers the body of a library call, which is a dot with any epilogue, to one call of cuBLASLt. The call runs the
// library's suggestion of the given rank.
artifact::CompiledComputation CallCublasLt(const Computation& body, std::vector<runtime::EpilogueOp> epilogue, int sm,
                                           int64_t workspace_bytes, int rank = 0);

// Returns the value of a scalar constant, looking through reshapes and broadcasts.
std::optional<double> ConstantUnder(const Computation& computation, Value value);

inline Value ValueOf(const Computation& computation, const Instruction& op) {
  return static_cast<Value>(&op - computation.instructions.data());
}

}  // namespace hlofarm::backends
