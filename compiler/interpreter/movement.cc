// The ops that move elements without looking at them.
#include <algorithm>

#include "compiler/interpreter/arrays.h"
#include "compiler/interpreter/ops.h"

namespace hlofarm::compiler::interpreter {
namespace {

View Whole(const Tensor& x) { return {0, Strides(x.shape().dims)}; }

// Returns the box of `sizes` in x, moved from `starts` as far as needed to fit.
View ClampedBox(const Tensor& x, const Dims& sizes, std::span<const Tensor> starts) {
  View box = Whole(x);
  for (size_t dim = 0; dim < sizes.size(); ++dim) {
    box.first += std::clamp<int64_t>(IndexAt(starts[dim], 0), 0, x.shape().dims[dim] - sizes[dim]) * box.strides[dim];
  }
  return box;
}

}  // namespace

Tensor BitcastConvert(const Instruction& op, const Tensor& x) {
  const int from = BitWidth(x.type());
  const int to = BitWidth(op.type());
  if (from >= 8 && to >= 8) return x.Reinterpret(op.shape);
  // Narrower elements take a byte each in memory, but are packed from the low end in the bits of a wider one.
  Tensor result(op.shape);
  const int64_t bits = x.shape().Count() * from;
  for (int64_t bit = 0; bit < bits; ++bit) {
    const int64_t source = bit / from * ByteWidth(x.type()) * 8 + bit % from;
    const int64_t target = bit / to * ByteWidth(op.type()) * 8 + bit % to;
    result.data()[target / 8] |= (x.data()[source / 8] >> (source % 8) & std::byte{1}) << (target % 8);
  }
  return result;
}

Tensor Broadcast(const Instruction& op, const Tensor& x) {
  const Dims own_strides = Strides(x.shape().dims);
  Dims strides(op.shape.rank(), 0);
  for (int dim = 0; dim < x.shape().rank(); ++dim) strides[op.dims()[dim]] = own_strides[dim];
  return ReadBox(op.shape.dims, x, {0, strides});
}

Tensor Concatenate(const Instruction& op, const Tensors& pieces) {
  Tensor result(op.shape);
  View place = Whole(result);
  for (const Tensor& piece : pieces) {
    CopyBox(piece.shape().dims, piece, Whole(piece), result, place);
    place.first += piece.shape().dims[op.index()] * place.strides[op.index()];
  }
  return result;
}

Tensor DynamicSlice(const Instruction& op, const Tensors& operands) {
  return ReadBox(op.shape.dims, operands[0], ClampedBox(operands[0], op.shape.dims, std::span(operands).subspan(1)));
}

Tensor DynamicUpdateSlice(Tensors operands) {
  Tensor result = Writable(std::move(operands[0]));
  const Tensor& update = operands[1];
  const Dims& sizes = update.shape().dims;
  CopyBox(sizes, update, Whole(update), result, ClampedBox(result, sizes, std::span(operands).subspan(2)));
  return result;
}

Tensor Iota(const Instruction& op) {
  if (op.shape.Count() == 0) return Tensor(op.shape);
  const int64_t length = op.shape.dims[op.index()];
  Tensor line(Shape{op.type(), {length}});
  for (int64_t i = 0; i < length; ++i)
    Store(line, i, ConvertElement(Type::kS64, op.type(), {static_cast<uint64_t>(i)}));
  Dims strides(op.shape.rank(), 0);
  strides[op.index()] = 1;
  return ReadBox(op.shape.dims, line, {0, strides});
}

Tensor Pad(const Instruction& op, const Tensor& x, const Tensor& fill) {
  const auto& padding = op.attr<PadAttr>();
  Tensor result = ReadBox(op.shape.dims, fill, {0, Dims(op.shape.rank(), 0)});
  View from = Whole(x);
  View to = Whole(result);
  Dims kept;
  for (int dim = 0; dim < op.shape.rank(); ++dim) {
    const int64_t step = padding.interior[dim] + 1;
    const int64_t cut_low = CeilDiv(std::max<int64_t>(-padding.low[dim], 0), step);
    const int64_t cut_high = CeilDiv(std::max<int64_t>(-padding.high[dim], 0), step);
    kept.push_back(x.shape().dims[dim] - cut_low - cut_high);
    if (kept.back() <= 0) return result;
    from.first += cut_low * from.strides[dim];
    to.first += (padding.low[dim] + cut_low * step) * to.strides[dim];
    if (kept.back() > 1) to.strides[dim] *= step;
  }
  CopyBox(kept, x, from, result, to);
  return result;
}

Tensor Reverse(const Instruction& op, const Tensor& x) {
  View from = Whole(x);
  for (const int64_t dim : op.dims()) {
    from.first += (op.shape.dims[dim] - 1) * from.strides[dim];
    from.strides[dim] *= -1;
  }
  return ReadBox(op.shape.dims, x, from);
}

Tensor Slice(const Instruction& op, const Tensor& x) {
  const auto& slice = op.attr<SliceAttr>();
  View from = Whole(x);
  from.first = Offset(slice.starts, from.strides);
  for (int dim = 0; dim < op.shape.rank(); ++dim) {
    if (op.shape.dims[dim] > 1) from.strides[dim] *= slice.strides[dim];
  }
  return ReadBox(op.shape.dims, x, from);
}

Tensor Windows(const Instruction& op, const Tensor& x, const Tensor& fill) {
  const std::vector<WindowDim>& window = op.attr<WindowAttr>().window;
  Tensor result(op.shape);
  if (op.shape.Count() == 0) return result;
  int64_t next = 0;
  ForEachIndex(Pick(op.shape.dims, Sequence(x.shape().rank())), [&](const Dims& position) {
    ForEachInWindow(window, x.shape().dims, position,
                    [&](int64_t place) { Store(result, next++, place < 0 ? Load(fill, 0) : Load(x, place)); });
  });
  return result;
}

}  // namespace hlofarm::compiler::interpreter
