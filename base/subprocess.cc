#include "base/subprocess.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>

namespace hlofarm {
namespace {

constexpr off_t kMaxOutputBytes = 2000;
// A large buffer lets a big message through with few context switches.
constexpr int kSocketBufferBytes = 1 << 20;

// Returns an errno value.
int Spawn(const Subprocess::Options& options, const Descriptor& socket, const Descriptor& output, pid_t& id) {
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_adddup2(&files, output.number(), STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&files, output.number(), STDERR_FILENO);
  for (const int number : options.socket_descriptors) posix_spawn_file_actions_adddup2(&files, socket.number(), number);
  if (std::ranges::count(options.socket_descriptors, STDIN_FILENO) == 0) {
    posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  }
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t none;
  sigemptyset(&none);
  posix_spawnattr_setsigmask(&attributes, &none);
  posix_spawnattr_setflags(&attributes,
                           POSIX_SPAWN_SETSIGMASK | (options.has_own_process_group ? POSIX_SPAWN_SETPGROUP : 0));
  std::vector<char*> arguments;
  for (const std::string& argument : options.arguments) arguments.push_back(const_cast<char*>(argument.c_str()));
  arguments.push_back(nullptr);
  const int error = posix_spawn(&id, options.program.c_str(), &files, &attributes, arguments.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  return error;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Subprocess>> Subprocess::Start(std::string_view what, const Options& options) {
  std::unique_ptr<Subprocess> child(new Subprocess);
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) return Cannot("start ", what);
  child->socket_ = Descriptor(ends[0]);
  const Descriptor childs_end(ends[1]);
  for (const int end : ends) setsockopt(end, SOL_SOCKET, SO_SNDBUF, &kSocketBufferBytes, sizeof(kSocketBufferBytes));
  // The file is in append mode, so the child writes at its start again after TakeOutput has emptied it.
  child->output_ = Descriptor(memfd_create("child-output", MFD_CLOEXEC));
  if (!child->output_.valid() || fcntl(child->output_.number(), F_SETFL, O_APPEND) != 0) return Cannot("start ", what);
  pid_t id = 0;
  errno = Spawn(options, childs_end, child->output_, id);
  if (errno != 0) return Cannot("start ", what);
  child->id_ = id;
  child->has_own_process_group_ = options.has_own_process_group;
  return child;
}

std::string Subprocess::TakeOutput() {
  const off_t size = lseek(output_.number(), 0, SEEK_END);
  if (size <= 0) return "";
  std::string text(std::min(size, kMaxOutputBytes), '\0');
  text.resize(std::max<ssize_t>(pread(output_.number(), text.data(), text.size(), size - text.size()), 0));
  HF_CHECK(ftruncate(output_.number(), 0) == 0);
  return text;
}

Subprocess::Exit Subprocess::Kill() {
  HF_CHECK(id_ != 0, "the child has been reaped");
  kill(has_own_process_group_ ? -id_ : id_, SIGKILL);
  int status = 0;
  while (waitpid(id_, &status, 0) < 0 && errno == EINTR) continue;
  id_ = 0;
  if (!WIFSIGNALED(status)) return {.description = Cat("exit status ", WEXITSTATUS(status))};
  const char* const name = sigdescr_np(WTERMSIG(status));
  return {.signal = WTERMSIG(status), .description = name != nullptr ? name : Cat("signal ", WTERMSIG(status))};
}

}  // namespace hlofarm
