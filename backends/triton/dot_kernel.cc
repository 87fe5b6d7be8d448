// Each program sums one tile of each dot, and computes the results from those while they are in registers.
#include <map>

#include "backends/triton/elementwise.h"
#include "backends/triton/kernels.h"
#include "backends/triton/tile_emitter.h"

namespace hlofarm::backends::triton {
namespace {

// Concurrent programs cover this many rows of tiles, so that they share their operands in the cache.
constexpr int64_t kTilesInBand = 8;

}  // namespace

absl::StatusOr<Kernels> EmitDots(const Computation& body, const TritonTiling& tiling, int sm) {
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
    const Index first_term = emitter.BeginLoop(Cat(trips), trips) * tiling.k;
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
  HF_ASSIGN_OR_RETURN(TritonSource source, emitter.Finish(batches * down * across, tiling));
  return Kernels{{std::move(source)}};
}

}  // namespace hlofarm::backends::triton
