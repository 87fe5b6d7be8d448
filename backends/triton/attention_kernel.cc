// Each program takes some queries through all the keys, a tile at a time, and never stores a score. It keeps each row's
// largest score so far, and rescales its sums whenever that grows.
//
// Under a causal mask it stops at the diagonal, but only where that changes nothing: a NaN or an infinity in a later
// key or value, or a score that outweighs a finite mask, does reach the result. So a first kernel notes the largest
// element of each tile of keys, or infinity, and a program that cannot rule those cases out goes through all the keys.
#include <bit>
#include <cmath>
#include <numbers>

#include "backends/triton/causal_mask.h"
#include "backends/triton/kernels.h"
#include "backends/triton/scalars.h"
#include "backends/triton/tiles.h"

namespace hlofarm::triton {
namespace {

constexpr int64_t kWidestHead = 256;
constexpr int64_t kMinSideOfMatrix = 16;
constexpr int64_t kKeysInSurvey = 64;

std::string Real(double value) { return Literal(Tensor::Scalar(Type::kF32, value)); }

// exp(x), by the instruction that flushes denormals: a weight so small is lost beside the row's largest, which is 1.
std::string Exp(const std::string& x) {
  return Cat("tl.inline_asm_elementwise('ex2.approx.ftz.f32 $0, $1;', '=f,f', [(", x, ") * ", Real(std::numbers::log2e),
             "], tl.float32, True, 1)");
}

Bounds Joined(Bounds a, const Bounds& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

int64_t Padded(int64_t size) { return std::max<int64_t>(std::bit_ceil<uint64_t>(size), kMinSideOfMatrix); }

// The position in a batch of matrices, or with `swapped` in the batch of their transposes.
Index Entry(const Shape& shape, const Index& batch, const Index& row, const Index& column, bool swapped) {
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
        surveys_(CeilDiv(key_count_, kKeysInSurvey)) {}

  absl::StatusOr<Kernels> Emit(const TritonTiling& tiling) const {
    if (std::max(depth_, width_) > kWidestHead) return Unsupported("a head has over ", kWidestHead, " features");
    Tiler probe(body_);
    const Index query = probe.Scalar("query", query_count_);
    const Index key = probe.Scalar("key", key_count_);
    HF_ASSIGN_OR_RETURN(const Places places, Locate(probe, probe.Scalar("batch", batches_), query, key));
    // A tile of queries must share its values.
    if (key_count_ != attention_.keys || body_.shape(second_.operands[0]).dims.back() != key_count_ ||
        !probe.BoundsOn(places.second_batch, {{query}}).empty() ||
        !probe.BoundsOn(places.second_batch + places.second_query, {{key}}).empty()) {
      return Unsupported("the dots of its attention do not line up with the softmax");
    }
    const std::optional<double> hidden =
        key_count_ > tiling.m
            ? LargestDotHiddenByCausalMask(probe.algebra(), body_, attention_, places.scores, query, key)
            : std::nullopt;
    Kernels kernels;
    if (hidden) {
      HF_ASSIGN_OR_RETURN(kernels.sources.emplace_back(), EmitSurvey());
      kernels.scratch_bytes = batches_ * surveys_ * ByteWidth(Type::kF32);
    }
    HF_ASSIGN_OR_RETURN(kernels.sources.emplace_back(), EmitMain(tiling, hidden));
    return kernels;
  }

 private:
  // Where one element of the first dot leads.
  struct Places {
    Index product;
    Index scores;
    Index weights;
    Index operand;  // Of the second dot.
    Index second_batch;
    Index second_query;
  };

  absl::StatusOr<Places> Locate(Tiler& tiler, const Index& batch, const Index& query, const Index& key) const {
    IndexAlgebra& algebra = tiler.algebra();
    const Index product = Entry(first_.shape, batch, query, key, swaps_first_);
    const Positions positions = FollowTile(algebra, body_, {attention_.first_dot}, product);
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
    return Places{
        product,     *scores, *weights, *in_operand, IndexAlgebra::Flatten(at, Dims(sizes.begin(), sizes.end() - 2)),
        at[rank - 2]};
  }

  // [features, keys]
  std::string LoadKeys(Tiler& tiler, const Index& batch, const Index& features, const Index& key, Bounds bounds,
                       int64_t count) const {
    const Index feature = tiler.Within(features, depth_, bounds);
    return tiler.Matrix(keys_, Entry(body_.shape(keys_), batch, feature, key, swaps_first_), bounds, Padded(depth_),
                        count);
  }

  // [keys, features]
  std::string LoadValues(Tiler& tiler, const Index& batch, const Index& keys, const Index& features,
                         int64_t count) const {
    Bounds bounds;
    const Index key = tiler.Within(keys, key_count_, bounds);
    const Index feature = tiler.Within(features, width_, bounds);
    return tiler.Matrix(values_, Entry(body_.shape(values_), batch, key, feature, swaps_second_), bounds, count,
                        Padded(width_));
  }

  absl::StatusOr<TritonSource> EmitSurvey() const {
    Tiler tiler(body_);
    const Index batch = tiler.Scalar(Cat("tl.program_id(0) // ", surveys_), batches_);
    const Index first = tiler.Scalar(Cat("tl.program_id(0) % ", surveys_), surveys_) * kKeysInSurvey;
    Bounds bounds;
    const Index key = tiler.Within(first + tiler.Lanes(kKeysInSurvey, Axis::kAcross), key_count_, bounds);
    HF_ASSIGN_OR_RETURN(const Places places, Locate(tiler, batch, 0, key));
    const Index keys_down = first + tiler.Lanes(kKeysInSurvey, Axis::kDown);
    const std::string keys =
        LoadKeys(tiler, batch, tiler.Lanes(Padded(depth_), Axis::kDown), key, bounds, kKeysInSurvey);
    const std::string values =
        LoadValues(tiler, places.second_batch, keys_down, tiler.Lanes(Padded(width_), Axis::kAcross), kKeysInSurvey);
    const std::string infinity = Real(INFINITY);
    tiler.Line(Cat("sizes = tl.abs(", keys, ".to(tl.float32))"));
    tiler.Line(Cat("of_keys = tl.max(tl.where(sizes == sizes, sizes, ", infinity, "))"));
    tiler.Line(
        Cat("of_values = tl.max(tl.where(tl.abs(", values, ".to(tl.float32)) < ", infinity, ", 0.0, ", infinity, "))"));
    tiler.Line("tl.store(scratch + tl.program_id(0), of_keys + of_values)");
    return tiler.Finish(batches_ * surveys_, {}, "*fp32");
  }

  // The trips of a program whose queries end before `end`.
  std::string CausalTrips(Tiler& tiler, const Index& batch, const std::string& queries, const Index& end,
                          double largest_dot, int64_t keys_at_once) const {
    const int64_t all = CeilDiv(key_count_, keys_at_once);
    tiler.Line(Cat("surveys = tl.arange(0, ", std::bit_ceil<uint64_t>(surveys_), ")"));
    tiler.Line(Cat("largest_key = tl.max(tl.load(scratch + ", tiler.Spell(batch * surveys_), " + surveys, surveys < ",
                   surveys_, ", 0))"));
    tiler.Line(Cat("is_safe = tl.sum(tl.abs(", queries, ".to(tl.float32)), 1) * largest_key <= ", Real(largest_dot)));
    return tiler.Let(Cat("tl.where(tl.min(is_safe.to(tl.int32)) != 0, tl.minimum(",
                         tiler.Spell(end + (keys_at_once - 1)), " // ", keys_at_once, ", ", all, "), ", all, ")"));
  }

  absl::StatusOr<TritonSource> EmitMain(const TritonTiling& tiling, std::optional<double> hidden) const {
    Tiler tiler(body_, attention_.scores);
    const int64_t blocks = CeilDiv(query_count_, tiling.m);
    // Under a causal mask the last queries take longest, so they start first.
    const Index batch =
        tiler.Scalar(hidden ? Cat("tl.program_id(0) % ", batches_) : Cat("tl.program_id(0) // ", blocks), batches_);
    const Index first_query =
        tiler.Scalar(hidden ? Cat(blocks - 1, " - tl.program_id(0) // ", batches_) : Cat("tl.program_id(0) % ", blocks),
                     blocks) *
        tiling.m;
    Bounds query_bounds;
    const Index query = tiler.Within(first_query + tiler.Lanes(tiling.m, Axis::kDown), query_count_, query_bounds);
    const Index keys_across = tiler.Lanes(tiling.n, Axis::kAcross);
    const Index keys_down = tiler.Lanes(tiling.n, Axis::kDown);
    const Index depth_down = tiler.Lanes(Padded(depth_), Axis::kDown);
    const Index features = tiler.Lanes(Padded(width_), Axis::kAcross);
    Bounds bounds = query_bounds;
    const Index depth_across = tiler.Within(tiler.Lanes(Padded(depth_), Axis::kAcross), depth_, bounds);
    const std::string queries =
        tiler.Matrix(queries_, Entry(body_.shape(queries_), batch, query, depth_across, swaps_first_), bounds, tiling.m,
                     Padded(depth_));
    // The lowest finite number, since a row that is minus infinity so far must not become NaN.
    tiler.Line(Cat("largest = tl.full((", tiling.m, ",), ", Real(-LargestFinite(Type::kF32)), ", tl.float32)"));
    tiler.Line(Cat("total = tl.zeros((", tiling.m, ",), tl.float32)"));
    tiler.Line(Cat("sums = tl.zeros((", tiling.m, ", ", Padded(width_), "), tl.float32)"));

    const int64_t most_trips = CeilDiv(key_count_, tiling.n);
    const std::string trips =
        hidden ? CausalTrips(tiler, batch, queries, first_query + tiling.m, *hidden, tiling.n) : Cat(most_trips);
    const Index first_key = tiler.BeginLoop(trips, most_trips) * tiling.n;
    Bounds key_bounds;
    const Index key = tiler.Within(first_key + keys_across, key_count_, key_bounds);
    HF_ASSIGN_OR_RETURN(const Places places, Locate(tiler, batch, query, key));
    const std::string keys = LoadKeys(tiler, batch, depth_down, key, key_bounds, tiling.n);
    tiler.Line(Cat("products = tl.zeros((", tiling.m, ", ", tiling.n, "), tl.float32)"));
    tiler.Line(MultiplyAdd(body_, first_, sm_, queries, keys, "products"));
    tiler.Bind(attention_.first_dot, places.product, "products");
    bounds = Joined(query_bounds, key_bounds);
    std::string scores = tiler.At(attention_.scores, places.scores, bounds).held;
    if (!key_bounds.empty())
      scores = tiler.Let(Cat("tl.where(", tiler.Mask(key_bounds), ", ", scores, ", ", Real(-INFINITY), ")"));
    tiler.Line(Cat("grown = tl.maximum(largest, tl.max(", scores, ", 1))"));
    tiler.Line(Cat("powers = ", Exp(Cat(scores, " - grown[:, None]"))));
    tiler.Line(Cat("decay = ", Exp("largest - grown")));
    tiler.Line("largest = grown");
    tiler.Line("total = tl.fma(total, decay, tl.sum(powers, 1))");
    tiler.Line("sums = sums * decay[:, None]");
    tiler.Bind(attention_.weights, places.weights, "powers");
    const std::string weights =
        tiler.Matrix(second_.operands[attention_.weights_side], places.operand, bounds, tiling.m, tiling.n);
    const std::string values = LoadValues(tiler, places.second_batch, first_key + keys_down, features, tiling.n);
    tiler.Line(MultiplyAdd(body_, second_, sm_, weights, values, "sums"));
    tiler.EndLoop();

    bounds = query_bounds;
    const Index feature = tiler.Within(features, width_, bounds);
    const Index position = Entry(second_.shape, places.second_batch, places.second_query, feature, swaps_second_);
    tiler.Bind(attention_.second_dot, position, tiler.Let("sums * libdevice.rcp_rn(total)[:, None]"));
    tiler.StoreWhatFollows({attention_.second_dot}, position, bounds);
    return tiler.Finish(batches_ * blocks, tiling, hidden ? "*fp32" : "");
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
  const int64_t depth_;    // Of a query or a key.
  const int64_t width_;    // Of a value.
  const int64_t surveys_;  // For each batch.
};

}  // namespace

absl::StatusOr<Kernels> EmitAttention(const Computation& body, const Attention& attention, const TritonTiling& tiling,
                                      int sm) {
  absl::StatusOr<Kernels> usual = AttentionEmitter(body, attention, /*keys_side=*/1, sm).Emit(tiling);
  if (usual.ok()) return usual;
  absl::StatusOr<Kernels> swapped = AttentionEmitter(body, attention, /*keys_side=*/0, sm).Emit(tiling);
  return swapped.ok() ? swapped : usual;
}

}  // namespace hlofarm::triton
