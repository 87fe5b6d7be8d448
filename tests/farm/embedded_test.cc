// Tests `hlofarm compile` on an embedded farm, with the fake compiler.
#include <catch2/catch.hpp>
#include <csignal>
#include <deque>

#include "absl/strings/str_replace.h"
#include "tests/support/process.h"

namespace hlofarm {
namespace {

namespace fs = std::filesystem;
using Catch::Contains;
using Catch::StartsWith;

std::vector<fs::path> FilesIn(const std::string& folder) { return {fs::directory_iterator(folder), {}}; }

TEST_CASE_METHOD(Workspace, "a model compiles with no configuration, and a second time from the store") {
  Write("m.hlo", FakeModel(30, 5));
  const Summary cold = Compile({"m.hlo", "--workers", "1"});
  CHECK(cold.text == std::map<std::string, std::string>{{"model", "m.hlo"}, {"artifact", "m.hfx"}, {"error", ""}});
  CHECK(cold.number.at("computations") == 60);
  CHECK(cold.number.at("distinct") == 30);
  CHECK(cold.number.at("cached") == 0);
  CHECK(cold.number.at("kernels_compiled") == 5);
  CHECK(cold.number.at("peak_bytes") == 42);
  CHECK(cold.number.at("build/emit") == Approx(0.03));
  CHECK(Has(".cache/hlofarm/store/FORMAT"));
  CHECK_THAT(Read("m.hfx"), StartsWith("artifact\n") && Contains("built op op29 kernel4"));

  const Summary warm = Compile({"-", "-o", "again.hfx"}, {.input = Read("m.hlo")});
  CHECK(warm.number.at("cached") == 30);
  CHECK(warm.number.at("computations") == 60);
  CHECK_FALSE(warm.number.contains("plan"));
  CHECK(Read("again.hfx") == Read("m.hfx"));

  Compile({"m.hlo", "-o", "wide.hfx", "--store", "other", "--workers", "5"});
  CHECK(Read("wide.hfx") == Read("m.hfx"));
}

TEST_CASE_METHOD(Workspace, "an edit builds only what changed, from stored kernels") {
  Write("m.hlo", FakeModel(10, 5));
  Compile({"m.hlo"});
  Write("m.hlo", FakeModel(12, 5) + "op extra fresh\n");
  const Summary edited = Compile({"m.hlo"});
  CHECK(edited.number.at("cached") == 10);
  CHECK(edited.number.at("kernels_compiled") == 1);
}

TEST_CASE_METHOD(Workspace, "whatever can change the artifact misses the store", "[fault-17]") {
  Write("m.hlo", FakeModel(1, 1));
  Compile({"m.hlo"});
  CHECK(Compile({"m.hlo", "--target", "cpu:other"}).number.at("cached") == 0);
  CHECK(Compile({"m.hlo", "--prefer", "onednn"}).number.at("cached") == 0);
  CHECK(Compile({"m.hlo", "--matmul-precision", "highest"}).number.at("cached") == 0);
  CHECK(Compile({"m.hlo", "--library-fusion", "none"}).number.contains("plan"));
  CHECK(Compile({"m.hlo", "--external", "first", "--external", "second"}).number.contains("plan"));
  CHECK_FALSE(Compile({"m.hlo", "--external", "second", "--external", "first"}).number.contains("plan"));
  CHECK(Compile({"m.hlo"}, {.environment = {"FAKE_COMPILER_VERSION=next"}}).number.at("kernels_compiled") == 1);
  CHECK(Compile({"m.hlo", "--tune", "off"}).number.at("cached") == 1);
  CHECK(Compile({"m.hlo", "--tune", "off", "--target", "cuda:sm_80"}).number.at("cached") == 0);
  CHECK(Compile({"m.hlo", "--tune", "off", "--target", "cuda:sm_90"}).number.at("cached") == 0);
  Write("renamed.hlo", Read("m.hlo"));
  CHECK_FALSE(Compile({"renamed.hlo"}).number.contains("plan"));
  Write("m.hlo", FakeModel(1, 1) + "constant 10\n");
  CHECK(Compile({"m.hlo"}).number.contains("link"));
}

TEST_CASE_METHOD(Workspace, "diagnostics run the passes even for a stored artifact") {
  Write("m.hlo", FakeModel(1, 1));
  Compile({"m.hlo"});
  CHECK(Compile({"m.hlo", "--verify-passes"}).number.contains("plan"));
  CHECK(Compile({"m.hlo", "--dump-passes", "dumps"}).number.at("cached") == 1);
  CHECK(Read("dumps/plan") == Read("m.hlo"));
}

TEST_CASE_METHOD(Workspace, "large constants are stored once, and rebuilt if damaged", "[fault-19]") {
  const std::string constants = "constant 5000000\nconstant 100\nconstant 20000\nconstant 30000\n";
  Write("a.hlo", FakeModel(1, 1) + constants);
  Write("b.hlo", FakeModel(2, 1) + constants);
  Compile({"a.hlo", "--store", "store"});
  Compile({"b.hlo", "--store", "store"});
  const std::vector<fs::path> files = FilesIn(*this / "store/blobs");
  REQUIRE(files.size() == 1);
  const std::string artifact = Read("a.hfx");
  const size_t start = artifact.find("constant:") + 9;
  CHECK(artifact.size() == start + 5050100 + 3 * 9);
  CHECK(bool{artifact.substr(start, 5000000) == Contents(files[0])});
  for (const size_t end : {5000000, 5000109, 5020118}) CHECK(artifact.substr(start + end, 9) == "constant:");

  fs::resize_file(files[0], 4000000);
  CHECK(Compile({"a.hlo", "--store", "store"}).number.contains("link"));
  CHECK(bool{Read("a.hfx") == artifact});
}

TEST_CASE_METHOD(Workspace, "many damaged results are all built again", "[fault-19]") {
  const std::string model = FakeModel(30, 30, std::string(2000, 'x'));
  Write("m.hlo", model);
  Compile({"m.hlo", "--store", "store"});
  // The next writer moves the results from RocksDB's log into a blob file.
  Write("other.hlo", FakeModel(1, 1));
  Compile({"other.hlo", "--store", "store"});
  for (const fs::path& file : FilesIn(*this / "store/db")) {
    if (file.extension() != ".blob") continue;
    Write("store/db/" + file.filename().string(), absl::StrReplaceAll(Contents(file), {{"xxxx", "xxxy"}}));
  }
  const Summary again = Compile({"m.hlo", "--store", "store", "-o", "again.hfx"});
  CHECK(again.number.at("cached") == 0);
  CHECK(bool{Read("again.hfx") == Read("m.hfx")});
}

TEST_CASE_METHOD(Workspace, "bad models fail alone, each with its cause, and leave no file") {
  const std::vector<std::pair<std::string, std::string>> bad = {
      {"\nnonsense\n", "0.hlo:2:1: error: unknown op 'nonsense'"},
      {"abort-plan\n", "the plan was told to abort"},
      {FakeModel(20, 2) + "abort\n", "the build was told to abort"},
      {"kill\n", "failed 3 times; the last time, its process was killed"}};
  Words arguments = {"compile", "--json", "-o", "out", "--workers", "2"};
  for (size_t i = 0; i < bad.size(); ++i) Write(arguments.emplace_back(Cat(i, ".hlo")), bad[i].first);
  Write("good \xff'.hlo", FakeModel(30, 2));
  arguments.insert(arguments.end(), {"missing.hlo", "good \xff'.hlo"});
  Process process(*this, arguments);
  const std::vector<Summary> summaries = process.Summaries(1);
  REQUIRE(summaries.size() == 6);
  for (size_t i = 0; i < bad.size(); ++i) {
    CHECK(summaries[i].number.at("ok") == 0);
    CHECK_THAT(summaries[i].text.at("error"), StartsWith(Cat(i, ".hlo:")) && Contains(bad[i].second));
    CHECK_THAT(process.errors(), Contains(summaries[i].text.at("error")));
  }
  CHECK_THAT(summaries[4].text.at("error"), StartsWith("missing.hlo: error: cannot open"));
  CHECK(summaries[5].number.at("ok") == 1);
  CHECK(FilesIn(*this / "out") == std::vector<fs::path>{*this / "out/good \xff'.hfx"});
}

TEST_CASE_METHOD(Workspace, "models of one command build what they share once") {
  Words arguments = {"compile", "--json", "-o", "out/", "--workers", "3"};
  for (int i = 0; i < 20; ++i) Write(arguments.emplace_back(Cat(i, ".hlo")), FakeModel(20 + i, 100));
  double built = 0;
  for (const Summary& summary : Process(*this, arguments).Summaries()) {
    built += summary.number.at("distinct") - summary.number.at("cached");
  }
  CHECK(built == 39);
  CHECK(FilesIn(*this / "out").size() == 20);
}

TEST_CASE_METHOD(Workspace, "a job that hangs is killed at its time limit", "[fault-4]") {
  Write("m.hlo", "hold held\n");
  CHECK_THAT(Refusal(1, {"compile", "m.hlo", "--job-timeout", "1"}), Contains("limit of 1 s"));
  CHECK_FALSE(IsRunning(HeldProcess("held")));
}

TEST_CASE_METHOD(Workspace, "an interrupted compile leaves no process or file, and those that wait for it succeed") {
  const int signal = GENERATE(SIGINT, SIGKILL);
  Write("m.hlo", FakeModel(5, 2) + "hold held\n");
  Process first(*this, {"compile", "m.hlo", "-o", "out/"});
  const pid_t job = HeldProcess("held");
  std::deque<Process> others;
  for (int i = 0; i < 3; ++i) {
    others.emplace_back(*this, Words{"compile", "m.hlo", "--json", "-o", Cat(i, ".hfx")}).Announced("waiting");
  }
  first.Signal(signal);
  CHECK(first.Wait() == -signal);
  if (signal == SIGKILL) WaitUntil([&] { return !IsRunning(job); });
  CHECK_FALSE(IsRunning(job));
  CHECK(FilesIn(*this / "out").empty());
  for (Process& other : others) CHECK(other.Summaries().size() == 1);
  CHECK(Read("0.hfx") == Read("2.hfx"));
}

TEST_CASE_METHOD(Workspace, "many compiles at once on one new store all succeed, and build what they share once") {
  std::deque<Process> commands;
  for (int i = 0; i < 12; ++i) {
    Write(Cat(i, ".hlo"), FakeModel(10 + i, 100));
    commands.emplace_back(*this, Words{"compile", Cat(i, ".hlo"), "--json", "--workers", "2"});
  }
  double kernels = 0;
  for (Process& command : commands) kernels += command.Summaries().at(0).number.at("kernels_compiled");
  CHECK(kernels == 21);
}

TEST_CASE_METHOD(Workspace, "progress is drawn only on a terminal") {
  Write("m.hlo", FakeModel(3, 1));
  CHECK_THAT(Refusal(0, {"compile", "m.hlo", "--workers", "1"}),
             Catch::Matches("m.hfx: 6 computations, 3 distinct, 0 cached, 1 kernel compiled, [0-9.]+ s\n"));
  CHECK_THAT(Refusal(0, {"compile", "m.hlo", "--store", "other"}, {.on_terminal = true}),
             Contains("] building 0/3") && Contains("\r\033[Km.hfx: 6 computations"));
}

TEST_CASE_METHOD(Workspace, "the artifact can be written through a symbolic link, or to standard output") {
  Write("m.hlo", FakeModel(1, 1));
  Write("real.hfx", "old");
  fs::create_symlink("real.hfx", *this / "link.hfx");
  Compile({"m.hlo", "-o", "link.hfx"});
  CHECK(fs::is_symlink(*this / "link.hfx"));
  CHECK_THAT(Read("real.hfx"), StartsWith("artifact"));
  fs::create_symlink("/proc/self/fd/1", *this / "stdout");
  Process process(*this, {"compile", "m.hlo", "-o", "stdout"});
  CHECK(process.Wait() == 0);
  CHECK(process.output() == Read("real.hfx"));
}

TEST_CASE_METHOD(Workspace, "wrong usage is refused before any work") {
  Write("m.hlo", FakeModel(1, 1));
  CHECK_THAT(Refusal(2, {"compile"}), Contains("MODEL"));
  CHECK_THAT(Refusal(2, {"compile", "m.hlo", "--tune", "most"}), Contains("off"));
  CHECK_THAT(Refusal(2, {"compile", "m.hlo", "--locked"}), Contains("needs --lock"));
  CHECK_THAT(Refusal(2, {"compile", "m.hlo", "--library-fusion", "dot,sort"}), Contains("not 'sort'"));
  CHECK_THAT(Refusal(2, {"compile", "m.hlo", "--prefer", "magic"}), Contains("onednn"));
  CHECK_THAT(Refusal(2, {"compile", "m.hlo", "--target", "tpu"}), Contains("unknown target"));
  CHECK_THAT(Refusal(2, {"compile", "m.hlo", "--workers", "0"}), Contains("--workers"));
  CHECK_THAT(Refusal(2, {"compile", "m.hlo", "m.mlir"}), Contains("both be written to m.hfx"));
  CHECK_THAT(Refusal(2, {"compile", "m.hlo", "-o", "./m.hlo"}), Contains("would replace the model"));
  CHECK_THAT(Refusal(2, {"compile", "m.hlo", "--coordinator", "ipc://farm"}), Contains("--keys"));
  CHECK_THAT(Refusal(2, {"compile", "m.hlo", "--coordinator", "ipc://farm", "--store", "s"}), Contains("embedded"));
  CHECK(FilesIn(path()).size() == 1);
  CHECK_THAT(Refusal(1, {"compile", "m.hlo", "--store", "m.hlo"}), Contains("store's folder"));
}

}  // namespace
}  // namespace hlofarm
