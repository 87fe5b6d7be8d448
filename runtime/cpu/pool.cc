#include "runtime/cpu/pool.h"

#include <sched.h>

#include <algorithm>
#include <cstdlib>

#include "absl/cleanup/cleanup.h"
#include "base/cpus.h"
#include "base/mutex.h"
#include "runtime/shared_library.h"

// These are declared here, since Clang's own -fopenmp and its header belong to another OpenMP library.
extern "C" {
void GOMP_parallel(void (*function)(void*), void* data, unsigned threads, unsigned flags);
int omp_get_dynamic();
int omp_get_max_active_levels();
int omp_get_max_threads();
int omp_get_num_threads();
int omp_get_thread_limit();
int omp_get_thread_num();
int omp_in_parallel();
void omp_set_dynamic(int dynamic);
void omp_set_num_threads(int threads);
}
#define HF_OPENMP_FUNCTIONS(X) \
  X(GOMP_parallel)             \
  X(omp_get_dynamic)           \
  X(omp_get_max_active_levels) \
  X(omp_get_max_threads)       \
  X(omp_get_num_threads)       \
  X(omp_get_thread_limit)      \
  X(omp_get_thread_num)        \
  X(omp_in_parallel)           \
  X(omp_set_dynamic)           \
  X(omp_set_num_threads)

namespace hlofarm::runtime {
namespace {

struct OpenMp {
  HF_OPENMP_FUNCTIONS(HF_DECLARE_FUNCTION)
  int threads = 1;
};

absl::StatusOr<OpenMp> OpenLibrary() {
  // By default an idle thread spins for milliseconds. When another process takes a core, two of ours share one and
  // every step then waits that long. libgomp takes this setting only from the environment, as it loads.
  const bool sets_spins = std::getenv("OMP_WAIT_POLICY") == nullptr && std::getenv("GOMP_SPINCOUNT") == nullptr;
  if (sets_spins) setenv("GOMP_SPINCOUNT", "3000", /*replace=*/0);
  const absl::Cleanup restore = [&] {
    if (sets_spins) unsetenv("GOMP_SPINCOUNT");
  };
  // The CPUs are counted first: under OMP_PROC_BIND, loading libgomp binds this thread to one CPU.
  const int cpus = UsableCpus();
  HF_ASSIGN_OR_RETURN(const SharedLibrary library,
                      SharedLibrary::Open({"libgomp.so.1"}, "install GNU OpenMP (Debian's package libgomp1)"));
  OpenMp table;
  HF_OPENMP_FUNCTIONS(HF_FIND_FUNCTION)
  table.threads = std::getenv("OMP_NUM_THREADS") != nullptr ? table.omp_get_max_threads() : cpus;
  return table;
}

const absl::StatusOr<OpenMp>& Library() {
  static const absl::StatusOr<OpenMp> library = OpenLibrary();
  return library;
}

// One call of ParallelFor, which the threads of a team share.
struct Loop {
  int64_t count;
  int64_t max_parts;
  absl::FunctionRef<void(int64_t, int64_t)> work;
  int leader_cpu = sched_getcpu();
};

// Linux often wakes a thread on its waker's CPU, and is slow to separate the two. Until then each parallel step waits
// for a spin to end, which takes a hundred times as long as a small kernel.
void LeaveCpu(int cpu) {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof(allowed), &allowed) != 0) return;
  cpu_set_t others = allowed;
  CPU_CLR(cpu, &others);
  if (sched_setaffinity(0, sizeof(others), &others) == 0) sched_setaffinity(0, sizeof(allowed), &allowed);
}

void RunPart(void* data) {
  const Loop& loop = *static_cast<const Loop*>(data);
  const int64_t parts = std::min<int64_t>(loop.max_parts, Library()->omp_get_num_threads());
  const auto start = [&](int64_t part) { return loop.count / parts * part + std::min(part, loop.count % parts); };
  const int part = Library()->omp_get_thread_num();
  if (part > 0 && sched_getcpu() == loop.leader_cpu) LeaveCpu(loop.leader_cpu);
  // The host program may have started these threads in another floating-point mode.
  const StandardFloatMode mode;
  if (part < parts) loop.work(start(part), start(part + 1));
}

}  // namespace

absl::Status EnterPool() {
  HF_RETURN_IF_ERROR(Library().status());
  const OpenMp& openmp = *Library();
  const bool is_alone = openmp.omp_in_parallel() != 0 || openmp.omp_get_max_active_levels() == 0;
  openmp.omp_set_num_threads(is_alone ? 1 : std::min(openmp.threads, openmp.omp_get_thread_limit()));
  openmp.omp_set_dynamic(0);
  return absl::OkStatus();
}

absl::Status CallInPool(absl::FunctionRef<absl::Status()> work) {
  HF_RETURN_IF_ERROR(Library().status());
  const absl::Cleanup restore = [threads = PoolThreads(), is_dynamic = Library()->omp_get_dynamic()] {
    Library()->omp_set_num_threads(threads);
    Library()->omp_set_dynamic(is_dynamic);
  };
  HF_RETURN_IF_ERROR(EnterPool());
  return work();
}

int PoolThreads() { return Library()->omp_get_max_threads(); }

void ParallelFor(int64_t count, int64_t grain, absl::FunctionRef<void(int64_t, int64_t)> work) {
  if (count == 0) return;
  if (count <= grain || PoolThreads() == 1) return work(0, count);
  Loop loop{.count = count, .max_parts = (count - 1) / grain + 1, .work = work};
  // The whole team always runs, since libgomp ends the threads that a smaller team leaves out and must restart them.
  Library()->GOMP_parallel(RunPart, &loop, PoolThreads(), 0);
}

absl::Status TryEachInParallel(int64_t count, int64_t grain, absl::FunctionRef<absl::Status(int64_t)> work) {
  absl::Status status;
  Mutex status_mutex;
  ParallelFor(count, grain, [&](int64_t begin, int64_t end) {
    for (int64_t item = begin; item < end; ++item) {
      if (const absl::Status error = work(item); !error.ok()) {
        const MutexLock lock(status_mutex);
        status.Update(error);
      }
    }
  });
  return status;
}

}  // namespace hlofarm::runtime
