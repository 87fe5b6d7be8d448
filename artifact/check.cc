// Checks that an artifact, which may come from any file, keeps every access in bounds.
#include <algorithm>
#include <climits>
#include <cmath>
#include <map>

#include "artifact/artifact.h"
#include "artifact/provenance.h"
#include "artifact/sizes.h"

namespace hlofarm::artifact {
namespace {

template <typename T>
bool IsIndex(int index, const std::vector<T>& list) {
  return index >= 0 && std::cmp_less(index, list.size());
}

absl::Status CheckSignature(const Artifact& artifact) {
  if (!IsPossibleSize(artifact.scratch_bytes)) return Invalid("the scratch size is impossible");
  int64_t total = artifact.scratch_bytes;
  for (const Shape& shape : artifact.parameters) total = SaturatingSum(total, CheckedBytes(shape));
  for (const Shape& shape : artifact.results) total = SaturatingSum(total, CheckedBytes(shape));
  if (!IsPossibleSize(total)) return Invalid("a parameter or result has an impossible shape");
  if (artifact.donors.size() != artifact.results.size()) return Invalid("there is not one donor for each result");
  for (size_t i = 0; i < artifact.results.size(); ++i) {
    const int donor = artifact.donors[i];
    if (donor == -1) continue;
    if (!IsIndex(donor, artifact.parameters) ||
        artifact.BytesOf(artifact.parameters[donor]) < artifact.BytesOf(artifact.results[i])) {
      return Invalid("result ", i, " does not fit in its donor");
    }
  }
  return absl::OkStatus();
}

bool IsSound(const CpuKernel& kernel, options::DeviceKind device) {
  const int64_t size = std::ssize(kernel.image);
  const auto fits = [&](const CpuKernel::Import& import) {
    return import.offset >= 0 && import.offset <= size - int64_t{sizeof(void*)};
  };
  return device == options::DeviceKind::kCpu && kernel.entry_offset >= 0 && kernel.entry_offset < size &&
         std::ranges::all_of(kernel.imports, fits) && IsPossibleSize(kernel.work_items) && kernel.grain >= 1;
}

bool IsSound(const GpuKernel& kernel, options::DeviceKind device) {
  const auto fits = [](int64_t value) { return value >= 0 && value <= INT_MAX; };
  const auto has_one_rank = [](const TensorMap& map) {
    return map.box.size() == map.sizes.size() && map.byte_strides.size() + 1 == map.sizes.size();
  };
  return device == options::DeviceKind::kCuda && fits(kernel.blocks) && fits(kernel.threads) &&
         fits(kernel.dynamic_shared_bytes) && kernel.cluster_blocks >= 1 &&
         std::ranges::all_of(kernel.tensor_maps, has_one_rank);
}

bool HasMappedArguments(const LaunchStep& launch, const Kernel& kernel) {
  const auto* gpu = std::get_if<GpuKernel>(&kernel);
  const auto is_passed = [&](const TensorMap& map) { return IsIndex(map.argument, launch.arguments); };
  return gpu == nullptr || std::ranges::all_of(gpu->tensor_maps, is_passed);
}

// The runtime recurses into each repeat.
constexpr size_t kMaxNestedRepeats = 64;

// Whether each repeat ends within the steps, and within the repeats around it.
bool RepeatsNest(const std::vector<ComputationStep>& steps) {
  std::vector<int64_t> ends{std::ssize(steps)};
  for (int64_t i = 0; i < std::ssize(steps); ++i) {
    while (ends.back() == i) ends.pop_back();
    const auto* repeat = std::get_if<RepeatStep>(&steps[i]);
    if (repeat == nullptr) continue;
    const int64_t end = i + 1 + repeat->length;
    if (repeat->length < 0 || repeat->trips < 0 || end > ends.back() || ends.size() > kMaxNestedRepeats) return false;
    ends.push_back(end);
  }
  return true;
}

// Maps each buffer that some steps name to the number of bytes that they use.
using Needs = std::map<int, int64_t>;

// The needs of a computation's two lists of steps.
struct ComputationNeeds {
  Needs usual;
  Needs fallback;
};

// Checks one list of a computation's steps, and returns its needs.
absl::StatusOr<Needs> CheckSteps(const Artifact& artifact, const CallBufferSizes& call_sizes, int index,
                                 const std::vector<ComputationStep>& steps) {
  const CompiledComputation& computation = artifact.computations[index];
  Needs needs;
  bool is_sound = true;
  const auto need = [&](const Place& place, int64_t bytes) {
    is_sound = is_sound && IsPossibleSize(place.offset) && IsPossibleSize(bytes);
    if (is_sound) needs[place.buffer] = std::max(needs[place.buffer], place.offset + bytes);
  };
  if (!RepeatsNest(steps)) return Invalid("computation ", index, " has a malformed repeat");
  for (const ComputationStep& step : steps) {
    if (const auto* launch = std::get_if<LaunchStep>(&step)) {
      is_sound =
          IsIndex(launch->kernel, artifact.kernels) && HasMappedArguments(*launch, artifact.kernels[launch->kernel]);
      // How far a kernel reaches past its arguments is not known.
      for (const Place& place : launch->arguments) need(place, 0);
    } else if (const auto* copy = std::get_if<CopyBytesStep>(&step)) {
      need(copy->from, copy->bytes);
      need(copy->to, copy->bytes);
    } else if (const auto* call = std::get_if<ExternalCall>(&step)) {
      const std::vector<int64_t> unknown(call->buffers.size());
      HF_ASSIGN_OR_RETURN(const auto sizes, call_sizes ? call_sizes(*call, computation) : unknown);
      is_sound = call->algorithm_rank >= 0 && sizes.size() == call->buffers.size();
      for (size_t i = 0; is_sound && i < sizes.size(); ++i) need(call->buffers[i], sizes[i]);
    }
    if (!is_sound) return Invalid("computation ", index, " has a malformed step");
  }
  return needs;
}

absl::StatusOr<ComputationNeeds> CheckComputation(const Artifact& artifact, const CallBufferSizes& call_sizes,
                                                  int index) {
  const CompiledComputation& computation = artifact.computations[index];
  if (!IsPossibleSize(computation.fallback_scratch_bytes))
    return Invalid("the fallback of computation ", index, " has an impossible scratch size");
  ComputationNeeds needs;
  HF_ASSIGN_OR_RETURN(needs.usual, CheckSteps(artifact, call_sizes, index, computation.steps));
  HF_ASSIGN_OR_RETURN(needs.fallback, CheckSteps(artifact, call_sizes, index, computation.fallback_steps));
  return needs;
}

// Checks that the slices of every step lie in their buffers, and are large enough for their use.
struct StepChecker {
  const Artifact& artifact;
  const std::vector<ComputationNeeds>& needs;

