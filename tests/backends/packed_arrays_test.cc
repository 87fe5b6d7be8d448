// Runs programs whose parameters and results have 4-bit types.
#include <catch2/catch.hpp>

#include "runtime/executor/host_call.h"
#include "tests/support/compiled.h"
#include "tests/support/loop_text.h"
#include "tests/support/status.h"

namespace hlofarm::backends {
namespace {

TEST_CASE("4-bit arrays of any size may be passed with a byte for each element") {
  const std::string dims = GENERATE("", "0", "1", "3,5", "3,6");
  const artifact::Artifact artifact = CompileAndCheck(
      Cat("a = s4[", dims, "] parameter(0)  b = u4[", dims, "] parameter(1)  c = s4[", dims, "] convert(b)  d = s4[",
          dims, "] subtract(a, c)  all = (s4[", dims, "], u4[", dims, "]) tuple(d, b)"),
      0);
  CHECK(artifact.packs_4_bit_arrays);
}

TEST_CASE("4-bit arrays may be passed with two elements in a byte, the first in its low half") {
  const auto executable = Must(runtime::Executable::Load(
      Compile("a = s4[3] parameter(0)  b = s4[3] negate(a)  c = s8[3] convert(a)  all = (s4[3], s8[3]) tuple(b, c)")));
  std::vector<uint8_t> argument{0xe1, 0x57};
  std::vector<uint8_t> negated(2);
  std::vector<uint8_t> widened(3);
  const auto view = [](std::vector<uint8_t>& bytes) {
    return runtime::BufferView{reinterpret_cast<std::byte*>(bytes.data()), std::ssize(bytes)};
  };
  REQUIRE(executable->Run(std::array{view(argument)}, std::array{view(negated), view(widened)}).ok());
  CHECK(negated == std::vector<uint8_t>{0x2f, 0x09});
  CHECK(widened == std::vector<uint8_t>{1, 0xfe, 7});
}

TEST_CASE("a loop unpacks only the rows that it reads of a 4-bit array") {
  constexpr int64_t kRowElements = 1 << 14;
  const std::string pick = GENERATE(
      "row = s4[1,16384] dynamic-slice(table, i, zero), dynamic_slice_sizes={1,16384}",
      "at = s32[1,1] reshape(i)  row = s4[1,16384] gather(table, at), offset_dims={1}, collapsed_slice_dims={0}, "
      "start_index_map={0}, index_vector_dim=1, slice_sizes={1,16384}");
  const LoopText loop{{{"x", "f32[1,16384]"}, {"table", "s4[12,16384]"}},
                      Cat(pick, "  wide = f32[1,16384] convert(row)  next_x = f32[1,16384] subtract(wide, x)"),
                      12};
  CHECK(CompileAndCheck(loop.Module()).scratch_bytes < 6 * kRowElements);
}

TEST_CASE("no part of the widening of quantized weights is hoisted out of a loop") {
  const LoopText loop{{{"x", "f32[256,256]"}, {"q", "u8[256,256]"}},
                      "four = u8[] constant(4)  fours = u8[256,256] broadcast(four), dimensions={}  "
                      "high = u8[256,256] shift-right-logical(q, fours)  wide = f32[256,256] convert(high)  "
                      "three = f32[] constant(3)  threes = f32[256,256] broadcast(three), dimensions={}  "
                      "w = f32[256,256] divide(wide, threes)  next_x = f32[256,256] subtract(w, x)",
                      9};
  CHECK(CompileAndCheck(loop.Module()).scratch_bytes < 256 * 256);
}

}  // namespace
}  // namespace hlofarm::backends
