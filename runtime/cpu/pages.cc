#include "runtime/cpu/pages.h"

#include <sys/mman.h>

#include <cerrno>
#include <cstring>

#include "base/shape.h"

namespace hlofarm::runtime {

absl::StatusOr<Pages> Pages::Map(int64_t bytes) {
  constexpr int64_t kPage = 4096;
  constexpr int64_t kHugePage = int64_t{2} << 20;
  const int64_t page = bytes >= kHugePage / 2 ? kHugePage : kPage;
  size_t size = RoundUp(bytes, page);
  size_t space = size + page;
  void* start = mmap(nullptr, space, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) {
    return absl::ResourceExhaustedError(Cat("cannot get ", bytes, " bytes of memory: ", std::strerror(errno)));
  }
  Pages pages;
  const std::shared_ptr<void> mapping(start, [space](void* mapped) { munmap(mapped, space); });
  pages.memory_ = {mapping, static_cast<std::byte*>(std::align(page, size, start, space))};
  pages.size_ = static_cast<int64_t>(size);
  // A failure is ignored, since a run without huge pages is only slower.
  if (page == kHugePage) madvise(pages.data(), size, MADV_HUGEPAGE);
  return pages;
}

absl::Status Pages::MakeExecutable() {
  if (mprotect(data(), size_, PROT_READ | PROT_EXEC) == 0) return absl::OkStatus();
  return absl::PermissionDeniedError(Cat("cannot make the kernels executable: ", std::strerror(errno)));
}

}  // namespace hlofarm::runtime
