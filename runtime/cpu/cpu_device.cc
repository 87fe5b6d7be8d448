// The host's CPU as a device, whose streams do their work at once on the threads of pool.h.
#include <immintrin.h>
#include <sys/mman.h>

#include <cerrno>
#include <cstring>

#include "absl/strings/str_join.h"
#include "base/shape.h"
#include "base/stopwatch.h"
#include "runtime/cpu/pool.h"
#include "runtime/device/compatibility.h"
#include "runtime/device/device.h"

namespace hlofarm::runtime {
namespace {

constexpr options::Architecture kHostArchitecture = options::Architecture::kX86_64;
constexpr int64_t kImageAlignment = 64;
constexpr int64_t kCacheLineBytes = 64;
constexpr int64_t kBytesWorthAThread = 128 << 10;
constexpr int64_t kLinesWorthAThread = 1024;

// Returns zeroed memory straight from the kernel, in huge pages where it is large and the system allows them. Its size
// is rounded up to whole pages.
absl::StatusOr<Buffer> MapPages(int64_t bytes) {
  constexpr int64_t kPage = 4096;
  constexpr int64_t kHugePage = int64_t{2} << 20;
  const int64_t page = bytes >= kHugePage / 2 ? kHugePage : kPage;
  size_t size = RoundUp(bytes, page);
  size_t space = size + page;
  void* start = mmap(nullptr, space, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) {
    return absl::ResourceExhaustedError(Cat("cannot get ", bytes, " bytes of memory: ", std::strerror(errno)));
  }
  const std::shared_ptr<void> mapping(start, [space](void* mapped) { munmap(mapped, space); });
  auto* const aligned = static_cast<std::byte*>(std::align(page, size, start, space));
  // A failure is ignored, since a run without huge pages is only slower.
  if (page == kHugePage) madvise(aligned, size, MADV_HUGEPAGE);
  return Buffer({mapping, aligned}, static_cast<int64_t>(size));
}

absl::Status CopyBytes(const void* from, void* to, int64_t bytes) {
  ParallelFor(bytes, kBytesWorthAThread, [&](int64_t begin, int64_t end) {
    std::memmove(static_cast<char*>(to) + begin, static_cast<const char*>(from) + begin, end - begin);
  });
  return absl::OkStatus();
}

[[gnu::target("clflushopt")]] void FlushLines(const std::byte* from, int64_t begin, int64_t end) {
  for (int64_t line = begin; line < end; ++line) _mm_clflushopt(from + line * kCacheLineBytes);
  _mm_sfence();
}

class CpuStream final : public Stream {
 public:
  using Stream::Stream;

  NativeStream native() const override { return nullptr; }
  absl::Status Wait() override { return absl::OkStatus(); }

  absl::Status Upload(std::string_view from, std::byte* to) override {
    return CopyBytes(from.data(), to, std::ssize(from));
  }
  absl::Status Download(const std::byte* from, void* to, int64_t bytes) override { return CopyBytes(from, to, bytes); }
  absl::Status Copy(const std::byte* from, std::byte* to, int64_t bytes) override { return CopyBytes(from, to, bytes); }
  absl::Status Store(uint64_t word, std::byte* to) override { return CopyBytes(&word, to, sizeof(word)); }
  absl::StatusOr<Buffer> AllocateTemporary(int64_t bytes) override { return device().Allocate(bytes); }

  absl::StatusOr<Action> Combine(std::vector<Action> actions) override { return InOrder(std::move(actions)); }

  absl::StatusOr<Action> CombineTimed(std::vector<Action> actions, std::vector<double*> seconds) override {
    return [actions = std::move(actions), seconds = std::move(seconds)] {
      Stopwatch stopwatch;
      for (size_t i = 0; i < actions.size(); ++i) {
        HF_RETURN_IF_ERROR(actions[i]());
        *seconds[i] += stopwatch.Lap();
      }
      return absl::OkStatus();
    };
  }
};

// A CPU stream has finished its work when the call that gave it returns, so there is never anything to wait for.
class CpuEvent final : public Event {
 public:
  absl::Status Record(NativeStream /*stream*/) override { return absl::OkStatus(); }
  absl::Status Block(NativeStream /*stream*/) override { return absl::OkStatus(); }
};

struct LoadedKernel {
  void (*entry)(void* const* arguments, int64_t begin, int64_t end) = nullptr;
  int64_t work_items = 1;
  int64_t grain = 1;
};

// UBSan's check of a callee's type reads the bytes before its entry, which may not be mapped here.
[[clang::no_sanitize("function")]] void CallKernel(const LoadedKernel& kernel, void* const* arguments, int64_t begin,
                                                   int64_t end) {
  kernel.entry(arguments, begin, end);
}

struct CpuKernels final : LoadedKernels {
  Action BindLaunch(int kernel, std::vector<void*> arguments, Stream& /*stream*/) const override {
    return [loaded = kernels[kernel], arguments = std::move(arguments)] {
      ParallelFor(loaded.work_items, loaded.grain,
                  [&](int64_t begin, int64_t end) { CallKernel(loaded, arguments.data(), begin, end); });
      return absl::OkStatus();
    };
  }

