#include "cli/signals.h"

#include <sys/signalfd.h>

#include <csignal>

namespace hlofarm::cli {

SignalWatcher::SignalWatcher(std::function<void(int)> handler) {
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  struct sigaction hangup{};
  sigaction(SIGHUP, nullptr, &hangup);
  if (hangup.sa_handler != SIG_IGN) sigaddset(&signals, SIGHUP);  // Under nohup it stays ignored.
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  Descriptor source(signalfd(-1, &signals, SFD_CLOEXEC));
  HF_CHECK(source.valid(), std::strerror(errno));
  thread_ = std::thread([this, source = std::move(source), handler = std::move(handler)] {
    pollfd items[] = {{source.number(), POLLIN}, {closing_.descriptor(), POLLIN}};
    while (true) {
      if (poll(items, 2, -1) < 0) continue;
      signalfd_siginfo caught{};
      if (items[0].revents == 0 || read(source.number(), &caught, sizeof(caught)) <= 0) return;
      handler(caught.ssi_signo);
    }
  });
}

void DieOf(int signal) {
  std::signal(signal, SIG_DFL);
  sigset_t only;
  sigemptyset(&only);
  sigaddset(&only, signal);
  pthread_sigmask(SIG_UNBLOCK, &only, nullptr);
  raise(signal);
  constexpr int kShellSignalBase = 128;  // PID 1 survives its own signal, and exits as a shell would report it.
  _exit(kShellSignalBase + signal);
}

}  // namespace hlofarm::cli
