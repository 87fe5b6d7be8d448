// Generates the running totals of a CPU. A work item walks along a segment of its lines in steps of one vector.
//
// An element's total is the fold of its vector up to it, combined with what precedes that vector in its segment, and
// then with what precedes the segment. Each of those is the very number that the element before has at that level, so
// a float sum never moves at a zero and never falls at a positive term. Such a sum is carried in f64.
#include <bit>

#include "backends/llvm/conversions.h"
#include "backends/llvm/cpu/kernel.h"
#include "backends/llvm/elementwise.h"
#include "backends/llvm/llvm_backend.h"
#include "backends/scan/scan_backend.h"
#include "compiler/ir/builder.h"
#include "compiler/ir/reductions.h"

namespace hlofarm::backends {
namespace {

// The totals of this many neighbouring lines stay in the first level of cache.
constexpr int64_t kMaxStripElements = 512;
// With fewer work items than this, two passes on all threads beat one pass.
constexpr int64_t kMinItemsForOnePass = 4;
constexpr int64_t kMaxItemsForTwoPasses = 64;
constexpr int64_t kMinSegmentElements = 1 << 15;
// Each segment folds the totals of those before it, which must be little beside its own steps.
constexpr int64_t kMinSegmentSteps = 256;
constexpr int64_t kTotalBytes = sizeof(double);
constexpr double kOperationsPerElement = 4;

// How the lanes cover the array. They lie along the line if that is contiguous, and otherwise across a strip of lines.
struct Steps {
  Steps(const ScanProblem& problem, const options::Target& target)
      : along(problem.inner == 1),
        lanes(std::min<int64_t>(DefaultKernelOptions(target).max_lanes, along ? problem.length : problem.inner)),
        count(along ? problem.length / lanes : problem.length),
        strips(CeilDiv(problem.inner, kMaxStripElements)),
        vectors(CeilDiv(problem.inner, strips * lanes)) {}

  bool along;
  int lanes;
  int64_t count;  // Fewer elements than lanes may follow the last step.
  int64_t strips;
  int64_t vectors;  // Those of a strip. The last of a row overlap, so that each is full.

  int64_t TotalsBytes() const { return vectors * (along ? 1 : lanes) * kTotalBytes; }
};

// The first of two passes only finds each segment's total.
enum class Pass : uint8_t { kSegmentTotals, kResults };

// Emits one pass. Its arguments are the operand, the result and, for several segments, their totals.
class ScanEmitter {
 public:
  ScanEmitter(const ScanProblem& problem, int64_t segments, Pass pass, const options::Target& target)
      : problem_(problem),
        steps_(problem, target),
        segments_(segments),
        pass_(pass),
        function_(target, segments > 1 ? 3 : 2, std::bit_ceil<unsigned>(steps_.lanes), /*wide_indices=*/true) {
    if (!combiner_) return;
    lanes_type_ = IsNarrowFloat(problem.type) ? Type::kF32 : problem.type;
    total_type_ = IsFloat(problem.type) && combiner_ == Opcode::kAdd ? Type::kF64 : lanes_type_;
  }

  absl::StatusOr<artifact::CpuKernel> Finish() {
    for (llvm::Value** totals : {&within_, &before_}) {
      llvm::AllocaInst* memory = ir_.CreateAlloca(ir_.getInt8Ty(), ir_.getInt64(steps_.TotalsBytes()));
      memory->setAlignment(llvm::Align(kTotalBytes * code_.lanes()));
      *totals = memory;
    }
    const double elements = static_cast<double>(problem_.outer * problem_.length * problem_.inner);
    return function_.Finish(problem_.outer * segments_ * steps_.strips, elements * kOperationsPerElement,
                            [&](const Index& item) { EmitItem(item); });
  }

 private:
  Lanes Combine(Type type, Lanes earlier, Lanes later) {
    if (problem_.backward) std::swap(earlier, later);
    const Elements arguments{{earlier}, {later}};
    return EmitScalarBody(code_, combiner_ ? *compiler::BinaryBody(*combiner_, type) : problem_.body, arguments)[0]
        .value;
  }

  // Totals start from the combiner's identity. Any other body has none, and skips them while they are empty.
  Lanes Extend(Lanes totals, llvm::Value* are_empty, Lanes later) {
    Lanes combined = Combine(total_type_, totals, later);
    return combiner_ ? combined : ir_.CreateSelect(are_empty, later, combined);
  }
  Lanes EmptyTotals() {
    const bool starts_from_zero = !combiner_ || combiner_ == Opcode::kAdd;
    Lanes start = ConstantElement(code_, starts_from_zero ? Tensor(Shape{total_type_, {}})
                                                          : compiler::IdentityOf(*combiner_, total_type_))
                      .value;
    return steps_.along ? start : ir_.CreateVectorSplat(steps_.lanes, start);
  }

