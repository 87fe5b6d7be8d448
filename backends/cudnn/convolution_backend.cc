// cuDNN's convolutions of the three kinds, each alone or with the ops that follow it.
#include <algorithm>

#include "backends/cudnn/matcher.h"
#include "backends/cudnn/plans.h"
#include "backends/library_calls.h"
#include "base/summation.h"
#include "compiler/fusion/fusion.h"
#include "compiler/ir/contractions.h"
#include "compiler/ir/rewrite.h"
#include "compiler/passes/split_long_convolutions.h"
#include "runtime/calls/envelope.h"

namespace hlofarm {
namespace {

using namespace cudnn;
using enum Verdict::Kind;

constexpr int kRanks = 8;
constexpr int kPromisingRanks = 3;

bool HasFullPrecision(const Instruction& convolution, int sm) {
  return convolution.type() == Type::kF32 && !MayUseTf32(Type::kF32, convolution.attr<ConvolutionAttr>().precision, sm);
}

// Its fast kernels want a filter's output features first, and its input features last. It has none that give another
// type than they take.
Computation SuitConvolutions(const Subject& subject) {
  const Computation region = SplitLongConvolutions(
      subject.region, [&](const Instruction& op) { return HasFullPrecision(op, subject.target.sm); });
  const bool is_mixed = std::ranges::any_of(region.instructions, [&](const Instruction& op) {
    return op.opcode == Opcode::kConvolution && op.type() != region[op.operands[0]].type();
  });
  return Rewrite(is_mixed ? WidenContractions(region) : region,
                 [](Builder& builder, const Instruction& original) -> std::optional<Values> {
                   if (original.opcode != Opcode::kConvolution) return std::nullopt;
                   Instruction op = original;
                   ConvolutionAttr attr = op.attr<ConvolutionAttr>();
                   const Dims order = Join({op.shape.rank() - 1}, Sequence(op.shape.rank() - 1));
                   attr.kernel_dims = InversePermutation(order);
                   op.SetAttributes(attr);
                   if (attr.kind != ConvolutionKind::kFilterGradient) {
                     op.operands[1] = builder.Transpose(op.operands[1], order);
                     return Values{builder.Add(std::move(op))};
                   }
                   op.shape.dims = Pick(op.shape.dims, order);
                   return Values{builder.Transpose(builder.Add(std::move(op)), attr.kernel_dims)};
                 });
}

// Of an array whose features are last. One spatial dimension becomes two.
StridedArray FeaturesSecond(const Shape& shape, Place place) {
  Dims dims = shape.dims;
  if (dims.size() == 3) dims.insert(dims.begin() + 1, 1);
  const Dims order = Join({0, std::ssize(dims) - 1}, Sequence(std::ssize(dims) - 2, 1));
  return {place, shape.type, Pick(dims, order), Pick(Strides(dims), order)};
}

// Without the place of the result.
GraphStep DescribeConvolution(const Computation& body, const Instruction& op, const PlaceOf& place_of) {
  const auto& attr = op.attr<ConvolutionAttr>();
  GraphStep step{.head = attr.kind == ConvolutionKind::kForward         ? GraphHead::kConvolution
                         : attr.kind == ConvolutionKind::kInputGradient ? GraphHead::kInputGradient
                                                                        : GraphHead::kFilterGradient,
                 .lhs = FeaturesSecond(body.shape(op.operands[0]), place_of(op.operands[0])),
                 .rhs = FeaturesSecond(body.shape(op.operands[1]), place_of(op.operands[1])),
                 .out = FeaturesSecond(op.shape, {})};
  std::vector<WindowDim> window = attr.window;
  if (window.size() == 1) window.insert(window.begin(), WindowDim{});
  for (const WindowDim& dim : window) {
    step.strides.push_back(dim.stride);
    step.dilations.push_back(dim.size == 1 ? 1 : dim.window_dilation);
    step.padding.push_back(dim.pad_low);
  }
  return step;
}

class Convolutions final : public Backend {
 public:
  std::string_view name() const override { return "cudnn"; }

