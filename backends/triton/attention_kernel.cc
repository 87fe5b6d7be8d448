// Each program takes some queries through all the keys, a tile at a time, and never stores a score. It keeps each row's
// largest score so far, and rescales its sums whenever that grows.
//
// With a causal mask it stops at the diagonal, but only where that changes nothing: a NaN or an infinity in a later
// key or value, or a score that outweighs a finite mask, does reach the result. So a prepass records the largest
// element of each tile of keys, or infinity, and a program that cannot rule those cases out goes through all the keys.
#include <bit>
#include <cmath>
#include <numbers>

#include "backends/triton/elementwise.h"
#include "backends/triton/kernels.h"
#include "backends/triton/tile_emitter.h"

namespace hlofarm::backends::triton {
namespace {

constexpr int64_t kMaxHeadFeatures = 256;
constexpr int64_t kMinSideOfMatrix = 16;
constexpr int64_t kKeysInPrepassTile = 64;

std::string Real(double value) { return Literal(Tensor::Scalar(Type::kF32, value)); }

// Computes exp(x) with the instruction that flushes denormals. Such a weight is lost beside the row's largest, 1.
std::string Exp(const std::string& x) {
  return Cat("tl.inline_asm_elementwise('ex2.approx.ftz.f32 $0, $1;', '=f,f', [(", x, ") * ", Real(std::numbers::log2e),
             "], tl.float32, True, 1)");
}

int64_t Padded(int64_t size) { return std::max<int64_t>(std::bit_ceil<uint64_t>(size), kMinSideOfMatrix); }

// Returns a position in a batch of matrices or, with `swapped`, in the batch of their transposes.
Index MatrixPosition(const Shape& shape, const Index& batch, const Index& row, const Index& column, bool swapped) {
  const int64_t columns = shape.dims.back();
  return (batch * shape.dims[shape.rank() - 2] + (swapped ? column : row)) * columns + (swapped ? row : column);
}

class AttentionEmitter {
 public:
  // `keys_side` says which operand of the first dot the keys are.
  AttentionEmitter(const Computation& body, const Attention& attention, int keys_side, int sm)
      : body_(body),
        attention_(attention),
        sm_(sm),
        first_(body[attention.first_dot]),
        second_(body[attention.second_dot]),
        swaps_first_(keys_side == 0),
        swaps_second_(attention.weights_side == 1),
        queries_(first_.operands[1 - keys_side]),
        keys_(first_.operands[keys_side]),
        values_(second_.operands[1 - attention.weights_side]),
        query_count_(first_.shape.dims[first_.shape.rank() - 1 - keys_side]),
        key_count_(first_.shape.dims[first_.shape.rank() - 2 + keys_side]),
        batches_(first_.shape.Count() / (query_count_ * key_count_)),
        depth_(body.shape(first_.operands[0]).dims.back()),
        width_(second_.shape.dims[second_.shape.rank() - 1 - attention.weights_side]),
        prepass_tiles_(CeilDiv(key_count_, kKeysInPrepassTile)) {}

  absl::StatusOr<Kernels> Emit(const TritonTiling& tiling) const {
    if (std::max(depth_, width_) > kMaxHeadFeatures)
      return Unsupported("a head has over ", kMaxHeadFeatures, " features");
    TileEmitter probe(body_);
    const Index query = probe.Scalar("query", query_count_);
    const Index key = probe.Scalar("key", key_count_);
    HF_ASSIGN_OR_RETURN(const Indices indices, Locate(probe, probe.Scalar("batch", batches_), query, key));
    // A tile of queries must share its values.
    if (key_count_ != attention_.keys || body_.shape(second_.operands[0]).dims.back() != key_count_ ||
        !probe.BoundsOn(indices.second_batch, {{query}}).empty() ||
        !probe.BoundsOn(indices.second_batch + indices.second_query, {{key}}).empty()) {
      return Unsupported("the dots of its attention do not line up with the softmax");
    }
    std::optional<double> hidden;
    if (key_count_ > tiling.m)
      hidden = LargestDotHiddenByCausalMask(probe.algebra(), body_, attention_, indices.scores, query, key);
    Kernels kernels;
    if (hidden) {
      HF_ASSIGN_OR_RETURN(kernels.sources.emplace_back(), EmitPrepass());
      kernels.scratch_bytes = batches_ * prepass_tiles_ * ByteWidth(Type::kF32);
    }
    HF_ASSIGN_OR_RETURN(kernels.sources.emplace_back(), EmitMain(tiling, hidden));
    return kernels;
  }

