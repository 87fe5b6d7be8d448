#pragma once

#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <cstring>
#include <string_view>
#include <utility>

#include "base/status.h"

namespace hlofarm {

// Owns a file descriptor and closes it. A negative number means that it owns none.
class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor() {
    if (valid()) close(number_);
  }

  bool valid() const { return number_ >= 0; }
  int number() const { return number_; }

  // Returns false, with errno set, if not everything was written.
  bool WriteAll(std::string_view bytes) const {
    while (!bytes.empty()) {
      const ssize_t count = write(number_, bytes.data(), bytes.size());
      if (count < 0 && errno != EINTR) return false;
      if (count > 0) bytes.remove_prefix(count);
    }
    return true;
  }

 private:
  int number_;
};

// A flag that any thread may raise. It has a file descriptor, so it can be polled together with sockets.
class Alarm {
 public:
  Alarm() : event_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) { HF_CHECK(event_.valid(), std::strerror(errno)); }

  void Raise() const { eventfd_write(event_.number(), 1); }
  void Clear() const {
    eventfd_t count = 0;
    eventfd_read(event_.number(), &count);
  }
  // Returns whether the flag was raised within the timeout. A negative timeout means no limit.
  bool Wait(std::chrono::milliseconds timeout) const {
    pollfd item{event_.number(), POLLIN, 0};
    int ready = 0;
    while ((ready = poll(&item, 1, static_cast<int>(timeout.count()))) < 0 && errno == EINTR) continue;
    return ready > 0;
  }
  bool raised() const { return Wait({}); }
  int descriptor() const { return event_.number(); }

 private:
  Descriptor event_;
};

// Returns the internal error "cannot ACTION: REASON", where errno gives the reason.
template <typename... Pieces>
absl::Status Cannot(const Pieces&... action) {
  const char* reason = std::strerror(errno);
  return Internal("cannot ", action..., ": ", reason);
}

}  // namespace hlofarm