  bool Considers(const Subject& subject) const override {
    return subject.target.device == DeviceKind::kCuda && HasConvolution(subject.region);
  }

  std::optional<Objection> Refuses(const Subject& subject) const override {
    for (const Instruction& op : subject.region.instructions) {
      if (!IsContraction(op.opcode)) continue;
      if (std::optional<Objection> objection = RefuseArrays(subject, op)) return objection;
      if (op.opcode == Opcode::kDot) continue;
      if (HasFullPrecision(op, subject.target.sm) && !HasShortSumsOnceSplit(subject.region, op))
        return Objection{kRefusedShape, Cat("its sums of more than ", kMaxRunningSum, " products would drift")};
      for (const WindowDim& dim : op.attr<ConvolutionAttr>().window) {
        if (dim.pad_low != dim.pad_high) return Objection{kRefusedShape, "the padding differs between the two sides"};
        if (dim.pad_low > (dim.size - 1) * dim.window_dilation)
          return Objection{kRefusedShape, "some windows of the convolution hold only padding"};
      }
    }
    const Computation suited = SuitConvolutions(subject);
    for (const Instruction& op : suited.instructions) {
      if (op.opcode != Opcode::kConvolution) continue;
      const GraphStep step = DescribeConvolution(suited, op, [](Value) { return Place{}; });
      if (const std::optional<std::string> fault = KnownCudnnFault(step))
        return Objection{kRefusedShape, Cat("it gives wrong results for ", *fault)};
    }
    return std::nullopt;
  }

  std::vector<Config> ListConfigs(const Subject& subject) const override {
    const Computation region = SuitConvolutions(subject);
    int64_t bytes = 0;
    // Where tensor cores cannot read the arrays as they lie, cuDNN copies them into the workspace.
    bool copies = false;
    for (const Instruction& op : region.instructions) {
      if (op.opcode != Opcode::kConvolution) continue;
      const std::array arrays{region.shape(op.operands[0]), region.shape(op.operands[1]), op.shape};
      bytes = std::max(bytes, arrays[0].Bytes() + arrays[1].Bytes() + arrays[2].Bytes());
      for (const Shape& shape : arrays) copies |= shape.dims.back() * ByteWidth(shape.type) % kVectorBytes != 0;
      copies |= HasFullPrecision(op, subject.target.sm);
    }
    const int64_t large = kUsualWorkspaceMebibytes + CeilDiv(2 * bytes, 1 << 20);
    std::vector<Config> configs;
    AddRanks(subject, {}, copies ? large : kUsualWorkspaceMebibytes, kRanks, kPromisingRanks, configs);
    AddRanks(subject, {}, copies ? kUsualWorkspaceMebibytes : large, kPromisingRanks, 0, configs);
    AddFusions(subject, region, kUsualWorkspaceMebibytes, configs);
    return configs;
  }

  Computation Apply(const Subject& subject, const Config& config) const override {
    return Outline(SuitConvolutions(subject), config);
  }

  LibraryCall Lower(const Computation& body, const Target& target, const Config& config) const override {
    const Instruction& op = *FindContraction(body);
    // A region may also hold a dot whose result meets the convolution's.
    if (op.opcode == Opcode::kDot)
      return CublasLtBackend().Lower(body, target, {.workspace_bytes = config.workspace_bytes});
    const PlaceOf place_of = PlacesOfInterface(body);
    GraphStep step = DescribeConvolution(body, op, place_of);
    step.out.place = place_of(body.results[0]);
    step.may_use_tf32 = MayUseTf32(op.type(), op.attr<ConvolutionAttr>().precision, target.sm);
    return Finish(std::move(step), body, config);
  }
};

}  // namespace

const Backend& CudnnConvolutionBackend() {
  static const Convolutions backend;
  return backend;
}

}  // namespace hlofarm
