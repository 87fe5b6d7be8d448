// A compiled model as plain structs: what `link` writes and the runtime runs. docs/contributors/artifacts.md has the
// file format. These structs are stored by artifact/record.h, so a new field must come last in its HF_FIELDS.
#pragma once

#include <algorithm>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "base/shape.h"
#include "base/status.h"
#include "options/target.h"
#include "options/tuning.h"

namespace hlofarm::artifact {

// Position-independent machine code and its constants, to be copied to a 64-byte boundary. The entry point is
// `void(void* const* arguments, int64_t begin, int64_t end)`, and does the work items from `begin` up to `end`.
struct CpuKernel {
  // A function of the C or compiler run-time library, whose address the loader writes at `offset`.
  struct Import {
    std::string name;
    int64_t offset = 0;
    HF_FIELDS(Import, name, offset);
  };
  std::string image;
  int64_t entry_offset = 0;
  std::vector<Import> imports;
  int64_t work_items = 1;
  int64_t grain = 1;  // Fewer items than this are not worth another thread.
  HF_FIELDS(CpuKernel, image, entry_offset, imports, work_items, grain);
};

// Describes an argument's array to a GPU's tensor memory accelerator. Its dimensions are listed innermost first. The
// argument's address and the strides must be multiples of 16 bytes. A load from outside the array gives zeros.
struct TensorMap {
  int argument = 0;
  Type type = Type::kU8;
  Dims sizes;
  Dims byte_strides;      // The innermost dimension has none, because it is contiguous.
  Dims box;               // The sizes of what one instruction copies.
  int swizzle_bytes = 0;  // It is 0, 32, 64 or 128.
  HF_FIELDS(TensorMap, argument, type, sizes, byte_strides, box, swizzle_bytes);
};

// A CUDA kernel that takes one pointer for each argument, and then each of its tensor maps by value. Its grid and its
// blocks have one dimension.
struct GpuKernel {
  std::string cubin;
  std::string entry;
  int64_t blocks = 1;
  int64_t threads = 1;
  int64_t dynamic_shared_bytes = 0;
  std::vector<TensorMap> tensor_maps;
  int cluster_blocks = 1;
  // Whether its blocks share the work among however many they are. No more are then launched than can run at once.
  bool is_persistent = false;
  // Whether it may start before the kernel ahead of it ends, because it waits for that one by `griddepcontrol.wait`.
  bool starts_early = false;
  HF_FIELDS(GpuKernel, cubin, entry, blocks, threads, dynamic_shared_bytes, tensor_maps, cluster_blocks, is_persistent,
            starts_early);
};

using Kernel = std::variant<CpuKernel, GpuKernel>;

// An address in one of a computation's buffers. They are numbered: the operands, the results, and then the scratch.
struct Place {
  int buffer = 0;
  int64_t offset = 0;  // In bytes.
  HF_FIELDS(Place, buffer, offset);
};

// Runs one of the artifact's kernels.
struct LaunchStep {
  int kernel = 0;  // An index into the artifact's kernels.
  std::vector<Place> arguments;
  HF_FIELDS(LaunchStep, kernel, arguments);
};

// Copies bytes between two places of a computation.
struct CopyBytesStep {
  Place from;
  Place to;
  int64_t bytes = 0;
  HF_FIELDS(CopyBytesStep, from, to, bytes);
};

// A library's own description of one of its algorithms. The numbers may mean something else in another version.
using Algorithm = std::vector<int64_t>;

// Calls a library, or a function of the program that loads the artifact. runtime/calls/ has the handlers.
struct ExternalCall {
  std::string handler;
  std::string attributes;  // Only the handler knows what these bytes mean.
  std::vector<Place> buffers;
  // A handler that has several algorithms runs the one that tuning checked. If that is empty, it runs the library's
  // suggestion of this rank, or its last suggestion if there are fewer.
  Algorithm algorithm;
  int algorithm_rank = 0;
  HF_FIELDS(ExternalCall, handler, attributes, buffers, algorithm, algorithm_rank);
};

// Runs the `length` steps that follow it `trips` times. Repeats may nest.
struct RepeatStep {
  int length = 0;
  int64_t trips = 0;
  HF_FIELDS(RepeatStep, length, trips);
};

using ComputationStep = std::variant<LaunchStep, CopyBytesStep, ExternalCall, RepeatStep>;

// Returns every place that the step names, so that the caller can move them.
std::vector<Place*> PlacesOf(ComputationStep& step);

// The steps of one distinct computation, which run in order, and what `inspect` says about them.
struct CompiledComputation {
  std::vector<ComputationStep> steps;
  int64_t scratch_bytes = 0;
  std::vector<std::string> ops;  // Its distinct HLO opcodes, sorted.
  std::vector<options::Refusal> refusals;
  options::Choice choice;
  // These run instead where a library is missing or the tuning is stale. If there are none, stale `steps` run with the
  // libraries' default algorithms.
  std::vector<ComputationStep> fallback_steps;
  // Whether it does more than write its results. It must then run exactly once for each call, in the steps' order,
  // and cannot be replayed from a CUDA graph.
  bool has_effects = false;
  // If the fallback steps need more scratch than `scratch_bytes`, this is how much. Only a host that runs them pays.
  int64_t fallback_scratch_bytes = 0;
  HF_FIELDS(CompiledComputation, steps, scratch_bytes, ops, refusals, choice, fallback_steps, has_effects,
            fallback_scratch_bytes);
};

// The kinds of buffer that a run has.
enum class Space : uint8_t { kArgument, kResult, kConstant, kScratch };

// A range of bytes in the argument, result or constant that `index` picks, or in the one scratch arena.
struct Slice {
  Space space = Space::kScratch;
  int index = 0;
  int64_t offset = 0;
  int64_t bytes = 0;
  HF_FIELDS(Slice, space, index, offset, bytes);
};

struct Step;

// Runs a computation on the given buffers.
struct CallStep {
  int computation = 0;         // An index into the artifact's computations.
  std::vector<Slice> buffers;  // The operands, the results and the scratch. A result may be an operand's slice.
  HF_FIELDS(CallStep, computation, buffers);
};

// Copies one slice to another of the same size. They do not overlap.
struct CopyStep {
  Slice from;
  Slice to;
  HF_FIELDS(CopyStep, from, to);
};

// Runs `condition` and then `body`, for as long as `condition` leaves a non-zero byte at `predicate`.
// A loop with a trip count has no condition, and runs `body` that many times.
struct LoopStep {
  std::vector<Step> condition;
  Slice predicate;
  std::vector<Step> body;
  std::optional<int64_t> trips;
  HF_FIELDS_WITHOUT_EQUALITY(condition, predicate, body, trips)
};

// Runs the branch that the s32 at `index` picks. An index out of range picks the last.
struct BranchStep {
  Slice index;
  std::vector<std::vector<Step>> branches;
  HF_FIELDS_WITHOUT_EQUALITY(index, branches)
};

// One node in the tree of a run's control flow.
struct Step {
  std::variant<CallStep, CopyStep, LoopStep, BranchStep> action;
  HF_FIELDS_WITHOUT_EQUALITY(action)
};

// One model, compiled for one target.
struct Artifact {
  options::Target target;
  std::string compiler;  // The version and build of the hlofarm that made it.
  std::vector<Shape> parameters;
  std::vector<Shape> results;
  // For each result, the parameter whose buffer it takes over, or -1. Steps name such a buffer as the argument.
  std::vector<int> donors;
  int64_t scratch_bytes = 0;
  std::vector<std::string> constants;
  std::vector<Kernel> kernels;
  std::vector<CompiledComputation> computations;
  std::vector<Step> steps;
  // Whether the steps read one more argument than there are parameters: a u64 that the runtime draws for each run.
  bool takes_seed = false;
  // Whether the parameters and results of 4-bit types hold two elements in a byte, the first in its low half.
  bool packs_4_bit_arrays = false;
  // The constants are stored apart from the other fields.
  HF_FIELDS_WITHOUT_EQUALITY(target, compiler, parameters, results, donors, scratch_bytes, kernels, computations, steps,
                             takes_seed, packs_4_bit_arrays)