  llvm::Value* TotalsAt(llvm::Value* memory, const Index& vector) {
    return ir_.CreateGEP(ir_.getInt8Ty(), memory, code_.Emit(vector * (steps_.TotalsBytes() / steps_.vectors)));
  }
  Lanes LoadTotals(llvm::Value* memory, const Index& vector) {
    return ir_.CreateAlignedLoad(EmptyTotals()->getType(), TotalsAt(memory, vector), llvm::Align(kTotalBytes));
  }
  void StoreTotals(Lanes totals, llvm::Value* memory, const Index& vector) {
    ir_.CreateAlignedStore(totals, TotalsAt(memory, vector), llvm::Align(kTotalBytes));
  }

  template <typename Source>
  Lanes Shuffle(Lanes a, Lanes b, int lanes, const Source& source) {
    llvm::SmallVector<int, 16> mask;
    for (int lane = 0; lane < lanes; ++lane) mask.push_back(source(lane));
    return ir_.CreateShuffleVector(a, b, mask);
  }

  // The upper half of each group of lanes takes in the last total of the lower half, after Sklansky.
  Lanes ScanLanes(Lanes x, int lanes) {
    for (int half = 1; half < lanes; half *= 2) {
      Lanes lower = Shuffle(x, x, lanes, [&](int lane) { return std::min((lane & -2 * half) + half, lanes) - 1; });
      x = Shuffle(x, Combine(lanes_type_, lower, x), lanes,
                  [&](int lane) { return (lane & half) != 0 ? lanes + lane : lane; });
    }
    return x;
  }

  // Takes in `lanes` neighbouring elements from `place` on.
  void EmitStep(llvm::Value* place, int lanes, const Index& vector, llvm::Value* is_first,
                llvm::Value* is_first_segment) {
    const Type type = problem_.type;
    llvm::Type* element = StoredType(ir_, type);
    const llvm::Align alignment(ByteWidth(type));
    const auto address = [&](int argument) { return ir_.CreateGEP(element, function_.addresses()[argument], place); };
    const auto in_order = [&](Lanes x) {
      return steps_.along && problem_.backward ? Shuffle(x, x, lanes, [&](int lane) { return lanes - 1 - lane; }) : x;
    };
    Lanes stored = ir_.CreateAlignedLoad(llvm::FixedVectorType::get(element, lanes), address(0), alignment);
    Lanes own = FromStored(code_, type, in_order(stored)).value;
    if (steps_.along) own = ScanLanes(own, lanes);
    const auto widened = [&](Lanes x) { return Convert(code_, {x}, lanes_type_, total_type_).value; };
    Lanes within = LoadTotals(within_, vector);
    Lanes totals = Extend(within, is_first, widened(own));
    StoreTotals(steps_.along ? Extend(within, is_first, widened(ir_.CreateExtractElement(own, lanes - 1))) : totals,
                within_, vector);
    if (pass_ == Pass::kSegmentTotals) return;
    if (segments_ > 1) totals = Extend(LoadTotals(before_, vector), is_first_segment, totals);
    const Element result = Convert(code_, {totals}, total_type_, lanes_type_);
    ir_.CreateAlignedStore(in_order(ToStored(code_, type, result)), address(1), alignment);
  }

