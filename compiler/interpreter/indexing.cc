// The ops that move elements to places which depend on data: gather, scatter, sort and top-k.
#include <algorithm>
#include <list>

#include "absl/container/flat_hash_map.h"
#include "compiler/interpreter/arrays.h"
#include "compiler/interpreter/ops.h"
#include "compiler/ir/builder.h"

namespace hlofarm::compiler::interpreter {
namespace {

// Pairs each window of an operand with its place in the array of slices: gather's result, scatter's updates.
class WindowMap {
 public:
  WindowMap(const IndexingAttr& attr, const Dims& operand_dims, const Tensor& indices, const Dims& slices_dims)
      : attr_(attr), indices_(indices), operand_strides_(Strides(operand_dims)), last_starts_(operand_dims) {
    const Dims spanned = OtherDims(std::ssize(operand_dims), Join(attr.collapsed_dims, attr.operand_batching_dims));
    const Dims batch = OtherDims(std::ssize(slices_dims), attr.window_dims);
    window_sizes = Pick(slices_dims, attr.window_dims);
    strides_in_operand = Pick(operand_strides_, spanned);
    strides_in_slices = Pick(Strides(slices_dims), attr.window_dims);
    batch_sizes_ = Pick(slices_dims, batch);
    batch_strides_ = Pick(Strides(slices_dims), batch);
    for (int64_t& last : last_starts_) --last;
    for (size_t i = 0; i < spanned.size(); ++i) last_starts_[spanned[i]] -= window_sizes[i] - 1;
  }

  // Calls visit(first element in the operand, first element in the slices, whether the start had to be clamped).
  template <typename Visit>
  void ForEachWindow(Visit visit) const {
    int64_t next_index = 0;
    ForEachIndex(batch_sizes_, [&](const Dims& batch) {
      int64_t first = 0;
      bool clamped = false;
      for (const int64_t dim : attr_.index_map) {
        const int64_t wanted = IndexAt(indices_, next_index++);
        const int64_t start = std::clamp<int64_t>(wanted, 0, last_starts_[dim]);
        clamped |= start != wanted;
        first += start * operand_strides_[dim];
      }
      for (size_t i = 0; i < attr_.operand_batching_dims.size(); ++i) {
        first += batch[attr_.indices_batching_dims[i]] * operand_strides_[attr_.operand_batching_dims[i]];
      }
      visit(first, Offset(batch, batch_strides_), clamped);
    });
  }

  Dims window_sizes;
  Dims strides_in_operand;
  Dims strides_in_slices;

