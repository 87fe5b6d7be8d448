#include "compiler/passes/canonicalize_sorts.h"

#include <deque>

#include "absl/container/flat_hash_map.h"
#include "compiler/ir/comparators.h"
#include "compiler/ir/rewrite.h"
#include "compiler/passes/expand/expansions.h"

namespace hlofarm::compiler {
namespace {

using enum Opcode;
using expand::Expr;
using expand::Exprs;

// What a program reads of a sort's results.
struct Demand {
  std::vector<bool> results;
  // Along the sorted dimension, all that is read lies in this many first elements, and also in this many last ones.
  int64_t first = 0;
  int64_t last = 0;
};

bool ReversesOnly(const Instruction& op, int64_t dim) { return op.opcode == kReverse && op.dims() == Dims{dim}; }

// Returns the demand on each sort, in their order.
std::deque<Demand> FindDemands(const Computation& computation) {
  // An array that holds one result of a sort, or its reverse.
  struct View {
    Demand* demand = nullptr;
    int64_t dim = 0;
    int64_t result = 0;
    bool is_reversed = false;
  };
  std::deque<Demand> demands;
  std::vector<View> views(computation.size());
  const auto read = [&](Value value, const Instruction* slice) {
    const auto [demand, dim, result, is_reversed] = views[value];
    if (demand == nullptr) return;
    int64_t first = computation.shape(value).dims[dim];
    int64_t last = first;
    if (slice != nullptr && slice->shape.Count() > 0) {
      const auto& [starts, strides] = slice->attr<SliceAttr>();
      first = starts[dim] + (slice->shape.dims[dim] - 1) * strides[dim] + 1;
      last -= starts[dim];
    }
    demand->results[result] = true;
    demand->first = std::max(demand->first, is_reversed ? last : first);
    demand->last = std::max(demand->last, is_reversed ? first : last);
  };
  for (Value value = 0; value < computation.size(); ++value) {
    const Instruction& op = computation[value];
    const View source = op.operands.empty() ? View{} : views[op.operands[0]];
    if (source.demand != nullptr && op.opcode == kGetResult) {
      views[value] = {source.demand, source.dim, op.index()};
    } else if (source.demand != nullptr && ReversesOnly(op, source.dim)) {
      views[value] = {source.demand, source.dim, source.result, !source.is_reversed};
    } else {
      for (const Value operand : op.operands) read(operand, op.opcode == kSlice ? &op : nullptr);
    }
    if (op.opcode == kSort) {
      views[value] = {&demands.emplace_back(std::vector<bool>(op.shapes().size())), op.attr<SortAttr>().dim};
    }
  }
  for (const Value result : computation.results) read(result, nullptr);
  return demands;
}

// Returns the array in a type that a plain sort takes, and in the same order.
Expr AsPlainKey(Expr key) {
  if (IsPlainKeyType(key.type())) return key;
  return Convert(key, IsFloat(key.type()) ? Type::kF32 : Type::kS8);
}

// What is read of a sort's result, whose dimension `dim` has `length` elements.
struct SortedPart {
  Value first;  // The first elements of the result or, if `is_reversed`, of its reverse.
  int64_t dim;
  int64_t length;
  bool is_reversed;
};

// Rewrites one sort.
class SortRewriter {
 public:
  SortRewriter(Builder& builder, int64_t dim, bool sorts_last_dim)
      : graph_(builder), dim_(dim), sorts_last_dim_(sorts_last_dim) {}

  std::vector<SortedPart> Rewrite(const Instruction& sort, SortKeys order, const Demand& demand) {
    Exprs operands = graph_.Wrap(sort.operands);
    const int64_t length = operands[0].dim(dim_);
    // A stable sort is the reverse of the opposite sort of the reversed operands. That brings the last elements to the
    // front, and cancels the reversals that JAX puts around a descending sort.
    const bool is_mirrored =
        demand.last == demand.first ? ReversesOnly(operands[0].instruction(), dim_) : demand.last < demand.first;
    if (is_mirrored) {
      for (Expr& operand : operands) operand = Reversed(operand);
      for (KeyOrder& key : order.orders) key.descending = !key.descending;
    }
    const int64_t kept = std::max<int64_t>(std::min(demand.first, demand.last), 1);
    return ListOf<std::vector<SortedPart>>(FirstInOrder(operands, order, demand.results, kept), [&](Expr first) {
      return SortedPart{graph_.Use(first), dim_, length, is_mirrored};
    });
  }

