// Runs give correct results however the host program uses OpenMP, threads and fork. CTest also runs these under
// OpenMP's limits.
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <thread>

#include "runtime/calls/onednn/onednn_calls.h"
#include "runtime/calls/xnnpack/xnnpack_calls.h"
#include "runtime/cpu/pool.h"
#include "runtime/executor/executable.h"
#include "runtime/shared_library.h"
#include "tests/support/artifacts.h"
#include "tests/support/status.h"

namespace hlofarm::runtime {
namespace {

constexpr int64_t kSide = 256;

// A step on operands of ones, large enough for many threads, and the number that fills its result.
struct Job {
  artifact::Artifact artifact;
  double expected = 0;
};

template <typename Call>
Job MatmulJob() {
  const Shape square{Type::kF32, {kSide, kSide}};
  const auto dense = [](int buffer) { return Matrices{{buffer, 0}, Type::kF32, kSide, 1}; };
  const Call call{{.m = kSide, .n = kSide, .k = kSide, .lhs = dense(0), .rhs = dense(1), .out = dense(2)}};
  return {OneStepArtifact(MakeExternalCall(call), {square, square}, square), kSide};
}

std::vector<Job> Jobs() {
  const Shape image{Type::kF32, {2, 34, 34, 32}}, filter{Type::kF32, {3, 3, 32, 48}}, out{Type::kF32, {2, 32, 32, 48}};
  const OneDnnConvolution convolution{{0}, {1}, {2}, image.dims, filter.dims, out.dims, {1, 1}, {1, 1}, {0, 0}, {0, 0}};
  const int64_t count = 1 << 19;
  const Shape floats{Type::kF32, {count}}, integers{Type::kS32, {count}};
  const XnnpackMap map{LibraryOp::kAdd, count, {artifact::Place{0}, count}, {artifact::Place{1}, count}, {2}};
  artifact::Artifact kernel = OneStepArtifact(artifact::LaunchStep{0, {{0}, {1}, {2}}}, {integers, integers}, integers);
  kernel.kernels = {AddKernel(count)};
  return {MatmulJob<OneDnnSgemm>(),
          MatmulJob<OneDnnMatmul>(),
          MatmulJob<XnnpackMatmul>(),
          {OneStepArtifact(MakeExternalCall(convolution), {image, filter}, out), 3 * 3 * 32},
          {OneStepArtifact(MakeExternalCall(map), {floats, floats}, floats), 2},
          {kernel, 2}};
}

Tensor Filled(const Shape& shape, double value) { return TensorOf(shape, std::vector<double>(shape.Count(), value)); }
BufferView BufferOf(Tensor& tensor) { return {tensor.data(), tensor.shape().Bytes()}; }

// Makes no assertion, since Catch2's are for the main thread of the first process.
class LoadedJob {
 public:
  explicit LoadedJob(const Job& job)
      : executable_(Executable::Load(job.artifact)), expected_(Filled(job.artifact.results[0], job.expected)) {
    for (const Shape& shape : job.artifact.parameters)
      buffers_.push_back(BufferOf(ones_.emplace_back(Filled(shape, 1))));
  }

  bool RunsCorrectly() const {
    Tensor result(expected_.shape());
    return executable_.ok() && (*executable_)->Run(buffers_, std::array{BufferOf(result)}).ok() && result == expected_;
  }

 private:
  absl::StatusOr<std::unique_ptr<Executable>> executable_;
  Tensor expected_;
  std::vector<Tensor> ones_;
  std::vector<BufferView> buffers_;
};

template <typename Function>
Function* OpenMpFunction(const char* name) {
  return reinterpret_cast<Function*>(Must(SharedLibrary::Open({"libgomp.so.1"}, "")).Address(name));
}

void InParallelRegion(unsigned threads, std::function<void()> work) {
  OpenMpFunction<void(void (*)(void*), void*, unsigned, unsigned)>("GOMP_parallel")(
      [](void* data) { (*static_cast<std::function<void()>*>(data))(); }, &work, threads, 0);
}

// The alarm ends a child that hangs.
bool HoldsInChild(const std::function<bool()>& check) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    _exit(check() ? 0 : 1);
  }
  int status = -1;
  return waitpid(child, &status, 0) == child && status == 0;
}

