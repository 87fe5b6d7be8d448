#include "backends/cublaslt/integer_operands.h"

#include <algorithm>

#include "compiler/fusion/matrix_views.h"
#include "compiler/ir/contractions.h"
#include "compiler/ir/matrices.h"
#include "compiler/ir/rewrite.h"

namespace hlofarm::backends {
namespace {

// The library's fast kernels need 16 bytes: that many terms of s8, or a quarter as many sums of s32.
constexpr int64_t kTermsAlignment = 16;
constexpr int64_t kSideAlignment = 4;

bool IsAligned(const compiler::MatrixLayout& layout, bool terms_are_columns) {
  const auto [along, across] = terms_are_columns ? std::pair(layout.column_stride, layout.row_stride)
                                                 : std::pair(layout.row_stride, layout.column_stride);
  return along == 1 && std::ranges::all_of(Join(layout.batch_strides, {across, layout.offset}),
                                           [](int64_t elements) { return elements % kTermsAlignment == 0; });
}

}  // namespace

Computation AlignIntegerOperands(const Computation& computation) {
  std::vector<compiler::DotLayout> layouts;
  for (Value value = 0; value < computation.size(); ++value) {
    if (computation[value].opcode == Opcode::kDot)
      layouts.push_back(LayoutOf(computation, ViewOperands(computation, value, value)).value());
  }
  auto next_layout = layouts.begin();
  return compiler::Rewrite(
      computation, [&](compiler::Builder& builder, const Instruction& op) -> std::optional<Values> {
        if (op.opcode != Opcode::kDot) return std::nullopt;
        const compiler::DotLayout& layout = *next_layout++;
        Value lhs = op.operands[0];
        Value rhs = op.operands[1];
        if (builder.type(lhs) != Type::kS8) return std::nullopt;
        const int64_t rank = op.shape.rank();
        const auto padded = [&](Value x, int64_t side, int64_t terms) {
          return PadToMultiple(builder, PadToMultiple(builder, x, side, kSideAlignment), terms, kTermsAlignment);
        };
        lhs = padded(lhs, rank - 2, rank - 1);
        rhs = padded(rhs, rank - 1, rank - 2);
        if (lhs != op.operands[0] || !IsAligned(layout.lhs, /*terms_are_columns=*/true)) lhs = StoredCopy(builder, lhs);
        if (rhs != op.operands[1] || !IsAligned(layout.rhs, /*terms_are_columns=*/false))
          rhs = SwapSides(builder, StoredCopy(builder, SwapSides(builder, rhs)));
        const Value sums = AddMatmul(builder, lhs, rhs, op.type(), compiler::Precision::kDefault);
        return Values{builder.Slice(sums, Dims(rank, 0), op.shape.dims)};
      });
}

}  // namespace hlofarm::backends
