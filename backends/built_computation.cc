#include "backends/built_computation.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "compiler/buffers/link.h"
#include "compiler/ir/verifier.h"
#include "runtime/calls/opaque_call.h"

namespace hlofarm::backends {
namespace {

std::vector<artifact::LaunchStep*> LaunchesOf(artifact::CompiledComputation& compiled) {
  std::vector<artifact::LaunchStep*> launches;
  for (std::vector<artifact::ComputationStep>* steps : {&compiled.steps, &compiled.fallback_steps}) {
    for (artifact::ComputationStep& step : *steps) {
      if (auto* launch = std::get_if<artifact::LaunchStep>(&step)) launches.push_back(launch);
    }
  }
  return launches;
}

// Appends the kernels of `part` to `kernels`, and renumbers its launches to match.
void MoveKernels(BuiltComputation& part, std::vector<artifact::Kernel>& kernels) {
  for (artifact::LaunchStep* launch : LaunchesOf(part.compiled)) launch->kernel += static_cast<int>(kernels.size());
  std::ranges::move(part.kernels, std::back_inserter(kernels));
}

}  // namespace

artifact::LaunchStep& AddLaunch(artifact::Kernel kernel, size_t arguments, BuiltComputation& built) {
  artifact::LaunchStep launch{.kernel = static_cast<int>(built.kernels.size())};
  for (int buffer = 0; buffer < arguments; ++buffer) launch.arguments.push_back({.buffer = buffer});
  built.kernels.push_back(std::move(kernel));
  return std::get<artifact::LaunchStep>(built.compiled.steps.emplace_back(std::move(launch)));
}

absl::StatusOr<BuiltComputation> BuildCalls(
    Computation fused, const options::Target& target,
    const std::function<absl::StatusOr<BuiltComputation>(const Instruction& call)>& build_call) {
  HF_RETURN_IF_ERROR(compiler::VerifyFused(fused));
  BuiltComputation built;
  std::vector<std::vector<artifact::ComputationStep>> steps_of_calls;
  std::vector<compiler::Callee> callees;
  for (Instruction& call : fused.instructions) {
    HF_CHECK(call.opcode != Opcode::kConstant, "a computation's constants belong inside its kernels");
    if (call.opcode != Opcode::kCall) continue;
    HF_ASSIGN_OR_RETURN(BuiltComputation part, build_call(call));
    MoveKernels(part, built.kernels);
    call.SetAttributes(compiler::IndexAttr{std::ssize(callees)});
    callees.push_back({std::move(part.overwrites), part.compiled.scratch_bytes});
    steps_of_calls.push_back(std::move(part.compiled.steps));
  }

  // The calls are linked like a whole program, whose arguments are the computation's operands.
  const compiler::LinkedProgram linked = compiler::LinkProgram(fused, callees, {}, target.alignment());
  const auto place_of = [&](const artifact::Slice& slice, int64_t offset) {
    size_t buffer = slice.space == artifact::Space::kScratch ? fused.results.size() : slice.index;
    if (slice.space != artifact::Space::kArgument) buffer += fused.parameters.size();
    return artifact::Place{static_cast<int>(buffer), slice.offset + offset};
  };
  for (const artifact::Step& step : linked.steps) {
    if (const auto* copy = std::get_if<artifact::CopyStep>(&step.action)) {
      built.compiled.steps.emplace_back(
          artifact::CopyBytesStep{place_of(copy->from, 0), place_of(copy->to, 0), copy->from.bytes});
      continue;
    }
    const auto& call = std::get<artifact::CallStep>(step.action);
    for (artifact::ComputationStep& part : steps_of_calls[call.computation]) {
      for (artifact::Place* place : artifact::PlacesOf(part))
        *place = place_of(call.buffers[place->buffer], place->offset);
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

void AddComputations(std::span<const BuiltComputation> computations, artifact::Artifact& artifact) {
  absl::flat_hash_map<std::string, int> indices;
  for (const BuiltComputation& built : computations) {
    for (artifact::LaunchStep* launch : LaunchesOf(artifact.computations.emplace_back(built.compiled))) {
      const artifact::Kernel& kernel = built.kernels.at(launch->kernel);
      const auto [entry, is_new] = indices.try_emplace(Encode(kernel), static_cast<int>(artifact.kernels.size()));
      if (is_new) artifact.kernels.push_back(kernel);
      launch->kernel = entry->second;
    }
  }
}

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
