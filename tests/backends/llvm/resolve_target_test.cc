#include <catch2/catch.hpp>

#include "backends/llvm/llvm_backend.h"
#include "tests/support/status.h"

namespace hlofarm::backends {
namespace {

TEST_CASE("a named CPU fixes the features, and an unknown target is refused") {
  CHECK(Must(ResolveTargetSpelling("cpu:x86-64")).ToString() == "cpu:x86-64:");
  CHECK_THAT(Must(ResolveTargetSpelling("cpu:x86-64-v3")).ToString(),
             Catch::Contains("avx2") && !Catch::Contains("avx512"));
  CHECK_THAT(ErrorOf(ResolveTargetSpelling("cpu:abacus")), Catch::Contains("abacus"));
  CHECK_THAT(ErrorOf(ResolveTargetSpelling("cuda:sm_11")), Catch::Contains("sm_90"));
  CHECK_THAT(ErrorOf(ResolveTargetSpelling("tpu")), Catch::Contains("cuda:sm_NN"));
}

}  // namespace
}  // namespace hlofarm::backends
