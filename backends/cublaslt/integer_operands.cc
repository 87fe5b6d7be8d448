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

// Returns a copy of [batch..., side, terms] with aligned sizes.
Value AlignedCopy(compiler::Builder& builder, Value matrices) {
  const Dims& dims = builder.dims(matrices);
  compiler::PadAttr padding = compiler::PadAttr::None(dims.size());
  padding.high.end()[-2] = RoundUp(dims.end()[-2], kSideAlignment) - dims.end()[-2];
  padding.high.back() = RoundUp(dims.back(), kTermsAlignment) - dims.back();
  return compiler::StoredCopy(builder, builder.Pad(matrices, builder.ZeroFor(matrices), std::move(padding)));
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
        const auto may_stay = [&](int64_t side) {
          return side % kSideAlignment == 0 && builder.dims(op.operands[0]).back() % kTermsAlignment == 0;
        };
        if (!may_stay(op.shape.dims[rank - 2]) || !IsAligned(layout.lhs, true)) lhs = AlignedCopy(builder, lhs);
        if (!may_stay(op.shape.dims[rank - 1]) || !IsAligned(layout.rhs, false))
          rhs = compiler::SwapSides(builder, AlignedCopy(builder, compiler::SwapSides(builder, rhs)));
        const Value sums = AddMatmul(builder, lhs, rhs, op.type(), compiler::Precision::kDefault);
        return Values{builder.Slice(sums, Dims(rank, 0), op.shape.dims)};
      });
}

}  // namespace hlofarm::backends
