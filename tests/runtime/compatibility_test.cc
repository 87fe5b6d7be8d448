#include "runtime/device/compatibility.h"

#include <elf.h>

#include <catch2/catch.hpp>

#include "tests/support/status.h"

namespace hlofarm::runtime {
namespace {

using Catch::Contains;

// Returns the start of a cubin, followed by its assembler's note.
std::string Cubin(unsigned char abi, uint32_t flags, std::string_view note = "") {
  const Elf64_Ehdr header{.e_ident = {ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, 2, 1, 1, 0, abi}, .e_flags = flags};
  return Cat(std::string_view(reinterpret_cast<const char*>(&header), sizeof(header)), note);
}

absl::Status Check(int target_sm, const artifact::GpuKernel& kernel, int capability) {
  return CheckFitsGpu({.target = options::Target::Cuda(target_sm), .kernels = {kernel}}, capability, 101'376);
}

TEST_CASE("code for one architecture alone is refused on its successor") {
  // These are the headers that ptxas 12.9 and 13.0 write.
  const artifact::GpuKernel specific{GENERATE(Cubin(8, 0x600640a), Cubin(8, 0x6006402, "-arch sm_100a "))};
  CHECK(Check(100, specific, 100).ok());
  CHECK_THAT(ErrorOf(Check(100, specific, 103)), Contains("code for sm_100a, and this GPU is sm_103"));
  CHECK(Check(100, {Cubin(8, 0x6006402, "-arch sm_100 ")}, 103).ok());
  CHECK_THAT(ErrorOf(Check(120, {Cubin(8, 0x600780a)}, 121)), Contains("sm_120a"));
  CHECK(Check(90, {Cubin(7, 0x5a0d5a)}, 90).ok());
  CHECK_THAT(ErrorOf(Check(90, {Cubin(7, 0x5a0d5a)}, 91)), Contains("sm_90a"));
}

TEST_CASE("an artifact runs on later GPUs of its architecture, if they have the shared memory") {
  artifact::GpuKernel kernel{Cubin(7, 0x500550)};
  CHECK(Check(80, kernel, 86).ok());
  CHECK_THAT(ErrorOf(Check(80, kernel, 90)), Contains("is for cuda:sm_80, and this GPU is sm_90"));
  CHECK_THAT(ErrorOf(Check(80, kernel, 75)), Contains("--target cuda:sm_75"));
  kernel.dynamic_shared_bytes = 131'072;
  CHECK_THAT(ErrorOf(Check(80, kernel, 86)), Contains("131072 bytes of shared memory"));
}

}  // namespace
}  // namespace hlofarm::runtime