 private:
  // The positions that correspond to one element of the first dot.
  struct Indices {
    Index logit;
    Index scores;
    Index weights;
    Index operand;  // The position in the second dot's operand.
    Index second_batch;
    Index second_query;
  };

  absl::StatusOr<Indices> Locate(TileEmitter& emitter, const Index& batch, const Index& query, const Index& key) const {
    IndexAlgebra& algebra = emitter.algebra();
    const Index logit = MatrixPosition(first_.shape, batch, query, key, swaps_first_);
    const TileIndices positions = FollowTile(algebra, body_, {attention_.first_dot}, logit);
    const Value operand = second_.operands[attention_.weights_side];
    const auto& [scores, weights, in_operand] =
        std::tie(positions[attention_.scores], positions[attention_.weights], positions[operand]);
    if (!scores || !weights || !in_operand)
      return Unsupported("its scores do not follow from a dot element by element");
    const Dims& sizes = body_.shape(operand).dims;
    Coordinates at = algebra.Unflatten(*in_operand, sizes);
    const size_t rank = at.size();
    if (swaps_second_) std::swap(at[rank - 2], at[rank - 1]);
    if (!AreEqual(algebra, at[rank - 1], key) || !AreEqual(algebra, algebra.Divide(*scores, key_count_).remainder, key))
      return Unsupported("its softmax is not along the keys");
    const Index second_batch = IndexAlgebra::Flatten(at, Dims(sizes.begin(), sizes.end() - 2));
    return Indices{logit, *scores, *weights, *in_operand, second_batch, at[rank - 2]};
  }

  // Loads a tile of the shape [features, keys].
  std::string LoadKeys(TileEmitter& emitter, const Index& batch, const Index& features, const Index& key, Bounds bounds,
                       int64_t count) const {
    const Index feature = emitter.Within(features, depth_, bounds);
    return emitter.Matrix(keys_, MatrixPosition(body_.shape(keys_), batch, feature, key, swaps_first_), bounds,
                          Padded(depth_), count);
  }

  // Loads a tile of the shape [keys, features].
  std::string LoadValues(TileEmitter& emitter, const Index& batch, const Index& keys, const Index& features,
                         int64_t count) const {
    Bounds bounds;
    const Index key = emitter.Within(keys, key_count_, bounds);
    const Index feature = emitter.Within(features, width_, bounds);
    return emitter.Matrix(values_, MatrixPosition(body_.shape(values_), batch, key, feature, swaps_second_), bounds,
                          count, Padded(width_));
  }

  absl::StatusOr<TritonSource> EmitPrepass() const {
    TileEmitter emitter(body_);
    const Index batch = emitter.Scalar(Cat("tl.program_id(0) // ", prepass_tiles_), batches_);
    const Index first = emitter.Scalar(Cat("tl.program_id(0) % ", prepass_tiles_), prepass_tiles_) * kKeysInPrepassTile;
    Bounds bounds;
    const Index key = emitter.Within(first + emitter.Lanes(kKeysInPrepassTile, Axis::kAcross), key_count_, bounds);
    HF_ASSIGN_OR_RETURN(const Indices indices, Locate(emitter, batch, 0, key));
    const Index keys_down = first + emitter.Lanes(kKeysInPrepassTile, Axis::kDown);
    const std::string keys =
        LoadKeys(emitter, batch, emitter.Lanes(Padded(depth_), Axis::kDown), key, bounds, kKeysInPrepassTile);
    const std::string values = LoadValues(emitter, indices.second_batch, keys_down,
                                          emitter.Lanes(Padded(width_), Axis::kAcross), kKeysInPrepassTile);
    const std::string infinity = Real(INFINITY);
    emitter.Line(Cat("sizes = tl.abs(", keys, ".to(tl.float32))"));
    emitter.Line(Cat("of_keys = tl.max(tl.where(sizes == sizes, sizes, ", infinity, "))"));
    emitter.Line(
        Cat("of_values = tl.max(tl.where(tl.abs(", values, ".to(tl.float32)) < ", infinity, ", 0.0, ", infinity, "))"));
    emitter.Line("tl.store(scratch + tl.program_id(0), of_keys + of_values)");
    return emitter.Finish(batches_ * prepass_tiles_, {}, "*fp32");
  }