  absl::Status Check(const std::vector<Step>& steps) const {
    for (const Step& step : steps) {
      HF_RETURN_IF_ERROR(std::visit([this](const auto& action) { return this->Check(action); }, step.action));
    }
    return absl::OkStatus();
  }

  absl::Status Check(const CallStep& call) const {
    if (!IsIndex(call.computation, needs)) return Invalid("there is no computation ", call.computation);
    for (const Slice& slice : call.buffers) HF_RETURN_IF_ERROR(Check(slice, 0));
    HF_RETURN_IF_ERROR(CheckMeets(call, needs[call.computation].usual));
    const int64_t fallback_scratch = artifact.computations[call.computation].fallback_scratch_bytes;
    if (fallback_scratch == 0) return CheckMeets(call, needs[call.computation].fallback);
    if (call.buffers.empty()) return Invalid("computation ", call.computation, " is given no scratch");
    // The runtime gives these fallback steps a scratch of their own.
    CallStep enlarged = call;
    enlarged.buffers.back().bytes = fallback_scratch;
    return CheckMeets(enlarged, needs[call.computation].fallback);
  }

  static absl::Status CheckMeets(const CallStep& call, const Needs& wanted) {
    for (const auto& [buffer, bytes] : wanted) {
      if (!IsIndex(buffer, call.buffers) || call.buffers[buffer].bytes < bytes) {
        return Invalid("computation ", call.computation, " is not given the ", bytes, " bytes that it needs as buffer ",
                       buffer);
      }
    }
    return absl::OkStatus();
  }

