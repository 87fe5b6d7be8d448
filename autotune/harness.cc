#include "autotune/harness.h"

#include <algorithm>

#include "autotune/algorithm_names.h"
#include "autotune/stray_kernel.h"
#include "compiler/cost/cost_model.h"
#include "compiler/fusion/matrix_views.h"
#include "compiler/ir/contractions.h"
#include "runtime/executor/binder.h"

namespace hlofarm {
namespace {

constexpr int64_t kGuardBytes = 16 << 10;
constexpr int64_t kTolerances = 2;
constexpr int64_t kChunkBytes = 1 << 20;
// A model's weights together are larger than the caches, while a smaller operand was most likely just written.
constexpr int64_t kMinWeightBytes = 512 << 10;
// A shorter run is repeated, so that the clock and the wait for the device do not count.
constexpr double kMinTimedSeconds = 200e-6;
constexpr double kMaxRepeats = 50;
// After a pause, a shorter run would mostly time the waking of threads.
constexpr double kSecondsWorthWarming = 1e-3;

std::string_view JunkPattern() {
  static const std::string junk(kGuardBytes, static_cast<char>(kJunk));
  return junk;
}

// The operands that a dot without a batch, or a convolution, reads directly as its right side.
std::vector<int> WeightsOf(const Computation& region) {
  std::vector<int> weights;
  for (const Instruction& op : region.instructions) {
    if (!IsContraction(op.opcode) || (op.opcode == Opcode::kDot && op.shape.rank() > 2)) continue;
    const Instruction* source = &region[op.operands[1]];
    while (IsStridedView(source->opcode)) source = &region[source->operands[0]];
    if (source->opcode == Opcode::kParameter && source->shape.Bytes() >= kMinWeightBytes)
      weights.push_back(static_cast<int>(source->index()));
  }
  return weights;
}

}  // namespace

Bench::Bench(const Subject& subject, const SeededInputs& inputs)
    : region_(subject.region),
      inputs_(inputs),
      alignment_(subject.target.alignment()),
      artifact_(ArtifactFor(subject.target)),
      in_place_(OverwritesOf(region_).in_place) {
  artifact_.parameters = region_.ShapesOf(region_.parameters);
  artifact_.results = region_.ShapesOf(region_.results);
  if (subject.target.device == DeviceKind::kCpu) weights_ = WeightsOf(region_);
  needs_warming_ = EstimateSeconds(region_, subject.target.device) < kSecondsWorthWarming;
  if (!weights_.empty() || !needs_warming_) repeats_ = 1;
}

absl::StatusOr<std::unique_ptr<Bench>> Bench::Open(const Subject& subject, const SeededInputs& inputs,
                                                   std::span<const BuiltRegion> candidates) {
  std::unique_ptr<Bench> bench(new Bench(subject, inputs));
  AddRoutines(candidates, bench->artifact_);
  for (const BuiltRegion& candidate : candidates) {
    bench->artifact_.scratch_bytes = std::max(bench->artifact_.scratch_bytes, candidate.routine.scratch_bytes);
  }
  for (int result = 0; subject.target.device == DeviceKind::kCuda && result < std::ssize(bench->artifact_.results);
       ++result) {
    if (std::optional<GpuKernel> kernel = StrayKernelFor(bench->artifact_.results[result])) {
      bench->stray_kernels_[result] = static_cast<int>(bench->artifact_.kernels.size());
      bench->artifact_.kernels.emplace_back(*std::move(kernel));
    }
  }
  bench->timed_.resize(candidates.size());
  HF_ASSIGN_OR_RETURN(bench->engine_, MakeEngine(bench->artifact_));
  HF_RETURN_IF_ERROR(bench->engine_->Enter());
  HF_RETURN_IF_ERROR(bench->Allocate());
  HF_RETURN_IF_ERROR(bench->FillOperands());
  return bench;
}

absl::Status Bench::Allocate() {
  const int64_t buffers = std::ssize(artifact_.parameters) + std::ssize(artifact_.results) + 1;
  HF_ASSIGN_OR_RETURN(std::byte * next, engine_->Allocate(InterfaceBytes(region_) + artifact_.scratch_bytes +
                                                          buffers * (2 * kGuardBytes + alignment_)));
  const auto take = [&](int64_t bytes) {
    return std::exchange(next, next + RoundUp(bytes, alignment_) + 2 * kGuardBytes) + kGuardBytes;
  };
  for (const Shape& shape : artifact_.parameters) buffers_.arguments.push_back(take(shape.Bytes()));
  for (const Shape& shape : artifact_.results) {
    const int64_t result = std::ssize(buffers_.results);
    buffers_.results.push_back(result < in_place_ ? buffers_.arguments[result] : take(shape.Bytes()));
  }
  buffers_.scratch = take(artifact_.scratch_bytes);
  int64_t most_blocks = 0;
  for (const Shape& shape : artifact_.results) {
    HF_ASSIGN_OR_RETURN(kept_.emplace_back(), engine_->Allocate(std::max<int64_t>(shape.Bytes(), 1)));
    most_blocks = std::max(most_blocks, shape.Count() / kElementsInBlock);
  }
  HF_ASSIGN_OR_RETURN(stray_scratch_, engine_->Allocate((kTolerances + most_blocks) * ByteWidth(Type::kF32)));
  return absl::OkStatus();
}

absl::Status Bench::Fill(std::byte* to, int64_t bytes, std::string_view pattern) {
  int64_t done = std::min(bytes, std::ssize(pattern));
  HF_RETURN_IF_ERROR(engine_->Upload(pattern.substr(0, done), to));
  for (int64_t copied = done; done < bytes; done += copied) {
    if (done < 2 * kChunkBytes) copied = done;
    HF_RETURN_IF_ERROR(engine_->BindCopy(to, to + done, std::min(copied, bytes - done))());
  }
  return absl::OkStatus();
}

absl::Status Bench::FillOperand(int operand) {
  const Shape& shape = artifact_.parameters[operand];
  HF_RETURN_IF_ERROR(Fill(buffers_.arguments[operand], shape.Bytes(), inputs_.period(operand).bytes()));
  const interpreter::Element first = inputs_.At(operand, 0);
  return engine_->Upload({reinterpret_cast<const char*>(&first),
                          static_cast<size_t>(std::min<int64_t>(ByteWidth(shape.type), shape.Bytes()))},
                         buffers_.arguments[operand]);
}

absl::Status Bench::FillOperands() {
  for (int operand = 0; operand < std::ssize(artifact_.parameters); ++operand) HF_RETURN_IF_ERROR(FillOperand(operand));
  return absl::OkStatus();
}

absl::StatusOr<bool> Bench::OperandsAreIntact() {
  for (int operand = in_place_; operand < std::ssize(artifact_.parameters); ++operand) {
    const int64_t bytes = artifact_.parameters[operand].Bytes();
    std::string usual;
    while (std::ssize(usual) < std::min(bytes, kChunkBytes)) usual += inputs_.period(operand).bytes();
    std::string first = usual;
    const interpreter::Element element = inputs_.At(operand, 0);
    if (bytes > 0) std::memcpy(first.data(), &element, ByteWidth(artifact_.parameters[operand].type));
    std::string actual;
    for (int64_t done = 0; done < bytes; done += std::ssize(usual)) {
      actual.resize(std::min(std::ssize(usual), bytes - done));
      HF_RETURN_IF_ERROR(engine_->Download(buffers_.arguments[operand] + done, actual.data(), std::ssize(actual)));
      if (!(done == 0 ? first : usual).starts_with(actual)) return false;
    }
  }
  return true;
}

std::vector<Bench::Zone> Bench::GuardZones(int candidate) const {
  std::vector<Zone> zones;
  const auto add = [&](std::byte* start, int64_t bytes, const std::string& name) {
    zones.push_back({start - kGuardBytes, Cat("before the start of ", name)});
    zones.push_back({start + bytes, Cat("past the end of ", name)});
  };
  for (size_t i = 0; i < artifact_.results.size(); ++i)
    add(buffers_.results[i], artifact_.results[i].Bytes(), Cat("result ", i));
  add(buffers_.scratch, artifact_.routines[candidate].scratch_bytes, "its scratch");
  for (size_t i = in_place_; i < artifact_.parameters.size(); ++i)
    add(buffers_.arguments[i], artifact_.parameters[i].Bytes(), Cat("operand ", i));
  return zones;
}

absl::StatusOr<Action> Bench::Bind(int candidate, int repeats) {
  CallStep call{candidate};
  for (int i = 0; i < std::ssize(artifact_.parameters); ++i) call.buffers.push_back({Space::kArgument, i});
  for (int i = 0; i < std::ssize(artifact_.results); ++i) call.buffers.push_back({Space::kResult, i});
  call.buffers.push_back({Space::kScratch});
  artifact_.steps.assign(repeats, {call});
  return BindSteps(artifact_, buffers_, *engine_);
}

absl::StatusOr<double> Bench::Seconds(const Action& action) {
  HF_RETURN_IF_ERROR(engine_->Wait());
  const Stopwatch stopwatch;
  HF_RETURN_IF_ERROR(action());
  HF_RETURN_IF_ERROR(engine_->Wait());
  return stopwatch.Seconds();
}

absl::StatusOr<std::vector<Algorithm>> Bench::FixAlgorithms(int candidate) {
  std::vector<Algorithm> algorithms;
  engine_->RecordAlgorithms(&algorithms);
  const absl::StatusOr<Action> bound = Bind(candidate, 1);
  engine_->RecordAlgorithms(nullptr);
  HF_RETURN_IF_ERROR(bound.status());
  // Binding has run each call once, and a device fault must be blamed on this candidate.
  HF_RETURN_IF_ERROR(engine_->Wait());
  HF_RETURN_IF_ERROR(SetAlgorithms(algorithms, artifact_.routines[candidate]));
  return algorithms;
}

absl::StatusOr<double> Bench::RunOnJunk(int candidate) {
  HF_ASSIGN_OR_RETURN(const Action once, Bind(candidate, 1));
  for (int i = 0; i < std::ssize(artifact_.results); ++i) {
    HF_RETURN_IF_ERROR(i < in_place_ ? FillOperand(i)
                                     : Fill(buffers_.results[i], artifact_.results[i].Bytes(), JunkPattern()));
  }
  HF_RETURN_IF_ERROR(Fill(buffers_.scratch, artifact_.routines[candidate].scratch_bytes, JunkPattern()));
  for (const Zone& zone : GuardZones(candidate)) HF_RETURN_IF_ERROR(Fill(zone.start, kGuardBytes, JunkPattern()));
  for (const int operand : weights_) engine_->Evict(buffers_.arguments[operand], artifact_.parameters[operand].Bytes());
  return Seconds(once);
}

absl::StatusOr<Results> Bench::KeepResults() {
  for (size_t i = 0; i < kept_.size(); ++i)
    HF_RETURN_IF_ERROR(engine_->BindCopy(buffers_.results[i], kept_[i], artifact_.results[i].Bytes())());
  return Results(*engine_, artifact_.results, kept_);
}

absl::StatusOr<Dims> Bench::BlocksToCompare(const Results& results, const Results& passed, int result,
                                            Tolerance tolerance, size_t most) {
  const int64_t count = artifact_.results[result].Count();
  if (!stray_kernels_.contains(result)) return Sequence(CeilDiv(count, kElementsInBlock));
  Dims blocks = Sequence(count / kElementsInBlock);
  std::vector<float> numbers{static_cast<float>(tolerance.absolute), static_cast<float>(tolerance.relative)};
  numbers.resize(kTolerances + blocks.size());
  const std::string_view bytes(reinterpret_cast<const char*>(numbers.data()), std::span(numbers).size_bytes());
  HF_RETURN_IF_ERROR(engine_->Upload(bytes, stray_scratch_));
  HF_ASSIGN_OR_RETURN(
      const Action compare,
      engine_->BindLaunch(stray_kernels_[result], {results.address(result), passed.address(result), stray_scratch_,
                                                   stray_scratch_ + kTolerances * sizeof(float)}));
  HF_RETURN_IF_ERROR(compare());
  HF_RETURN_IF_ERROR(engine_->Download(stray_scratch_, numbers.data(), std::ssize(bytes)));
  std::ranges::sort(blocks, {}, [&](int64_t block) { return std::pair(-numbers[kTolerances + block], block); });
  blocks.resize(std::min(blocks.size(), most));
  if (count % kElementsInBlock != 0) blocks.push_back(count / kElementsInBlock);
  return blocks;
}

absl::StatusOr<std::optional<std::string>> Bench::FindTrespass(int candidate) {
  std::string actual(kGuardBytes, '\0');
  for (const Zone& zone : GuardZones(candidate)) {
    HF_RETURN_IF_ERROR(engine_->Download(zone.start, actual.data(), kGuardBytes));
    if (actual != JunkPattern()) return Cat("it writes ", zone.place);
  }
  return std::nullopt;
}

absl::StatusOr<double> Bench::Time(int candidate) {
  if (repeats_ == 0) {
    HF_ASSIGN_OR_RETURN(const Action once, Bind(candidate, 1));
    HF_RETURN_IF_ERROR(once());
    HF_ASSIGN_OR_RETURN(const double seconds, Seconds(once));
    repeats_ = static_cast<int>(std::clamp(kMinTimedSeconds / seconds, 1.0, kMaxRepeats));
  }
  Action& action = timed_[candidate];
  if (!action) {
    HF_ASSIGN_OR_RETURN(action, Bind(candidate, repeats_));
  }
  if (needs_warming_) HF_RETURN_IF_ERROR(action());
  for (const int operand : weights_) engine_->Evict(buffers_.arguments[operand], artifact_.parameters[operand].Bytes());
  HF_ASSIGN_OR_RETURN(const double seconds, Seconds(action));
  return seconds / repeats_;
}

}  // namespace hlofarm
