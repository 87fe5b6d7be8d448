#include "reports/inspect/repro.h"

#include "absl/strings/str_replace.h"
#include "base/file.h"
#include "tests/support/status.h"

namespace hlofarm::reports {
namespace {

TEST_CASE("a repro file carries the target and the recorded options") {
  const options::CompileOptions options{.target = options::Target::Cuda(90, "13.0"),
                                        .matmul_precision = options::MatmulPrecision::kHighest,
                                        .fusion_roots = options::kRootAtDots};
  const artifact::DescribedArtifact described{
      .artifact = {.target = options.target, .computations = {{.choice = {.winner = {"llvm", "lanes=4"}}}}},
      .provenance = artifact::Provenance{.options = options::RecordedSettings(options),
                                         .computations = {{.text = "HloModule m\n"}}}};
  const std::string file = Must(WriteRepro(described, 1));
  const Repro repro = Must(ReadRepro(file));
  CHECK(repro.options == options);
  CHECK(repro.config == "lanes=4");
  CHECK_THAT(ErrorOf(ReadRepro(absl::StrReplaceAll(file, {{"highest", "default"}}))), Catch::Contains("was edited"));
  CHECK_THAT(ErrorOf(ReadRepro(absl::StrReplaceAll(file, {{R"("version":2)", R"("version":3)"}}))),
             Catch::Contains("version 3"));
}

TEST_CASE("a repro file of version 1 is read with its fusion roots") {
  const Repro repro = Must(ReadRepro(Must(ReadFile("tests/fixtures/repro-1.hlo"))));
  CHECK(repro.options ==
        options::CompileOptions{.target = options::Target::Cpu("x86-64"), .fusion_roots = options::kRootAnywhere});
  CHECK(repro.backend == "llvm");
  CHECK_THAT(repro.computation, Catch::Contains("tanh(v0)"));
}

}  // namespace
}  // namespace hlofarm::reports
