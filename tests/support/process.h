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
// Returns a file's contents, or nothing if it is missing.
std::string Contents(const std::string& path);
bool IsRunning(pid_t process);
// Returns the body of a page served on loopback.
std::string FetchPage(const std::string& url);

// One line of `compile --json`.
struct Summary {
  std::map<std::string, std::string> text;  // A null is stored as an empty string.
  std::map<std::string, double> number;     // It includes booleans and the members of `timings`.
};

// How to start a process.
struct Launch {
  std::string program = FAKE_PROGRAM;
  Words environment;  // These are added to HOME, which is the folder.
  std::string input;
  bool on_terminal = false;  // Whether standard error is a terminal.
};

// A process that runs in the folder, and is killed if it outlives this object.
class Process {
 public:
  Process(const ScratchFolder& folder, const Words& arguments, const Launch& launch = {});
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process();

  pid_t id() const { return id_; }
  void Signal(int signal) const;
  // Returns the exit status, or the negated number of the signal that ended the process.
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
  // Returns the standard error of a command that must end with `status`.
  std::string Refusal(int status, const Words& arguments, const Launch& launch = {}) const;
  // Waits for the build of `hold FILE` to hang, and returns its process.
  pid_t HeldProcess(const std::string& file) const;
};

// Returns a model for the fake compiler. Each of its distinct computations occurs twice, and they share the kernels.
std::string FakeModel(int computations, int kernels, const std::string& name = "op");

}  // namespace hlofarm
