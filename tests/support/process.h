// Runs the command line as a user would.
#pragma once

#include <sys/types.h>

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "tests/support/scratch_folder.h"

namespace hlofarm {

using Words = std::vector<std::string>;

// Fails the test if the condition is not met within half a minute.
void WaitUntil(const std::function<bool()>& condition);
// Empty if the file is missing.
std::string Contents(const std::string& path);
bool IsRunning(pid_t process);
// The body of a page served on loopback.
std::string FetchPage(const std::string& url);

// One line of `compile --json`.
struct Summary {
  std::map<std::string, std::string> text;  // Null is empty.
  std::map<std::string, double> number;     // With booleans, and the members of `timings`.
};

struct Launch {
  std::string program = FAKE_PROGRAM;
  Words environment;  // Beside HOME, which is the folder.
  std::string input;
  bool on_terminal = false;  // Standard error is one.
};

// Runs in the folder, and is killed if it outlives this object.
class Process {
 public:
  Process(const ScratchFolder& folder, const Words& arguments, const Launch& launch = {});
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process();

  pid_t id() const { return id_; }
  void Signal(int signal) const;
  // The exit status, or minus the signal.
  int Wait();
  std::string output() const { return Contents(streams_ / "output"); }
  std::string errors();
  // Waits for a word that begins with `prefix` on standard error.
  std::string Announced(const std::string& prefix);
  // Waits for the process to end with `status`.
  std::vector<Summary> Summaries(int status = 0);

 private:
  ScratchFolder streams_;
  pid_t id_ = 0;
  int terminal_ = -1;
  std::string terminal_text_;
  std::optional<int> status_;
};

// A folder to run commands in.
class Workspace : public ScratchFolder {
 public:
  void Write(const std::string& name, const std::string& contents) const;
  std::string Read(const std::string& name) const { return Contents(*this / name); }
  bool Has(const std::string& name) const { return std::filesystem::exists(*this / name); }
  // Compiles one model, which must succeed.
  Summary Compile(Words arguments, const Launch& launch = {}) const;
  // The error of a command that must end with `status`.
  std::string Refusal(int status, const Words& arguments, const Launch& launch = {}) const;
  // Waits for the build of `hold FILE` to hang, and returns its process.
  pid_t HeldProcess(const std::string& file) const;
};

// A model for the fake compiler with so many distinct computations, each twice, over so many kernels.
std::string FakeModel(int computations, int kernels, const std::string& name = "op");

}  // namespace hlofarm
