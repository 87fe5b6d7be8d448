// Checks that an artifact, which may come from any file, keeps every access in bounds.
#include <algorithm>
#include <climits>
#include <map>

#include "artifact/artifact.h"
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
    if (!IsIndex(donor, artifact.parameters) || artifact.parameters[donor].Bytes() < artifact.results[i].Bytes()) {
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
  return device == options::DeviceKind::kCuda && fits(kernel.blocks) && fits(kernel.threads) &&
         fits(kernel.dynamic_shared_bytes);
}

// Maps each buffer that a computation names to the number of bytes that its steps use.
using Needs = std::map<int, int64_t>;

// Checks the steps of one computation, and records their needs.
class ComputationChecker {
 public:
  ComputationChecker(const Artifact& artifact, const CallBufferSizes& call_sizes, int index)
      : artifact_(artifact), call_sizes_(call_sizes), index_(index) {}

  absl::StatusOr<Needs> Run() && {
    const CompiledComputation& computation = artifact_.computations[index_];
    for (const auto* steps : {&computation.steps, &computation.fallback_steps}) {
      for (const ComputationStep& step : *steps) {
        HF_RETURN_IF_ERROR(std::visit([this](const auto& chosen) { return this->Check(chosen); }, step));
      }
    }
    return std::move(needs_);
  }

 private:
  // How far a kernel reaches past its arguments is not known.
  absl::Status Check(const LaunchStep& launch) {
    if (!IsIndex(launch.kernel, artifact_.kernels)) return Malformed();
    for (const Place& place : launch.arguments) HF_RETURN_IF_ERROR(Need(place, 0));
    return absl::OkStatus();
  }

  absl::Status Check(const CopyBytesStep& copy) {
    HF_RETURN_IF_ERROR(Need(copy.from, copy.bytes));
    return Need(copy.to, copy.bytes);
  }

  absl::Status Check(const ExternalCall& call) {
    std::vector<int64_t> sizes(call.buffers.size());
    if (call_sizes_) {
      HF_ASSIGN_OR_RETURN(sizes, call_sizes_(call, artifact_.computations[index_]));
    }
    if (call.algorithm_rank < 0 || sizes.size() != call.buffers.size()) return Malformed();
    for (size_t i = 0; i < sizes.size(); ++i) HF_RETURN_IF_ERROR(Need(call.buffers[i], sizes[i]));
    return absl::OkStatus();
  }

  absl::Status Need(const Place& place, int64_t bytes) {
    if (!IsPossibleSize(place.offset) || !IsPossibleSize(bytes)) return Malformed();
    int64_t& need = needs_[place.buffer];
    need = std::max(need, place.offset + bytes);
    return absl::OkStatus();
  }

  absl::Status Malformed() const { return Invalid("computation ", index_, " has a malformed step"); }

  const Artifact& artifact_;
  const CallBufferSizes& call_sizes_;
  int index_;
  Needs needs_;
};

// Checks that the slices of every step lie in their buffers, and are large enough for their use.
class StepChecker {
 public:
  StepChecker(const Artifact& artifact, const std::vector<Needs>& needs) : artifact_(artifact), needs_(needs) {}

  absl::Status Check(const std::vector<Step>& steps) const {
    for (const Step& step : steps) {
      HF_RETURN_IF_ERROR(std::visit([this](const auto& action) { return this->Check(action); }, step.action));
    }
    return absl::OkStatus();
  }

 private:
  absl::Status Check(const CallStep& call) const {
    if (!IsIndex(call.computation, needs_)) return Invalid("there is no computation ", call.computation);
    for (const Slice& slice : call.buffers) HF_RETURN_IF_ERROR(Check(slice, 0));
    for (const auto& [buffer, bytes] : needs_[call.computation]) {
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
        if (artifact_.takes_seed && i == std::ssize(artifact_.parameters)) return sizeof(uint64_t);
        return IsIndex(i, artifact_.parameters) ? artifact_.parameters[i].Bytes() : -1;
      case Space::kResult: return IsIndex(i, artifact_.results) ? artifact_.results[i].Bytes() : -1;
      case Space::kConstant: return IsIndex(i, artifact_.constants) ? std::ssize(artifact_.constants[i]) : -1;
      case Space::kScratch: return artifact_.scratch_bytes;
    }
    return -1;
  }

  const Artifact& artifact_;
  const std::vector<Needs>& needs_;
};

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
  std::vector<Needs> needs;
  for (int i = 0; i < std::ssize(artifact.computations); ++i) {
    HF_ASSIGN_OR_RETURN(needs.emplace_back(), ComputationChecker(artifact, call_sizes, i).Run());
  }
  return StepChecker(artifact, needs).Check(artifact.steps);
}

}  // namespace hlofarm::artifact
