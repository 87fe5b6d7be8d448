#include "tests/support/cuda_emulator.h"

#include <ucontext.h>

#include <memory>
#include <span>
#include <vector>

#include "base/status.h"

namespace hlofarm::kernels {
namespace {

constexpr size_t kStackBytes = 256 << 10;
constexpr size_t kMaxSharedBytes = 227 << 10;  // An H100's limit for a block.

enum class State : uint8_t { kReady, kAtWarpBarrier, kAtBlockBarrier, kDone };

struct Fiber {
  ucontext_t context{};
  std::unique_ptr<char[]> stack = std::make_unique_for_overwrite<char[]>(kStackBytes);
  State state = State::kReady;
  u64 word = 0;      // What it gives to the barrier that it waits at.
  u32 partners = 0;  // The lanes that its barrier in the warp waits for.
  std::array<u64, kWarpSize> words_of_partners{};
};

// The block that is running.
struct Block {
  const std::function<void()>* kernel = nullptr;
  std::vector<Fiber> fibers;
  ucontext_t scheduler{};
  bool any_word = false;
  std::vector<u64> shared = std::vector<u64>(kMaxSharedBytes / sizeof(u64));
};
Block* running = nullptr;

void Pause(State state, u64 word) {
  Fiber& fiber = running->fibers[threadIdx.x];
  fiber.state = state;
  fiber.word = word;
  swapcontext(&fiber.context, &running->scheduler);
}

void RunFiber() {
  (*running->kernel)();
  Pause(State::kDone, 0);
}

// Wakes the lanes of `partners` and gives them each other's words, if all that are live wait for each other.
void OpenWarpBarrier(std::span<Fiber> lanes, u32 partners) {
  std::array<u64, kWarpSize> words{};
  std::vector<Fiber*> waiting;
  for (size_t lane = 0; lane < lanes.size(); ++lane) {
    Fiber& fiber = lanes[lane];
    if ((partners >> lane & 1) == 0 || fiber.state == State::kDone) continue;
    if (fiber.state != State::kAtWarpBarrier || fiber.partners != partners) return;
    words[lane] = fiber.word;
    waiting.push_back(&fiber);
  }
  for (Fiber* fiber : waiting) {
    fiber->state = State::kReady;
    fiber->words_of_partners = words;
  }
}

// Runs one warp until each of its lanes is done or waits for the block.
void RunWarp(Block& block, size_t first) {
  const std::span lanes = std::span(block.fibers).subspan(first, std::min<size_t>(kWarpSize, blockDim.x - first));
  while (std::ranges::count(lanes, State::kReady, &Fiber::state) > 0) {
    for (size_t lane = 0; lane < lanes.size(); ++lane) {
      threadIdx.x = first + lane;
      if (lanes[lane].state == State::kReady) swapcontext(&block.scheduler, &lanes[lane].context);
    }
    for (const Fiber& fiber : lanes) {
      if (fiber.state == State::kAtWarpBarrier) OpenWarpBarrier(lanes, fiber.partners);
    }
  }
  HF_CHECK(std::ranges::count(lanes, State::kAtWarpBarrier, &Fiber::state) == 0, "the lanes of a warp diverged");
}

void RunBlock(Block& block) {
  for (Fiber& fiber : block.fibers) {
    getcontext(&fiber.context);
    fiber.context.uc_stack = {.ss_sp = fiber.stack.get(), .ss_size = kStackBytes};
    makecontext(&fiber.context, RunFiber, 0);
    fiber.state = State::kReady;
  }
  for (bool is_live = true; is_live;) {
    for (size_t first = 0; first < blockDim.x; first += kWarpSize) RunWarp(block, first);
    is_live = block.any_word = false;
    for (Fiber& fiber : block.fibers) {
      if (fiber.state == State::kDone) continue;
      fiber.state = State::kReady;
      block.any_word |= fiber.word != 0;
      is_live = true;
    }
  }
}

}  // namespace

void Emulate(int blocks, int threads, const std::function<void()>& kernel) {
  const auto block = std::make_unique<Block>(&kernel, std::vector<Fiber>(threads));
  running = block.get();
  gridDim.x = blocks;
  blockDim.x = threads;
  for (blockIdx.x = 0; blockIdx.x < gridDim.x; ++blockIdx.x) RunBlock(*block);
  running = nullptr;
}

AnyPointer DynamicShared() { return {running->shared.data()}; }

void __syncthreads() { Pause(State::kAtBlockBarrier, 0); }

int __syncthreads_or(int predicate) {
  Pause(State::kAtBlockBarrier, predicate != 0 ? 1 : 0);
  return running->any_word ? 1 : 0;
}

std::array<u64, kWarpSize> WordsOfWarp(u32 lanes, u64 word) {
  Fiber& fiber = running->fibers[threadIdx.x];
  fiber.partners = lanes;
  Pause(State::kAtWarpBarrier, word);
  return fiber.words_of_partners;
}

}  // namespace hlofarm::kernels