  void EmitItem(const Index& item) {
    const Coordinates at = code_.algebra.Unflatten(item, {problem_.outer, segments_, steps_.strips});
    const auto each_vector = [&](const std::function<void(const Index&)>& body) { code_.Each(steps_.vectors, body); };
    const auto totals_of = [&](const Index& segment) {
      return TotalsAt(function_.addresses()[2],
                      ((at[0] * segments_ + segment) * steps_.strips + at[2]) * steps_.vectors);
    };
    const auto is_zero = [&](const Index& index) { return ir_.CreateIsNull(code_.Emit(index)); };
    each_vector([&](const Index& vector) {
      for (llvm::Value* totals : {within_, before_}) StoreTotals(EmptyTotals(), totals, vector);
    });
    llvm::Value* is_first_segment = is_zero(at[1]);
    if (pass_ == Pass::kResults && segments_ > 1) {
      code_.If(ir_.CreateNot(is_first_segment), [&] {
        code_.EachBetween(code_.IndexConstant(0), code_.Emit(at[1]), segments_, [&](const Index& earlier) {
          each_vector([&](const Index& vector) {
            Lanes total = LoadTotals(totals_of(earlier), vector);
            StoreTotals(Extend(LoadTotals(before_, vector), is_zero(earlier), total), before_, vector);
          });
        });
      });
    }

    // Returns the place of the first of `extent` elements along the line, of which `passed` others come earlier.
    const auto row_of = [&](const Index& passed, int64_t extent) {
      const Index along = problem_.backward ? Index(problem_.length - extent) - passed : passed;
      return code_.Emit((at[0] * problem_.length + along) * problem_.inner);
    };
    const int64_t extent = steps_.along ? steps_.lanes : 1;
    const int64_t per_segment = CeilDiv(steps_.count, segments_);
    llvm::Value* begin = code_.Emit(at[1] * per_segment);
    llvm::Value* end = code_.AtMost(code_.Emit(at[1] * per_segment + per_segment), steps_.count);
    code_.EachBetween(begin, end, steps_.count, [&](const Index& step) {
      llvm::Value* row = row_of(step * extent, extent);
      llvm::Value* is_first = ir_.CreateICmpEQ(code_.Emit(step), begin);
      each_vector([&](const Index& vector) {
        llvm::Value* column = code_.Emit((at[2] * steps_.vectors + vector) * steps_.lanes);
        llvm::Value* place =
            steps_.along ? row : ir_.CreateAdd(row, code_.AtMost(column, problem_.inner - steps_.lanes));
        EmitStep(place, steps_.lanes, vector, is_first, is_first_segment);
      });
    });
    if (pass_ == Pass::kSegmentTotals) {
      each_vector([&](const Index& vector) { StoreTotals(LoadTotals(within_, vector), totals_of(at[1]), vector); });
    } else if (const int64_t rest = problem_.length - steps_.count * extent; rest > 0) {
      code_.If(is_zero(at[1] - (segments_ - 1)), [&] {
        EmitStep(row_of(problem_.length - rest, rest), static_cast<int>(rest), 0, ir_.getFalse(), is_first_segment);
      });
    }
  }

  const ScanProblem& problem_;
  const Steps steps_;
  const int64_t segments_;
  const Pass pass_;
  const std::optional<Opcode> combiner_ = CombinerOf(problem_.body);
  Type lanes_type_ = problem_.type;  // The type in which the lanes of one vector are combined.
  Type total_type_ = problem_.type;
  CpuFunction function_;
  CodeBuilder& code_ = function_.code();
  llvm::IRBuilder<>& ir_ = code_.ir;
  // These point to the totals of the segment so far, and to those of the segments before it.
  llvm::Value* within_ = nullptr;
  llvm::Value* before_ = nullptr;
};

}  // namespace

std::vector<int64_t> ListCpuScanSegments(const ScanProblem& problem, const options::Target& target) {
  const Steps steps(problem, target);
  const int64_t items = problem.outer * steps.strips;
  const int64_t most = std::min({kMaxItemsForTwoPasses / items, steps.count / kMinSegmentSteps,
                                 problem.length * problem.inner / steps.strips / kMinSegmentElements});
  if (most < kMinItemsForOnePass) return {1};
  return items < kMinItemsForOnePass ? std::vector<int64_t>{most, 1} : std::vector<int64_t>{1, most};
}

absl::StatusOr<BuiltComputation> BuildCpuScan(const ScanProblem& problem, int64_t segments,
                                              const options::Target& target, BuildContext& context) {
  BuiltComputation built;
  for (const Pass pass : {Pass::kSegmentTotals, Pass::kResults}) {
    if (pass == Pass::kSegmentTotals && segments == 1) continue;
    const auto compile = [&]() -> absl::StatusOr<artifact::Kernel> {
      return ScanEmitter(problem, segments, pass, target).Finish();
    };
    HF_ASSIGN_OR_RETURN(artifact::Kernel kernel,
                        context.FindOrCompile(ScanBackend().name(), target, Encode(problem, segments, pass), compile));
    AddLaunch(std::move(kernel), segments > 1 ? 3 : 2, built);
  }
  const Steps steps(problem, target);
  if (segments > 1) built.compiled.scratch_bytes = problem.outer * segments * steps.strips * steps.TotalsBytes();
  return built;
}

}  // namespace hlofarm::backends
