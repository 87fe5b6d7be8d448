#pragma once

#include <sys/types.h>

#include <memory>
#include <string>
#include <vector>

#include "base/descriptor.h"

namespace hlofarm {

// A child process that talks to its parent over a socket. Whatever it prints is kept in memory, to explain a crash.
// Destroying the object kills the child. Not thread-safe.
class Subprocess {
 public:
  struct Options {
    std::string program;                 // The path of the executable.
    std::vector<std::string> arguments;  // The whole argv, starting with the program's name.
    // The child gets its end of the socket under each of these numbers. Unless it is listed here, standard input is
    // empty, and standard output is kept together with standard error.
    std::vector<int> socket_descriptors;
    // In a group of its own, the child misses a terminal's Ctrl-C, and the processes that it starts are killed with it.
    bool has_own_process_group = false;
  };
  struct Exit {
    int signal = 0;           // The signal that ended the child, or 0.
    std::string description;  // For example "Segmentation fault" or "exit status 1".
  };

  // The error reads "cannot start WHAT: REASON".
  static absl::StatusOr<std::unique_ptr<Subprocess>> Start(std::string_view what, const Options& options);
  Subprocess(const Subprocess&) = delete;
  Subprocess& operator=(const Subprocess&) = delete;
  ~Subprocess() {
    if (id_ != 0) Kill();
  }

  pid_t id() const { return id_; }
  // Returns the parent's end of the socket. Send with MSG_NOSIGNAL, since the child may have died.
  int socket() const { return socket_.number(); }

  // Returns the last 2,000 bytes that the child has printed since the previous call, and discards the rest.
  std::string TakeOutput();
  // Kills the child and waits for it. A child that is already dying keeps its own exit status. Call it at most once.
  Exit Kill();

 private:
  Subprocess() = default;

  pid_t id_ = 0;  // It is 0 once the child has been reaped.
  bool has_own_process_group_ = false;
  Descriptor socket_;
  Descriptor output_;
};

}  // namespace hlofarm
