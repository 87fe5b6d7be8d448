#pragma once

#include <sys/mman.h>

#include <cstdlib>
#include <memory>
#include <mutex>
#include <new>
#include <vector>

namespace hlofarm::python {

// Scratch memory that all artifacts share: one block for each run at the same time, as large as the largest need so
// far. Fresh memory for each run would cost more in page faults than many runs do. Thread-safe.
class ScratchPool {
 public:
  // Returns a block that goes back to the pool when it is dropped. The pool must outlive it.
  std::shared_ptr<void> Borrow(size_t bytes) {
    Block block = TakeIdle();
    if (block.bytes < bytes) {
      block = {};
      block = NewBlock(bytes);
    }
    return {block.memory.get(), [this, block](void*) {
              const std::scoped_lock lock(mutex_);
              idle_.push_back(block);
            }};
  }

 private:
  struct Block {
    std::shared_ptr<void> memory;
    size_t bytes = 0;
  };

  static Block NewBlock(size_t bytes) {
    constexpr size_t kHugePage = 2 << 20;
    const size_t rounded = (bytes + kHugePage - 1) / kHugePage * kHugePage;
    void* const memory = std::aligned_alloc(kHugePage, rounded);
    if (memory == nullptr) throw std::bad_alloc();
    madvise(memory, rounded, MADV_HUGEPAGE);
    return {{memory, std::free}, rounded};
  }

  Block TakeIdle() {
    const std::scoped_lock lock(mutex_);
    if (idle_.empty()) return {};
    Block block = std::move(idle_.back());
    idle_.pop_back();
    return block;
  }

  std::mutex mutex_;  // base/mutex.h needs Abseil, and this module builds against the C library alone.
  std::vector<Block> idle_;
};

}  // namespace hlofarm::python