  // Returns the number of key tiles that a program must visit if its queries end before `end`.
  std::string CausalTrips(TileEmitter& emitter, const Index& batch, const std::string& queries, const Index& end,
                          double largest_dot, int64_t keys_at_once) const {
    const int64_t all = CeilDiv(key_count_, keys_at_once);
    emitter.Line(Cat("prepass_tiles = tl.arange(0, ", std::bit_ceil<uint64_t>(prepass_tiles_), ")"));
    emitter.Line(Cat("largest_key = tl.max(tl.load(scratch + ", emitter.Format(batch * prepass_tiles_),
                     " + prepass_tiles, prepass_tiles < ", prepass_tiles_, ", 0))"));
    emitter.Line(Cat("is_safe = tl.sum(tl.abs(", queries, ".to(tl.float32)), 1) * largest_key <= ", Real(largest_dot)));
    return emitter.Let(Cat("tl.where(tl.min(is_safe.to(tl.int32)) != 0, tl.minimum(",
                           emitter.Format(end + (keys_at_once - 1)), " // ", keys_at_once, ", ", all, "), ", all, ")"));
  }

  absl::StatusOr<TritonSource> EmitMain(const TritonTiling& tiling, std::optional<double> hidden) const {
    TileEmitter emitter(body_, attention_.scores);
    const int64_t blocks = CeilDiv(query_count_, tiling.m);
    // Under a causal mask the last queries take longest, so they start first.
    const Index batch =
        emitter.Scalar(hidden ? Cat("tl.program_id(0) % ", batches_) : Cat("tl.program_id(0) // ", blocks), batches_);
    const std::string block =
        hidden ? Cat(blocks - 1, " - tl.program_id(0) // ", batches_) : Cat("tl.program_id(0) % ", blocks);
    const Index first_query = emitter.Scalar(block, blocks) * tiling.m;
    Bounds query_bounds;
    const Index query = emitter.Within(first_query + emitter.Lanes(tiling.m, Axis::kDown), query_count_, query_bounds);
    const Index keys_across = emitter.Lanes(tiling.n, Axis::kAcross);
    const Index keys_down = emitter.Lanes(tiling.n, Axis::kDown);
    const Index depth_down = emitter.Lanes(Padded(depth_), Axis::kDown);
    const Index features = emitter.Lanes(Padded(width_), Axis::kAcross);
    Bounds bounds = query_bounds;
    const Index depth_across = emitter.Within(emitter.Lanes(Padded(depth_), Axis::kAcross), depth_, bounds);
    const std::string queries =
        emitter.Matrix(queries_, MatrixPosition(body_.shape(queries_), batch, query, depth_across, swaps_first_),
                       bounds, tiling.m, Padded(depth_));
    // The maximum starts at the lowest finite number, so that a row of minus infinities does not give NaN.
    emitter.Line(Cat("largest = tl.full((", tiling.m, ",), ", Real(-LargestFinite(Type::kF32)), ", tl.float32)"));
    emitter.Line(Cat("total = tl.zeros((", tiling.m, ",), tl.float32)"));
    emitter.Line(Cat("sums = tl.zeros((", tiling.m, ", ", Padded(width_), "), tl.float32)"));

    const int64_t max_trips = CeilDiv(key_count_, tiling.n);
    const std::string trips =
        hidden ? CausalTrips(emitter, batch, queries, first_query + tiling.m, *hidden, tiling.n) : Cat(max_trips);
    const Index first_key = emitter.BeginLoop(trips, max_trips) * tiling.n;
    Bounds key_bounds;
    const Index key = emitter.Within(first_key + keys_across, key_count_, key_bounds);
    HF_ASSIGN_OR_RETURN(const Indices indices, Locate(emitter, batch, query, key));
    const std::string keys = LoadKeys(emitter, batch, depth_down, key, key_bounds, tiling.n);
    emitter.Line(Cat("logits = tl.zeros((", tiling.m, ", ", tiling.n, "), tl.float32)"));
    emitter.Line(MultiplyAdd(body_, first_, sm_, queries, keys, "logits"));
    emitter.Bind(attention_.first_dot, indices.logit, "logits");
    bounds = query_bounds;
    bounds.insert(bounds.end(), key_bounds.begin(), key_bounds.end());
    std::string scores = emitter.At(attention_.scores, indices.scores, bounds).held;
    if (!key_bounds.empty())
      scores = emitter.Let(Cat("tl.where(", emitter.Mask(key_bounds), ", ", scores, ", ", Real(-INFINITY), ")"));
    emitter.Line(Cat("grown = tl.maximum(largest, tl.max(", scores, ", 1))"));
    emitter.Line(Cat("powers = ", Exp(Cat(scores, " - grown[:, None]"))));
    emitter.Line(Cat("decay = ", Exp("largest - grown")));
    emitter.Line("largest = grown");
    emitter.Line("total = tl.fma(total, decay, tl.sum(powers, 1))");
    emitter.Line("sums = sums * decay[:, None]");
    emitter.Bind(attention_.weights, indices.weights, "powers");
    const std::string weights =
        emitter.Matrix(second_.operands[attention_.weights_side], indices.operand, bounds, tiling.m, tiling.n);
    const std::string values = LoadValues(emitter, indices.second_batch, first_key + keys_down, features, tiling.n);
    emitter.Line(MultiplyAdd(body_, second_, sm_, weights, values, "sums"));
    emitter.EndLoop();

    bounds = query_bounds;
    const Index feature = emitter.Within(features, width_, bounds);
    const Index position =
        MatrixPosition(second_.shape, indices.second_batch, indices.second_query, feature, swaps_second_);
    emitter.Bind(attention_.second_dot, position, emitter.Let("sums * libdevice.rcp_rn(total)[:, None]"));
    emitter.StoreEpilogue({attention_.second_dot}, position, bounds);
    return emitter.Finish(batches_ * blocks, tiling, hidden ? "*fp32" : "");
  }

  const Computation& body_;
  const Attention& attention_;
  const int sm_;
  const Instruction& first_;
  const Instruction& second_;
  // Whether a dot gives the transpose of [queries, keys] or of [queries, features].
  const bool swaps_first_;
  const bool swaps_second_;
  const Value queries_;
  const Value keys_;
  const Value values_;
  const int64_t query_count_;
  const int64_t key_count_;
  const int64_t batches_;
  const int64_t depth_;          // The features of a query or a key.
  const int64_t width_;          // The features of a value.
  const int64_t prepass_tiles_;  // The prepass's programs for each batch.
};

}  // namespace

absl::StatusOr<Kernels> EmitAttention(const Computation& body, const Attention& attention, const TritonTiling& tiling,
                                      int sm) {
  absl::StatusOr<Kernels> usual = AttentionEmitter(body, attention, /*keys_side=*/1, sm).Emit(tiling);
  if (usual.ok()) return usual;
  absl::StatusOr<Kernels> swapped = AttentionEmitter(body, attention, /*keys_side=*/0, sm).Emit(tiling);
  return swapped.ok() ? swapped : usual;
}

}  // namespace hlofarm::backends::triton
