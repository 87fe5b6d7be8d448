// Tests LLVM's GPU kernels. They are built wherever the toolkit is, and run if there is a GPU.
#include <catch2/catch.hpp>

#include "absl/strings/str_replace.h"
#include "tests/backends/library_checks.h"

namespace hlofarm::backends {
namespace {

TEST_CASE("sums of 16-bit integers keep their constants", "[toolkit]") {
  SkipWithoutToolkit();
  const std::string text = absl::StrReplaceAll(R"(x = $ parameter(0)  y = $ parameter(1)
      k1 = s16[] constant(-3)  k = $ broadcast(k1), dimensions={}  m1 = s16[] constant(2)  m = $ broadcast(m1), dimensions={}
      a = $ add(x, k)  b = $ maximum(a, m)  c = $ add(b, y)  d = $ add(c, m)  e = $ minimum(d, y))",
                                               {{"$", "s16[4096]"}});
  CHECK(BuildForGpu(text, 0, ConfigContaining("lanes=8")).kernels.size() == 1);
}

TEST_CASE("a generated kernel has configs for several block sizes", "[toolkit]") {
  SkipWithoutToolkit();
  const std::string text =
      "x = f32[300,40] parameter(0)  z = f32[] constant(0)  r = f32[300] reduce(x, z), dimensions={1}, to_apply=sum";
  for (const int threads : {64, 256, 512})
    CHECK(std::get<artifact::GpuKernel>(BuildForGpu(text, 1e-5, ConfigContaining(Cat("block=", threads))).kernels.at(0))
              .threads == threads);
}

}  // namespace
}  // namespace hlofarm::backends