 private:
  const IndexingAttr& attr_;
  const Tensor& indices_;
  Dims operand_strides_;
  Dims last_starts_;
  Dims batch_sizes_;
  Dims batch_strides_;
};

}  // namespace

Tensor Gather(const Instruction& op, const Tensor& x, const Tensor& indices) {
  Tensor result(op.shape);
  if (x.shape().Count() == 0 || op.shape.Count() == 0) return result;
  const WindowMap map(op.attr<IndexingAttr>(), x.shape().dims, indices, op.shape.dims);
  map.ForEachWindow([&](int64_t from, int64_t to, bool /*clamped*/) {
    CopyBox(map.window_sizes, x, {from, map.strides_in_operand}, result, {to, map.strides_in_slices});
  });
  return result;
}

Tensors Scatter(const Instruction& op, Tensors operands) {
  const size_t count = operands.size() / 2;
  const std::span<const Tensor> updates = std::span(operands).subspan(count + 1);
  Tensors results;
  for (size_t k = 0; k < count; ++k) results.push_back(Writable(std::move(operands[k])));
  if (results[0].shape().Count() == 0 || updates[0].shape().Count() == 0) return results;
  const WindowMap map(op.attr<IndexingAttr>(), results[0].shape().dims, operands[count], updates[0].shape().dims);
  ScalarFunction combine(*op.bodies[0]);
  // A sum of narrow floats is carried in double precision, as in a reduction.
  const bool is_wide = CombinerOf(*op.bodies[0]) == Opcode::kAdd && IsNarrowFloat(op.type());
  absl::flat_hash_map<int64_t, double> sums;
  map.ForEachWindow([&](int64_t first_target, int64_t first_update, bool out_of_bounds) {
    if (out_of_bounds) return;
    ForEachIndex(map.window_sizes, [&](const Dims& index) {
      const int64_t target = first_target + Offset(index, map.strides_in_operand);
      const int64_t update = first_update + Offset(index, map.strides_in_slices);
      if (is_wide) {
        double& sum = sums.try_emplace(target, results[0].GetDouble(target)).first->second;
        results[0].SetDouble(target, sum += updates[0].GetDouble(update));
        return;
      }
      for (size_t k = 0; k < count; ++k) {
        combine.argument(k) = Load(results[k], target);
        combine.argument(count + k) = Load(updates[k], update);
      }
      const std::span<const Element> combined = combine.Call();
      for (size_t k = 0; k < count; ++k) Store(results[k], target, combined[k]);
    });
  });
  return results;
}

Tensors Sort(const Instruction& op, const Tensors& operands) {
  Tensors results(op.shapes().begin(), op.shapes().end());
  if (results[0].shape().Count() == 0) return results;
  const int64_t dim = op.attr<SortAttr>().dim;
  const Dims result_strides = Strides(results[0].shape().dims);
  Dims lines = operands[0].shape().dims;
  const Dims strides = Strides(lines);
  // A list's merge sort is stable, and stays in bounds even if the comparator is not an order at all.
  std::list<int64_t> places(std::exchange(lines[dim], 1));
  ScalarFunction comparator(*op.bodies[0]);
  const auto compare = [&](int64_t a, int64_t b) {
    for (size_t k = 0; k < operands.size(); ++k) {
      comparator.argument(2 * k) = Load(operands[k], a);
      comparator.argument(2 * k + 1) = Load(operands[k], b);
    }
    return comparator.Call()[0].low != 0;
  };
  ForEachIndex(lines, [&](const Dims& line) {
    const int64_t first = Offset(line, strides);
    for (int64_t i = 0; int64_t& place : places) place = first + i++ * strides[dim];
    // Asking both ways keeps equal elements in order under a comparator such as <=.
    places.sort([&](int64_t a, int64_t b) { return compare(a, b) && !compare(b, a); });
    auto place = places.begin();
    for (int64_t i = 0; i < results[0].shape().dims[dim]; ++i, ++place) {
      const int64_t target = Offset(line, result_strides) + i * result_strides[dim];
      for (size_t k = 0; k < operands.size(); ++k) Store(results[k], target, Load(operands[k], *place));
      if (results.size() > operands.size()) results.back().SetInteger(target, (*place - first) / strides[dim]);
    }
  });
  return results;
}

Tensors TopK(const Instruction& op, const Tensor& x) {
  Tensor values(op.shapes()[0]);
  Tensor indices(op.shapes()[1]);
  if (values.shape().Count() == 0) return {values, indices};
  const int64_t length = x.shape().dims.back();
  const int64_t k = values.shape().dims.back();
  const bool largest = op.attr<TopKAttr>().largest;
  std::vector<std::pair<int64_t, int64_t>> ranked(length);
  for (int64_t row = 0; row < x.shape().Count() / length; ++row) {
    for (int64_t i = 0; i < length; ++i) {
      const int64_t key = OrderKey(x.type(), Load(x, row * length + i));
      ranked[i] = {largest ? ~key : key, i};
    }
    std::ranges::partial_sort(ranked, ranked.begin() + k);
    for (int64_t i = 0; i < k; ++i) {
      Store(values, row * k + i, Load(x, row * length + ranked[i].second));
      indices.SetInteger(row * k + i, ranked[i].second);
    }
  }
  return {values, indices};
}

}  // namespace hlofarm::compiler::interpreter
