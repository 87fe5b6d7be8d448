// Tests that the command line takes its compile options from the option table.
#include <catch2/catch.hpp>

#include "options/option_table.h"
#include "tests/support/process.h"

namespace hlofarm::cli {
namespace {

using Catch::Contains;

TEST_CASE_METHOD(Workspace, "every row of the option table is a flag of compile and submit, and a keyword for Python") {
  const auto output = [&](const Words& arguments) {
    Process process(*this, arguments);
    REQUIRE(process.Wait() == 0);
    return process.output();
  };
  const std::string compile = output({"compile", "--help"});
  const std::string submit = output({"submit", "--help"});
  const std::string keywords = output({"options"});
  for (const options::OptionRow& row : options::OptionTable()) {
    CHECK_THAT(compile, Contains(row.flag() + " "));
    CHECK_THAT(submit, Contains(row.flag() + " "));
    CHECK_THAT(keywords, Contains(row.keyword() + "\n"));
  }
}

TEST_CASE_METHOD(Workspace, "a flag that repeats takes one value each time") {
  Write("m.hlo", R"(HloModule m
ENTRY e {
  x = f32[8] parameter(0)
  y = f32[8] custom-call(x), custom_call_target="first"
  ROOT z = f32[8] custom-call(y), custom_call_target="second"
})");
  CHECK_THAT(Refusal(1, {"compile", "--external", "first", "m.hlo"}), Contains("second"));
  Compile({"--external", "first", "--external", "second", "m.hlo", "--tune", "off"});
  CHECK_THAT(Refusal(1, {"run", "m.hfx"}), Contains("first"));
}

TEST_CASE_METHOD(Workspace, "a wrong value from the environment is reported with its variable") {
  CHECK_THAT(Refusal(2, {"compile", "m.hlo"}, {.environment = {"HLOFARM_DEADLINE=soon"}}),
             Contains("--deadline is a time") && Contains("(from HLOFARM_DEADLINE)"));
  CHECK_THAT(Refusal(2, {"compile", "m.hlo", "--target", ""}), Contains("target"));
}

}  // namespace
}  // namespace hlofarm::cli
