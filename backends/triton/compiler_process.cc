#include "backends/triton/compiler_process.h"

#include <glob.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <memory>
#include <span>
#include <sstream>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "backends/triton/configs.h"
#include "backends/triton_script.h"
#include "base/file.h"
#include "base/subprocess.h"

namespace hlofarm::backends::triton {
namespace {

namespace fs = std::filesystem;

std::string Environment(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

std::vector<std::string> FoldersIn(const char* variable) {
  return absl::StrSplit(Environment(variable), ':', absl::SkipEmpty());
}

bool HoldsTriton(const std::string& packages_pattern) {
  glob_t found{};
  glob(Cat(packages_pattern, "/triton/__init__.py").c_str(), GLOB_BRACE, nullptr, &found);
  const bool holds = std::any_of(found.gl_pathv, found.gl_pathv + found.gl_pathc, [](const char* path) {
    return ReadFile(path).value_or("").find(Cat("__version__ = '", kTritonVersion, "'")) != std::string::npos;
  });
  globfree(&found);
  return holds;
}

bool HasTriton(const fs::path& python) {
  if (access(python.c_str(), X_OK) != 0) return false;
  const auto holds = [](const fs::path& prefix) {
    return HoldsTriton(Cat(prefix.string(), "/{lib,lib64,local/lib}/python3*/{site,dist}-packages"));
  };
  const fs::path prefix = python.parent_path().parent_path();
  if (holds(prefix) || std::ranges::any_of(FoldersIn("PYTHONPATH"), HoldsTriton)) return true;
  std::error_code error;
  const bool is_virtual = fs::exists(prefix / "pyvenv.cfg", error);
  return !is_virtual && (holds(fs::canonical(python, error).parent_path().parent_path()) ||
                         holds(fs::path(Environment("HOME")) / ".local"));
}

// Returns the folder in which scripts/install-triton installs it for one user.
fs::path UsersFolder() {
  const fs::path data = Environment("XDG_DATA_HOME");
  return (data.is_absolute() ? data : fs::path(Environment("HOME")) / ".local/share") / "hlofarm/triton";
}

// The process's reply to one request. With no threads, `body` is an error message instead of a cubin.
struct Reply {
  int64_t shared_bytes = 0;
  int64_t threads = 0;
  Dims maps;
  std::string body;
};

thread_local std::unique_ptr<Subprocess> process;

absl::StatusOr<std::unique_ptr<Subprocess>> StartProcess() {
  HF_ASSIGN_OR_RETURN(const std::string python, FindTriton());
  // Python would otherwise import from the user's working folder.
  const std::string script = Cat("import sys; sys.path[:] = filter(None, sys.path)\n", kTritonScript);
  return Subprocess::Start("Triton", {.program = python,
                                      .arguments = {python, "-c", script, std::string(kTritonVersion)},
                                      .socket_descriptors = {STDIN_FILENO, STDOUT_FILENO}});
}

bool ReceiveMore(int socket, std::string& bytes) {
  char buffer[1 << 14];
  const ssize_t count = read(socket, buffer, sizeof(buffer));
  if (count > 0) bytes.append(buffer, count);
  return count > 0 || (count < 0 && errno == EINTR);
}

// Returns nothing if the process has died.
std::optional<Reply> Exchange(int socket, std::string_view request) {
  while (!request.empty()) {
    const ssize_t sent = send(socket, request.data(), request.size(), MSG_NOSIGNAL);
    if (sent < 0 && errno != EINTR) return std::nullopt;
    request.remove_prefix(std::max<ssize_t>(sent, 0));
  }
  std::string received;
  while (received.find('\n') == std::string::npos) {
    if (!ReceiveMore(socket, received)) return std::nullopt;
  }
  Reply reply{.body = received.substr(received.find('\n') + 1)};
  size_t size = 0;
  std::istringstream header(received.substr(0, received.find('\n')));
  if (!(header >> reply.shared_bytes >> reply.threads >> size)) return std::nullopt;
  for (int64_t number = 0; header >> number;) reply.maps.push_back(number);
  while (reply.body.size() < size) {
    if (!ReceiveMore(socket, reply.body)) return std::nullopt;
  }
  return reply;
}

// Returns what the process has printed since the previous call, as the end of an error message.
std::string TakePrinted() {
  std::string output = process->TakeOutput();
  absl::StripAsciiWhitespace(&output);
  return output.empty() ? "" : Cat("; it printed: ", output);
}

// The process may die once for any reason. If it dies again on the same request, the kernel is the cause.
absl::StatusOr<Reply> ExchangeWithRestart(std::string_view request) {
  for (bool is_retry = false;; is_retry = true) {
    if (process == nullptr) {
      HF_ASSIGN_OR_RETURN(process, StartProcess());
    }
    if (std::optional<Reply> reply = Exchange(process->socket(), request)) return *std::move(reply);
    const Subprocess::Exit exit = process->Kill();
    const std::string printed = TakePrinted();
    process = nullptr;
    if (is_retry) return Internal("Triton's process ended twice (", exit.description, ")", printed);
  }
}

std::string ParameterTypes(const TritonSource& source) {
  std::string types = absl::StrJoin(source.pointers, " ");
  for (const artifact::TensorMap& map : source.descriptors) {
    Append(types, " tensordesc<", source.pointers[map.argument].substr(1), "[",
           absl::StrJoin(map.box.rbegin(), map.box.rend(), ","), "]>");
  }
  return types;
}

// Gives each map the swizzle and the box that Triton has chosen.
absl::StatusOr<std::vector<artifact::TensorMap>> CompleteMaps(std::vector<artifact::TensorMap> maps,
                                                              std::span<const int64_t> chosen) {
  for (artifact::TensorMap& map : maps) {
    if (chosen.size() <= map.box.size()) return Internal("Triton left out a tensor descriptor");
    map.swizzle_bytes = static_cast<int>(chosen[0]);
    std::ranges::copy(chosen.subspan(1, map.box.size()), map.box.begin());
    chosen = chosen.subspan(1 + map.box.size());
  }
  return maps;
}

}  // namespace

// It looks at files, since starting Python would cost more than a warm compile does.
absl::StatusOr<std::string> FindTriton() {
  if (std::string named = Environment("HLOFARM_TRITON_PYTHON"); !named.empty()) {
    if (access(named.c_str(), X_OK) == 0) return named;
    return Unsupported("there is no Triton: HLOFARM_TRITON_PYTHON names no program");
  }
  std::vector<fs::path> pythons = {UsersFolder() / "bin/python3", "/opt/triton/bin/python3"};
  for (const std::string& folder : FoldersIn("PATH")) pythons.push_back(fs::path(folder) / "python3");
  if (const auto python = std::ranges::find_if(pythons, HasTriton); python != pythons.end()) return python->string();
  return Unsupported("Triton ", kTritonVersion,
                     " is not installed; run hlofarm-install-triton, or name a Python that has it in "
                     "HLOFARM_TRITON_PYTHON");
}

absl::StatusOr<artifact::GpuKernel> CompileWithTriton(const TritonSource& source, int sm) {
  HF_ASSIGN_OR_RETURN(Reply reply,
                      ExchangeWithRestart(Cat(sm, " ", source.warps, " ", source.stages, " ", source.text.size(), " ",
                                              ParameterTypes(source), "\n", source.text)));
  const std::string printed = TakePrinted();
  if (reply.threads == 0) return Internal("Triton failed: ", reply.body, printed);
  if (const int64_t limit = GpuLimitsOf(sm).shared_bytes; reply.shared_bytes > limit) {
    return Unsupported("it needs ", reply.shared_bytes, " bytes of shared memory, and a block may have ", limit);
  }
  HF_ASSIGN_OR_RETURN(std::vector<artifact::TensorMap> maps, CompleteMaps(source.descriptors, reply.maps));
  return artifact::GpuKernel{.cubin = std::move(reply.body),
                             .entry = "kernel",
                             .blocks = source.programs,
                             .threads = reply.threads,
                             .dynamic_shared_bytes = reply.shared_bytes,
                             .tensor_maps = std::move(maps)};
}

pid_t TritonProcessId() { return process == nullptr ? 0 : process->id(); }

}  // namespace hlofarm::backends::triton
