#include "compiler/passes/short_sums.h"

#include <algorithm>

#include "compiler/ir/contractions.h"
#include "compiler/passes/simplifier.h"

namespace hlofarm::compiler {
namespace {

// With a larger matrix than these allow, a matmul's tile of sums makes up for the transposes.
constexpr int64_t kMaxTerms = 8;
constexpr int64_t kMaxMatrixElements = 16;
// An array is large if the matrix is applied to this many of its vectors.
constexpr int64_t kManyVectors = 128;

// An operand of a dot, with the roles of its dimensions.
struct Side {
  Value array;
  Dims sizes;
  Dims batch;
  Dims contracting;
  Dims free = OtherDims(std::ssize(sizes), Join(batch, contracting));

  int64_t SizeOf(const Dims& dims) const { return Product(Pick(sizes, dims)); }
};

// A sum along the last dimensions needs no transposes as a matmul, and is left to the passes for those.
bool Suits(const Side& matrix, const Side& large) {
  const int64_t terms = large.SizeOf(large.contracting);
  return terms > 1 && terms <= kMaxTerms && terms * matrix.SizeOf(matrix.free) <= kMaxMatrixElements &&
         large.SizeOf(large.free) >= kManyVectors && std::ranges::any_of(large.free, [&](int64_t dim) {
           return large.sizes[dim] > 1 && dim > std::ranges::min(large.contracting);
         });
}

Value AddAsSums(Builder& builder, const Instruction& dot, const Side& matrix, const Side& large, bool matrix_is_lhs) {
  // The matrix's free dimensions follow the summed ones, since they usually take their place afterwards.
  const int64_t gap = std::ranges::max(large.contracting) + 1;
  const Dims of_matrix = Sequence(std::ssize(matrix.free), gap);
  Dims sizes = large.sizes;
  const Dims added = Pick(matrix.sizes, matrix.free);
  sizes.insert(sizes.begin() + gap, added.begin(), added.end());
  const Dims of_large = OtherDims(std::ssize(sizes), of_matrix);
  const Dims batch = Pick(of_large, large.batch);
  const Dims summed = Pick(of_large, large.contracting);
  const Dims roles = Join(Join(matrix.batch, matrix.contracting), matrix.free);

  const ContractionTypes types =
      ChooseContractionTypes(builder.type(matrix.array), builder.type(large.array), dot.type());
  const Type wide = AccumulatorOf(types.result);
  const Value weights = builder.Broadcast(builder.Convert(matrix.array, wide), sizes,
                                          Pick(Join(Join(batch, summed), of_matrix), InversePermutation(roles)));
  const Value terms = builder.Broadcast(builder.Convert(large.array, wide), sizes, of_large);
  const Value sums =
      builder.Reduce(Opcode::kAdd, builder.Binary(Opcode::kMultiply, weights, terms), builder.Scalar(wide, 0), summed);

  const Dims free = Pick(of_large, large.free);
  Dims order = Join(batch, matrix_is_lhs ? Join(of_matrix, free) : Join(free, of_matrix));
  for (int64_t& dim : order) dim -= std::ranges::count_if(summed, [&](int64_t gone) { return gone < dim; });
  return builder.Transpose(builder.Convert(sums, dot.type()), order);
}

}  // namespace

Computation ExpandShortSums(const Computation& computation) {
  return RewriteAndSimplify(computation, [](Builder& builder, const Instruction& dot) -> std::optional<Values> {
    if (dot.opcode != Opcode::kDot || dot.shape.Count() == 0) return std::nullopt;
    const auto& attr = dot.attr<DotAttr>();
    if (attr.algorithm != DotAlgorithm::kUnset) return std::nullopt;
    const Side lhs{dot.operands[0], builder.dims(dot.operands[0]), attr.lhs_batch, attr.lhs_contracting};
    const Side rhs{dot.operands[1], builder.dims(dot.operands[1]), attr.rhs_batch, attr.rhs_contracting};
    if (Suits(lhs, rhs)) return Values{AddAsSums(builder, dot, lhs, rhs, /*matrix_is_lhs=*/true)};
    if (Suits(rhs, lhs)) return Values{AddAsSums(builder, dot, rhs, lhs, /*matrix_is_lhs=*/false)};
    return std::nullopt;
  });
}

}  // namespace hlofarm::compiler
