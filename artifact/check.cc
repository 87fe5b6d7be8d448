#include <algorithm>
#include <climits>
#include <map>

#include "artifact/artifact.h"

namespace hlofarm {
namespace {

// Beyond any memory, yet small enough that a few such sizes add up without overflow.
constexpr int64_t kTooLarge = int64_t{1} << 60;

bool IsSize(int64_t value) { return value >= 0 && value < kTooLarge; }
bool AllAtLeast(const Dims& values, int64_t least) {
  return std::ranges::all_of(values, [&](int64_t value) { return value >= least && IsSize(value); });
}
bool IsKnown(Type type) { return static_cast<size_t>(type) < AllTypes().size(); }
template <typename T>
bool IsIndex(int index, const std::vector<T>& list) {
  return index >= 0 && std::cmp_less(index, list.size());
}

// Arithmetic on sizes that stops at kTooLarge.
int64_t Plus(int64_t a, int64_t b) { return std::min(a + b, kTooLarge); }
int64_t Times(int64_t a, int64_t b) { return b != 0 && a >= kTooLarge / b ? kTooLarge : a * b; }

// kTooLarge for a shape that cannot be.
int64_t BytesOf(const Shape& shape) {
  if (!IsKnown(shape.type) || !AllAtLeast(shape.dims, 0)) return kTooLarge;
  int64_t bound = ByteWidth(shape.type);
  for (const int64_t size : shape.dims) bound = Times(bound, std::max<int64_t>(size, 1));
  return IsSize(bound) ? shape.Bytes() : kTooLarge;
}

absl::Status CheckSignature(const Artifact& artifact) {
  if (!IsSize(artifact.scratch_bytes)) return Invalid("the scratch size is impossible");
  int64_t total = artifact.scratch_bytes;
  for (const Shape& shape : artifact.parameters) total = Plus(total, BytesOf(shape));
  for (const Shape& shape : artifact.results) total = Plus(total, BytesOf(shape));
  if (!IsSize(total)) return Invalid("a parameter or result has an impossible shape");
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

bool IsSound(const CpuKernel& kernel, DeviceKind device) {
  const int64_t size = std::ssize(kernel.image);
  const auto fits = [&](const CpuKernel::Import& import) {
    return import.offset >= 0 && import.offset <= size - int64_t{sizeof(void*)};
  };
  return device == DeviceKind::kCpu && kernel.entry_offset >= 0 && kernel.entry_offset < size &&
         std::ranges::all_of(kernel.imports, fits) && IsSize(kernel.work_items) && kernel.grain >= 1;
}

bool IsSound(const GpuKernel& kernel, DeviceKind device) {
  const auto fits = [](int64_t value) { return value >= 0 && value <= INT_MAX; };
  return device == DeviceKind::kCuda && fits(kernel.blocks) && fits(kernel.threads) &&
         fits(kernel.dynamic_shared_bytes);
}

// How many bytes a routine needs of each buffer that it names. A kernel's reach past its arguments is not known.
using Needs = std::map<int, int64_t>;

// Its visitors say whether a step is sound in itself.
class NeedsCollector {
 public:
  NeedsCollector(const Artifact& artifact, Needs& needs) : artifact_(artifact), needs_(needs) {}

  bool operator()(const LaunchStep& step) {
    return IsIndex(step.kernel, artifact_.kernels) &&
           std::ranges::all_of(step.arguments, [&](const Place& place) { return Need(place, 0); });
  }

  bool operator()(const MatmulStep& step) {
    return AllAtLeast({step.m, step.n, step.k}, 0) && IsSize(BytesOf({Type::kU8, step.batch})) &&
           step.compute <= MatmulCompute::kF64 && Need(step.lhs, step.m, step.k, step.batch) &&
           Need(step.rhs, step.k, step.n, step.batch) && Need(step.out, step.m, step.n, step.batch) &&
           (step.workspace_bytes == 0 || Need(step.workspace, step.workspace_bytes)) &&
           step.call <= MatmulCall::kXnnpack && step.rank >= 0 && Need(step.tail, step.out.type);
  }

  bool operator()(const ConvolutionStep& step) {
    const size_t spatial = step.strides.size();
    const auto per_dimension = [&](const Dims& values, int64_t least) {
      return values.size() == spatial && AllAtLeast(values, least);
    };
    const auto need_array = [&](const Place& place, const Dims& dims) {
      return dims.size() == spatial + 2 && Need(place, BytesOf({Type::kF32, dims}));
    };
    return spatial >= 1 && spatial <= 3 && per_dimension(step.strides, 1) && per_dimension(step.dilations, 1) &&
           per_dimension(step.pad_low, 0) && per_dimension(step.pad_high, 0) &&
           need_array(step.input, step.input_dims) && need_array(step.filter, step.filter_dims) &&
           need_array(step.output, step.output_dims) && step.groups >= 1 &&
           step.filter_dims.back() % step.groups == 0 && Need(step.tail, Type::kF32);
  }

  bool operator()(const CopyBytesStep& step) { return Need(step.from, step.bytes) && Need(step.to, step.bytes); }

  bool operator()(const MapStep& step) {
    const auto tiles = [&](const Spread& operand) {
      return Need(operand, Type::kF32) &&
             (operand.count == 0 || step.count % Times(operand.count, operand.repeat) == 0);
    };
    return step.op <= LibraryOp::kSubtract && Need(step.out, BytesOf({Type::kF32, {step.count}})) && tiles(step.lhs) &&
           tiles(step.rhs) && (step.lhs.count == step.count || (IsBinary(step.op) && step.rhs.count == step.count));
  }

  bool operator()(const SumStep& step) {
    return step.length > 0 && Need(step.input, BytesOf({Type::kF32, {step.outer, step.length, step.inner}})) &&
           Need(step.out, BytesOf({Type::kF32, {step.outer, step.inner}}));
  }

  bool operator()(const GraphStep& step) {
    const size_t spatial = step.strides.size();
    const bool is_matmul = step.head == GraphHead::kMatmul;
    const auto need_array = [&](const StridedArray& array) {
      return array.dims.size() == (is_matmul ? 3 : spatial + 2) && AllAtLeast(array.dims, 1) &&
             Need(array.place, array.type, array.dims, array.strides);
    };
    return step.head <= GraphHead::kMatmul && (is_matmul ? spatial == 0 : spatial == 2 || spatial == 3) &&
           step.dilations.size() == spatial && step.padding.size() == spatial && AllAtLeast(step.strides, 1) &&
           AllAtLeast(step.dilations, 1) && AllAtLeast(step.padding, 0) && need_array(step.lhs) &&
           need_array(step.rhs) && need_array(step.out) && IsSize(BytesOf({step.out.type, step.out.dims})) &&
           Need(step.tail, step.out.type) &&
           (step.workspace_bytes == 0 || Need(step.workspace, step.workspace_bytes)) && step.rank >= 0;
  }

 private:
  bool Need(const Spread& operand, Type type) {
    return AllAtLeast({operand.repeat}, 1) &&
           (operand.count == 0 || Need(operand.place, BytesOf({type, {operand.count}})));
  }

  bool Need(const std::vector<TailOp>& tail, Type type) {
    return std::ranges::all_of(
        tail, [&](const TailOp& op) { return op.op <= LibraryOp::kSubtract && Need(op.operand, type); });
  }

  bool Need(const Place& place, int64_t bytes) {
    if (!IsSize(place.offset) || !IsSize(bytes)) return false;
    int64_t& need = needs_[place.buffer];
    need = std::max(need, place.offset + bytes);
    return true;
  }

  bool Need(const Matrices& matrices, int64_t rows, int64_t columns, const Dims& batch) {
    return Need(matrices.place, matrices.type, Join(batch, {rows, columns}),
                Join(matrices.batch_strides, {matrices.row_stride, matrices.column_stride}));
  }

  bool Need(const Place& place, Type type, const Dims& sizes, const Dims& strides) {
    if (!IsKnown(type) || strides.size() != sizes.size() || !AllAtLeast(strides, 0)) return false;
    if (Contains(sizes, 0)) return Need(place, 0);
    int64_t elements = 1;
    for (size_t i = 0; i < sizes.size(); ++i) elements = Plus(elements, Times(sizes[i] - 1, strides[i]));
    return Need(place, Times(elements, ByteWidth(type)));
  }

  const Artifact& artifact_;
  Needs& needs_;
};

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
    if (!IsIndex(call.routine, needs_)) return Invalid("there is no routine ", call.routine);
    for (const Slice& slice : call.buffers) HF_RETURN_IF_ERROR(Check(slice, 0));
    for (const auto& [buffer, bytes] : needs_[call.routine]) {
      if (!IsIndex(buffer, call.buffers) || call.buffers[buffer].bytes < bytes) {
        return Invalid("routine ", call.routine, " is not given the ", bytes, " bytes that it needs as buffer ",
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
    if (!IsSize(slice.offset) || !IsSize(slice.bytes) || slice.offset + slice.bytes > BufferBytes(slice)) {
      return Invalid("the slice of ", slice.bytes, " bytes at offset ", slice.offset, " lies outside its buffer");
    }
    if (slice.bytes < least_bytes) return Invalid("a slice has ", slice.bytes, " bytes instead of ", least_bytes);
    return absl::OkStatus();
  }

  // -1 where there is no such buffer.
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

absl::Status CheckArtifact(const Artifact& artifact) {
  if (artifact.device > DeviceKind::kCuda) return Invalid("the device is unknown");
  HF_RETURN_IF_ERROR(CheckSignature(artifact));
  for (size_t i = 0; i < artifact.kernels.size(); ++i) {
    if (!std::visit([&](const auto& kernel) { return IsSound(kernel, artifact.device); }, artifact.kernels[i])) {
      return Invalid("kernel ", i, " is malformed");
    }
  }
  std::vector<Needs> needs(artifact.routines.size());
  for (size_t i = 0; i < artifact.routines.size(); ++i) {
    const auto is_sound = [&](const RoutineStep& step) { return std::visit(NeedsCollector(artifact, needs[i]), step); };
    const Routine& routine = artifact.routines[i];
    if (!std::ranges::all_of(routine.steps, is_sound) || !std::ranges::all_of(routine.fallback_steps, is_sound))
      return Invalid("routine ", i, " has a malformed step");
  }
  return StepChecker(artifact, needs).Check(artifact.steps);
}

}  // namespace hlofarm
