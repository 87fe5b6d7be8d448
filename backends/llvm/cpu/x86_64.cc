// The x86-64 architecture: its CPUs, and a linker for its objects.
#include <elf.h>

#include <cstring>
#include <map>
#include <vector>

#include "backends/llvm/cpu/architecture.h"
#include "llvm/ADT/SmallVector.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/TargetParser/Host.h"
#include "llvm/TargetParser/X86TargetParser.h"

namespace hlofarm::backends {
namespace {

// Generated code can profit from these features, and the runtime knows how to check for them.
constexpr std::string_view kUsefulFeatures[] = {
    "sse3",     "ssse3",    "sse4.1",     "sse4.2",      "popcnt",       "lzcnt",           "bmi",      "bmi2",
    "movbe",    "f16c",     "fma",        "avx",         "avx2",         "avx512f",         "avx512cd", "avx512bw",
    "avx512dq", "avx512vl", "avx512vbmi", "avx512vbmi2", "avx512bitalg", "avx512vpopcntdq",
};

options::Target MakeTarget(std::string_view name, const llvm::StringMap<bool>& features) {
  options::Target target{.architecture = options::Architecture::kX86_64, .name = std::string(name)};
  for (const std::string_view feature : kUsefulFeatures) {
    if (features.lookup(feature)) target.features.emplace_back(feature);
  }
  return target;
}

std::string_view MultiplyPairs(const options::Target& target) {
  if (target.Has("avx512vl")) return target.Has("avx512bw") ? "llvm.x86.avx512.pmaddw.d.512" : "";
  if (target.Has("avx")) return target.Has("avx2") ? "llvm.x86.avx2.pmadd.wd" : "";
  return "llvm.x86.sse2.pmadd.wd";
}

void InitializeLlvm() {
  LLVMInitializeX86TargetInfo();
  LLVMInitializeX86Target();
  LLVMInitializeX86TargetMC();
  LLVMInitializeX86AsmPrinter();
}

// `jmp *2(%rip)` and two bytes of padding; the loader writes the address into the eight bytes that follow.
constexpr std::string_view kImportStub{"\xff\x25\x02\x00\x00\x00\xcc\xcc\0\0\0\0\0\0\0\0", 16};
constexpr int64_t kAddressInStub = 8;

// The object is LLVM's own output, so its offsets are trusted.
template <typename T>
std::vector<T> ReadTable(std::string_view object, size_t offset, size_t bytes) {
  std::vector<T> table(bytes / sizeof(T));
  std::memcpy(table.data(), object.data() + offset, bytes);
  return table;
}

// Links one small object into a flat image. This takes microseconds where a general linker takes milliseconds.
class ImageBuilder {
 public:
  explicit ImageBuilder(std::string_view object) : object_(object) {
    const auto header = ReadTable<Elf64_Ehdr>(object, 0, sizeof(Elf64_Ehdr))[0];
    sections_ = ReadTable<Elf64_Shdr>(object, header.e_shoff, header.e_shnum * sizeof(Elf64_Shdr));
    for (const Elf64_Shdr& section : sections_) {
      const bool is_loaded = section.sh_type == SHT_PROGBITS && (section.sh_flags & SHF_ALLOC) != 0;
      starts_.push_back(
          is_loaded ? AppendAligned(object.substr(section.sh_offset, section.sh_size), section.sh_addralign) : -1);
      if (section.sh_type != SHT_SYMTAB) continue;
      symbols_ = ReadTable<Elf64_Sym>(object, section.sh_offset, section.sh_size);
      names_ = object.substr(sections_[section.sh_link].sh_offset);
    }
  }

  absl::StatusOr<artifact::CpuKernel> Build() && {
    for (const Elf64_Sym& symbol : symbols_) {
      if (NameOf(symbol) == kCpuEntryName) kernel_.entry_offset = OffsetOf(symbol);
    }
    for (const Elf64_Shdr& section : sections_) {
      if (section.sh_type != SHT_RELA || starts_[section.sh_info] < 0) continue;
      for (const Elf64_Rela& relocation : ReadTable<Elf64_Rela>(object_, section.sh_offset, section.sh_size)) {
        HF_RETURN_IF_ERROR(Relocate(relocation, starts_[section.sh_info]));
      }
    }
    return std::move(kernel_);
  }

