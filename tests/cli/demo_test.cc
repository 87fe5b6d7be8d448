// Tests what `make demo` shows.
#include <catch2/catch.hpp>

#include "tests/support/process.h"

namespace hlofarm::cli {
namespace {

TEST_CASE_METHOD(Workspace, "the examples are right, and the edit rebuilds one computation") {
  const auto compile_and_check = [&](const std::string& name) {
    Write(name + ".mlir", Contents("examples/" + name + ".mlir"));
    Summary summary = Compile({name + ".mlir"});
    CHECK(Process(*this, {"check", name + ".mlir", name + ".hfx"}).Wait() == 0);
    return summary;
  };
  const Summary first = compile_and_check("transformer");
  CHECK(first.number.at("distinct") < first.number.at("computations"));
  const Summary edited = compile_and_check("transformer_edited");
  CHECK(edited.number.at("distinct") - edited.number.at("cached") == 1);
  CHECK_THAT(Refusal(1, {"check", "transformer.mlir", "transformer_edited.hfx"}),
             Catch::Contains("the interpreter gives"));
}

}  // namespace
}  // namespace hlofarm::cli
