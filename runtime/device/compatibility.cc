#include "runtime/device/compatibility.h"

#include <elf.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "runtime/shared_library.h"

namespace hlofarm::runtime {
namespace {

// The GPUs for which some code was assembled.
struct CodeVersion {
  int sm = 0;
  bool is_specific = false;  // Whether it uses features of that one version, as sm_100a does.

  // Code runs on its own major architecture, from its minor version up. Specific code runs only on its own.
  bool RunsOn(int capability) const {
    return is_specific ? capability == sm : capability / 10 == sm / 10 && capability >= sm;
  }
};

// Returns nothing unless it is an ELF file; the driver refuses the rest. The flags are those of LLVM's
// BinaryFormat/ELF.h.
std::optional<CodeVersion> VersionOf(std::string_view cubin) {
  Elf64_Ehdr header;
  if (cubin.size() < sizeof(header) || !cubin.starts_with(ELFMAG)) return std::nullopt;
  std::memcpy(&header, cubin.data(), sizeof(header));
  constexpr int kFirstAbiOfBlackwell = 8;
  constexpr uint32_t kSpecificBeforeBlackwell = 0x800;
  constexpr uint32_t kSpecific = 0x8;
  if (header.e_ident[EI_ABIVERSION] < kFirstAbiOfBlackwell) {
    return CodeVersion{.sm = static_cast<int>(header.e_flags & 0xff),
                       .is_specific = (header.e_flags & kSpecificBeforeBlackwell) != 0};
  }
  const auto sm = static_cast<int>(header.e_flags >> 8 & 0xff);
  // CUDA 13 does not set the flag, but the assembler records its options in a note.
  return CodeVersion{
      .sm = sm,
      .is_specific = (header.e_flags & kSpecific) != 0 || cubin.find(Cat("-arch sm_", sm, "a")) != cubin.npos};
}

}  // namespace

absl::Status CheckFitsGpu(const artifact::Artifact& artifact, int capability, int64_t max_shared_bytes) {
  const auto refuse = [&](std::string_view detail) {
    return absl::FailedPreconditionError(Cat("the artifact is for ", artifact.target.ShortName(), detail,
                                             ", and this GPU is sm_", capability,
                                             "; compile the model again with --target cuda:sm_", capability));
  };
  if (!artifact.target.is_gpu() || !CodeVersion{.sm = artifact.target.sm}.RunsOn(capability)) return refuse("");
  for (const artifact::Kernel& any : artifact.kernels) {
    const auto& kernel = std::get<artifact::GpuKernel>(any);
    if (const std::optional<CodeVersion> code = VersionOf(kernel.cubin); code && !code->RunsOn(capability)) {
      return refuse(Cat(" with code for sm_", code->sm, code->is_specific ? "a" : ""));
    }
    if (kernel.dynamic_shared_bytes > max_shared_bytes) {
      return refuse(Cat(" with a kernel that needs ", kernel.dynamic_shared_bytes,
                        " bytes of shared memory, where there are ", max_shared_bytes));
    }
  }
  return absl::OkStatus();
}

bool HostHasCpuFeature(std::string_view name) {
  using Feature = std::pair<std::string_view, bool>;
// The builtin takes only a literal.
#define HF_ASK(literal) Feature(literal, __builtin_cpu_supports(literal))
  static const Feature features[] = {HF_ASK("sse3"),       HF_ASK("ssse3"),        HF_ASK("sse4.1"),
                                     HF_ASK("sse4.2"),     HF_ASK("sse4a"),        HF_ASK("popcnt"),
                                     HF_ASK("lzcnt"),      HF_ASK("bmi"),          HF_ASK("bmi2"),
                                     HF_ASK("movbe"),      HF_ASK("f16c"),         HF_ASK("fma"),
                                     HF_ASK("fma4"),       HF_ASK("xop"),          HF_ASK("avx"),
                                     HF_ASK("avx2"),       HF_ASK("avxvnni"),      HF_ASK("avx512f"),
                                     HF_ASK("avx512cd"),   HF_ASK("avx512bw"),     HF_ASK("avx512dq"),
                                     HF_ASK("avx512vl"),   HF_ASK("avx512vbmi"),   HF_ASK("avx512vbmi2"),
                                     HF_ASK("avx512vnni"), HF_ASK("avx512bitalg"), HF_ASK("avx512vpopcntdq"),
                                     HF_ASK("avx512ifma"), HF_ASK("avx512bf16"),   HF_ASK("avx512fp16"),
                                     HF_ASK("gfni"),       HF_ASK("clflushopt")};
#undef HF_ASK
  return std::ranges::count(features, Feature(name, true)) > 0;
}

void* FindKernelImport(std::string_view name) {
  for (const char* file : {"libm.so.6", "libc.so.6", "libgcc_s.so.1"}) {
    // This program links all three, so opening one only finds it.
    const absl::StatusOr<SharedLibrary> library = SharedLibrary::Open({file}, "kernels call into it");
    if (void* address = library.ok() ? library->Address(std::string(name).c_str()) : nullptr) return address;
  }
  return nullptr;
}

}  // namespace hlofarm::runtime