  // Returns the size of the buffer of a parameter or a result.
  int64_t BytesOf(const Shape& shape) const {
    return packs_4_bit_arrays && BitWidth(shape.type) == 4 ? (shape.Count() + 1) / 2 : shape.Bytes();
  }
  // Returns the memory that a run needs for its arguments, results and scratch.
  int64_t PeakBytes() const {
    int64_t bytes = scratch_bytes;
    for (const Shape& shape : parameters) bytes += BytesOf(shape);
    for (size_t i = 0; i < results.size(); ++i) {
      if (donors[i] < 0) bytes += BytesOf(results[i]);
    }
    return bytes;
  }
  // Returns whether a run overwrites any argument.
  bool Donates() const {
    return std::ranges::any_of(donors, [](int donor) { return donor >= 0; });
  }
};

// Lists every call in the order of the steps: a loop's condition before its body, and each branch in turn.
std::vector<const CallStep*> CallsInOrder(const Artifact& artifact);

// Returns the bytes of a .hfx file. Equal artifacts give equal bytes.
std::string WriteArtifact(const Artifact& artifact);
// Reads a file of any released version. It verifies the checksums, and then calls CheckArtifact.
absl::StatusOr<Artifact> ReadArtifact(std::string_view file);

// Returns how many bytes a computation's external call uses of each of its buffers, or why the call cannot run.
using CallBufferSizes =
    std::function<absl::StatusOr<std::vector<int64_t>>(const ExternalCall&, const CompiledComputation&)>;

// Checks that every index and slice is in bounds. Machine code is taken on trust. Only its handler knows how far an
// external call reaches, so the runtime checks the artifact again with `call_sizes` before anything runs.
absl::Status CheckArtifact(const Artifact& artifact, const CallBufferSizes& call_sizes = nullptr);

}  // namespace hlofarm::artifact
