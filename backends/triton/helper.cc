#include "backends/triton/helper.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <csignal>
#include <memory>
#include <sstream>

#include "absl/strings/str_join.h"
#include "backends/triton/gpus.h"
#include "backends/triton/installation.h"
#include "backends/triton_helper_script.h"
#include "base/descriptor.h"
#include "jobs/stages.h"

namespace hlofarm {
namespace {

struct Answer {
  int64_t shared_bytes = 0;
  int64_t threads = 0;
  std::string body;
};

class Helper {
 public:
  static absl::StatusOr<std::unique_ptr<Helper>> Start() {
    HF_ASSIGN_OR_RETURN(const std::string python, FindTriton());
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) return Cannot("start Triton");
    auto helper = std::make_unique<Helper>(Descriptor(ends[0]));
    const Descriptor theirs(ends[1]);
    posix_spawn_file_actions_t files;
    posix_spawn_file_actions_init(&files);
    posix_spawn_file_actions_adddup2(&files, theirs.number(), STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&files, theirs.number(), STDOUT_FILENO);
    posix_spawn_file_actions_addopen(&files, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
    // Python would otherwise import from the user's working folder.
    const std::string script = Cat("import sys; sys.path[:] = filter(None, sys.path)\n", kTritonHelperScript);
    const std::string version(kTritonVersion);
    const char* arguments[] = {python.c_str(), "-c", script.c_str(), version.c_str(), nullptr};
    errno = posix_spawn(&helper->id_, python.c_str(), &files, nullptr, const_cast<char**>(arguments), environ);
    if (errno != 0) helper->id_ = 0;
    absl::Status started = errno == 0 ? absl::OkStatus() : Cannot("start Triton");
    posix_spawn_file_actions_destroy(&files);
    if (!started.ok()) return started;
    return helper;
  }

  explicit Helper(Descriptor socket) : socket_(std::move(socket)) {}
  Helper(const Helper&) = delete;
  Helper& operator=(const Helper&) = delete;
  ~Helper() {
    if (id_ != 0) End();
  }

  pid_t id() const { return id_; }

  // Empty if the process is gone.
  std::optional<Answer> Ask(std::string_view request) {
    while (!request.empty()) {
      const ssize_t sent = send(socket_.number(), request.data(), request.size(), MSG_NOSIGNAL);
      if (sent < 0 && errno != EINTR) return std::nullopt;
      request.remove_prefix(std::max<ssize_t>(sent, 0));
    }
    std::string received;
    while (received.find('\n') == std::string::npos) {
      if (!ReceiveMore(received)) return std::nullopt;
    }
    Answer answer{.body = received.substr(received.find('\n') + 1)};
    size_t size = 0;
    if (!(std::istringstream(received) >> answer.shared_bytes >> answer.threads >> size)) return std::nullopt;
    while (answer.body.size() < size) {
      if (!ReceiveMore(answer.body)) return std::nullopt;
    }
    return answer;
  }

  // Says how it ended. A process that is already dying keeps its own status.
  std::string End() {
    kill(id_, SIGKILL);
    int status = 0;
    while (waitpid(id_, &status, 0) < 0 && errno == EINTR) continue;
    id_ = 0;
    return WIFSIGNALED(status) ? sigdescr_np(WTERMSIG(status)) : Cat("exit status ", WEXITSTATUS(status));
  }

 private:
  bool ReceiveMore(std::string& bytes) {
    char buffer[1 << 14];
    const ssize_t count = read(socket_.number(), buffer, sizeof(buffer));
    if (count > 0) bytes.append(buffer, count);
    return count > 0 || (count < 0 && errno == EINTR);
  }

  Descriptor socket_;
  pid_t id_ = 0;
};

thread_local std::unique_ptr<Helper> helper_of_thread;

// The first death may have had any cause. After a second, the kernel is to blame.
absl::StatusOr<Answer> AskWithRestart(const std::string& request) {
  for (bool is_retry = false;; is_retry = true) {
    if (helper_of_thread == nullptr) {
      HF_ASSIGN_OR_RETURN(helper_of_thread, Helper::Start());
    }
    if (std::optional<Answer> answer = helper_of_thread->Ask(request)) return *std::move(answer);
    const std::string how = std::exchange(helper_of_thread, nullptr)->End();
    if (is_retry) return Internal("Triton's process ended twice (", how, ")");
  }
}

}  // namespace

absl::StatusOr<GpuKernel> CompileWithTriton(const TritonSource& source, int sm) {
  HF_ASSIGN_OR_RETURN(Answer answer,
                      AskWithRestart(Cat(sm, " ", source.warps, " ", source.stages, " ", source.text.size(), " ",
                                         absl::StrJoin(source.pointers, " "), "\n", source.text)));
  if (answer.threads == 0) return Internal("Triton failed: ", answer.body);
  if (const int64_t limit = GpuOf(sm).shared_bytes; answer.shared_bytes > limit) {
    return Unsupported("it needs ", answer.shared_bytes, " bytes of shared memory, and a block may have ", limit);
  }
  return GpuKernel{std::move(answer.body), "kernel", source.programs, answer.threads, answer.shared_bytes};
}

pid_t TritonHelperProcess() { return helper_of_thread == nullptr ? 0 : helper_of_thread->id(); }

}  // namespace hlofarm
