#include "autotune/candidate_runner.h"

#include <algorithm>

#include "autotune/candidates.h"
#include "compiler/cost/cost_model.h"
#include "compiler/fusion/matrix_views.h"
#include "compiler/ir/contractions.h"
#include "runtime/calls/host_needs.h"
#include "runtime/executor/repeat.h"

namespace hlofarm::autotune {
namespace {

constexpr int64_t kRedzoneBytes = 16 << 10;
constexpr int64_t kFloatsInDifference = 2;  // A UsualDifference, as the comparison kernel takes it.
constexpr int64_t kChunkBytes = 1 << 20;
// An operand this large counts as a weight, and a model's weights do not fit in the caches together. A smaller operand
// has most likely just been written.
constexpr int64_t kMinWeightBytes = 512 << 10;
// A shorter run is repeated, so that the clock and the wait for the device do not count.
constexpr double kMinTimedSeconds = 200e-6;
constexpr double kMaxRepeats = 50;
// A shorter run gets a warm-up, since after a pause it would mostly time the waking of threads.
constexpr double kSecondsWorthWarming = 1e-3;

std::string_view PoisonPattern() {
  static const std::string poison(kRedzoneBytes, static_cast<char>(kPoisonByte));
  return poison;
}

// Returns the large operands that a convolution, or a dot without a batch, reads directly as its right side.
std::vector<int> WeightsOf(const compiler::Computation& computation) {
  std::vector<int> weights;
  for (const compiler::Instruction& op : computation.instructions) {
    if (!compiler::IsContraction(op.opcode) || (op.opcode == compiler::Opcode::kDot && op.shape.rank() > 2)) continue;
    const compiler::Instruction* source = &computation[op.operands[1]];
    while (compiler::IsStridedView(source->opcode)) source = &computation[source->operands[0]];
    if (source->opcode == compiler::Opcode::kParameter && source->shape.Bytes() >= kMinWeightBytes)
      weights.push_back(static_cast<int>(source->index()));
  }
  return weights;
}

// Binds steps as the executor would run them. With `combines`, those between repeats become one CUDA graph on a GPU.
absl::StatusOr<runtime::Action> BindSteps(std::span<const artifact::ComputationStep> steps,
                                          std::span<std::byte* const> buffers, bool combines,
                                          runtime::StepBinder& binder) {
  std::vector<runtime::Action> parts;
  while (!steps.empty()) {
    if (const auto* repeat = std::get_if<artifact::RepeatStep>(&steps.front())) {
      HF_ASSIGN_OR_RETURN(runtime::Action body, BindSteps(steps.subspan(1, repeat->length), buffers, combines, binder));
      parts.push_back(runtime::Repeated(std::move(body), repeat->trips));
      steps = steps.subspan(1 + repeat->length);
      continue;
    }
    std::vector<runtime::Action> segment;
    for (; !steps.empty() && !std::holds_alternative<artifact::RepeatStep>(steps.front()); steps = steps.subspan(1)) {
      HF_ASSIGN_OR_RETURN(segment.emplace_back(), binder.Bind(steps.front(), buffers));
    }
    HF_ASSIGN_OR_RETURN(parts.emplace_back(),
                        combines ? binder.stream().Combine(std::move(segment)) : runtime::InOrder(std::move(segment)));
  }
  return runtime::InOrder(std::move(parts));
}

}  // namespace

CandidateRunner::CandidateRunner(const backends::CompileUnit& unit, const SeededInputs& inputs, runtime::Device& device)
    : computation_(unit.computation),
      inputs_(inputs),
      device_(device),
      artifact_{.target = unit.target(),
                .parameters = computation_.ShapesOf(computation_.parameters),
                .results = computation_.ShapesOf(computation_.results)},
      in_place_(compiler::OverwritesOf(computation_).in_place),
      needs_warming_(compiler::CostModel(device.kind()).EstimateSeconds(computation_) < kSecondsWorthWarming) {
  if (!unit.target().is_gpu()) weights_ = WeightsOf(computation_);
  if (!weights_.empty() || !needs_warming_) repeats_ = 1;
}

absl::Status CandidateRunner::Load(std::span<const backends::BuiltComputation> candidates) {
  backends::AddComputations(candidates, artifact_);
  for (const backends::BuiltComputation& candidate : candidates)
    artifact_.scratch_bytes = std::max(artifact_.scratch_bytes, candidate.compiled.scratch_bytes);
  for (int result = 0; artifact_.target.is_gpu() && result < std::ssize(artifact_.results); ++result) {
    if (std::optional<artifact::GpuKernel> kernel = ComparisonKernelFor(artifact_.results[result])) {
      comparison_kernels_[result] = static_cast<int>(artifact_.kernels.size());
      artifact_.kernels.emplace_back(*std::move(kernel));
    }
  }
  timed_.resize(candidates.size());
  HF_RETURN_IF_ERROR(device_.CheckCanRun(artifact_));
  HF_RETURN_IF_ERROR(device_.Enter());
  HF_ASSIGN_OR_RETURN(kernels_, device_.LoadKernels(artifact_.kernels));
  HF_ASSIGN_OR_RETURN(stream_, device_.CreateStream());
  binder_.emplace(*kernels_, *stream_);
  HF_RETURN_IF_ERROR(AllocateBuffers());
  return FillOperands();
}

absl::StatusOr<std::byte*> CandidateRunner::Allocate(int64_t bytes) {
  HF_ASSIGN_OR_RETURN(memory_.emplace_back(), device_.Allocate(bytes));
  return memory_.back().data();
}

absl::Status CandidateRunner::AllocateBuffers() {
  const int64_t alignment = artifact_.target.alignment();
  const int64_t buffers = std::ssize(artifact_.parameters) + std::ssize(artifact_.results) + 1;
  HF_ASSIGN_OR_RETURN(std::byte * next, Allocate(compiler::InterfaceBytes(computation_) + artifact_.scratch_bytes +
                                                 buffers * (2 * kRedzoneBytes + alignment)));
  const auto take = [&](int64_t bytes) {
    return std::exchange(next, next + RoundUp(bytes, alignment) + 2 * kRedzoneBytes) + kRedzoneBytes;
  };
  for (const Shape& shape : artifact_.parameters) operands_.push_back(take(shape.Bytes()));
  for (int i = 0; i < std::ssize(artifact_.results); ++i)
    results_.push_back(i < in_place_ ? operands_[i] : take(artifact_.results[i].Bytes()));
  scratch_ = take(artifact_.scratch_bytes);
  int64_t max_blocks = 0;
  for (const Shape& shape : artifact_.results) {
    HF_ASSIGN_OR_RETURN(saved_results_.emplace_back(), Allocate(std::max<int64_t>(shape.Bytes(), 1)));
    max_blocks = std::max(max_blocks, shape.Count() / kElementsInBlock);
  }
  HF_ASSIGN_OR_RETURN(comparison_scratch_, Allocate((kFloatsInDifference + max_blocks) * ByteWidth(Type::kF32)));
  return absl::OkStatus();
}

absl::Status CandidateRunner::Fill(std::byte* to, int64_t bytes, std::string_view pattern) {
  int64_t done = std::min(bytes, std::ssize(pattern));
  HF_RETURN_IF_ERROR(stream_->Upload(pattern.substr(0, done), to));
  for (int64_t copied = done; done < bytes; done += copied) {
    if (done < 2 * kChunkBytes) copied = done;
    HF_RETURN_IF_ERROR(stream_->Copy(to, to + done, std::min(copied, bytes - done)));
  }
  return absl::OkStatus();
}

absl::Status CandidateRunner::FillOperand(int operand) {
  const Shape& shape = artifact_.parameters[operand];
  HF_RETURN_IF_ERROR(Fill(operands_[operand], shape.Bytes(), inputs_.period(operand).bytes()));
  const compiler::interpreter::Element first = inputs_.At(operand, 0);
  return stream_->Upload({reinterpret_cast<const char*>(&first),
                          static_cast<size_t>(std::min<int64_t>(ByteWidth(shape.type), shape.Bytes()))},
                         operands_[operand]);
}

absl::Status CandidateRunner::FillOperands() {
  for (int operand = 0; operand < std::ssize(artifact_.parameters); ++operand) HF_RETURN_IF_ERROR(FillOperand(operand));
  return absl::OkStatus();
}

absl::StatusOr<bool> CandidateRunner::OperandsAreIntact() {
  for (int operand = in_place_; operand < std::ssize(artifact_.parameters); ++operand) {
    const int64_t bytes = artifact_.parameters[operand].Bytes();
    std::string usual;
    while (std::ssize(usual) < std::min(bytes, kChunkBytes)) usual += inputs_.period(operand).bytes();
    std::string first = usual;
    const compiler::interpreter::Element element = inputs_.At(operand, 0);
    if (bytes > 0) std::memcpy(first.data(), &element, ByteWidth(artifact_.parameters[operand].type));
    std::string actual;
    for (int64_t done = 0; done < bytes; done += std::ssize(usual)) {
      actual.resize(std::min(std::ssize(usual), bytes - done));
      HF_RETURN_IF_ERROR(stream_->Download(operands_[operand] + done, actual.data(), std::ssize(actual)));
      if (!(done == 0 ? first : usual).starts_with(actual)) return false;
    }
  }
  return true;
}

std::vector<CandidateRunner::Redzone> CandidateRunner::Redzones(int candidate) const {
  std::vector<Redzone> zones;
  const auto add = [&](std::byte* start, int64_t bytes, const std::string& name) {
    zones.push_back({start - kRedzoneBytes, Cat("before the start of ", name)});
    zones.push_back({start + bytes, Cat("past the end of ", name)});
  };
  for (size_t i = 0; i < artifact_.results.size(); ++i)
    add(results_[i], artifact_.results[i].Bytes(), Cat("result ", i));
  add(scratch_, artifact_.computations[candidate].scratch_bytes, "its scratch");
  for (size_t i = in_place_; i < artifact_.parameters.size(); ++i)
    add(operands_[i], artifact_.parameters[i].Bytes(), Cat("operand ", i));
  return zones;
}

void CandidateRunner::EvictWeights() {
  for (const int operand : weights_) device_.Evict(operands_[operand], artifact_.parameters[operand].Bytes());
}

absl::StatusOr<runtime::Action> CandidateRunner::Bind(int candidate, int repeats) {
  std::vector<std::byte*> buffers = operands_;
  buffers.insert(buffers.end(), results_.begin(), results_.end());
  buffers.push_back(scratch_);
  const std::vector<artifact::ComputationStep>& once = artifact_.computations[candidate].steps;
  std::vector<artifact::ComputationStep> steps;
  for (int repeat = 0; repeat < repeats; ++repeat) steps.insert(steps.end(), once.begin(), once.end());
  return BindSteps(steps, buffers, /*combines=*/!runtime::WaitsForDevice(once, device_.kind()), *binder_);
}

absl::StatusOr<double> CandidateRunner::Seconds(const runtime::Action& action) {
  HF_RETURN_IF_ERROR(stream_->Wait());
  const Stopwatch stopwatch;
  HF_RETURN_IF_ERROR(action());
  HF_RETURN_IF_ERROR(stream_->Wait());
  return stopwatch.Seconds();
}

absl::StatusOr<std::vector<artifact::Algorithm>> CandidateRunner::ResolveAlgorithms(int candidate) {
  std::vector<artifact::Algorithm> algorithms;
  binder_->RecordAlgorithms(&algorithms);
  const absl::StatusOr<runtime::Action> bound = Bind(candidate, 1);
  binder_->RecordAlgorithms(nullptr);
  HF_RETURN_IF_ERROR(bound.status());
  // Binding has run each call once, and a device fault must be blamed on this candidate.
  HF_RETURN_IF_ERROR(stream_->Wait());
  HF_RETURN_IF_ERROR(SetAlgorithms(algorithms, artifact_.computations[candidate]));
  return algorithms;
}

absl::StatusOr<double> CandidateRunner::RunOnPoison(int candidate) {
  HF_ASSIGN_OR_RETURN(const runtime::Action once, Bind(candidate, 1));
  for (int i = 0; i < std::ssize(artifact_.results); ++i) {
    HF_RETURN_IF_ERROR(i < in_place_ ? FillOperand(i)
                                     : Fill(results_[i], artifact_.results[i].Bytes(), PoisonPattern()));
  }
  HF_RETURN_IF_ERROR(Fill(scratch_, artifact_.computations[candidate].scratch_bytes, PoisonPattern()));
  for (const Redzone& zone : Redzones(candidate)) HF_RETURN_IF_ERROR(Fill(zone.start, kRedzoneBytes, PoisonPattern()));
  EvictWeights();
  return Seconds(once);
}

absl::StatusOr<DeviceResults> CandidateRunner::SaveResults() {
  for (size_t i = 0; i < saved_results_.size(); ++i)
    HF_RETURN_IF_ERROR(stream_->Copy(results_[i], saved_results_[i], artifact_.results[i].Bytes()));
  return DeviceResults(*stream_, artifact_.results, saved_results_);
}

absl::StatusOr<Dims> CandidateRunner::BlocksToCompare(const DeviceResults& results, const DeviceResults& passed,
                                                      int result, UsualDifference usual, size_t limit) {
  const int64_t count = artifact_.results[result].Count();
  if (!comparison_kernels_.contains(result)) return Sequence(CeilDiv(count, kElementsInBlock));
  Dims blocks = Sequence(count / kElementsInBlock);
  std::vector<float> numbers{static_cast<float>(usual.absolute), static_cast<float>(usual.relative)};
  numbers.resize(kFloatsInDifference + blocks.size());
  const std::string_view bytes(reinterpret_cast<const char*>(numbers.data()), std::span(numbers).size_bytes());
  HF_RETURN_IF_ERROR(stream_->Upload(bytes, comparison_scratch_));
  const std::vector<void*> arguments{results.address(result), passed.address(result), comparison_scratch_,
                                     comparison_scratch_ + kFloatsInDifference * sizeof(float)};
  const runtime::Action compare = kernels_->BindLaunch(comparison_kernels_[result], arguments, *stream_);
  HF_RETURN_IF_ERROR(compare());
  HF_RETURN_IF_ERROR(stream_->Download(comparison_scratch_, numbers.data(), std::ssize(bytes)));
  std::ranges::sort(blocks, {}, [&](int64_t block) { return std::pair(-numbers[kFloatsInDifference + block], block); });
  blocks.resize(std::min(blocks.size(), limit));
  if (count % kElementsInBlock != 0) blocks.push_back(count / kElementsInBlock);
  return blocks;
}

absl::StatusOr<std::optional<std::string>> CandidateRunner::FindRedzoneViolation(int candidate) {
  std::string actual(kRedzoneBytes, '\0');
  for (const Redzone& zone : Redzones(candidate)) {
    HF_RETURN_IF_ERROR(stream_->Download(zone.start, actual.data(), kRedzoneBytes));
    if (actual != PoisonPattern()) return Cat("it writes ", zone.description);
  }
  return std::nullopt;
}

absl::StatusOr<double> CandidateRunner::Time(int candidate) {
  if (repeats_ == 0) {
    HF_ASSIGN_OR_RETURN(const runtime::Action once, Bind(candidate, 1));
    HF_RETURN_IF_ERROR(once());
    HF_ASSIGN_OR_RETURN(const double seconds, Seconds(once));
    repeats_ = static_cast<int>(std::clamp(kMinTimedSeconds / seconds, 1.0, kMaxRepeats));
  }
  runtime::Action& action = timed_[candidate];
  if (!action) {
    HF_ASSIGN_OR_RETURN(action, Bind(candidate, repeats_));
  }
  if (needs_warming_) HF_RETURN_IF_ERROR(action());
  EvictWeights();
  HF_ASSIGN_OR_RETURN(const double seconds, Seconds(action));
  return seconds / repeats_;
}

}  // namespace hlofarm::autotune
