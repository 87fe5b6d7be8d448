// Tests tuning and lock files with the real compiler on the embedded farm.
#include "absl/strings/str_replace.h"
#include "tests/farm/running_farm.h"
#include "tests/support/status.h"

namespace hlofarm::cli {
namespace {

using Catch::Contains;

// m.hlo is one dot with its bias, and wider.hlo has a second computation.
class Tuned : public Workspace {
 public:
  Tuned() {
    const std::string model = Contents("tests/fixtures/lock-1.hlo");
    Write("m.hlo", model);
    Write("wider.hlo",
          absl::StrReplaceAll(
              model,
              {{"ROOT y", "y"},
               {"biases)\n", "biases)\n t = f32[96,80] tanh(w)  ROOT r = (f32[64,80], f32[96,80]) tuple(y, t)\n"}}));
  }

  std::string Inspect(const std::string& artifact) const {
    Process process(*this, {"inspect", artifact});
    REQUIRE(process.Wait() == 0);
    return process.output();
  }
};

TEST_CASE_METHOD(Tuned,
                 "candidates that are wrong, write too far, crash and hang are rejected, and the model is right") {
  CHECK(Compile({"m.hlo", "--tune", "full"}, {.program = PLANTED_PROGRAM}).number.at("measured") > 0);
  CHECK_THAT(Inspect("m.hfx"), Contains("winner      llvm") && Contains("onednn sgemm: it is wrong") &&
                                   Contains("onednn matmul: it writes past the end of result 0") &&
                                   Contains("onednn_dot_add: it crashed (Illegal instruction)") &&
                                   Contains("xnnpack_dot_add: it hung"));
  CHECK(Process(*this, {"check", "m.hlo", "m.hfx"}).Wait() == 0);
}

TEST_CASE_METHOD(RunningFarm, "a running farm counts each rejected candidate by its reason") {
  Write("m.hlo", Contents("tests/fixtures/lock-1.hlo"));
  StartWorker({}, {.program = PLANTED_PROGRAM});
  Output(Remote({"compile", "m.hlo", "--tune", "full"}));
  for (const auto& [backend, reason] :
       {std::pair("onednn", "wrong"), {"onednn", "trespass"}, {"onednn", "crash"}, {"xnnpack", "hang"}}) {
    CHECK(Metric(*coordinator, Cat("candidates_rejected_total{backend=\"", backend, "\",reason=\"", reason, "\"}")) ==
          1);
  }
  CHECK(Metric(*coordinator, R"(backend_choices_total{backend="llvm"})") == 1);
}

TEST_CASE_METHOD(Tuned, "tuning is the default, and a second model measures only what is new in it") {
  const double first = Compile({"m.hlo"}).number.at("measured");
  CHECK(first > 1);
  CHECK_THAT(Inspect("m.hfx"), Contains("winner") && Contains("runner-up"));
  const Summary second = Compile({"wider.hlo"});
  CHECK(second.number.at("cached") == 1);
  CHECK(second.number.at("measured") + first == Compile({"wider.hlo", "--store", "empty"}).number.at("measured"));
  Compile({"m.hlo", "--tune", "off"});
  CHECK_THAT(Inspect("m.hfx"), Contains("onednn sgemm: tuning is off"));
}

TEST_CASE_METHOD(
    Tuned,
    "a lock file written on two workers gives the same bytes on one, from an empty store, with nothing measured") {
  const std::string level = GENERATE("fast", "off");
  Compile({"wider.hlo", "--lock", "tuning.lock", "--workers", "2", "--tune", level});
  const std::string lock = Read("tuning.lock");
  CHECK(Compile(
            {"wider.hlo", "-o", "again.hfx", "--lock", "tuning.lock", "--locked", "--workers", "1", "--store", "empty"})
            .number.at("measured") == 0);
  CHECK(bool{Read("again.hfx") == Read("wider.hfx")});
  CHECK(Read("tuning.lock") == lock);

  Write("saved.lock", Cat("\xef\xbb\xbf", absl::StrReplaceAll(lock, {{"\n", "\r\n"}})));
  Compile({"wider.hlo", "-o", "saved.hfx", "--lock", "saved.lock", "--locked"});
  CHECK(bool{Read("saved.hfx") == Read("wider.hfx")});
}

TEST_CASE_METHOD(Tuned, "a lock file keeps its choices and gains new ones, unless it is locked") {
  Compile({"m.hlo", "--lock", "tuning.lock"});
  const std::string before = Read("tuning.lock");
  CHECK_THAT(Refusal(1, {"compile", "wider.hlo", "--lock", "tuning.lock", "--locked"}),
             Contains("no choice for tanh of f32[7680]"));
  CHECK_FALSE(Has("wider.hfx"));
  Compile({"wider.hlo", "--lock", "tuning.lock", "--store", "empty"});
  CHECK_THAT(Read("tuning.lock"), Contains(before.substr(before.find("computations:\n") + 14)) && Contains("tanh"));
}

TEST_CASE_METHOD(Tuned, "a lock file of format version 1 still decides, and a config that is gone is named") {
  const std::string lock = Contents("tests/fixtures/lock-1.yaml");
  Write("old.lock", lock);
  const Words locked{"m.hlo", "--target", "cpu:x86-64", "--lock", "old.lock", "--locked"};
  CHECK(Compile(locked).number.at("measured") == 0);
  CHECK_THAT(Inspect("m.hfx"), Contains("winner      llvm tile=") && Contains("runner-up"));

  Write("old.lock", absl::StrReplaceAll(lock, {{"winner: {backend: llvm", "winner: {backend: abacus"}}));
  Words command = locked;
  command.insert(command.begin(), "compile");
  CHECK_THAT(Refusal(1, command), Contains("this hlofarm lacks (abacus"));
  command.pop_back();
  CHECK_THAT(Refusal(0, command), Contains("is stale") && Contains("abacus") && Contains("candidates measured"));
  CHECK_THAT(Read("old.lock"), !Contains("abacus"));
}

TEST_CASE_METHOD(Tuned, "an entry whose key matches nothing is named as stale, and stays in the lock file") {
  Write("old.lock", absl::StrReplaceAll(Contents("tests/fixtures/lock-1.yaml"), {{"8ea022bf", "00000000"}}));
  CHECK_THAT(Refusal(0, {"compile", "m.hlo", "--target", "cpu:x86-64", "--lock", "old.lock", "--tune", "off"}),
             Contains("m.hlo: warning:") && Contains("00000000") && Contains("is stale"));
  CHECK_THAT(Read("old.lock"), Contains("00000000") && Contains("8ea022bf"));
}

TEST_CASE_METHOD(Tuned, "a damaged lock file is refused with its line, and left as it is") {
  const std::string lock = Contents("tests/fixtures/lock-1.yaml");
  const auto [from, to, error] =
      GENERATE(table<std::string, std::string, std::string>({{"version: 1", "version: 2", "format version 2"},
                                                             {"winner:", "wimmer:", "wimmer"},
                                                             {"version: 1", "<<<<<<< ours", "merge conflict"}}));
  const std::string damaged = absl::StrReplaceAll(lock, {{from, to}});
  Write("bad.lock", damaged);
  CHECK_THAT(Refusal(1, {"compile", "m.hlo", "--lock", "bad.lock"}),
             Catch::Matches("bad.lock:[0-9]+:[0-9]+: error: [^]*") && Contains(error));
  CHECK(Read("bad.lock") == damaged);
}

}  // namespace
}  // namespace hlofarm::cli
