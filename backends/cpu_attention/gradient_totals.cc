#include "backends/cpu_attention/gradient_totals.h"

#include <algorithm>

#include "backends/llvm/conversions.h"
#include "backends/llvm/cpu/prefetch.h"

namespace hlofarm::backends::cpu_attention {
namespace {

// Compiles a kernel that calls `body` for each vector of a further sum, with its place and the mask of its lanes.
absl::StatusOr<artifact::CpuKernel> CompileOverVectors(
    Kernel& kernel, const Totals& totals, const std::function<void(const Index& place, Lanes mask)>& body) {
  CodeBuilder& code = kernel.code();
  const int64_t count = totals.shape.Count();
  const auto operations = static_cast<double>(count * Product(totals.copies));
  return kernel.function().Finish(CeilDiv(count, code.lanes()), operations, [&](const Index& item) {
    const Index place = item * code.lanes() + code.algebra.Lane(code.lanes());
    body(place, code.InRange(place, count));
  });
}

}  // namespace

GradientLayout::GradientLayout(const Plan& plan) : totals(1) {
  const compiler::AttentionSizes& sizes = plan.problem.sizes;
  const Blocking& blocking = plan.blocking;
  const auto allocate = [&](Totals& added) {
    added.offset = scratch_bytes;
    scratch_bytes += RoundUp(Product(added.copies) * added.shape.Bytes(), kCacheLine);
  };
  const Type type = TotalsType(blocking.block_rows + CeilDiv(blocking.row_blocks, plan.parts) + plan.parts);
  for (const int64_t features : {sizes.features, sizes.value_features}) {
    const Dims dims{sizes.batches, sizes.key_heads, blocking.key_blocks * blocking.block_keys,
                    RoundUp(features, blocking.lanes)};
    totals.push_back({.shape = {type, dims}, .copies = {1, 1, plan.parts}});
    allocate(totals.back());
  }

  // A copy for each batch or head of a sum with a term for each pair would take as much memory as the scores.
  const auto further_sums = plan.problem.op->shapes().subspan(compiler::kMainGradients);
  items = {sizes.batches, sizes.key_heads, plan.parts};
  for (const int dim : {0, 1}) {
    const auto is_large = [&](const Shape& sum) { return sum.dims[dim] == 1 && sum.dims[2] > 1 && sum.dims[3] > 1; };
    if (std::ranges::any_of(further_sums, is_large))
      items[dim] = std::min(items[dim], CeilDiv(kEnoughItems, Product(items) / items[dim]));
  }
  const bool splits_queries = blocking.block_rows % sizes.heads_in_group() != 0;
  for (const Shape& sum : further_sums) {
    const bool parts_meet = sum.dims[2] == 1 || (sum.dims[1] == 1 && splits_queries);
    const Dims copies{sum.dims[0] == 1 ? items[0] : 1, sum.dims[1] == 1 ? items[1] : 1, parts_meet ? items[2] : 1};
    const int64_t terms = Product(sizes.ScoreDims()) / sum.Count();
    totals.push_back({.shape = sum.WithType(TotalsType(terms)), .copies = copies});
    if (Product(copies) > 1 || totals.back().shape != sum) allocate(totals.back());
  }
}

Matrix GradientLayout::CopyOf(Kernel& kernel, size_t result, const Coordinates& item) const {
  const auto& [shape, copies, offset] = totals[result];
  llvm::Value* address = offset ? kernel.Scratch(*offset) : kernel.Result(result).Address(0, 0);
  const Index copy = BroadcastPlace({shape.type, copies}, item);
  return Matrix(kernel.code(), address, shape.type, shape.dims.back()).From(0, copy * shape.Count());
}

Matrix GradientLayout::HeadOf(Kernel& kernel, size_t result, const Index& part, const Index& batch,
                              const Index& key_head) const {
  return CopyOf(kernel, result, {0, 0, part}).From(0, BroadcastPlace(totals[result].shape, {batch, key_head}));
}

void GradientLayout::StoreKey(Kernel& kernel, const Index& batch, const Index& key_head, const Index& key) const {
  CodeBuilder& code = kernel.code();
  for (const size_t result : {compiler::kKeys, compiler::kValues}) {
    kernel.StoreFeatures(result, {batch, key, key_head}, [&](const Index& first) {
      const auto load = [&](const Index& part) {
        return HeadOf(kernel, result, part, batch, key_head).Load(key, first);
      };
      if (items[2] == 1) return load(0);
      return Fold(code, {1, items[2]}, {load(0)}, [&](const Index& part, const LanesList& so_far) {
        return LanesList{code.ir.CreateFAdd(so_far[0], load(part))};
      })[0];
    });
  }
}

absl::StatusOr<artifact::CpuKernel> CompileClearing(const Plan& plan, size_t further_sum) {
  const GradientLayout layout(plan);
  const Totals& totals = layout.totals[further_sum];
  Kernel kernel(plan, /*has_scratch=*/true);
  CodeBuilder& code = kernel.code();
  return CompileOverVectors(kernel, totals, [&](const Index& place, Lanes mask) {
    code.Each(Product(totals.copies), [&](const Index& copy) {
      const Matrix to = layout.CopyOf(kernel, further_sum, code.algebra.Unflatten(copy, totals.copies));
      Lanes zero = llvm::ConstantFP::getZero(StoredType(code.ir, to.type()));
      code.Store({to.Address(0, 0), totals.shape}, place, zero, mask);
    });
  });
}

absl::StatusOr<artifact::CpuKernel> CompileSumOfCopies(const Plan& plan, size_t further_sum) {
  const GradientLayout layout(plan);
  const Totals& totals = layout.totals[further_sum];
  Kernel kernel(plan, /*has_scratch=*/true);
  CodeBuilder& code = kernel.code();
  return CompileOverVectors(kernel, totals, [&](const Index& place, Lanes mask) {
    const auto add_copy = [&](const Index& copy, const LanesList& so_far) {
      const Matrix from = layout.CopyOf(kernel, further_sum, code.algebra.Unflatten(copy, totals.copies));
      return LanesList{code.ir.CreateFAdd(so_far[0], code.Load({from.Address(0, 0), totals.shape}, place))};
    };
    Lanes zeros = code.Splat(llvm::ConstantFP::getZero(StoredType(code.ir, totals.shape.type)));
    Lanes sum = code.Repeat(Product(totals.copies), {zeros}, add_copy)[0];
    const KernelBuffer result{kernel.Result(further_sum).Address(0, 0), totals.shape.WithType(Type::kF32)};
    code.Store(result, place, code.ir.CreateFPCast(sum, Like(sum, code.ir.getFloatTy())), mask);
  });
}

absl::StatusOr<artifact::CpuKernel> CompileSumOfParts(const Plan& plan) {
  const GradientLayout layout(plan);
  const compiler::AttentionSizes& sizes = plan.problem.sizes;
  const Dims keys{sizes.batches, sizes.key_heads, sizes.keys};
  const int64_t operations = Product(keys) * plan.parts * (sizes.features + sizes.value_features);
  Kernel kernel(plan, /*has_scratch=*/true);
  return kernel.function().Finish(Product(keys), static_cast<double>(operations), [&](const Index& item) {
    const Coordinates at = kernel.code().algebra.Unflatten(item, keys);
    layout.StoreKey(kernel, at[0], at[1], at[2]);
  });
}

}  // namespace hlofarm::backends::cpu_attention
