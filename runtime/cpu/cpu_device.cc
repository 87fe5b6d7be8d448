#include "runtime/cpu/cpu_device.h"

#include <immintrin.h>

#include <cstring>

#include "absl/strings/str_join.h"
#include "base/stopwatch.h"
#include "runtime/cpu/cpu_kernels.h"
#include "runtime/cpu/features.h"
#include "runtime/cpu/fork.h"
#include "runtime/cpu/pages.h"
#include "runtime/cpu/pool.h"

namespace hlofarm::runtime {
namespace {

constexpr options::Architecture kHostArchitecture = options::Architecture::kX86_64;
constexpr int64_t kCacheLineBytes = 64;
constexpr int64_t kBytesWorthAThread = 128 << 10;
constexpr int64_t kLinesWorthAThread = 1024;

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

  absl::Status Borrow(absl::FunctionRef<absl::Status()> work) override {
    const ForkBlocker blocker;
    return CallWithLiveTeam([&] {
      // The caller's thread may flush denormals, as XLA's do.
      const StandardFloatMode mode;
      return CallInPool(work);
    });
  }

  int HostThreads() const override { return PoolThreads(); }

  absl::StatusOr<Buffer> Allocate(int64_t bytes) override {
    HF_ASSIGN_OR_RETURN(const Pages pages, Pages::Map(bytes + kBytesReadPastEnd));
    return Buffer(pages.memory(), bytes);
  }
  absl::StatusOr<std::unique_ptr<Stream>> CreateStream() override { return std::make_unique<CpuStream>(*this); }
  absl::StatusOr<std::unique_ptr<Event>> CreateEvent() override { return std::make_unique<CpuEvent>(); }
  absl::StatusOr<std::unique_ptr<LoadedKernels>> LoadKernels(const std::vector<artifact::Kernel>& kernels) override {
    return LoadCpuKernels(kernels);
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

Device& GetCpuDevice() { return cpu_device; }

}  // namespace hlofarm::runtime
