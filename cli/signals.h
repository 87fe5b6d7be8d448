#pragma once

#include <functional>
#include <thread>

#include "base/descriptor.h"

namespace hlofarm::cli {

// Catches SIGINT, SIGTERM and SIGHUP, and calls the handler for each on a thread of its own. It also makes a closed
// pipe or a limit on file size fail the write instead of ending the process. Create it before any other thread, so that
// all threads inherit its signal mask. ZeroMQ's threads block all signals.
class SignalWatcher {
 public:
  explicit SignalWatcher(std::function<void(int signal)> handler);
  ~SignalWatcher() {
    closing_.Raise();
    thread_.join();
  }

 private:
  Alarm closing_;
  std::thread thread_;
};

// Ends the process as the signal would have, so that a shell or make sees the interruption.
[[noreturn]] void DieOf(int signal);

}  // namespace hlofarm::cli
