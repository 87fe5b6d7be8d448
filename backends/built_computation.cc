#include "backends/built_computation.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "compiler/buffers/link.h"
#include "compiler/ir/verifier.h"

namespace hlofarm {
namespace {

std::vector<LaunchStep*> LaunchesOf(CompiledComputation& compiled) {
  std::vector<LaunchStep*> launches;
  for (std::vector<ComputationStep>* steps : {&compiled.steps, &compiled.fallback_steps}) {
    for (ComputationStep& step : *steps) {
      if (auto* launch = std::get_if<LaunchStep>(&step)) launches.push_back(launch);
    }
  }
  return launches;
}

// Appends the kernels of `part` to `kernels`, and renumbers its launches to match.
void MoveKernels(BuiltComputation& part, std::vector<Kernel>& kernels) {
  for (LaunchStep* launch : LaunchesOf(part.compiled)) launch->kernel += static_cast<int>(kernels.size());
  std::ranges::move(part.kernels, std::back_inserter(kernels));
}

}  // namespace

LaunchStep& AddLaunch(Kernel kernel, size_t arguments, BuiltComputation& built) {
  LaunchStep launch{.kernel = static_cast<int>(built.kernels.size())};
  for (int buffer = 0; buffer < arguments; ++buffer) launch.arguments.push_back({.buffer = buffer});
  built.kernels.push_back(std::move(kernel));
  return std::get<LaunchStep>(built.compiled.steps.emplace_back(std::move(launch)));
}

absl::StatusOr<BuiltComputation> BuildCalls(
    Computation fused, const Target& target,
    const std::function<absl::StatusOr<BuiltComputation>(const Instruction& call)>& build_call) {
  HF_RETURN_IF_ERROR(VerifyFused(fused));
  BuiltComputation built;
  std::vector<std::vector<ComputationStep>> steps_of_calls;
  std::vector<Callee> callees;
  for (Instruction& call : fused.instructions) {
    HF_CHECK(call.opcode != Opcode::kConstant, "a computation's constants belong inside its kernels");
    if (call.opcode != Opcode::kCall) continue;
    HF_ASSIGN_OR_RETURN(BuiltComputation part, build_call(call));
    MoveKernels(part, built.kernels);
    call.SetAttributes(IndexAttr{std::ssize(callees)});
    callees.push_back({std::move(part.overwrites), part.compiled.scratch_bytes});
    steps_of_calls.push_back(std::move(part.compiled.steps));
  }

  // The calls are linked like a whole program, whose arguments are the computation's operands.
  const LinkedProgram linked = LinkProgram(fused, callees, {}, target.alignment());
  const auto place_of = [&](const Slice& slice, int64_t offset) {
    size_t buffer = slice.space == Space::kScratch ? fused.results.size() : slice.index;
    if (slice.space != Space::kArgument) buffer += fused.parameters.size();
    return Place{static_cast<int>(buffer), slice.offset + offset};
  };
  for (const Step& step : linked.steps) {
    if (const auto* copy = std::get_if<CopyStep>(&step.action)) {
      built.compiled.steps.emplace_back(
          CopyBytesStep{place_of(copy->from, 0), place_of(copy->to, 0), copy->from.bytes});
      continue;
    }
    const auto& call = std::get<CallStep>(step.action);
    for (ComputationStep& part : steps_of_calls[call.computation]) {
      for (Place* place : PlacesOf(part)) *place = place_of(call.buffers[place->buffer], place->offset);
      built.compiled.steps.push_back(std::move(part));
    }
  }
  built.compiled.scratch_bytes = linked.scratch_bytes;
  return built;
}

void SetFallback(BuiltComputation fallback, BuiltComputation& built) {
  MoveKernels(fallback, built.kernels);
  built.compiled.fallback_steps = std::move(fallback.compiled.steps);
  built.compiled.scratch_bytes = std::max(built.compiled.scratch_bytes, fallback.compiled.scratch_bytes);
}

void AddComputations(std::span<const BuiltComputation> computations, Artifact& artifact) {
  absl::flat_hash_map<std::string, int> indices;
  for (const BuiltComputation& built : computations) {
    for (LaunchStep* launch : LaunchesOf(artifact.computations.emplace_back(built.compiled))) {
      const Kernel& kernel = built.kernels.at(launch->kernel);
      const auto [entry, is_new] = indices.try_emplace(Encode(kernel), static_cast<int>(artifact.kernels.size()));
      if (is_new) artifact.kernels.push_back(kernel);
      launch->kernel = entry->second;
    }
  }
}

}  // namespace hlofarm
