// Tests the farm's guarantees with the real compiler.
#include <catch2/catch.hpp>

#include "absl/strings/str_replace.h"
#include "tests/support/process.h"

namespace hlofarm {
namespace {

constexpr char kModel[] = R"(HloModule layers

sum {
  v_a = f32[] parameter(0)
  v_b = f32[] parameter(1)
  ROOT v_c = f32[] add(v_a, v_b)
}

ENTRY main {
  v_x = f32[32,64] parameter(0)
  v_w = f32[64,64] parameter(1)
  v_first = f32[32,64] dot(v_x, v_w), lhs_contracting_dims={1}, rhs_contracting_dims={0}
  v_bent = f32[32,64] tanh(v_first)
  v_second = f32[32,64] dot(v_bent, v_w), lhs_contracting_dims={1}, rhs_contracting_dims={0}
  v_raised = f32[32,64] exponential(v_second)
  v_zero = f32[] constant(0)
  ROOT v_total = f32[32] reduce(v_raised, v_zero), dimensions={1}, to_apply=sum
}
)";

const Launch kReal{.program = REAL_PROGRAM};

TEST_CASE_METHOD(Workspace, "the real compiler builds nothing twice, and gives the same bytes on any workers") {
  Write("m.hlo", kModel);
  const Summary cold = Compile({"m.hlo", "--workers", "1", "--tune", "off"}, kReal);
  CHECK(cold.number.at("cached") == 0);
  CHECK(cold.number.at("kernels_compiled") > 0);
  CHECK(Process(*this, {"run", "m.hfx"}, kReal).Wait() == 0);

  const Summary warm = Compile({"m.hlo", "-o", "warm.hfx", "--tune", "off"}, kReal);
  CHECK(warm.number.at("cached") == cold.number.at("distinct"));
  CHECK_FALSE(warm.number.contains("plan"));
  CHECK(bool{Read("warm.hfx") == Read("m.hfx")});

  Compile({"m.hlo", "-o", "wide.hfx", "--store", "other", "--workers", "3", "--tune", "off"}, kReal);
  CHECK(bool{Read("wide.hfx") == Read("m.hfx")});

  Write("renamed.hlo", absl::StrReplaceAll(kModel, {{"v_", "other."}}));
  const Summary renamed = Compile({"renamed.hlo", "--tune", "off"}, kReal);
  CHECK(renamed.number.contains("plan"));
  CHECK(renamed.number.at("cached") == cold.number.at("distinct"));
  CHECK(renamed.number.at("kernels_compiled") == 0);
}

TEST_CASE_METHOD(Workspace, "the real compiler refuses bad input with its position, and leaves no file") {
  Write("m.hlo", absl::StrReplaceAll(kModel, {{"tanh", "wiggle"}}));
  CHECK_THAT(Refusal(1, {"compile", "m.hlo"}, kReal), Catch::StartsWith("m.hlo:13:") && Catch::Contains("wiggle"));
  CHECK_FALSE(Has("m.hfx"));
}

}  // namespace
}  // namespace hlofarm
