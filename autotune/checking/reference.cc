#include "autotune/checking/reference.h"

#include <algorithm>
#include <functional>

#include "autotune/checking/body_with_error.h"
#include "compiler/interpreter/arrays.h"
#include "compiler/ir/builder.h"
#include "compiler/ir/dot_algorithm.h"
#include "compiler/ir/scatters.h"

namespace hlofarm::autotune {
namespace {

namespace interpreter = compiler::interpreter;
using enum compiler::Opcode;

// Tensor cores truncate where other adders round, and they keep 14 bits of a sum of f8 products.
constexpr double kAdditionUnit = 0x1p-23;
constexpr double kF8AdditionUnit = 0x1p-13;
constexpr double kTf32Unit = 0x1p-10;
// These convert the cost of a dot into evaluations of an op.
constexpr int64_t kTermsPerOp = 8;
constexpr int64_t kOpsToFindRange = 4;
constexpr uint32_t kBitsBelowTf32 = (1 << 13) - 1;

Dims Unflatten(int64_t position, const Dims& sizes) {
  Dims coordinates(sizes.size());
  for (size_t dim = sizes.size(); dim-- > 0; position /= sizes[dim]) coordinates[dim] = position % sizes[dim];
  return coordinates;
}

int64_t Flatten(const Dims& coordinates, const Dims& sizes) {
  int64_t position = 0;
  for (size_t dim = 0; dim < sizes.size(); ++dim) position = position * sizes[dim] + coordinates[dim];
  return position;
}

double AdditionUnit(Type type) { return type == Type::kF64 ? UnitRoundoff(type) : kAdditionUnit; }

ValueWithError AsTf32(ValueWithError x) {
  const bool fits = x.is_exact() && (std::bit_cast<uint32_t>(static_cast<float>(x.value)) & kBitsBelowTf32) == 0;
  if (!fits && std::isfinite(x.value)) x.error += kTf32Unit * (std::abs(x.value) + x.error);
  return x;
}

// Returns the size of a gather's or a scatter's window in each operand dimension, and the dimensions that it spans.
std::pair<Dims, Dims> WindowOf(const compiler::IndexingAttr& attr, int operand_rank, const Dims& slices) {
  const Dims spanned = OtherDims(operand_rank, Join(attr.collapsed_dims, attr.operand_batching_dims));
  Dims sizes(operand_rank, 1);
  for (size_t i = 0; i < spanned.size(); ++i) sizes[spanned[i]] = slices[attr.window_dims[i]];
  return {sizes, spanned};
}

// Evenly spaced row-major positions in an operand. A `first` below zero stands for padding.
struct StridedRange {
  int64_t first = 0;
  int64_t stride = 1;
};

// Receives `count` terms, each the product of one element of the left operand and one of the right.
using TermVisitor = std::function<void(const StridedRange& left, const StridedRange& right, int64_t count)>;

int64_t PositionOf(const Dims& coordinates, const Dims& sizes) {
  return Contains(coordinates, -1) ? -1 : Flatten(coordinates, sizes);
}

// Returns the input pixel under one tap of the window at an output position. A coordinate in the padding is -1.
Dims PixelUnder(const compiler::ConvolutionAttr& attr, const Dims& input, const Dims& position, const Dims& tap) {
  Dims pixel;
  for (size_t dim = 0; dim < attr.window.size(); ++dim)
    pixel.push_back(interpreter::WindowSource(attr.window[dim], input[1 + dim], position[dim], tap[dim]));
  return pixel;
}

// Returns the output position whose window has that tap on the pixel. A coordinate is -1 if there is no such position.
Dims PositionOver(const compiler::ConvolutionAttr& attr, const Dims& output, const Dims& pixel, const Dims& tap) {
  Dims position;
  for (size_t dim = 0; dim < attr.window.size(); ++dim) {
    const compiler::WindowDim& window = attr.window[dim];
    const int64_t start = pixel[dim] + window.pad_low - tap[dim] * window.window_dilation;
    const bool exists = start >= 0 && start % window.stride == 0 && start / window.stride < output[1 + dim];
    position.push_back(exists ? start / window.stride : -1);
  }
  return position;
}

void VisitConvolution(const compiler::ConvolutionAttr& attr, const compiler::ConvolutionRoles<Dims>& sizes,
                      const Dims& at, const TermVisitor& visit) {
  const auto spatial = std::ssize(attr.window);
  const Dims taps = Pick(sizes.filter, Sequence(spatial));
  const Dims place = Pick(at, Sequence(spatial, attr.kind == compiler::ConvolutionKind::kFilterGradient ? 0 : 1));
  const int64_t features = sizes.filter[spatial];
  const int64_t outputs = sizes.filter.back() / attr.feature_groups;
  const auto in_image = [](const Dims& image, int64_t number, const Dims& pixel, int64_t feature) {
    return PositionOf(Join(Join({number}, pixel), {feature}), image);
  };
  switch (attr.kind) {
    case compiler::ConvolutionKind::kForward:
      return interpreter::ForEachIndex(taps, [&](const Dims& tap) {
        visit({in_image(sizes.input, at[0], PixelUnder(attr, sizes.input, place, tap), at.back() / outputs * features)},
              {PositionOf(Join(tap, {0, at.back()}), sizes.filter), sizes.filter.back()}, features);
      });
    case compiler::ConvolutionKind::kInputGradient:
      return interpreter::ForEachIndex(taps, [&](const Dims& tap) {
        const int64_t first_output = at.back() / features * outputs;
        const int64_t first = in_image(sizes.output, at[0], PositionOver(attr, sizes.output, place, tap), first_output);
        if (first >= 0)
          visit({first}, {PositionOf(Join(tap, {at.back() % features, first_output}), sizes.filter)}, outputs);
      });
    case compiler::ConvolutionKind::kFilterGradient:
      return interpreter::ForEachIndex(Pick(sizes.output, Sequence(spatial, 1)), [&](const Dims& position) {
        const int64_t feature = at.back() / outputs * features + at[spatial];
        visit({in_image(sizes.input, 0, PixelUnder(attr, sizes.input, position, place), feature),
               Strides(sizes.input)[0]},
              {in_image(sizes.output, 0, position, at.back()), Strides(sizes.output)[0]}, sizes.input[0]);
      });
  }
}

// Visits the terms whose sum is the element at `at` of a dot or a convolution, which must be in canonical form.
void ForEachTermRange(const compiler::Computation& computation, const compiler::Instruction& op, const Dims& at,
                      const TermVisitor& visit) {
  const Dims& left = computation.shape(op.operands[0]).dims;
  const Dims& right = computation.shape(op.operands[1]).dims;
  if (op.opcode == kConvolution) {
    const auto& attr = op.attr<compiler::ConvolutionAttr>();
    return VisitConvolution(attr, compiler::ConvolutionRoles<Dims>::Of(attr.kind, left, right, op.shape.dims), at,
                            visit);
  }
  const int64_t row = PositionOf(at, op.shape.dims) / right.back();
  visit({row * left.back()}, {row / left[left.size() - 2] * left.back() * right.back() + at.back(), right.back()},
        left.back());
}

}  // namespace

Reference::Reference(const compiler::Computation& computation, const SeededInputs& inputs, int sm)
    : computation_(computation), inputs_(inputs), sm_(sm), is_cached_(computation.size()) {
  std::vector<int> uses(computation.size());
  for (const compiler::Instruction& op : computation.instructions) {
    for (const compiler::Value operand : op.operands)
      uses[operand] += compiler::Has(op.opcode, compiler::kElementwise) || op.opcode == kReduce ? 1 : 2;
  }
  for (compiler::Value value = 0; value < computation.size(); ++value) {
    const compiler::Instruction& op = computation[value];
    is_cached_[value] = uses[value] > 1 && !op.operands.empty() && !compiler::Has(op.opcode, compiler::kMovesData);
  }
}

ValueWithError Reference::Element(int result, int64_t position, int64_t max_work) {
  if (!gave_up()) work_limit_ = work_ + max_work;
  const ValueWithError element = At(computation_.results[result], position);
  return gave_up() ? ValueWithError::Unknown() : element;
}

ValueWithError Reference::At(compiler::Value value, int64_t position, int part) {
  if (++work_ > work_limit_) return ValueWithError::Unknown();
  if (!is_cached_[value]) return Compute(computation_[value], position, part);
  if (const auto known = cached_.find({value, part, position}); known != cached_.end()) return known->second;
  const ValueWithError element = Compute(computation_[value], position, part);
  return cached_[{value, part, position}] = element;
}

ValueWithError Reference::AtCoordinates(compiler::Value value, const Dims& coordinates) {
  return At(value, Flatten(coordinates, computation_.shape(value).dims));
}

// A line along one dimension passes through a view as a whole, which makes a dot's weights cheap to read.
std::vector<ValueWithError> Reference::Line(compiler::Value value, int64_t first, int64_t stride, int64_t count) {
  const compiler::Instruction& op = computation_[value];
  if (op.opcode == kReshape) return Line(op.operands[0], first, stride, count);
  if (op.opcode == kTranspose) {
    const Dims at = Unflatten(first, op.shape.dims);
    const Dims strides = Strides(op.shape.dims);
    const Dims moved = Pick(Strides(computation_.shape(op.operands[0]).dims), op.dims());
    for (size_t dim = 0; dim < at.size(); ++dim) {
      if (strides[dim] == stride && at[dim] + count <= op.shape.dims[dim])
        return Line(op.operands[0], interpreter::Offset(at, moved), moved[dim], count);
    }
  }
  std::vector<ValueWithError> line(count);
  if (op.opcode == kParameter && IsFloat(op.type())) {
    work_ += count / kTermsPerOp;
    inputs_.ForEachFloat(static_cast<int>(op.index()), first, stride, count,
                         [&](int64_t i, double number) { line[i].value = number; });
  } else {
    for (int64_t i = 0; i < count; ++i) line[i] = At(value, first + i * stride);
  }
  return line;
}

const std::vector<ValueWithError>& Reference::CachedLine(compiler::Value value, int64_t first, int64_t count) {
  std::vector<ValueWithError>& line = cached_lines_[{value, first, count}];
  if (line.empty()) line = first < 0 ? std::vector<ValueWithError>(count) : Line(value, first, 1, count);
  return line;
}

ValueWithError Reference::Compute(const compiler::Instruction& op, int64_t position, int part) {
  switch (op.opcode) {
    case kParameter: return ValueWithError::Exactly(op.type(), inputs_.At(static_cast<int>(op.index()), position));
    case kConstant: return ValueWithError::Exactly(op.type(), interpreter::Load(op.attr<Tensor>(), position));
    case kGetResult: return At(op.operands[0], position, static_cast<int>(op.index()));
    case kReshape: return At(op.operands[0], position);
    case kScatter: return Scatter(op, position, part);
    case kReduce: return Reduce(op, Unflatten(position, op.shapes()[0].dims), part);
    case kConvolution:
    case kDot: return Contract(op, Unflatten(position, op.shape.dims));
    case kIota: {
      const auto number = static_cast<uint64_t>(Unflatten(position, op.shape.dims)[op.index()]);
      return ValueWithError::Exactly(op.type(), interpreter::ConvertElement(Type::kS64, op.type(), {number}));
    }
    default: break;
  }
  if (compiler::Has(op.opcode, compiler::kMovesData)) return Move(op, Unflatten(position, op.shape.dims));
  std::array<ValueWithError, 3> operands;
  for (size_t slot = 0; slot < op.operands.size(); ++slot) operands[slot] = At(op.operands[slot], position);
  return EvaluateWithError(op, computation_[op.operands[0]].type(), std::span(operands).first(op.operands.size()));
}

std::optional<int64_t> Reference::IndexAt(compiler::Value indices, int64_t position) {
  const ValueWithError index = At(indices, position);
  if (!index.is_exact()) return std::nullopt;
  const int64_t number = interpreter::IntegerValue(computation_[indices].type(), {index.bits});
  return number < 0 && !IsSigned(computation_[indices].type()) ? INT64_MAX : number;
}

ValueWithError Reference::Move(const compiler::Instruction& op, Dims at) {
  const compiler::Value source = op.operands[0];
  const Dims& sizes = computation_.shape(source).dims;
  const size_t rank = sizes.size();
  switch (op.opcode) {
    case kBroadcast: return AtCoordinates(source, Pick(at, op.dims()));
    case kTranspose: return AtCoordinates(source, Pick(at, InversePermutation(op.dims())));
    case kGather: return Gather(op, at);
    case kReverse:
      for (const int64_t dim : op.dims()) at[dim] = sizes[dim] - 1 - at[dim];
      return AtCoordinates(source, at);
    case kSlice:
      for (size_t dim = 0; dim < rank; ++dim)
        at[dim] = op.attr<compiler::SliceAttr>().starts[dim] + at[dim] * op.attr<compiler::SliceAttr>().strides[dim];
      return AtCoordinates(source, at);
    case kConcatenate:
      for (const compiler::Value piece : op.operands) {
        if (at[op.index()] < computation_.shape(piece).dims[op.index()]) return AtCoordinates(piece, at);
        at[op.index()] -= computation_.shape(piece).dims[op.index()];
      }
      break;
    case kPad:
    case kWindows:
      for (size_t dim = 0; dim < rank; ++dim) {
        const compiler::WindowDim window =
            op.opcode == kWindows
                ? op.attr<compiler::WindowAttr>().window[dim]
                : compiler::WindowDim{.pad_low = op.attr<compiler::PadAttr>().low[dim],
                                      .base_dilation = op.attr<compiler::PadAttr>().interior[dim] + 1};
        at[dim] = interpreter::WindowSource(window, sizes[dim], at[dim], op.opcode == kWindows ? at[rank + dim] : 0);
        if (at[dim] < 0) return At(op.operands[1], 0);
      }
      return AtCoordinates(source, at);
    case kDynamicSlice:
    case kDynamicUpdateSlice: {
      const bool updates = op.opcode == kDynamicUpdateSlice;
      const Dims& window = updates ? computation_.shape(op.operands[1]).dims : op.shape.dims;
      Dims moved = at;
      for (size_t dim = 0; dim < rank; ++dim) {
        const std::optional<int64_t> start = IndexAt(op.operands[op.operands.size() - rank + dim], 0);
        if (!start) return ValueWithError::Unknown();
        moved[dim] += (updates ? -1 : 1) * std::clamp<int64_t>(*start, 0, sizes[dim] - window[dim]);
        if (updates && (moved[dim] < 0 || moved[dim] >= window[dim])) return AtCoordinates(source, at);
      }
      return AtCoordinates(op.operands[updates ? 1 : 0], moved);
    }
    default: break;
  }
  HF_FATAL("a computation holds a ", Name(op.opcode));
}

// Returns where a gather's or a scatter's window starts, before any clamping.
std::optional<Dims> Reference::WindowStart(const compiler::Instruction& op, const Dims& batch,
                                           const Dims& batch_sizes) {
  const auto& attr = op.attr<compiler::IndexingAttr>();
  Dims start(computation_.shape(op.operands[0]).rank(), 0);
  int64_t next = Flatten(batch, batch_sizes) * std::ssize(attr.index_map);
  for (const int64_t dim : attr.index_map) {
    const std::optional<int64_t> index = IndexAt(op.operands[op.shapes().size()], next++);
    if (!index) return std::nullopt;
    start[dim] = *index;
  }
  for (size_t i = 0; i < attr.operand_batching_dims.size(); ++i)
    start[attr.operand_batching_dims[i]] = batch[attr.indices_batching_dims[i]];
  return start;
}

ValueWithError Reference::Gather(const compiler::Instruction& op, const Dims& at) {
  const auto& attr = op.attr<compiler::IndexingAttr>();
  const Shape& operand = computation_.shape(op.operands[0]);
  const Dims batch_dims = OtherDims(op.shape.rank(), attr.window_dims);
  std::optional<Dims> place = WindowStart(op, Pick(at, batch_dims), Pick(op.shape.dims, batch_dims));
  if (!place || operand.Count() == 0) return ValueWithError::Unknown();
  const auto [window, spanned] = WindowOf(attr, operand.rank(), op.shape.dims);
  for (int dim = 0; dim < operand.rank(); ++dim)
    (*place)[dim] = std::clamp<int64_t>((*place)[dim], 0, operand.dims[dim] - window[dim]);
  for (size_t i = 0; i < spanned.size(); ++i) (*place)[spanned[i]] += at[attr.window_dims[i]];
  return AtCoordinates(op.operands[0], *place);
}

ValueWithError Reference::Scatter(const compiler::Instruction& op, int64_t position, int part) {
  const auto& attr = op.attr<compiler::IndexingAttr>();
  const size_t targets = op.shapes().size();
  const Shape& operand = op.shapes()[0];
  const Dims at = Unflatten(position, operand.dims);
  const Dims& slices = computation_.shape(op.operands.back()).dims;
  const Dims batch_dims = OtherDims(std::ssize(slices), attr.window_dims);
  const Dims batch_sizes = Pick(slices, batch_dims);
  const auto [window, spanned] = WindowOf(attr, operand.rank(), slices);
  std::vector<Tuple> updates;
  for (int64_t number = 0; number < Product(batch_sizes) && ++work_ <= work_limit_; ++number) {
    const Dims batch = Unflatten(number, batch_sizes);
    const std::optional<Dims> start = WindowStart(op, batch, batch_sizes);
    if (!start) return ValueWithError::Unknown();
    const auto covers = [&](int64_t dim) {
      const int64_t first = (*start)[dim];
      return first >= 0 && first <= operand.dims[dim] - window[dim] && at[dim] >= first &&
             at[dim] < first + window[dim];
    };
    if (!std::ranges::all_of(Sequence(operand.rank()), covers)) continue;
    Dims source(slices.size());
    for (size_t i = 0; i < batch.size(); ++i) source[batch_dims[i]] = batch[i];
    for (size_t i = 0; i < spanned.size(); ++i) source[attr.window_dims[i]] = at[spanned[i]] - (*start)[spanned[i]];
    Tuple& update = updates.emplace_back();
    for (size_t target = 0; target < targets; ++target)
      update.push_back(AtCoordinates(op.operands[targets + 1 + target], source));
  }
  // The op promises unique indices, but seeded ones may repeat.
  if (attr.unique_indices && updates.size() > 1) return ValueWithError::Unknown();
  Tuple old;
  for (size_t target = 0; target < targets; ++target) old.push_back(At(op.operands[target], position));
  if (updates.empty()) return old[part];
  // A scatter rounds to its own type after each update.
  return Fold(op, old, updates, IsFloat(operand.type) ? 2 * UnitRoundoff(operand.type) : 0, part);
}

ValueWithError Reference::Reduce(const compiler::Instruction& op, const Dims& at, int part) {
  const size_t inputs = op.shapes().size();
  const Dims& sizes = computation_.shape(op.operands[0]).dims;
  const Dims strides = Strides(sizes);
  const Dims reduced_sizes = Pick(sizes, op.dims());
  const Dims reduced_strides = Pick(strides, op.dims());
  if (Product(reduced_sizes) > work_limit_ - work_) {
    work_ = work_limit_ + 1;
    return ValueWithError::Unknown();
  }
  const int64_t first = interpreter::Offset(at, Pick(strides, OtherDims(std::ssize(sizes), op.dims())));
  std::vector<Tuple> terms;
  interpreter::ForEachIndex(reduced_sizes, [&](const Dims& index) {
    Tuple& term = terms.emplace_back();
    for (size_t input = 0; input < inputs; ++input)
      term.push_back(At(op.operands[input], first + interpreter::Offset(index, reduced_strides)));
  });
  Tuple initial;
  for (size_t input = 0; input < inputs; ++input) initial.push_back(At(op.operands[inputs + input], 0));
  return Fold(op, initial, terms, AdditionUnit(op.shapes()[0].type), part);
}

ValueWithError Reference::Fold(const compiler::Instruction& op, const Tuple& total, const std::vector<Tuple>& terms,
                               double unit, int part) {
  const compiler::Computation& body = *op.bodies[0];
  const Type type = op.shapes()[part].type;
  const std::optional<compiler::Opcode> combiner = compiler::CombinerOf(body);
  if (combiner == kAdd && IsFloat(type)) {
    SumWithError sum;
    sum.Add(total[0]);
    for (const Tuple& term : terms) sum.Add(term[0]);
    return sum.Total(type, unit, op.opcode == kScatter ? Summation::kRunning : Summation::kBlocked);
  }
  const auto merge = [&](Tuple earlier, const Tuple& later) {
    earlier.insert(earlier.end(), later.begin(), later.end());
    return Call(body, earlier);
  };
  Tuple from_left = total;
  for (auto term = terms.begin(); term != terms.end() && !gave_up(); ++term) from_left = merge(from_left, *term);
  ValueWithError result = from_left[part];
  const bool scatters = op.opcode == kScatter;
  const bool is_atomic =
      scatters && terms.size() > 1 && sm_ > 0 &&
      FindCollisions(op, computation_.shape(op.operands.back()).dims).in_sequence > compiler::kMaxOrderedUpdates;
  if (combiner || (scatters && !is_atomic) || terms.empty()) return result;
  // Code may regroup any other body of a reduction, and reorder atomic updates. So the result is known only if a fold
  // from the other end agrees.
  Tuple from_right = scatters ? merge(total, terms.back()) : terms.back();
  for (auto term = terms.rbegin() + 1; term != terms.rend() && !gave_up(); ++term)
    from_right = scatters ? merge(from_right, *term) : merge(*term, from_right);
  const ValueWithError regrouped = (scatters ? from_right : merge(total, from_right))[part];
  result.error = 2 * (result.error + regrouped.error);
  const bool agree = result.value == regrouped.value || (std::isnan(result.value) && std::isnan(regrouped.value)) ||
                     std::abs(result.value - regrouped.value) <= result.error;
  return agree && result.bits == regrouped.bits ? result : ValueWithError::Unknown();
}

Reference::Tuple Reference::Call(const compiler::Computation& body, const Tuple& arguments) {
  work_ += body.size();
  return CallWithError(body, arguments);
}

ValueWithError Reference::Contract(const compiler::Instruction& op, const Dims& at) {
  const compiler::Value lhs = op.operands[0];
  const Type type = op.type();
  const bool is_dot = op.opcode == kDot;
  const compiler::Precision precision =
      is_dot ? op.attr<compiler::DotAttr>().precision : op.attr<compiler::ConvolutionAttr>().precision;
  const bool may_use_tf32 = compiler::UsesTf32(compiler::ImpliedAlgorithm(computation_[lhs].type(), precision, sm_));
  SumWithError sum;
  ValueWithError whole;
  ForEachTermRange(computation_, op, at, [&](const StridedRange& left, const StridedRange& right, int64_t count) {
    work_ += kOpsToFindRange + count / kTermsPerOp;
    if (gave_up()) return;
    const std::vector<ValueWithError> scattered =
        left.first >= 0 && left.stride != 1 ? Line(lhs, left.first, left.stride, count) : std::vector<ValueWithError>();
    const std::vector<ValueWithError>& a = scattered.empty() ? CachedLine(lhs, left.first, count) : scattered;
    const std::vector<ValueWithError> b = Line(op.operands[1], right.first, right.stride, count);
    if (!IsFloat(type)) {
      const auto extended = [&](const ValueWithError& term) -> uint64_t {
        return interpreter::IntegerValue(computation_[lhs].type(), {term.bits});
      };
      for (int64_t k = 0; k < count; ++k)
        whole = {.error = whole.error + a[k].error + b[k].error, .bits = whole.bits + extended(a[k]) * extended(b[k])};
    } else if (may_use_tf32) {
      for (int64_t k = 0; k < count; ++k) sum.AddProduct(AsTf32(a[k]), AsTf32(b[k]));
    } else {
      sum.AddProducts(a, b);
    }
  });
  if (IsFloat(type)) {
    if (is_dot && compiler::TakesF8(op.attr<compiler::DotAttr>().algorithm))
      return sum.Total(type, kF8AdditionUnit, Summation::kRunning);
    const bool has_full_precision = !may_use_tf32 && !IsNarrowFloat(computation_[lhs].type());
    return sum.Total(type, AdditionUnit(type), has_full_precision ? Summation::kBlocked : Summation::kTensorCores);
  }
  return whole.is_unknown() ? whole
                            : ValueWithError::Exactly(type, {type == Type::kPred ? whole.bits != 0 : whole.bits});
}

}  // namespace hlofarm::autotune
