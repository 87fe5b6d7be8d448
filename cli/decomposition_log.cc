#include "cli/decomposition_log.h"

#include <algorithm>
#include <optional>

#include "base/encoding.h"
#include "compiler/interpreter/interpreter.h"
#include "compiler/interpreter/residuals.h"
#include "compiler/ir/rewrite.h"
#include "reports/results/results.h"

namespace hlofarm::cli {
namespace {

using compiler::Opcode;

constexpr char kHandler[] = "check.probe";
// The results of these ops are unique only up to sign, phase or order. Each has one operand.
constexpr Opcode kDecompositions[] = {Opcode::kEig, Opcode::kEigh, Opcode::kSchur, Opcode::kSvd};

Tensor Converted(const Tensor& tensor, Type type) {
  Tensor converted(tensor.shape().WithType(type));
  for (int64_t i = 0; i < tensor.shape().Count(); ++i) converted.SetComplex(i, tensor.GetComplex(i));
  return converted;
}

// Compiled code widens narrow floats before a decomposition.
Shape AsCompiled(const Shape& shape) { return IsNarrowFloat(shape.type) ? shape.WithType(Type::kF32) : shape; }

// Returns nothing unless the bytes are those of arrays of these shapes.
std::optional<std::vector<Tensor>> ReadArrays(const std::vector<std::string>& arrays,
                                              const std::vector<Shape>& shapes) {
  if (arrays.size() != shapes.size()) return std::nullopt;
  std::vector<Tensor> tensors;
  for (size_t i = 0; i < shapes.size(); ++i) {
    const Shape compiled = AsCompiled(shapes[i]);
    if (compiled.Bytes() != std::ssize(arrays[i])) return std::nullopt;
    tensors.emplace_back(compiled, arrays[i]);
  }
  return tensors;
}

}  // namespace

struct DecompositionLog::Probe {
  std::optional<std::string> op;  // This is set in the call that begins an entry.
  std::vector<int64_t> bytes;     // For each buffer.
  HF_FIELDS(Probe, op, bytes);
};

runtime::CallHandler DecompositionLog::Instrument(artifact::Artifact& artifact) {
  std::vector<bool> is_done(artifact.computations.size());
  for (const artifact::CallStep* call : CallsInOrder(artifact)) {
    artifact::CompiledComputation& computation = artifact.computations[call->computation];
    const auto is_computed = [&](Opcode opcode) { return std::ranges::count(computation.ops, Name(opcode)) > 0; };
    const auto* const opcode = std::ranges::find_if(kDecompositions, is_computed);
    if (opcode == std::end(kDecompositions) || is_done[call->computation]) continue;
    is_done[call->computation] = true;
    const auto probe_of = [&](std::optional<std::string> op, int first_buffer, int end) {
      Probe probe{.op = std::move(op)};
      artifact::ExternalCall step{.handler = kHandler};
      for (int buffer = first_buffer; buffer < end; ++buffer) {
        step.buffers.push_back({buffer});
        probe.bytes.push_back(call->buffers[buffer].bytes);
      }
      step.attributes = Encode(probe);
      return step;
    };
    for (auto* steps : {&computation.steps, &computation.fallback_steps}) {
      if (steps->empty()) continue;
      // The operand is read first, since a result may overwrite it. The last buffer is the scratch.
      steps->insert(steps->begin(), probe_of(std::string(Name(*opcode)), 0, 1));
      steps->emplace_back(probe_of(std::nullopt, 1, static_cast<int>(call->buffers.size()) - 1));
    }
    computation.has_effects = true;
  }

  const auto inspect = [](const artifact::ExternalCall& call) -> absl::StatusOr<runtime::CallInfo> {
    HF_ASSIGN_OR_RETURN(Probe probe, Decode<Probe>(call.attributes));
    return runtime::CallInfo{.buffer_bytes = std::move(probe.bytes)};
  };
  const auto bind = [this](const artifact::ExternalCall& call, const runtime::CallSite& site) -> runtime::Action {
    return [this, probe = Decode<Probe>(call.attributes).value(), &stream = site.context.stream(),
            buffers = std::vector(site.buffers.begin(), site.buffers.end())] {
      if (probe.op || entries_.empty()) entries_.push_back({.op = probe.op.value_or("")});
      for (size_t i = 0; i < buffers.size(); ++i) {
        std::string& array = entries_.back().arrays.emplace_back(probe.bytes[i], '\0');
        HF_RETURN_IF_ERROR(stream.Download(buffers[i], array.data(), probe.bytes[i]));
      }
      return absl::OkStatus();
    };
  };
  return {.name = kHandler, .device = artifact.target.device(), .inspect = inspect, .bind = bind};
}

// Both sides mostly run their decompositions in one order, so the first entry that is still unused is the likeliest. A
// used one serves again where the compiler has merged two equal ops, or hoisted one from a loop.
absl::StatusOr<std::vector<Tensor>> DecompositionLog::ResultsOf(const compiler::Instruction& op, const Tensor& operand,
                                                                double tolerance) {
  std::vector<Shape> shapes{operand.shape()};
  shapes.insert(shapes.end(), op.shapes().begin(), op.shapes().end());
  compiler::Instruction compiled = op;
  compiled.SetShapes(compiler::ListOf<std::vector<Shape>>(op.shapes(), AsCompiled));
  absl::Status fault;
  for (const bool is_replayed : {false, true}) {
    for (Entry& entry : entries_) {
      if (entry.is_replayed != is_replayed || entry.op != Name(op.opcode)) continue;
      const std::optional<std::vector<Tensor>> arrays = ReadArrays(entry.arrays, shapes);
      if (!arrays) continue;
      const std::span<const Tensor> given = std::span(*arrays).first(1);
      const std::span<const Tensor> results = std::span(*arrays).subspan(1);
      if (!reports::CompareResults(given, std::span(&operand, 1), tolerance).ok()) continue;
      // An entry that fails may belong to an op with other attributes, so the search goes on.
      if (const absl::Status checked = compiler::CheckResiduals(compiled, given, results); !checked.ok()) {
        fault.Update(Invalid("a decomposition is wrong: ", checked.message()));
        continue;
      }
      entry.is_replayed = true;
      std::vector<Tensor> rounded;
      for (size_t i = 0; i < results.size(); ++i) rounded.push_back(Converted(results[i], op.shapes()[i].type));
      return rounded;
    }
  }
  HF_RETURN_IF_ERROR(fault);
  return compiler::EvaluateInstruction(op, std::span(&operand, 1));
}

absl::StatusOr<std::vector<Tensor>> DecompositionLog::Replay(const compiler::Computation& model,
                                                             std::span<const Tensor> arguments, double tolerance) {
  // Each decomposition becomes an opaque call, whose attributes say which of these it stands for.
  std::vector<compiler::Instruction> originals;
  const auto make_opaque = [&](compiler::Computation part) {
    for (compiler::Instruction& op : part.instructions) {
      if (std::ranges::count(kDecompositions, op.opcode) == 0) continue;
      originals.push_back(op);
      op.opcode = Opcode::kOpaqueCall;
      op.SetAttributes(compiler::OpaqueCallAttr{.attributes = Encode(std::ssize(originals) - 1)});
    }
    return part;
  };
  absl::Status fault;
  const auto replay = [&](const compiler::Instruction& call, std::span<const Tensor> operands) {
    const auto& op = originals[Decode<int64_t>(call.attr<compiler::OpaqueCallAttr>().attributes).value()];
    absl::StatusOr<std::vector<Tensor>> results = ResultsOf(op, operands[0], tolerance);
    fault.Update(results.status());
    return results.ok() ? *std::move(results) : compiler::EvaluateInstruction(op, operands);
  };
  HF_ASSIGN_OR_RETURN(
      std::vector<Tensor> results,
      compiler::Evaluate(compiler::ApplyEverywhere(model, /*control_flow_only=*/true, make_opaque), arguments, replay));
  HF_RETURN_IF_ERROR(fault);
  return results;
}

}  // namespace hlofarm::cli
