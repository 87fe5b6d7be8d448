#include "backends/llvm/cpu/prefetch.h"

#include <algorithm>

namespace hlofarm::backends {
namespace {

constexpr int kMaxPrefetchesInAStep = 16;
// The pace of prefetching is a fixed-point number with this many bits of fraction.
constexpr int kFractionBits = 16;

void PrefetchLine(llvm::IRBuilder<>& ir, llvm::Value* first, llvm::Value* offset) {
  ir.CreateIntrinsic(llvm::Intrinsic::prefetch, {ir.getPtrTy()},
                     {ir.CreatePtrAdd(first, offset), /*write=*/ir.getInt32(0), /*locality=*/ir.getInt32(2),
                      /*data=*/ir.getInt32(1)});
}

}  // namespace

void PrefetchShare(CodeBuilder& code, const ByteRuns& runs, const Index& step, int64_t steps) {
  if (runs.count > 1 && runs.stride == runs.bytes)
    return PrefetchShare(code, {runs.first, 1, runs.count * runs.bytes, 0}, step, steps);
  auto& ir = code.ir;
  const int64_t lines_in_run = CeilDiv(runs.bytes, kCacheLine);
  const int64_t pace = (std::min(lines_in_run * runs.count, kMaxPrefetchesInAStep * steps) << kFractionBits) / steps;
  llvm::Value* done = ir.CreateZExt(code.Emit(step), ir.getInt64Ty());
  llvm::Value* first = ir.CreateLShr(ir.CreateMul(done, ir.getInt64(pace)), kFractionBits);
  for (int64_t more = 0; more < CeilDiv(pace, 1 << kFractionBits); ++more) {
    llvm::Value* line = ir.CreateAdd(first, ir.getInt64(more));
    llvm::Value* run = runs.count == 1 ? ir.getInt64(0) : ir.CreateUDiv(line, ir.getInt64(lines_in_run));
    llvm::Value* gaps = ir.CreateMul(run, ir.getInt64(runs.stride - lines_in_run * kCacheLine));
    PrefetchLine(ir, runs.first, ir.CreateAdd(gaps, ir.CreateMul(line, ir.getInt64(kCacheLine))));
  }
}

}  // namespace hlofarm::backends
