#include "compiler/fusion/matrix_views.h"

#include <algorithm>
#include <array>
#include <limits>

namespace hlofarm::compiler {
namespace {

// A strided view describes each dimension as a list of factors, outermost first, none of size 1.
struct Factor {
  int64_t size;
  int64_t stride;
};
using Factors = absl::InlinedVector<Factor, 3>;

struct View {
  int64_t offset = 0;
  std::vector<Factors> dims;
  int64_t end = std::numeric_limits<int64_t>::max();  // The positions from here on are padding.
};

View Dense(const Dims& sizes) {
  View view;
  const Dims strides = Strides(sizes);
  for (size_t dim = 0; dim < sizes.size(); ++dim) {
    view.dims.push_back(sizes[dim] == 1 ? Factors{} : Factors{{sizes[dim], strides[dim]}});
  }
  return view;
}

Factors Merged(std::span<const Factors> dims) {
  Factors merged;
  for (const Factors& factors : dims) {
    for (const Factor& factor : factors) {
      if (!merged.empty() && merged.back().stride == factor.size * factor.stride) {
        merged.back() = {merged.back().size * factor.size, factor.stride};
      } else {
        merged.push_back(factor);
      }
    }
  }
  return merged;
}

// Splits the outermost `size` positions off `factor`, whose size must be a multiple of that.
Factor SplitOff(Factor& factor, int64_t size) {
  factor.size /= size;
  return {size, factor.size * factor.stride};
}

bool Reshape(View& view, const Dims& sizes) {
  Factors rest = Merged(view.dims);
  view.dims.assign(sizes.size(), {});
  auto next = rest.begin();
  for (size_t dim = 0; dim < sizes.size(); ++dim) {
    for (int64_t missing = sizes[dim]; missing > 1;) {
      const int64_t taken = std::min(missing, next->size);
      if (std::max(missing, next->size) % taken != 0) return false;
      view.dims[dim].push_back(SplitOff(*next, taken));
      missing /= taken;
      if (next->size == 1) ++next;
    }
  }
  return true;
}

void Permute(View& view, const Dims& permutation) {
  std::vector<Factors> permuted;
  for (const int64_t dim : permutation) permuted.push_back(view.dims[dim]);
  view.dims = std::move(permuted);
}

bool Slice(View& view, const Instruction& slice, const Dims& before) {
  const auto& [starts, strides] = slice.attr<SliceAttr>();
  for (size_t dim = 0; dim < before.size(); ++dim) {
    const int64_t size = slice.shape.dims[dim];
    if (size == before[dim]) continue;
    if (view.dims[dim].size() != 1) return false;
    const int64_t stride = view.dims[dim][0].stride;
    view.offset += starts[dim] * stride;
    view.dims[dim] = size == 1 ? Factors{} : Factors{{size, stride * strides[dim]}};
  }
  return true;
}

void Broadcast(View& view, const Instruction& broadcast) {
  std::vector<Factors> spread;
  for (const int64_t size : broadcast.shape.dims) spread.push_back(size == 1 ? Factors{} : Factors{{size, 0}});
  for (size_t dim = 0; dim < view.dims.size(); ++dim) spread[broadcast.dims()[dim]] = view.dims[dim];
  view.dims = std::move(spread);
}

bool Pad(View& view, const Instruction& pad, int64_t before) {
  const Factors factors = Merged(view.dims);
  if (factors.size() != 1 || factors[0].stride != 1) return false;
  view.end = std::min(view.end, view.offset + before);
  view.dims = Dense(pad.shape.dims).dims;
  return true;
}

bool ReadsPadding(const View& view) {
  int64_t last = view.offset;
  for (const Factor& factor : Merged(view.dims)) last += (factor.size - 1) * factor.stride;
  return last >= view.end;
}

std::optional<View> ViewOfInput(const Computation& computation, Value source, Value value) {
  if (value == source) return Dense(computation.shape(value).dims);
  const Instruction& step = computation[value];
  std::optional<View> view = ViewOfInput(computation, source, step.operands[0]);
  if (!view) return std::nullopt;
  if (step.opcode == Opcode::kReshape && !Reshape(*view, step.shape.dims)) return std::nullopt;
  if (step.opcode == Opcode::kSlice && !Slice(*view, step, computation.shape(step.operands[0]).dims))
    return std::nullopt;
  if (step.opcode == Opcode::kPad && !Pad(*view, step, computation.shape(step.operands[0]).Count()))
    return std::nullopt;
  if (step.opcode == Opcode::kTranspose) Permute(*view, step.dims());
  if (step.opcode == Opcode::kBroadcast) Broadcast(*view, step);
  return view;
}

// Undoes the chain from its dense end, back to the dot.
std::optional<View> ViewOfOutput(const Computation& computation, Value dot, Value end) {
  View view = Dense(computation.shape(end).dims);
  for (Value value = end; value != dot; value = computation[value].operands[0]) {
    const Instruction& step = computation[value];
    if (step.opcode == Opcode::kTranspose) {
      Permute(view, InversePermutation(step.dims()));
    } else if (!Reshape(view, computation.shape(step.operands[0]).dims)) {
      return std::nullopt;
    }
  }
  return view;
}

std::optional<MatrixLayout> AsMatrix(const View& view) {
  const Factors& row_factors = view.dims[view.dims.size() - 2];
  const Factors& column_factors = view.dims.back();
  if (row_factors.size() > 1 || column_factors.size() > 1 || ReadsPadding(view)) return std::nullopt;
  // The stride along a side of length 1 does not matter, so it is chosen to fit.
  Factor columns = column_factors.empty() ? Factor{1, 1} : column_factors[0];
  Factor rows = row_factors.empty() ? Factor{1, columns.stride == 1 ? columns.size : 1} : row_factors[0];
  const bool row_major = columns.stride == 1 && rows.stride >= columns.size;
  const bool column_major = rows.stride == 1 && columns.stride >= rows.size;
  if (!row_major && !column_major) return std::nullopt;
  return MatrixLayout{view.offset, rows.stride, columns.stride, {}};
}

}  // namespace

bool MayBeView(const Instruction& op) {
  if (op.opcode != Opcode::kPad) return IsStridedView(op.opcode);
  const auto& [low, high, interior] = op.attr<PadAttr>();
  return low == Dims{0} && interior == Dims{0} && high[0] >= 0;
}

Value SourceOfViews(const Computation& computation, Value value) {
  while (MayBeView(computation[value])) value = computation[value].operands[0];
  return value;
}

std::optional<StridedLayout> StridesOf(const Computation& computation, Value source, Value value) {
  const std::optional<View> view = ViewOfInput(computation, source, value);
  if (!view || ReadsPadding(*view)) return std::nullopt;
  StridedLayout layout{view->offset, Strides(computation.shape(value).dims)};
  for (size_t dim = 0; dim < view->dims.size(); ++dim) {
    const Factors factors = Merged(std::span(view->dims).subspan(dim, 1));
    if (factors.size() > 1) return std::nullopt;
    if (!factors.empty()) layout.strides[dim] = factors[0].stride;
  }
  return layout;
}

std::optional<DotLayout> LayoutOf(const Computation& computation, const ViewedDot& viewed) {
  const Instruction& dot = computation[viewed.dot];
  const std::array views{ViewOfInput(computation, viewed.lhs, dot.operands[0]),
                         ViewOfInput(computation, viewed.rhs, dot.operands[1]),
                         ViewOfOutput(computation, viewed.dot, viewed.out)};
  DotLayout layout;
  const std::array matrices{&layout.lhs, &layout.rhs, &layout.out};
  std::array<Factors, 3> batches;
  for (size_t side = 0; side < views.size(); ++side) {
    const std::optional<MatrixLayout> matrix = views[side] ? AsMatrix(*views[side]) : std::nullopt;
    if (!matrix) return std::nullopt;
    *matrices[side] = *matrix;
    batches[side] = Merged(std::span(views[side]->dims).first(dot.shape.rank() - 2));
  }
  while (!batches[0].empty()) {
    const int64_t size = std::min({batches[0][0].size, batches[1][0].size, batches[2][0].size});
    layout.batch.push_back(size);
    for (size_t side = 0; side < views.size(); ++side) {
      if (batches[side][0].size % size != 0) return std::nullopt;
      matrices[side]->batch_strides.push_back(SplitOff(batches[side][0], size).stride);
      if (batches[side][0].size == 1) batches[side].erase(batches[side].begin());
    }
  }
  return layout;
}

ViewedDot ViewOperands(const Computation& computation, Value dot, Value out,
                       const std::function<bool(Value)>& is_stored) {
  ViewedDot viewed{dot, computation[dot].operands[0], computation[dot].operands[1], out};
  for (Value ViewedDot::* const side : {&ViewedDot::lhs, &ViewedDot::rhs}) {
    ViewedDot longer = viewed;
    for (int length = 0; length < kMaxViewChain; ++length) {
      const Instruction& view = computation[longer.*side];
      if (!MayBeView(view) || (is_stored && is_stored(longer.*side))) break;
      longer.*side = view.operands[0];
      if (LayoutOf(computation, longer)) viewed = longer;
    }
  }
  return viewed;
}

ViewedDot ViewsInBody(const Computation& body, Value dot) {
  const auto source = [&](Value value) { return SourceOfViews(body, value); };
  return {dot, source(body[dot].operands[0]), source(body[dot].operands[1]),
          source(body.results[0]) == dot ? body.results[0] : dot};
}

BroadcastView ViewAsBroadcast(const Computation& computation, Value value) {
  const Instruction& op = computation[value];
  const BroadcastView itself{value, op.shape.Count(), 1};
  if (op.opcode == Opcode::kReshape) return ViewAsBroadcast(computation, op.operands[0]);
  if (op.opcode != Opcode::kBroadcast) return itself;
  Dims kept;
  std::ranges::copy_if(op.dims(), std::back_inserter(kept), [&](int64_t dim) { return op.shape.dims[dim] > 1; });
  BroadcastView view = ViewAsBroadcast(computation, op.operands[0]);
  if (kept.empty()) return view;
  const Dims strides = Strides(op.shape.dims);
  const int64_t span = strides[kept.front()] * op.shape.dims[kept.front()] / strides[kept.back()];
  view.repeat *= view.count > 1 ? strides[kept.back()] : 1;
  return span == computation.shape(op.operands[0]).Count() ? view : itself;
}

}  // namespace hlofarm::compiler
