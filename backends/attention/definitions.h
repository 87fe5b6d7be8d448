// What all the GPU kernels of attention are built from: the op as CUDA C++, its buffers, and its mask's table.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "backends/backend.h"
#include "compiler/fusion/attention_problem.h"

namespace hlofarm::backends {

using compiler::AttentionArray;
using compiler::AttentionProblem;

inline constexpr char kAttentionBackend[] = "attention";

// Says why the op's extras or bodies have no CUDA C++.
std::optional<options::Refusal> RefusesBodies(const AttentionProblem& problem);

// Whether the mask may hide anything, beside what the band does.
bool HasMask(const AttentionProblem& problem);

// Estimates the instructions that all the bodies take for one score.
int64_t CountBodyInstructions(const AttentionProblem& problem);

// Returns `struct Attention`, which needs scores.cuh. It has the op's sizes as constants, and its bodies as the
// functions Mask, Score, Dropout and Gradient. It is an aggregate of the extras, and then of the further sums, which
// are added up in `sum_types`. tests/backends/attention/emulated_test.cc has one that is written by hand.
std::string DefineAttention(const AttentionProblem& problem, std::span<const Type> sum_types = {});

inline artifact::Place PlaceOf(const AttentionArray& array) {
  return {array.buffer, array.offset * ByteWidth(array.shape.type)};
}
std::vector<artifact::Place> PlacesOfExtras(const AttentionProblem& problem);

inline int ScratchBuffer(const AttentionProblem& problem) {
  return problem.first_result_buffer + static_cast<int>(problem.op->shapes().size());
}
// Adds an aligned part to the scratch.
artifact::Place AddScratch(const AttentionProblem& problem, int64_t bytes, BuiltComputation& built);

// Appends the launch that fills the table of mask_classes.cuh, in a new part of the scratch.
absl::StatusOr<artifact::Place> AddMaskClasses(const AttentionProblem& problem, int query_tile, int key_tile,
                                               const options::Target& target, BuildContext& context,
                                               BuiltComputation& built);

// Appends a launch that zeroes a multiple of 4 bytes.
absl::Status AddClear(artifact::Place place, int64_t bytes, const options::Target& target, BuildContext& context,
                      BuiltComputation& built);
// Appends a launch that writes a result as the sum of `count` arrays of that type, which lie one after another.
absl::Status AddSumOfParts(const AttentionProblem& problem, artifact::Place parts, Type type, int count,
                           int result_number, const options::Target& target, BuildContext& context,
                           BuiltComputation& built);

}  // namespace hlofarm::backends
