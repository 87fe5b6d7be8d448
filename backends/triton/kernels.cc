#include "backends/triton/kernels.h"

#include <algorithm>
#include <map>

#include "backends/triton/elementwise.h"
#include "backends/triton/support.h"
#include "backends/triton/tile_emitter.h"
#include "compiler/ir/reductions.h"

namespace hlofarm::backends::triton {
namespace {

// Concurrent programs cover this many rows of tiles, so that they share their operands in the cache.
constexpr int64_t kTilesInBand = 8;

// Emits dots of one shape, together with their producers and their element-wise epilogue.
// Each program sums one tile of each dot, and computes the results from those while they are in registers.
absl::StatusOr<TritonSource> EmitDots(const Computation& body, const TritonTiling& tiling, int sm) {
  const Values dots = DotsOf(body);
  const Shape& shape = body.shape(dots[0]);
  const int64_t rows = shape.dims[shape.rank() - 2];
  const int64_t columns = shape.dims.back();
  const int64_t batches = shape.Count() / (rows * columns);
  const int64_t down = CeilDiv(rows, tiling.m);
  const int64_t across = CeilDiv(columns, tiling.n);

  TileEmitter emitter(body);
  const Index batch = emitter.Scalar(Cat("tl.program_id(0) // ", down * across), batches);
  const std::string tile = emitter.Let(Cat("tl.program_id(0) % ", down * across));
  const std::string top = emitter.Let(Cat(tile, " // ", kTilesInBand * across, " * ", kTilesInBand));
  const std::string height = emitter.Let(Cat("tl.minimum(", down, " - ", top, ", ", kTilesInBand, ")"));
  const std::string in_band = emitter.Let(Cat(tile, " % ", kTilesInBand * across));
  const Index first_row = emitter.Scalar(Cat(top, " + ", in_band, " % ", height), down) * tiling.m;
  const Index first_column = emitter.Scalar(Cat(in_band, " // ", height), across) * tiling.n;
  Bounds row_bounds;
  Bounds column_bounds;
  const Index row = batch * rows + emitter.Within(first_row + emitter.Lanes(tiling.m, Axis::kDown), rows, row_bounds);
  const Index column = emitter.Within(first_column + emitter.Lanes(tiling.n, Axis::kAcross), columns, column_bounds);
  const Index terms_across = emitter.Lanes(tiling.k, Axis::kAcross);
  const Index terms_down = emitter.Lanes(tiling.k, Axis::kDown);

  // Dots with the same number of terms share a loop, and so the loads of a common operand.
  std::map<int64_t, Values> by_terms;
  for (const Value dot : dots) {
    if (body.shape(dot).dims != shape.dims) return Unsupported("its dots have different shapes");
    by_terms[body.shape(body[dot].operands[0]).dims.back()].push_back(dot);
    emitter.Line(
        Cat("sums", dot, " = tl.zeros((", tiling.m, ", ", tiling.n, "), ", SpellingOf(body[dot].type())->held, ")"));
  }
  for (const auto& [terms, group] : by_terms) {
    const int64_t trips = CeilDiv(terms, tiling.k);
    const Index first_term = emitter.BeginLoop(trips) * tiling.k;
    Bounds lhs_bounds = row_bounds;
    Bounds rhs_bounds = column_bounds;
    const Index lhs_at = row * terms + emitter.Within(first_term + terms_across, terms, lhs_bounds);
    const Index rhs_at =
        (batch * terms + emitter.Within(first_term + terms_down, terms, rhs_bounds)) * columns + column;
    for (const Value dot : group) {
      const std::string lhs = emitter.Matrix(body[dot].operands[0], lhs_at, lhs_bounds, tiling.m, tiling.k);
      const std::string rhs = emitter.Matrix(body[dot].operands[1], rhs_at, rhs_bounds, tiling.k, tiling.n);
      emitter.Line(MultiplyAdd(body, body[dot], sm, lhs, rhs, Cat("sums", dot)));
    }
    emitter.EndLoop();
  }

  const Index position = row * columns + column;
  for (const Value dot : dots) emitter.Bind(dot, position, Cat("sums", dot));
  row_bounds.insert(row_bounds.end(), column_bounds.begin(), column_bounds.end());
  emitter.StoreEpilogue(dots, position, row_bounds);
  return emitter.Finish(batches * down * across, tiling);
}

}  // namespace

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

// Each program holds whole rows in its registers, as a softmax or a normalisation needs.
absl::StatusOr<TritonSource> EmitRows(const Computation& body, const TritonTiling& tiling) {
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
  return emitter.Finish(programs, tiling);
}

Values DotsOf(const Computation& computation) {
  Values dots;
  for (Value value = 0; value < computation.size(); ++value) {
    if (computation[value].opcode == Opcode::kDot) dots.push_back(value);
  }
  return dots;
}

absl::StatusOr<TritonSource> EmitKernel(const Computation& body, const TritonTiling& tiling, int sm) {
  return DotsOf(body).empty() ? EmitRows(body, tiling) : EmitDots(body, tiling, sm);
}

}  // namespace hlofarm::backends::triton
