#include "base/subprocess.h"

#include <csignal>

#include "tests/support/status.h"

namespace hlofarm {
namespace {

std::unique_ptr<Subprocess> StartShell(const std::string& script, std::vector<int> socket_descriptors = {3}) {
  return Must(Subprocess::Start("a shell", {.program = "/bin/sh",
                                            .arguments = {"sh", "-c", script},
                                            .socket_descriptors = std::move(socket_descriptors),
                                            .has_own_process_group = true}));
}

// Returns what the child sends until it and all of its own children have closed the socket.
std::string ReadToEnd(const Subprocess& child) {
  std::string text;
  for (char byte = 0; read(child.socket(), &byte, 1) == 1;) text += byte;
  return text;
}

TEST_CASE("a child talks over its socket, and its standard error is kept apart") {
  const auto child = StartShell("read name; echo oops >&2; echo hello $name; exit 3", {0, 1});
  REQUIRE(write(child->socket(), "you\n", 4) == 4);
  CHECK(ReadToEnd(*child) == "hello you\n");
  CHECK(child->Kill().description == "exit status 3");
  CHECK(child->TakeOutput() == "oops\n");
  CHECK(child->TakeOutput().empty());
}

TEST_CASE("only the end of a child's long output is kept, with the signal that ended it") {
  const auto child = StartShell("seq 5000; kill -TERM $$");
  ReadToEnd(*child);
  CHECK(child->Kill().signal == SIGTERM);
  const std::string output = child->TakeOutput();
  CHECK(output.size() == 2000);
  CHECK(output.ends_with("\n5000\n"));
}

TEST_CASE("killing a child with its own group also kills what it started") {
  const auto child = StartShell("(echo >&3; sleep 20; echo survived >&3) & wait");
  char started = 0;
  REQUIRE(read(child->socket(), &started, 1) == 1);
  CHECK(child->Kill().signal == SIGKILL);
  CHECK(ReadToEnd(*child).empty());
}

TEST_CASE("a program that is missing is an error") {
  CHECK(ErrorOf(Subprocess::Start("a tool", {.program = "/no/such/tool", .arguments = {"tool"}})) ==
        "cannot start a tool: No such file or directory");
}

}  // namespace
}  // namespace hlofarm
