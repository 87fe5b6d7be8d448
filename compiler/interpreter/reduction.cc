// Ops that fold many elements into one with a body, in row-major order.
#include <algorithm>

#include "compiler/interpreter/arrays.h"
#include "compiler/interpreter/ops.h"
#include "compiler/ir/builder.h"

namespace hlofarm::compiler::interpreter {
namespace {

// One running reduction over a set of inputs. A plain sum or product of floats is carried in double precision and
// rounded once; any other body rounds as it says.
class Fold {
 public:
  Fold(const Computation& body, std::span<const Tensor> inputs, std::span<const Tensor> initial)
      : function_(body), inputs_(inputs), initial_(initial), type_(inputs[0].type()), combiner_(CombinerOf(body)) {
    is_wide_ = (IsFloat(type_) || IsComplex(type_)) && (combiner_ == Opcode::kAdd || combiner_ == Opcode::kMultiply);
  }

  void Start() { StartFrom(initial_, 0); }
  void StartFrom(std::span<const Tensor> tensors, int64_t index) {
    if (is_wide_) wide_ = ComplexValue(type_, Load(tensors[0], index));
    for (size_t k = 0; k < tensors.size(); ++k) function_.argument(k) = Load(tensors[k], index);
  }
  // Takes in one element. A negative index stands for padding, which holds the initial value.
  void Take(int64_t index) {
    const std::span<const Tensor> tensors = index < 0 ? initial_ : inputs_;
    index = std::max<int64_t>(index, 0);
    if (is_wide_) {
      const Complex value = ComplexValue(type_, Load(tensors[0], index));
      if (combiner_ == Opcode::kAdd) {
        wide_ += value;
      } else {
        wide_ = IsComplex(type_) ? wide_ * value : wide_.real() * value.real();
      }
      return;
    }
    for (size_t k = 0; k < tensors.size(); ++k) function_.argument(tensors.size() + k) = Load(tensors[k], index);
    const std::span<const Element> folded = function_.Call();
    for (size_t k = 0; k < tensors.size(); ++k) function_.argument(k) = folded[k];
  }
  void StoreTo(Tensors& results, int64_t index) {
    if (is_wide_) function_.argument(0) = ComplexElement(type_, wide_);
    for (size_t k = 0; k < results.size(); ++k) Store(results[k], index, function_.argument(k));
  }