  Buffer code;
  std::vector<LoadedKernel> kernels;
};

class CpuDevice final : public Device {
 public:
  options::DeviceKind kind() const override { return options::DeviceKind::kCpu; }

  absl::Status CheckCanRun(const artifact::Artifact& artifact) const override {
    const auto refuse = [&](const auto&... reason) {
      return absl::FailedPreconditionError(Cat("the artifact is for ", artifact.target.ShortName(), reason...,
                                               "; compile the model again here with --target cpu"));
    };
    if (artifact.target.architecture != kHostArchitecture) {
      return refuse(", whose architecture is ", Name(artifact.target.architecture), ", and this CPU's is ",
                    Name(kHostArchitecture));
    }
    std::vector<std::string> missing = artifact.target.features;
    std::erase_if(missing, HostHasCpuFeature);
    return missing.empty() ? absl::OkStatus() : refuse(", and this CPU lacks ", absl::StrJoin(missing, ", "));
  }

  absl::Status Enter() override { return EnterPool(); }
  absl::Status Borrow(absl::FunctionRef<absl::Status()> work) override { return BorrowForPool(work); }
  int HostThreads() const override { return PoolThreads(); }

  absl::StatusOr<Buffer> Allocate(int64_t bytes) override {
    HF_ASSIGN_OR_RETURN(const Buffer pages, MapPages(bytes + kBytesReadPastEnd));
    return pages.First(bytes);
  }
  absl::StatusOr<std::unique_ptr<Stream>> CreateStream() override { return std::make_unique<CpuStream>(*this); }
  absl::StatusOr<std::unique_ptr<Event>> CreateEvent() override { return std::make_unique<CpuEvent>(); }

  // Copies the kernels into executable memory and resolves their imports.
  absl::StatusOr<std::unique_ptr<LoadedKernels>> LoadKernels(const std::vector<artifact::Kernel>& kernels) override {
    int64_t total = 0;
    for (const artifact::Kernel& kernel : kernels)
      total += RoundUp(std::ssize(std::get<artifact::CpuKernel>(kernel).image), kImageAlignment);
    auto loaded = std::make_unique<CpuKernels>();
    HF_ASSIGN_OR_RETURN(loaded->code, MapPages(total));
    std::byte* image = loaded->code.data();
    for (const artifact::Kernel& any : kernels) {
      const auto& kernel = std::get<artifact::CpuKernel>(any);
      std::memcpy(image, kernel.image.data(), kernel.image.size());
      for (const artifact::CpuKernel::Import& import : kernel.imports) {
        void* const address = FindKernelImport(import.name);
        if (address == nullptr) {
          return absl::FailedPreconditionError(
              Cat("a kernel calls `", import.name, "`, which this host's libm, libc and libgcc_s lack"));
        }
        std::memcpy(image + import.offset, static_cast<const void*>(&address), sizeof(address));
      }
      loaded->kernels.push_back({.entry = reinterpret_cast<decltype(LoadedKernel::entry)>(image + kernel.entry_offset),
                                 .work_items = kernel.work_items,
                                 .grain = kernel.grain});
      image += RoundUp(std::ssize(kernel.image), kImageAlignment);
    }
    if (mprotect(loaded->code.data(), loaded->code.bytes(), PROT_READ | PROT_EXEC) == 0) return loaded;
    return absl::PermissionDeniedError(Cat("cannot make the kernels executable: ", std::strerror(errno)));
  }

  void Evict(const std::byte* from, int64_t bytes) override {
    // The older clflush waits for each line, and would take longer than the timing that follows.
    if (!HostHasCpuFeature("clflushopt")) return;
    ParallelFor(bytes / kCacheLineBytes, kLinesWorthAThread,
                [&](int64_t begin, int64_t end) { FlushLines(from, begin, end); });
  }
};

// It is a constant, so no fork can interrupt its construction. Other threads may still use it as the process exits.
[[clang::no_destroy]] constinit CpuDevice cpu_device;

}  // namespace

Device& Device::GetCpu() { return cpu_device; }

}  // namespace hlofarm::runtime