TEST_CASE("one executable runs correctly inside and outside its caller's parallel region", "[threads]") {
  const bool starts_inside = GENERATE(false, true);
  for (const Job& job : Jobs()) {
    const LoadedJob loaded(job);
    if (!starts_inside) CHECK(loaded.RunsCorrectly());
    std::atomic<int> wrong = 0;
    for (const unsigned threads : {2, 1}) InParallelRegion(threads, [&] { wrong += loaded.RunsCorrectly() ? 0 : 1; });
    CHECK(wrong == 0);
    CHECK(loaded.RunsCorrectly());
  }
}

TEST_CASE("a forked child runs correctly, before and after its parent's first run", "[threads]") {
  for (const Job& job : Jobs()) {
    const LoadedJob loaded(job);
    const auto runs = [&] { return loaded.RunsCorrectly(); };
    CHECK(HoldsInChild(runs));
    CHECK(runs());
    CHECK(HoldsInChild([&] { return runs() && LoadedJob(job).RunsCorrectly() && HoldsInChild(runs); }));
    CHECK(runs());
  }
}

TEST_CASE("a child runs correctly if it is forked while other threads load and run", "[threads]") {
  for (const Job& job : Jobs()) {
    const LoadedJob loaded(job);
    std::atomic<int> wrong = 0;
    {
      const std::jthread running([&](const std::stop_token& stop) {
        while (!stop.stop_requested()) wrong += loaded.RunsCorrectly() && LoadedJob(job).RunsCorrectly() ? 0 : 1;
      });
      for (int child = 0; child < 4; ++child) CHECK(HoldsInChild([&] { return loaded.RunsCorrectly(); }));
    }
    CHECK(wrong == 0);
  }
}

TEST_CASE("a parallel loop gives out each item once, on either kind of thread", "[threads]") {
  const bool follows_library = GENERATE(false, true);
  int64_t wrong = 0;
  const auto check = [&] {
    for (int64_t count = 0; count < 300; ++count) {
      if (follows_library) NoteOpenMpStep();
      std::vector<int> visits(count);
      ParallelFor(count, 1 + count % 7, [&](int64_t begin, int64_t end) {
        ParallelFor(end - begin, 1, [&](int64_t first, int64_t last) {
          for (int64_t item = first; item < last; ++item) ++visits[begin + item];
        });
      });
      wrong += count - std::ranges::count(visits, 1);
    }
    return absl::OkStatus();
  };
  std::thread([&] { wrong += BorrowForPool(check).ok() ? 0 : 1; }).join();
  CHECK(wrong == 0);
}

TEST_CASE("other threads take over the share of one that is held up", "[threads]") {
  constexpr int64_t kCount = 1 << 16;
  const auto check = [] {
    if (PoolThreads() == 1) return absl::OkStatus();
    std::atomic<int64_t> done = 0;
    ParallelFor(kCount, 1, [&](int64_t begin, int64_t end) {
      while (begin == 0 && done < kCount - end) std::this_thread::yield();
      done += end - begin;
      if (begin == 0 && end >= kCount / PoolThreads()) done = 0;
    });
    return done == kCount ? absl::OkStatus() : Internal("the first share was not cut");
  };
  CHECK(BorrowForPool(check) == absl::OkStatus());
}

TEST_CASE("a run leaves its caller's environment and OpenMP settings as they were", "[threads]") {
  const LoadedJob loaded(MatmulJob<OneDnnSgemm>());
  std::array<int, 3> seen{};
  const auto set_threads = OpenMpFunction<void(int)>("omp_set_num_threads");
  const auto set_dynamic = OpenMpFunction<void(int)>("omp_set_dynamic");
  const auto threads = OpenMpFunction<int()>("omp_get_max_threads");
  const auto dynamic = OpenMpFunction<int()>("omp_get_dynamic");
  std::thread([&] {
    set_threads(37);
    set_dynamic(1);
    seen = {loaded.RunsCorrectly() ? 1 : 0, threads(), dynamic()};
  }).join();
  CHECK(seen == std::array{1, 37, 1});
  const char* spins = std::getenv("GOMP_SPINCOUNT");
  CHECK(std::string(spins == nullptr ? "" : spins) != "3000");
}

}  // namespace
}  // namespace hlofarm::runtime
