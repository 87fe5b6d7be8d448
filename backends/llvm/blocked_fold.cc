#include "backends/llvm/blocked_fold.h"

namespace hlofarm::backends {

LanesList FoldInBlocks(CodeBuilder& code, int64_t count, const LanesList& empty,
                       const std::function<LanesList(const Index&)>& term,
                       const std::function<LanesList(const LanesList&, const LanesList&)>& merge) {
  if (count == 1) return merge(empty, term(0));
  // Merges the parts from `begin` to below `end`, each of which stands for `span` terms.
  const std::function<LanesList(int64_t, llvm::Value*, llvm::Value*)> fold = [&](int64_t span, llvm::Value* begin,
                                                                                 llvm::Value* end) {
    return code.Loop(begin, end, empty, [&](llvm::Value* part, const LanesList& totals) {
      if (span == 1) return merge(totals, term(code.algebra.Variable(part, {0, count - 1})));
      const int64_t inner_span = span / kFoldBlock;
      llvm::Value* first = code.ir.CreateMul(part, code.IndexConstant(kFoldBlock));
      llvm::Value* limit =
          code.ir.CreateBinaryIntrinsic(llvm::Intrinsic::smin, code.ir.CreateAdd(first, code.IndexConstant(kFoldBlock)),
                                        code.IndexConstant(CeilDiv(count, inner_span)));
      return merge(totals, fold(inner_span, first, limit));
    });
  };
  int64_t span = 1;
  while (CeilDiv(count, span) > kFoldBlock) span *= kFoldBlock;
  return fold(span, code.IndexConstant(0), code.IndexConstant(CeilDiv(count, span)));
}

}  // namespace hlofarm::backends
