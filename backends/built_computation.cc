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

// Builds the calls of a fused computation, and links them like a whole program whose arguments are its operands.
class CallLinker {
 public:
  using CallBuilder = std::function<absl::StatusOr<BuiltComputation>(const Instruction& call)>;

  CallLinker(Computation& fused, const CallBuilder& build_call) : fused_(fused), build_call_(build_call) {}

  absl::StatusOr<BuiltComputation> Run(const options::Target& target) && {
    HF_RETURN_IF_ERROR(BuildEachCall(fused_));
    const compiler::LinkedProgram linked = compiler::LinkProgram(fused_, callees_, {}, target.alignment());
    AddSteps(linked.steps);
    built_.compiled.scratch_bytes = linked.scratch_bytes;
    return std::move(built_);
  }

 private:
  // Also gives each call its index among the callees.
  absl::Status BuildEachCall(Computation& computation) {
    for (Instruction& op : computation.instructions) {
      HF_CHECK(op.opcode != Opcode::kConstant, "a computation's constants belong inside its kernels");
      if (op.opcode == Opcode::kCall) {
        HF_ASSIGN_OR_RETURN(BuiltComputation part, build_call_(op));
        MoveKernels(part, built_.kernels);
        op.SetAttributes(compiler::IndexAttr{std::ssize(callees_)});
        callees_.push_back({std::move(part.overwrites), part.compiled.scratch_bytes});
        steps_of_calls_.push_back(std::move(part.compiled.steps));
      } else if (op.opcode == Opcode::kWhile && op.attributes) {
        Computation body = *op.bodies[1];
        HF_RETURN_IF_ERROR(BuildEachCall(body));
        op.bodies[1] = MakeBody(std::move(body));
      } else if (Has(op.opcode, compiler::kControlFlow)) {
        return Internal("a computation's only control flow is a counted loop, and this has a ", Name(op.opcode));
      }
    }
    return absl::OkStatus();
  }

  artifact::Place PlaceOf(const artifact::Slice& slice, int64_t offset) const {
    size_t buffer = slice.space == artifact::Space::kScratch ? fused_.results.size() : slice.index;
    if (slice.space != artifact::Space::kArgument) buffer += fused_.parameters.size();
    return {static_cast<int>(buffer), slice.offset + offset};
  }

  void AddSteps(const std::vector<artifact::Step>& linked) {
    std::vector<artifact::ComputationStep>& steps = built_.compiled.steps;
    for (const artifact::Step& step : linked) {
      if (const auto* copy = std::get_if<artifact::CopyStep>(&step.action)) {
        steps.emplace_back(artifact::CopyBytesStep{PlaceOf(copy->from, 0), PlaceOf(copy->to, 0), copy->from.bytes});
      } else if (const auto* call = std::get_if<artifact::CallStep>(&step.action)) {
        for (artifact::ComputationStep& part : steps_of_calls_[call->computation]) {
          for (artifact::Place* place : artifact::PlacesOf(part))
            *place = PlaceOf(call->buffers[place->buffer], place->offset);
          steps.push_back(std::move(part));
        }
      } else {
        const auto& loop = std::get<artifact::LoopStep>(step.action);
        const int64_t first = std::ssize(steps);
        AddSteps(loop.body);
        steps.insert(steps.begin() + first,
                     artifact::RepeatStep{static_cast<int>(std::ssize(steps) - first), loop.trips.value_or(0)});
      }
    }
  }

  Computation& fused_;
  const CallBuilder& build_call_;
  BuiltComputation built_;
  std::vector<compiler::Callee> callees_;
  std::vector<std::vector<artifact::ComputationStep>> steps_of_calls_;  // One for each callee.
};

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
  return CallLinker(fused, build_call).Run(target);
}

void SetFallback(BuiltComputation fallback, BuiltComputation& built) {
  MoveKernels(fallback, built.kernels);
  built.compiled.fallback_steps = std::move(fallback.compiled.steps);
  if (fallback.compiled.scratch_bytes > built.compiled.scratch_bytes)
    built.compiled.fallback_scratch_bytes = fallback.compiled.scratch_bytes;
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
