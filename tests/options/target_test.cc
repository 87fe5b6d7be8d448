#include "options/target.h"

#include "tests/support/status.h"

namespace hlofarm::options {
namespace {

TEST_CASE("a target's text is the one that lock keys hash, and it reads back") {
  const auto [target, text, short_name] = GENERATE(table<Target, std::string, std::string>({
      {Target::Cpu("znver4", {"sse3", "avx2"}), "cpu:znver4:sse3,avx2", "cpu:znver4"},
      {Target::Cpu("x86-64"), "cpu:x86-64:", "cpu:x86-64"},
      {Target::Cuda(90, "13.0"), "cuda:sm_90:13.0", "cuda:sm_90"},
  }));
  CHECK(target.ToString() == text);
  CHECK(target.ShortName() == short_name);
  CHECK(Must(Target::Parse(text)) == target);
}

TEST_CASE("text that describes no target is refused") {
  for (const char* text : {"", "cpu", "tpu:v5:", "cuda:90:13.0", "cuda:sm_x:13.0", "cuda:sm_-1:", "cpu:a:b:c"}) {
    CHECK_THAT(ErrorOf(Target::Parse(text)), Catch::Contains("does not describe a target"));
  }
}

TEST_CASE("the architecture decides the device and the alignment") {
  CHECK(Target::Cpu("znver4").device() == DeviceKind::kCpu);
  CHECK(Target::Cpu("znver4").alignment() == kCpuBufferAlignment);
  CHECK(Target::Cuda(80).device() == DeviceKind::kCuda);
  CHECK(Target::Cuda(80).alignment() == kGpuBufferAlignment);
}

TEST_CASE("a CPU measures for its own name and for generic levels, if it has their features") {
  const Target own = Target::Cpu("znver3", {"avx", "avx2"});
  CHECK(CanMeasure(own, own));
  CHECK(CanMeasure(own, Target::Cpu("x86-64-v3", {"avx2"})));
  CHECK_FALSE(CanMeasure(own, Target::Cpu("x86-64-v4", {"avx2", "avx512f"})));
  CHECK_FALSE(CanMeasure(own, Target::Cpu("haswell", {"avx2"})));
  CHECK_FALSE(CanMeasure(own, Target::Cuda(90)));
}

TEST_CASE("a GPU measures for its own compute capability, whatever the toolkit") {
  CHECK(CanMeasure(Target::Cuda(90, "13.0"), Target::Cuda(90, "12.8")));
  CHECK_FALSE(CanMeasure(Target::Cuda(90), Target::Cuda(80)));
  CHECK_FALSE(CanMeasure(Target::Cuda(90), Target::Cpu("x86-64")));
}

}  // namespace
}  // namespace hlofarm::options
