#include "tests/support/process.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <csignal>
#include <nlohmann/json.hpp>
#include <sstream>
#include <thread>

#include "base/descriptor.h"
#include "base/file.h"
#include "base/stopwatch.h"
#include "tests/support/status.h"

namespace hlofarm {
namespace {

std::vector<char*> Pointers(Words& words) {
  std::vector<char*> pointers;
  for (std::string& word : words) pointers.push_back(word.data());
  pointers.push_back(nullptr);
  return pointers;
}

std::string ReadAvailable(int descriptor) {
  std::string text;
  char buffer[4096];
  for (ssize_t count = 0; (count = read(descriptor, buffer, sizeof(buffer))) > 0;) text.append(buffer, count);
  return text;
}

void Flatten(const nlohmann::json& object, Summary& summary) {
  for (const auto& [name, value] : object.items()) {
    if (value.is_object()) Flatten(value, summary);
    if (value.is_number()) summary.number[name] = value.get<double>();
    if (value.is_boolean()) summary.number[name] = value.get<bool>() ? 1 : 0;
    if (value.is_string() || value.is_null()) summary.text[name] = value.is_null() ? "" : value.get<std::string>();
  }
}

}  // namespace

void WaitUntil(const std::function<bool()>& condition) {
  for (const Stopwatch stopwatch; !condition(); std::this_thread::sleep_for(std::chrono::milliseconds(2))) {
    if (stopwatch.Seconds() > 30) FAIL("timed out waiting for a condition");
  }
}

std::string Contents(const std::string& path) { return ReadFile(path).value_or(""); }

bool IsRunning(pid_t process) {
  const std::string status = Contents(Cat("/proc/", process, "/stat"));
  return !status.empty() && status.find(") Z ") == std::string::npos;
}

std::string FetchPage(const std::string& url) {
  const std::string prefix = "http://127.0.0.1:";
  REQUIRE(url.starts_with(prefix));
  const Descriptor connection(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const sockaddr_in address{AF_INET, htons(std::stoi(url.substr(prefix.size()))), {htonl(INADDR_LOOPBACK)}};
  REQUIRE(connect(connection.number(), reinterpret_cast<const sockaddr*>(&address), sizeof(address)) == 0);
  REQUIRE(connection.WriteAll(Cat("GET ", url.substr(url.rfind('/')), " HTTP/1.0\r\n\r\n")));
  const std::string response = ReadAvailable(connection.number());
  return response.substr(response.find("\r\n\r\n"));
}

Process::Process(const ScratchFolder& folder, const Words& arguments, const Launch& launch) {
  Must(WriteFile(streams_ / "input", launch.input));
  std::string errors = streams_ / "errors";
  if (launch.on_terminal) {
    terminal_ = posix_openpt(O_RDWR | O_NOCTTY | O_NONBLOCK | O_CLOEXEC);
    REQUIRE(unlockpt(terminal_) == 0);
    errors = ptsname(terminal_);
  }
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_addchdir_np(&files, folder.path().c_str());
  posix_spawn_file_actions_addopen(&files, 0, (streams_ / "input").c_str(), O_RDONLY, 0);
  posix_spawn_file_actions_addopen(&files, 1, (streams_ / "output").c_str(), O_WRONLY | O_CREAT, 0600);
  posix_spawn_file_actions_addopen(&files, 2, errors.c_str(), O_WRONLY | O_CREAT | O_NOCTTY, 0600);
  Words words = arguments;
  words.insert(words.begin(), launch.program);
  Words environment = launch.environment;
  environment.push_back("HOME=" + folder.path());
  for (const char* name : {"PATH", "LD_LIBRARY_PATH", "ASAN_OPTIONS", "UBSAN_OPTIONS", "TSAN_OPTIONS"}) {
    if (const char* value = std::getenv(name)) environment.push_back(Cat(name, "=", value));
  }
  const int error =
      posix_spawn(&id_, words[0].c_str(), &files, nullptr, Pointers(words).data(), Pointers(environment).data());
  posix_spawn_file_actions_destroy(&files);
  REQUIRE(error == 0);
}

Process::~Process() {
  if (!status_) {
    Signal(SIGKILL);
    waitpid(id_, nullptr, 0);
  }
  if (terminal_ >= 0) close(terminal_);
}

void Process::Signal(int signal) const {
  if (!status_) kill(id_, signal);
}

int Process::Wait() {
  if (status_) return *status_;
  int status = 0;
  WaitUntil([&] { return waitpid(id_, &status, WNOHANG) == id_; });
  return status_.emplace(WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status));
}

std::string Process::errors() {
  return terminal_ < 0 ? Contents(streams_ / "errors") : terminal_text_ += ReadAvailable(terminal_);
}

std::string Process::Announced(const std::string& prefix) {
  std::string word;
  WaitUntil([&] {
    for (std::istringstream words(errors()); words >> word;) {
      if (word.starts_with(prefix)) return true;
    }
    return false;
  });
  return word;
}

std::vector<Summary> Process::Summaries(int status) {
  const int actual = Wait();
  INFO(errors());
  REQUIRE(actual == status);
  std::vector<Summary> summaries;
  std::istringstream lines(output());
  for (std::string line; std::getline(lines, line);) Flatten(nlohmann::json::parse(line), summaries.emplace_back());
  return summaries;
}

void Workspace::Write(const std::string& name, const std::string& contents) const {
  Must(WriteFile(*this / name, contents));
}

Summary Workspace::Compile(Words arguments, const Launch& launch) const {
  arguments.insert(arguments.begin(), {"compile", "--json"});
  const std::vector<Summary> summaries = Process(*this, arguments, launch).Summaries();
  REQUIRE(summaries.size() == 1);
  return summaries[0];
}

std::string Workspace::Refusal(int status, const Words& arguments, const Launch& launch) const {
  Process process(*this, arguments, launch);
  const int actual = process.Wait();
  INFO(process.errors());
  CHECK(actual == status);
  return process.errors();
}

pid_t Workspace::HeldProcess(const std::string& file) const {
  WaitUntil([&] { return Read(file).ends_with('\n'); });
  return std::stoi(Read(file));
}

std::string FakeModel(int computations, int kernels, const std::string& name) {
  std::string model;
  for (int i = 0; i < 2 * computations; ++i) Append(model, "op ", name, i / 2, " kernel", i / 2 % kernels, "\n");
  return model;
}

}  // namespace hlofarm
