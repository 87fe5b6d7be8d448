#include "runtime/cpu/features.h"

#include <algorithm>
#include <utility>

#include "runtime/shared_library.h"

namespace hlofarm::runtime {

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