 private:
  Expr Reversed(Expr x) {
    return ReversesOnly(x.instruction(), dim_) ? graph_.Wrap(x.instruction().operands[0]) : Reverse(x, {dim_});
  }

  // Whether each element is its own place along the sorted dimension.
  bool HoldsPlaces(Expr x) {
    if (!IsInteger(x.type()) || BitWidth(x.type()) < 32) return false;
    const Instruction& op = x.instruction();
    if (op.opcode == kIota) return op.index() == dim_;
    return op.opcode == kBroadcast && op.dims() == Dims{dim_} && graph_.builder()[op.operands[0]].opcode == kIota &&
           graph_.builder().dims(op.operands[0])[0] == x.dim(dim_);
  }

  Expr Permuted(Expr x, Expr places) {
    return HoldsPlaces(x) ? Convert(places, x.type()) : Take(x, dim_, places, Sequence(x.rank()));
  }

  // Returns the first `kept` keys and, if `has_second`, as many of the second operand or else of the places.
  Exprs PlainSort(Exprs operands, KeyOrder order, bool has_second, int64_t kept) {
    const int rank = operands[0].rank();
    const bool transposes = sorts_last_dim_ && dim_ != rank - 1;
    const Dims permutation = transposes ? Join(OtherDims(rank, {dim_}), {dim_}) : Sequence(rank);
    const int64_t dim = transposes ? rank - 1 : dim_;
    for (Expr& operand : operands) operand = Transpose(operand, permutation);
    const auto types = ListOf<std::vector<Type>>(operands, [](Expr x) { return x.type(); });
    std::vector<Shape> shapes{{types[0], WithDim(operands[0].dims(), dim, kept)}};
    if (has_second) shapes.push_back(shapes[0].WithType(types.size() > 1 ? types[1] : Type::kS32));
    const Values results = graph_.builder().AddMulti(kSort, std::move(shapes), graph_.Use(operands), SortAttr{dim},
                                                     {ComparatorOf(types, order)});
    return Each(graph_.Wrap(results), [&](Expr x) { return Transpose(x, InversePermutation(permutation)); });
  }

  // Returns the first `kept` elements of each operand, in order. Those that are not `wanted` are left unsorted.
  Exprs FirstInOrder(const Exprs& operands, const SortKeys& order, const std::vector<bool>& wanted, int64_t kept) {
    Exprs results = Each(operands, [&](Expr x) { return SliceInDim(x, dim_, 0, kept); });
    Exprs keys = Each(Map(order.keys, operands), AsPlainKey);
    // Every sort is stable, so ascending places add nothing as the last key.
    if (!keys.empty() && HoldsPlaces(keys.back()) && !order.orders.back().descending) keys.pop_back();
    if (keys.empty()) return results;

    std::vector<size_t> of_key;
    std::vector<size_t> others;
    for (size_t i = 0; i < operands.size(); ++i) {
      if (wanted[i]) (graph_.Use(operands[i]) == graph_.Use(keys[0]) ? of_key : others).push_back(i);
    }
    // A single payload moves with the keys, which saves a gather. Otherwise the places do.
    const int64_t length = operands[0].dim(dim_);
    const bool carries_payload = keys.size() == 1 && others.size() == 1 && kept == length &&
                                 IsPlainPayloadType(operands[others[0]].type()) && !HoldsPlaces(operands[others[0]]);
    std::optional<Expr> carried;
    if (carries_payload) carried = operands[others[0]];
    // The least significant key goes first, as in a radix sort.
    for (size_t k = keys.size(); k-- > 0;) {
      Exprs inputs{keys[k]};
      if (carried) inputs = {carries_payload ? keys[k] : Permuted(keys[k], *carried), *carried};
      const bool has_second = keys.size() > 1 || !others.empty();
      const Exprs sorted = PlainSort(inputs, order.orders[k], has_second, k == 0 ? kept : length);
      for (const size_t i : of_key) results[i] = sorted[0];
      carried = sorted.back();
    }
    for (const size_t i : others) results[i] = carries_payload ? *carried : Permuted(operands[i], *carried);
    return results;
  }