 private:
  std::string_view NameOf(const Elf64_Sym& symbol) const {
    return names_.substr(symbol.st_name, names_.find('\0', symbol.st_name) - symbol.st_name);
  }

  int64_t AppendAligned(std::string_view bytes, uint64_t alignment) {
    const int64_t start = RoundUp(std::ssize(kernel_.image), std::max<int64_t>(static_cast<int64_t>(alignment), 1));
    kernel_.image.resize(start);
    kernel_.image.append(bytes);
    return start;
  }

  // Returns the symbol's offset in the image. An imported function is reached through a stub.
  int64_t OffsetOf(const Elf64_Sym& symbol) {
    if (symbol.st_shndx != SHN_UNDEF) return starts_[symbol.st_shndx] + static_cast<int64_t>(symbol.st_value);
    const auto [stub, is_new] = stubs_.try_emplace(NameOf(symbol));
    if (is_new) {
      stub->second = AppendAligned(kImportStub, kImportStub.size());
      kernel_.imports.push_back({std::string(NameOf(symbol)), stub->second + kAddressInStub});
    }
    return stub->second;
  }

  absl::Status Relocate(const Elf64_Rela& relocation, int64_t section_start) {
    const Elf64_Sym& symbol = symbols_[ELF64_R_SYM(relocation.r_info)];
    const auto kind = ELF64_R_TYPE(relocation.r_info);
    const bool is_direct = kind == R_X86_64_PC32 || kind == R_X86_64_PLT32;
    const bool through_table =
        kind == R_X86_64_GOTPCREL || kind == R_X86_64_GOTPCRELX || kind == R_X86_64_REX_GOTPCRELX;
    if (!is_direct && !(through_table && symbol.st_shndx == SHN_UNDEF))
      return Internal("a kernel has a relocation of type ", kind);
    const int64_t patched = section_start + static_cast<int64_t>(relocation.r_offset);
    const auto distance =
        static_cast<int32_t>(OffsetOf(symbol) + (is_direct ? 0 : kAddressInStub) + relocation.r_addend - patched);
    std::memcpy(kernel_.image.data() + patched, &distance, sizeof(distance));
    return absl::OkStatus();
  }

  std::string_view object_;
  std::vector<Elf64_Shdr> sections_;
  std::vector<int64_t> starts_;  // Each section's offset in the image, or -1 if it is not loaded.
  std::vector<Elf64_Sym> symbols_;
  std::string_view names_;
  std::map<std::string_view, int64_t> stubs_;
  artifact::CpuKernel kernel_;
};

}  // namespace

CpuTraits X86Traits(const options::Target& target) {
  const bool has_avx512 = target.Has("avx512vl");
  const int narrower_bytes = target.Has("avx") ? 32 : 16;
  return {.triple = "x86_64-unknown-linux-gnu",
          .baseline_cpu = "x86-64",
          .vector_bytes = has_avx512 ? 64 : narrower_bytes,
          .vector_registers = has_avx512 ? 32 : 16,
          .vector_register_prefix = "xmm",
          .multiply_pairs = MultiplyPairs(target),
          .initialize_llvm = InitializeLlvm,
          .link = [](std::string_view object) { return ImageBuilder(object).Build(); }};
}

options::Target HostX86Target() { return MakeTarget(llvm::sys::getHostCPUName(), llvm::sys::getHostCPUFeatures()); }

absl::StatusOr<options::Target> NamedX86Target(std::string_view name) {
  if (llvm::X86::parseArchX86(name, /*Only64Bit=*/true) == llvm::X86::CK_None) {
    return Invalid("LLVM knows no x86-64 CPU named '", name, "'; try x86-64-v3, x86-64-v4, znver4 or sapphirerapids");
  }
  llvm::SmallVector<llvm::StringRef, 64> listed;
  llvm::X86::getFeaturesForCPU(name, listed);
  llvm::StringMap<bool> features;
  for (const llvm::StringRef feature : listed) {
    features[feature] = true;
    llvm::X86::updateImpliedFeatures(feature, /*Enabled=*/true, features);
  }
  return MakeTarget(name, features);
}

}  // namespace hlofarm::backends