  absl::Status Check(const CopyStep& copy) const {
    HF_RETURN_IF_ERROR(Check(copy.from, copy.to.bytes));
    return Check(copy.to, copy.from.bytes);
  }

  absl::Status Check(const LoopStep& loop) const {
    if (loop.trips && *loop.trips < 0) return Invalid("a loop has a negative trip count");
    if (!loop.trips) HF_RETURN_IF_ERROR(Check(loop.predicate, 1));
    HF_RETURN_IF_ERROR(Check(loop.condition));
    return Check(loop.body);
  }

  absl::Status Check(const BranchStep& branch) const {
    if (branch.branches.empty()) return Invalid("a branch has nothing to choose from");
    for (const std::vector<Step>& steps : branch.branches) HF_RETURN_IF_ERROR(Check(steps));
    return Check(branch.index, sizeof(int32_t));
  }

  absl::Status Check(const Slice& slice, int64_t least_bytes) const {
    if (!IsPossibleSize(slice.offset) || !IsPossibleSize(slice.bytes) ||
        slice.offset + slice.bytes > BufferBytes(slice)) {
      return Invalid("the slice of ", slice.bytes, " bytes at offset ", slice.offset, " lies outside its buffer");
    }
    if (slice.bytes < least_bytes) return Invalid("a slice has ", slice.bytes, " bytes instead of ", least_bytes);
    return absl::OkStatus();
  }

  // Returns -1 if there is no such buffer.
  int64_t BufferBytes(const Slice& slice) const {
    const int i = slice.index;
    switch (slice.space) {
      case Space::kArgument:
        if (artifact.takes_seed && i == std::ssize(artifact.parameters)) return sizeof(uint64_t);
        return IsIndex(i, artifact.parameters) ? artifact.BytesOf(artifact.parameters[i]) : -1;
      case Space::kResult: return IsIndex(i, artifact.results) ? artifact.BytesOf(artifact.results[i]) : -1;
      case Space::kConstant: return IsIndex(i, artifact.constants) ? std::ssize(artifact.constants[i]) : -1;
      case Space::kScratch: return artifact.scratch_bytes;
    }
    return -1;
  }
};

bool IsPossible(const Work& work) {
  const auto is_amount = [](double amount) { return std::isfinite(amount) && amount >= 0; };
  return is_amount(work.multiply_adds) && is_amount(work.operations) && is_amount(work.bytes) &&
         work.arithmetic <= Arithmetic::kF64;
}

}  // namespace

absl::Status CheckArtifact(const Artifact& artifact, const CallBufferSizes& call_sizes) {
  if (artifact.target.architecture > options::Architecture::kCuda) {
    return Unsupported("the artifact is for ", artifact.target.name,
                       ", whose architecture this hlofarm does not know; compile the model again for this host");
  }
  HF_RETURN_IF_ERROR(CheckSignature(artifact));
  const auto is_sound = [&](const auto& kernel) { return IsSound(kernel, artifact.target.device()); };
  for (size_t i = 0; i < artifact.kernels.size(); ++i) {
    if (!std::visit(is_sound, artifact.kernels[i])) return Invalid("kernel ", i, " is malformed");
  }
  std::vector<ComputationNeeds> needs;
  for (int i = 0; i < std::ssize(artifact.computations); ++i) {
    HF_ASSIGN_OR_RETURN(needs.emplace_back(), CheckComputation(artifact, call_sizes, i));
  }
  return StepChecker{artifact, needs}.Check(artifact.steps);
}

absl::Status CheckProvenance(const Provenance& provenance, const Artifact& artifact) {
  const auto is_known = [&](const Provenance::Use& use) {
    return IsIndex(use.op, provenance.ops) && (use.source == -1 || IsIndex(use.source, provenance.sources));
  };
  const bool fits = provenance.computations.size() == artifact.computations.size() &&
                    provenance.calls.size() == CallsInOrder(artifact).size() &&
                    std::ranges::all_of(provenance.computations, IsPossible, &Provenance::Body::work) &&
                    std::ranges::all_of(provenance.calls, [&](const Provenance::Call& call) {
                      return call.live_bytes >= 0 && std::ranges::all_of(call.uses, is_known);
                    });
  return fits ? absl::OkStatus() : Invalid("its provenance does not fit its steps");
}

}  // namespace hlofarm::artifact