  expand::Graph graph_;
  const int64_t dim_;
  const bool sorts_last_dim_;
};

// Selects from a wider copy of an array whose type is not that of a plain key.
Values WidenTopK(Builder& builder, const Instruction& top_k) {
  expand::Graph graph(builder);
  const Expr x = graph.Wrap(top_k.operands[0]);
  const Expr keys = AsPlainKey(x);
  const Shape& places = top_k.shapes()[1];
  Values results =
      builder.AddMulti(kTopK, {places.WithType(keys.type()), places}, {graph.Use(keys)}, top_k.attr<TopKAttr>());
  results[0] = graph.Use(Take(x, x.rank() - 1, graph.Wrap(results[1]), Sequence(x.rank())));
  return results;
}

// Rewrites the sorts of one computation, with the reverses and slices of their results.
class Canonicalizer {
 public:
  Canonicalizer(const Computation& computation, const PassOptions& options)
      : demands_(FindDemands(computation)), options_(options) {}

  std::optional<Values> Rewrite(Builder& builder, const Instruction& op) {
    if (op.opcode == kSort) return RewriteSort(builder, op, demands_[sorts_++]);
    if (op.opcode == kTopK && op.shapes()[0].Count() > 0 && !OrderOfPlainSort(op)) return WidenTopK(builder, op);
    const auto found = op.operands.empty() ? parts_.end() : parts_.find(op.operands[0]);
    if (found == parts_.end()) return std::nullopt;
    SortedPart part = found->second;
    if (ReversesOnly(op, part.dim)) {
      part.is_reversed = !part.is_reversed;
      return Values{AddWhole(builder, part)};
    }
    const Instruction& whole = builder[op.operands[0]];
    if (op.opcode != kSlice || builder.shape(part.first) == whole.shape) return std::nullopt;
    auto [starts, strides] = op.attr<SliceAttr>();
    starts[part.dim] -= whole.attr<PadAttr>().low[part.dim];
    return Values{builder.Slice(whole.operands[0], starts, op.shape.dims, strides)};
  }

 private:
  std::optional<Values> RewriteSort(Builder& builder, const Instruction& sort, const Demand& demand) {
    const Shape& shape = sort.shapes()[0];
    const int64_t dim = sort.attr<SortAttr>().dim;
    if (shape.Count() == 0 || shape.dims[dim] > kMaxPlainSortLength) return std::nullopt;
    const Body comparator = expand::Straightened(sort.bodies[0]);
    std::optional<SortKeys> order = comparator ? FindSortKeys(*comparator) : std::nullopt;
    if (!order) return std::nullopt;
    return ListOf<Values>(
        SortRewriter(builder, dim, options_.massively_parallel).Rewrite(sort, *std::move(order), demand),
        [&](const SortedPart& part) { return AddWhole(builder, part); });
  }

  // Returns an array that stands for the whole result. If it is padded, only slices read it, and they bypass the pad.
  Value AddWhole(Builder& builder, const SortedPart& part) {
    Value whole = part.is_reversed ? builder.Reverse(part.first, {part.dim}) : part.first;
    if (const int64_t unread = part.length - builder.dims(whole)[part.dim]; unread > 0) {
      const Dims none(builder.shape(whole).rank(), 0);
      PadAttr padding{none, none, none};
      (part.is_reversed ? padding.low : padding.high)[part.dim] = unread;
      whole = builder.Pad(whole, builder.Zeros({builder.type(whole), {}}), std::move(padding));
    }
    parts_.insert_or_assign(whole, part);
    return whole;
  }

  const std::deque<Demand> demands_;
  const PassOptions options_;
  size_t sorts_ = 0;
  absl::flat_hash_map<Value, SortedPart> parts_;
};

}  // namespace

Computation CanonicalizeSorts(const Computation& computation, const PassOptions& options) {
  if (options.expands_algorithms) return computation;
  return ApplyEverywhere(computation, /*control_flow_only=*/true, [&](const Computation& part) {
    if (part.Count(kSort) + part.Count(kTopK) == 0) return part;
    Canonicalizer canonicalizer(part, options);
    return RemoveDeadCode(Rewrite(part, std::bind_front(&Canonicalizer::Rewrite, &canonicalizer)));
  });
}

}  // namespace hlofarm::compiler
