// What the threads of a GPU kernel know of their places, and what those of a block share.
#pragma once

#include "backends/llvm/gpu/kernel.h"
#include "llvm/IR/IntrinsicsNVPTX.h"

namespace hlofarm::backends {

inline constexpr unsigned kGlobalMemory = 1;

// The size of a kernel's grid, and of each block.
struct Launch {
  int64_t blocks = 1;
  int64_t threads = 1;
};

inline Index ThreadIndex(CodeBuilder& code, int64_t threads) {
  return ReadRegister(code, llvm::Intrinsic::nvvm_read_ptx_sreg_tid_x, threads);
}
inline Index BlockIndex(CodeBuilder& code, int64_t blocks) {
  return ReadRegister(code, llvm::Intrinsic::nvvm_read_ptx_sreg_ctaid_x, blocks);
}

// Adds an array in shared memory. It is aligned and padded for the widest access.
inline KernelBuffer AddSharedArray(CodeBuilder& code, Type type, int64_t count) {
  constexpr int kWidestAccess = 16;
  llvm::GlobalVariable* array =
      AddSharedMemory(code, llvm::ArrayType::get(code.ir.getInt8Ty(), RoundUp(count * ByteWidth(type), kWidestAccess)));
  array->setAlignment(llvm::Align(kWidestAccess));
  return {array, {type, {count}}};
}

// Shares the numbers below `count` among `threads` threads, of which this is number `thread`.
inline void EachInTurns(CodeBuilder& code, int64_t count, const Index& thread, int64_t threads,
                        const std::function<void(const Index&)>& body) {
  code.Each(CeilDiv(count, threads), [&](const Index& turn) {
    const Index number = turn * threads + thread;
    llvm::Value* exists = code.InRange(number, count);
    code.If(exists, [&] { body(exists ? code.Variable(code.Emit(number), {0, count - 1}) : number); });
  });
}

}  // namespace hlofarm::backends
