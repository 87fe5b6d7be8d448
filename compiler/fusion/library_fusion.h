// Wraps connected instructions of a region in calls that a library runs. One algorithm grows them for every library.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "compiler/ir/computation.h"
#include "options/tuning.h"

namespace hlofarm {

// Has one result, its last member's. Never holds a copy of anything but views and scalar constants.
struct LibraryFusion {
  std::vector<Value> members;  // In order.

  Value root() const { return members.back(); }
};

// What one library takes. It answers from the instruction and the job's target, never from the worker's CPU.
class LibraryMatcher {
 public:
  struct Traits {
    std::string_view kind;    // How the library runs a fusion.
    std::string_view prefix;  // Of its fusions' names.
    uint32_t starters = 0;    // The classes of op at which one may start.
    bool grows_up = false;    // Towards producers too.
    bool merges = false;      // With another of its fusions.
  };

  virtual ~LibraryMatcher() = default;

  virtual Traits traits() const = 0;
  virtual bool SupportsOp(Opcode opcode) const = 0;
  // For an instruction of such an op: why the library cannot run it, or empty.
  virtual std::optional<std::string> Refuses(const Computation& computation, Value value) const = 0;
  // Whether a fusion has room and a place for an instruction that the library can run.
  virtual bool MayAbsorb(const Computation& computation, const LibraryFusion& fusion, Value value) const = 0;
  // The element type that the library gives for it.
  virtual Type OutputType(const Instruction& instruction) const { return instruction.type(); }

  // `enabled` are the classes that the user allows.
  bool MayStart(const Instruction& instruction, uint32_t enabled) const;
};

// Starts at dots, convolutions and reductions, from the results up, and then at element-wise ops. A fusion grows
// breadth first: to an operand that nothing else uses, and to a value's only user. An instruction passes on only the
// direction that it was reached by. Reshapes join freely.
std::vector<LibraryFusion> GrowLibraryFusions(const Computation& computation, const LibraryMatcher& matcher,
                                              uint32_t starters);

// Such as "post-ops:onednn_dot_add".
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

// A library call carries an attribute, and the call of a generated kernel none.
inline bool IsLibraryCall(const Instruction& call) { return call.attributes != nullptr; }

}  // namespace hlofarm
