// Wraps connected instructions of a computation in calls that a library runs. One algorithm serves every library.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "compiler/ir/computation.h"
#include "options/compile_options.h"

namespace hlofarm::compiler {

// Instructions that a library runs as one call. Its only result is that of its last member. It duplicates nothing but
// views and scalar constants.
struct LibraryFusion {
  std::vector<Value> members;  // These are in the computation's order.

  Value output() const { return members.back(); }
};

// Says which instructions one library accepts. It answers from the instruction and the job's target, never from the
// worker's CPU.
class LibraryMatcher {
 public:
  // The facts that hold for all of the library's fusions.
  struct Traits {
    std::string_view kind;      // How the library runs a fusion.
    std::string_view prefix;    // The start of its fusions' names.
    uint32_t fusion_roots = 0;  // The classes of op that a fusion may grow from.
    bool grows_up = false;      // Whether a fusion also grows towards producers.
    bool merges = false;        // Whether two of its fusions merge when they meet.
  };

  virtual ~LibraryMatcher() = default;

  virtual Traits traits() const = 0;
  virtual bool SupportsOp(Opcode opcode) const = 0;
  // Says why the library cannot run an instruction of a supported op, or returns nothing if it can.
  virtual std::optional<std::string> Refuses(const Computation& computation, Value value) const = 0;
  // Whether the fusion can take in an instruction that the library can run.
  virtual bool MayAbsorb(const Computation& computation, const LibraryFusion& fusion, Value value) const = 0;
  // Returns the element type that the library produces for the instruction.
  virtual Type OutputType(const Instruction& instruction) const { return instruction.type(); }

  // Whether a fusion may grow from the instruction. `enabled` holds the classes of op that the user allows.
  bool MayBeRoot(const Instruction& instruction, uint32_t enabled) const;
};

// Grows fusions first from dots, convolutions and reductions, from the results up, and then from element-wise ops. A
// fusion grows breadth first: up to an operand that nothing else uses, and down to a value's only user. From each
// instruction it continues only in the direction that reached it. Reshapes join freely.
std::vector<LibraryFusion> GrowLibraryFusions(const Computation& computation, const LibraryMatcher& matcher,
                                              uint32_t fusion_roots);

// Returns a name such as "post-ops:onednn_dot_add".
std::string NameOf(const Computation& computation, std::span<const LibraryFusion> fusions,
                   const LibraryMatcher& matcher);

// Makes each fusion a library call. Its body also gets the views of a dot's operands that strides can express, and the
// broadcasts that an element-wise op reads (see matrix_views.h). Where the library gives another type:
//   before:  d = bf16[4,4] dot(p, q)
//   after:   w = f32[4,4] dot(p, q)   d = bf16[4,4] convert(w)
Computation OutlineLibraryFusions(const Computation& computation, std::span<const LibraryFusion> fusions,
                                  const LibraryMatcher& matcher);
Computation OutlineLibraryFusions(const Computation& computation, std::span<const LibraryFusion> fusions,
                                  const std::function<Type(const Instruction&)>& output_type);

// In a fused program, makes a library call of each dot and convolution.
Computation ClaimContractions(Computation fused);

// Whether a library runs the call. A library call carries an attribute, and the call of a generated kernel does not.
inline bool IsLibraryCall(const Instruction& call) { return call.attributes != nullptr; }

}  // namespace hlofarm::compiler
