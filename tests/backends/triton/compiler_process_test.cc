#include "backends/triton/compiler_process.h"

#include <catch2/catch.hpp>
#include <csignal>
#include <filesystem>
#include <thread>

#include "backends/triton/kernels.h"
#include "base/file.h"
#include "tests/backends/triton/op_cases.h"
#include "tests/support/scratch_folder.h"
#include "tests/support/skip.h"
#include "tests/support/status.h"

namespace hlofarm::backends::triton {
namespace {

using Catch::Contains;

TEST_CASE("Triton's process is reused, is replaced when it dies, and gives the same cubin again", "[triton]") {
  SkipUnlessOk(FindTriton().status());
  const OpCase add{Opcode::kAdd, Type::kF32, Type::kF32};
  const TritonSource source = Must(EmitRows(Pack({&add, 1}), {.m = 4, .n = 128}));
  const artifact::GpuKernel first = Must(CompileWithTriton(source, 90));
  const pid_t process = TritonProcessId();
  CHECK_THAT(ErrorOf(CompileWithTriton({.text = "1 / 0"}, 90)), Contains("division by zero"));
  REQUIRE(TritonProcessId() == process);
  REQUIRE(process > 0);
  kill(process, SIGKILL);
  CHECK(bool{Must(CompileWithTriton(source, 90)) == first});
  CHECK(TritonProcessId() != process);
}

TEST_CASE("an error from Triton shows what its process printed for that kernel", "[triton]") {
  SkipUnlessOk(FindTriton().status());
  const auto error_of = [](const char* text) { return ErrorOf(CompileWithTriton({.text = text}, 90)); };
  CHECK_THAT(error_of("import sys; print('first note'); sys.stderr.write('second note'); 1 / 0"),
             Contains("division by zero") && Contains("first note") && Contains("second note"));
  CHECK_THAT(error_of("1 / 0"), !Contains("note"));
  CHECK_THAT(error_of("import os; os.write(2, b'last words'); os._exit(3)"),
             Contains("ended twice (exit status 3)") && Contains("last words"));
}

TEST_CASE("a Python that cannot start explains itself in Triton's error") {
  const ScratchFolder folder;
  const std::string python = folder / "python3";
  Must(WriteFile(python, "#!/bin/sh\necho 'libpython is missing' >&2\nexit 7\n"));
  std::filesystem::permissions(python, std::filesystem::perms::owner_all);
  const char* configured = std::getenv("HLOFARM_TRITON_PYTHON");
  const std::string previous = configured == nullptr ? "" : configured;
  setenv("HLOFARM_TRITON_PYTHON", python.c_str(), /*replace=*/1);
  // A new thread has no process yet.
  absl::StatusOr<artifact::GpuKernel> kernel;
  std::thread([&] { kernel = CompileWithTriton({}, 90); }).join();
  setenv("HLOFARM_TRITON_PYTHON", previous.c_str(), /*replace=*/1);
  CHECK_THAT(ErrorOf(kernel), Contains("exit status 7") && Contains("libpython is missing"));
}

}  // namespace
}  // namespace hlofarm::backends::triton
