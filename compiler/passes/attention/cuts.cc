#include "compiler/passes/attention/cuts.h"

#include <algorithm>

namespace hlofarm::compiler::attention {
namespace {

using enum Opcode;

int64_t EndOf(const Coordinate& at) { return at.start + SizeOf(at.digits); }

std::optional<View> BehindPad(const Graph& graph, const View& view) {
  const Instruction& pad = graph[view.value];
  const auto& [low, high, interior] = pad.attr<PadAttr>();
  if (std::ranges::any_of(interior, [](int64_t gap) { return gap != 0; })) return std::nullopt;
  View inner{pad.operands[0], view.layout};
  bool is_inside = true;
  for (size_t dim = 0; dim < low.size(); ++dim) {
    Coordinate& at = inner.layout[dim];
    at.start -= low[dim];
    if (EndOf(at) <= 0 || at.start >= graph.dims(inner.value)[dim]) return View{pad.operands[1], {}};
    is_inside &= at.start >= 0 && EndOf(at) <= graph.dims(inner.value)[dim];
  }
  return is_inside ? std::optional(inner) : std::nullopt;
}

}  // namespace

std::optional<View> BehindCut(const Graph& graph, const View& view) {
  const Instruction& op = graph[view.value];
  if (op.opcode == kPad) return BehindPad(graph, view);
  Layout layout = view.layout;
  if (op.opcode == kConcatenate) {
    Coordinate& at = layout[op.index()];
    for (const Value piece : op.operands) {
      if (at.start >= 0 && EndOf(at) <= graph.dims(piece)[op.index()]) return View{piece, layout};
      at.start -= graph.dims(piece)[op.index()];
    }
  }
  // One element is best read as it is, since it is often a key or a position with a long history.
  if (op.opcode != kSlice || Product(op.attr<SliceAttr>().strides) != 1 || op.shape.Count() == 1) return std::nullopt;
  for (size_t dim = 0; dim < layout.size(); ++dim) layout[dim].start += op.attr<SliceAttr>().starts[dim];
  return View{op.operands[0], layout};
}

std::optional<Layout> LayoutAfterCut(const Graph& graph, const View& view, Value reader) {
  const Instruction& op = graph[reader];
  Layout layout = view.layout;
  if (op.opcode == kConcatenate) {
    for (auto piece = op.operands.begin(); *piece != view.value; ++piece) {
      layout[op.index()].start += graph.dims(*piece)[op.index()];
    }
    return layout;
  }
  if (op.opcode != kSlice || Product(op.attr<SliceAttr>().strides) != 1) return std::nullopt;
  for (size_t dim = 0; dim < layout.size(); ++dim) {
    Coordinate& at = layout[dim];
    at.start -= op.attr<SliceAttr>().starts[dim];
    if (op.shape.dims[dim] == 1 && (at.start > 0 || EndOf(at) <= 0)) at = {};
    if (at.start < 0 || EndOf(at) > op.shape.dims[dim]) return std::nullopt;
  }
  return layout;
}

}  // namespace hlofarm::compiler::attention
