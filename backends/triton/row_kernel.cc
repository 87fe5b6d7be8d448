// Each program holds whole rows in its registers, as a softmax or a normalisation needs.
#include <algorithm>

#include "backends/triton/kernels.h"
#include "backends/triton/support.h"
#include "backends/triton/tile_emitter.h"
#include "compiler/ir/reductions.h"

namespace hlofarm::backends::triton {

Rows RowsOf(const Computation& body) {
  const auto count_of = [&](Value value) { return body.shape(value).Count(); };
  const auto [smallest, largest] = std::ranges::minmax(body.results, {}, count_of);
  int64_t rows = count_of(smallest);
  int64_t length = 1;
  for (const Instruction& op : body.instructions) {
    if (op.opcode != Opcode::kReduce) continue;
    rows = std::min(rows, op.shape.Count());
    length = std::max(length, compiler::ReducedLength(op, body.shape(op.operands[0])));
  }
  length = std::max(length, count_of(largest) / rows);
  return length == 1 ? Rows{} : Rows{rows, length};
}

absl::StatusOr<Kernels> EmitRows(const Computation& body, const TritonTiling& tiling) {
  const Rows rows = RowsOf(body);
  if (rows.length > kMaxReductionLength) return Unsupported("a row has over ", kMaxReductionLength, " elements");
  const int64_t count = rows.count > 0 ? rows.count : body.shape(body.results[0]).Count();
  const int64_t at_once = rows.count > 0 ? tiling.m : tiling.n;
  const int64_t programs = CeilDiv(count, at_once);

  TileEmitter emitter(body);
  Bounds row_bounds;
  const Index first = emitter.Scalar("tl.program_id(0)", programs) * at_once;
  const Index row = emitter.Within(first + emitter.Lanes(at_once, Axis::kDown), count, row_bounds);
  std::vector<std::string> stores;
  for (int result = 0; result < std::ssize(body.results); ++result) {
    const int64_t elements = body.shape(body.results[result]).Count();
    if (elements % count != 0) return Unsupported("its results have different rows");
    const int64_t length = elements / count;
    Bounds bounds = row_bounds;
    const Index column = emitter.Within(emitter.LanesAcross(length), length, bounds);
    stores.push_back(emitter.StoreStatement(result, row * length + column, bounds));
  }
  // A result may take an operand's place, and Triton decides which thread reads an element and which writes it.
  emitter.Line("tl.debug_barrier()");
  for (const std::string& store : stores) emitter.Line(store);
  HF_ASSIGN_OR_RETURN(TritonSource source, emitter.Finish(programs, tiling));
  return Kernels{{std::move(source)}};
}

}  // namespace hlofarm::backends::triton