 private:
  ScalarFunction function_;
  std::span<const Tensor> inputs_;
  std::span<const Tensor> initial_;
  Type type_;
  std::optional<Opcode> combiner_;
  bool is_wide_ = false;
  Complex wide_;
};

// Returns the body with its two sides swapped.
Computation Swapped(const Computation& body) {
  Builder builder;
  auto arguments = ListOf<Values>(body.parameters, [&](Value x) { return builder.Parameter(body.shape(x)); });
  std::ranges::rotate(arguments, arguments.begin() + std::ssize(body.results));
  return builder.Finish(builder.Inline(body, arguments));
}

// Calls `visit` with the number of each element within its line along `dim`, and with its place, line by line.
template <typename Visit>
void ForEachAlong(Dims dims, int64_t dim, bool backward, const Visit& visit) {
  const Dims strides = Strides(dims);
  const int64_t length = std::exchange(dims[dim], 1);
  ForEachIndex(dims, [&](const Dims& line) {
    for (int64_t i = 0; i < length; ++i)
      visit(i, Offset(line, strides) + (backward ? length - 1 - i : i) * strides[dim]);
  });
}

// Computes backward running totals for a body that need not commute. The window of an element holds the initial value,
// the elements from that one on and, for all but the first of a line, padding.
void FoldFromTheEnd(const Computation& body, const Tensors& operands, int64_t dim, Tensors& results) {
  using Elements = std::vector<Element>;
  const size_t count = results.size();
  ScalarFunction function(body);
  const auto combine = [&](const Elements& left, const Elements& right) {
    for (size_t k = 0; k < 2 * count; ++k) function.argument(k) = k < count ? left[k] : right[k - count];
    const std::span<const Element> folded = function.Call();
    return Elements(folded.begin(), folded.end());
  };
  const auto load = [&](size_t first, int64_t place) {
    Elements elements;
    for (size_t k = 0; k < count; ++k) elements.push_back(Load(operands[first + k], place));
    return elements;
  };
  const Elements initial = load(count, 0);
  const Dims& dims = operands[0].shape().dims;
  Elements rest;
  ForEachAlong(dims, dim, /*backward=*/true, [&](int64_t number, int64_t place) {
    rest = number == 0 ? load(0, place) : combine(load(0, place), rest);
    const Elements total = combine(initial, number == dims[dim] - 1 ? rest : combine(rest, initial));
    for (size_t k = 0; k < count; ++k) Store(results[k], place, total[k]);
  });
}

// Each window of a running total is its neighbour plus one element, so one fold serves a whole line. That leaves out
// the padding, so the initial value must absorb copies of itself. Returns whether this shortcut applied.
bool FoldRunningTotals(const Instruction& op, const Tensors& operands, Fold& fold, Tensors& results) {
  const Dims& dims = operands[0].shape().dims;
  std::vector<WindowDim> window = op.attr<WindowAttr>().window;
  const auto along = std::ranges::find_if(window, [](const WindowDim& dim) { return dim != WindowDim{}; });
  if (along == window.end() || operands[0].shape().Count() == 0) return false;
  const int64_t dim = along - window.begin();
  const int64_t length = dims[dim];
  const WindowDim own = std::exchange(*along, {});
  // A backward total regroups the fold, so it is used only where folding each window afresh would take too long.
  constexpr int64_t kMaxRefoldedLength = 1024;
  const bool commutes = CombinerOf(*op.bodies[0]).has_value();
  const bool may_regroup = commutes || length > kMaxRefoldedLength;
  const bool backward = may_regroup && own == WindowDim{.size = length, .pad_high = length - 1};
  const bool forward = own == WindowDim{.size = length, .pad_low = length - 1};
  if (!(forward || backward) || window != std::vector<WindowDim>(dims.size())) return false;

  const std::span<const Tensor> initial = std::span(operands).subspan(results.size());
  Tensors twice(initial.begin(), initial.end());
  twice.insert(twice.end(), initial.begin(), initial.end());
  if (!std::ranges::equal(Run(*op.bodies[0], twice), initial)) return false;

  if (backward && !commutes) {
    FoldFromTheEnd(*op.bodies[0], operands, dim, results);
    return true;
  }
  ForEachAlong(dims, dim, !forward, [&](int64_t number, int64_t place) {
    if (number == 0) fold.Start();
    fold.Take(place);
    fold.StoreTo(results, place);
  });
  return true;
}

}  // namespace

Tensors Reduce(const Instruction& op, const Tensors& operands) {
  Tensors results(op.shapes().begin(), op.shapes().end());
  const Shape& input = operands[0].shape();
  const Dims order = Join(OtherDims(input.rank(), op.dims()), op.dims());
  Tensors rows;
  for (size_t k = 0; k < results.size(); ++k) rows.push_back(Transposed(operands[k], order));
  Fold fold(*op.bodies[0], rows, std::span(operands).subspan(results.size()));
  const int64_t length = Product(Pick(input.dims, op.dims()));
  const int64_t count = results[0].shape().Count();
  for (int64_t row = 0; row < count; ++row) {
    fold.Start();
    for (int64_t i = 0; i < length; ++i) fold.Take(row * length + i);
    fold.StoreTo(results, row);
  }
  return results;
}

Tensors ReduceWindow(const Instruction& op, const Tensors& operands) {
  Tensors results(op.shapes().begin(), op.shapes().end());
  Fold fold(*op.bodies[0], std::span(operands).first(results.size()), std::span(operands).subspan(results.size()));
  if (FoldRunningTotals(op, operands, fold, results)) return results;
  int64_t next = 0;
  ForEachIndex(results[0].shape().dims, [&](const Dims& position) {
    fold.Start();
    ForEachInWindow(op.attr<WindowAttr>().window, operands[0].shape().dims, position,
                    [&](int64_t place) { fold.Take(place); });
    fold.StoreTo(results, next++);
  });
  return results;
}

Tensors RunningTotal(const Instruction& op, const Tensors& operands) {
  const auto& attr = op.attr<RunningTotalAttr>();
  Tensors results(op.shapes().begin(), op.shapes().end());
  const Computation body = attr.backward ? Swapped(*op.bodies[0]) : *op.bodies[0];
  const Tensor zero(Shape{operands[0].type(), {}});
  const bool counts_from_zero = CombinerOf(body) == Opcode::kAdd;
  Fold fold(body, operands, std::span(&zero, 1));
  ForEachAlong(operands[0].shape().dims, attr.dim, attr.backward, [&](int64_t number, int64_t place) {
    if (number == 0 && !counts_from_zero) {
      fold.StartFrom(operands, place);
    } else {
      if (number == 0) fold.Start();
      fold.Take(place);
    }
    fold.StoreTo(results, place);
  });
  return results;
}

Tensor SelectAndScatter(const Instruction& op, const Tensor& x, const Tensor& source, const Tensor& initial) {
  ScalarFunction keeps_first(*op.bodies[0]);
  std::vector<std::pair<int64_t, int64_t>> deliveries;  // Each pairs a chosen element of x with its element of source.
  ForEachIndex(source.shape().dims, [&](const Dims& position) {
    int64_t chosen = -1;
    ForEachInWindow(op.attr<WindowAttr>().window, x.shape().dims, position, [&](int64_t place) {
      if (place < 0) return;
      if (chosen >= 0) {
        keeps_first.argument(0) = Load(x, chosen);
        keeps_first.argument(1) = Load(x, place);
        if (keeps_first.Call()[0].low != 0) return;
      }
      chosen = place;
    });
    deliveries.emplace_back(chosen, std::ssize(deliveries));
  });
  std::erase_if(deliveries, [](const auto& delivery) { return delivery.first < 0; });
  std::ranges::sort(deliveries);

  Tensors results(op.shapes().begin(), op.shapes().end());
  Fold fold(*op.bodies[1], std::span(&source, 1), std::span(&initial, 1));
  auto next = deliveries.begin();
  const int64_t count = op.shape.Count();
  for (int64_t place = 0; place < count; ++place) {
    fold.Start();
    for (; next != deliveries.end() && next->first == place; ++next) fold.Take(next->second);
    fold.StoreTo(results, place);
  }
  return results[0];
}

}  // namespace hlofarm::compiler::interpreter
