// The counter-based generators of Salmon et al., "Parallel random numbers: as easy as 1, 2, 3", with the layout of
// state and output that XLA gives them. The state is a key followed by a counter.
#include <algorithm>
#include <array>
#include <bit>

#include "compiler/interpreter/arrays.h"
#include "compiler/interpreter/ops.h"

namespace hlofarm::compiler::interpreter {
namespace {

uint32_t Low(uint64_t x) { return static_cast<uint32_t>(x); }
uint32_t High(uint64_t x) { return static_cast<uint32_t>(x >> 32); }
uint64_t Pair(uint32_t low, uint32_t high) { return uint64_t{high} << 32 | low; }

uint64_t ThreeFry(uint64_t key, uint64_t counter) {
  constexpr int kRotations[] = {13, 15, 26, 6, 17, 29, 16, 24};
  const uint32_t schedule[] = {Low(key), High(key), Low(key) ^ High(key) ^ 0x1BD11BDA};
  uint32_t a = Low(counter) + schedule[0];
  uint32_t b = High(counter) + schedule[1];
  for (int round = 1; round <= 20; ++round) {
    a += b;
    b = std::rotl(b, kRotations[(round - 1) % 8]) ^ a;
    if (round % 4 == 0) {
      a += schedule[round / 4 % 3];
      b += schedule[(round / 4 + 1) % 3] + round / 4;
    }
  }
  return Pair(a, b);
}

std::array<uint32_t, 4> Philox(uint64_t key, uint64_t counter_low, uint64_t counter_high) {
  std::array<uint32_t, 4> x = {Low(counter_low), High(counter_low), Low(counter_high), High(counter_high)};
  for (uint32_t round = 0; round < 10; ++round) {
    const uint64_t first = uint64_t{x[0]} * 0xD2511F53;
    const uint64_t second = uint64_t{x[2]} * 0xCD9E8D57;
    x = {High(second) ^ x[1] ^ (Low(key) + round * 0x9E3779B9), Low(second),
         High(first) ^ x[3] ^ (High(key) + round * 0xBB67AE85), Low(first)};
  }
  return x;
}

// Below 64 bits, one counter serves two neighbours along the first even dimension, or else along the longest.
void FillThreeFry(std::vector<uint64_t>& state, Tensor& bits) {
  const int64_t count = bits.shape().Count();
  if (count == 0) return;
  if (BitWidth(bits.type()) == 64) {
    for (int64_t i = 0; i < count; ++i) bits.SetBits(i, ThreeFry(state[0], state[1]++));
    return;
  }
  const Dims dims = bits.shape().rank() == 0 ? Dims{1} : bits.shape().dims;
  auto split = std::ranges::find_if(dims, [](int64_t size) { return size % 2 == 0; });
  if (split == dims.end()) split = std::ranges::max_element(dims);
  const int64_t inner = Strides(dims)[split - dims.begin()];
  const int64_t pairs = CeilDiv(*split, 2);
  for (int64_t i = 0; i < count; ++i) {
    const int64_t along = i / inner % *split;
    const uint64_t both = ThreeFry(state[0], state[1] + (i / inner / *split * pairs + along / 2) * inner + i % inner);
    bits.SetBits(i, along % 2 == 0 ? Low(both) : High(both));
  }
  state[1] += count / *split * pairs;
}

// With a state of two words, the key also serves as the upper half of the counter.
void FillPhilox(std::vector<uint64_t>& state, Tensor& bits) {
  const int64_t count = bits.shape().Count();
  const int per_block = BitWidth(bits.type()) == 64 ? 2 : 4;
  uint64_t high = state[state.size() > 2 ? 2 : 0];
  for (int64_t first = 0; first < count; first += per_block) {
    const std::array<uint32_t, 4> words = Philox(state[0], state[1], high);
    for (int64_t k = 0; k < per_block && first + k < count; ++k) {
      bits.SetBits(first + k, per_block == 4 ? words[k] : Pair(words[2 * k], words[2 * k + 1]));
    }
    if (++state[1] == 0) ++high;
  }
  if (state.size() > 2) state[2] = high;
}

}  // namespace

Tensors RandomBits(const Instruction& op, const Tensor& state) {
  std::vector<uint64_t> words = Widen<uint64_t>(state);
  Tensor bits(op.shapes()[1]);
  const auto fill = op.attr<RngAttr>().algorithm == RngAlgorithm::kThreeFry ? FillThreeFry : FillPhilox;
  fill(words, bits);
  return {Narrow(words, state.shape()), bits};
}

}  // namespace hlofarm::compiler::interpreter
