// Tests run, eval, check and inspect, mostly on artifacts that are built without the compiler.
#include "runtime/npz/npz.h"
#include "tests/support/artifacts.h"
#include "tests/support/process.h"
#include "tests/support/status.h"

namespace hlofarm::cli {
namespace {

using Catch::Contains;

const Shape kVector{Type::kS32, {3}};

std::string BinaryModel(const std::string& type, const std::string& op) {
  return Cat("HloModule m\nENTRY e {\n  x = ", type, " parameter(0)\n  y = ", type, " parameter(1)\n  ROOT z = ", type,
             " ", op, "(x, y)\n}\n");
}

// A folder with add.hlo, its artifact add.hfx, which overwrites its first argument, and in.npz.
class Addition : public Workspace {
 public:
  Addition() {
    artifact::Artifact artifact{.target = options::Target::Cpu("x86-64"),
                                .parameters = {kVector, kVector},
                                .results = {kVector},
                                .donors = {0},
                                .scratch_bytes = 2000};
    const int add = AddLaunchComputation(artifact, AddKernel(3), 3);
    artifact.computations[add].ops = {"add"};
    artifact.computations[add].choice = {.winner = {"llvm", "wide", 1500},
                                         .others = {{"llvm", "narrow", 2500}, {"xnnpack", "odd", 0, "it hung"}}};
    artifact.computations[add].refusals = {{.backend = "onednn", .reason = "not a \"dot\""}};
    const artifact::Step call{
        artifact::CallStep{add, {Argument(artifact, 0), Argument(artifact, 1), Argument(artifact, 0)}}};
    artifact.steps = {call, {artifact::LoopStep{.body = {call}, .trips = 0}}};
    Write("add.hfx", artifact::WriteArtifact(artifact));
    Write("add.hlo", BinaryModel("s32[3]", "add"));
    Write("in.npz",
          Must(runtime::WriteNpz(std::vector{TensorOf(kVector, {1, 2, 3}), TensorOf(kVector, {10, 20, 30})})));
  }

  // Returns the standard output of a command that must succeed.
  std::string Output(const Words& arguments, const Launch& launch = {}) const {
    Process process(*this, arguments, launch);
    const int status = process.Wait();
    INFO(process.errors());
    REQUIRE(status == 0);
    return process.output();
  }

  std::vector<double> Saved(const std::string& name) const {
    return ValuesOf(Must(runtime::ReadNpz(Read(name), std::vector{kVector}))[0]);
  }
};

TEST_CASE_METHOD(Addition, "run restores donated arguments between repeats") {
  const Summary times =
      Process(*this, {"run", "add.hfx", "--inputs", "in.npz", "--outputs", "out.npz", "--repeat", "5", "--json"})
          .Summaries()
          .at(0);
  CHECK(Saved("out.npz") == std::vector<double>{11, 22, 33});
  CHECK(times.number.at("repeat") == 5);
  CHECK(times.number.at("min_seconds") <= times.number.at("median_seconds"));
  CHECK(times.number.at("median_seconds") <= times.number.at("max_seconds"));
}

TEST_CASE_METHOD(Addition, "results are printed where no file is named") {
  CHECK(Output({"run", "add.hfx", "--inputs", "in.npz"}) == "result 0: s32[3] 11 22 33\n");
  CHECK(Output({"eval", "-", "--inputs", "in.npz"}, {.input = Read("add.hlo")}) == "result 0: s32[3] 11 22 33\n");
}

TEST_CASE_METHOD(Addition, "run and eval make the same random inputs") {
  Output({"run", "add.hfx", "--outputs", "run.npz"});
  Output({"eval", "add.hlo", "--outputs", "eval.npz"}, {.environment = {"TZ=XYZ-9"}});
  CHECK(Saved("run.npz") != std::vector<double>{0, 0, 0});
  CHECK(bool{Read("run.npz") == Read("eval.npz")});
}

TEST_CASE_METHOD(Addition, "check tells an artifact from another model's") {
  CHECK_THAT(Output({"check", "add.hlo", "add.hfx"}), Contains("agrees with the interpreter on 1 result"));
  Write("other.hlo", BinaryModel("s32[3]", "multiply"));
  CHECK_THAT(Refusal(1, {"check", "other.hlo", "add.hfx", "--inputs", "in.npz", "--tolerance", "100"}),
             Contains("add.hfx: error: element 0 of result 0 is 11, and the interpreter gives 10"));
  Write("other.hlo", BinaryModel("s32[4]", "add"));
  CHECK_THAT(Refusal(1, {"check", "other.hlo", "add.hfx"}), Contains("differ from the model's"));
  CHECK_THAT(Refusal(2, {"check", "add.hlo", "add.hfx", "--tolerance", "nan"}), Contains("--tolerance"));
}

TEST_CASE_METHOD(Addition, "check allows floats a tolerance, and never excuses a NaN") {
  const Shape shape{Type::kF32, {2}};
  Write("first.hfx", artifact::WriteArtifact(OneStepArtifact(artifact::CopyBytesStep{{0, 0}, {2, 0}, shape.Bytes()},
                                                             {shape, shape}, shape)));
  Write("sum.hlo", BinaryModel("f32[2]", "add"));
  const auto status = [&](double left_out, const Words& flags = {}) {
    Write("in.npz", Must(runtime::WriteNpz(std::vector{TensorOf(shape, {1, 1}), TensorOf(shape, {0, left_out})})));
    Words words = {"check", "sum.hlo", "first.hfx", "--inputs", "in.npz"};
    words.insert(words.end(), flags.begin(), flags.end());
    return Process(*this, words).Wait();
  };
  CHECK(status(1e-5) == 0);
  CHECK(status(1e-2) == 1);
  CHECK(status(1e-2, {"--tolerance", "0.1"}) == 0);
  CHECK(status(NAN, {"--tolerance", "1e30"}) == 1);
}

TEST_CASE_METHOD(Addition, "check accepts the other sign of an eigenvector, and no other difference") {
  // The artifact's eigh copies x to its vectors and y to its values, whatever the matrix.
  const Shape matrix{Type::kF32, {1, 1}};
  artifact::Artifact artifact{.target = options::Target::Cpu("x86-64"),
                              .parameters = {matrix, matrix},
                              .results = {matrix, {Type::kF32, {1}}},
                              .donors = {-1, -1}};
  const artifact::CopyBytesStep to_values{{0}, {2}, matrix.Bytes()};
  artifact.computations = {{.steps = {to_values}, .ops = {"eigh"}}};
  const auto result = [&](int index) { return artifact::Slice{artifact::Space::kResult, index, 0, matrix.Bytes()}; };
  artifact.steps = {{artifact::CopyStep{Argument(artifact, 0), result(0)}},
                    {artifact::CallStep{0, {Argument(artifact, 1), result(0), result(1), {}}}}};
  Write("eigh.hfx", artifact::WriteArtifact(artifact));
  const auto giving = [&](double vector, std::string_view op) {
    Write("in.npz", Must(runtime::WriteNpz(std::vector{TensorOf(matrix, {vector}), TensorOf(matrix, {5})})));
    Write("eigh.hlo", Cat("ENTRY e { x = f32[1,1] parameter(0)  y = f32[1,1] parameter(1) ",
                          " d = (f32[1,1], f32[1]) eigh(y), lower=true  v = f32[1,1] get-tuple-element(d), index=0 ",
                          " w = f32[1] get-tuple-element(d), index=1  r = f32[1,1] ", op,
                          "(v)  ROOT t = (f32[1,1], f32[1]) tuple(r, w) }"));
    return Words{"check", "eigh.hlo", "eigh.hfx", "--inputs", "in.npz"};
  };
  CHECK_THAT(Output(giving(1, "reshape")), !Contains("residuals"));
  CHECK_THAT(Output(giving(-1, "reshape")), Contains("small residuals") && Contains("on 2 results"));
  CHECK_THAT(Refusal(1, giving(-2, "reshape")), Contains("a decomposition is wrong: eigh of f32[1,1]"));
  CHECK_THAT(Refusal(1, giving(-1, "abs")), Contains("is -1, and the interpreter gives 1"));
}

TEST_CASE_METHOD(Workspace, "check follows decompositions through a loop, a merge and a narrow type") {
  Write("loop.hlo", R"(
      again { s = (s32[], f32[9,9]) parameter(0)  i = s32[] get-tuple-element(s), index=0  n = s32[] constant(3)
              ROOT r = pred[] compare(i, n), direction=LT }
      trip { s = (s32[], f32[9,9]) parameter(0)  i = s32[] get-tuple-element(s), index=0  one = s32[] constant(1)
             next = s32[] add(i, one)  a = f32[9,9] get-tuple-element(s), index=1
             d = (f32[9], f32[9,9], f32[9,9]) svd(a), vectors=thin  u = f32[9,9] get-tuple-element(d), index=1
             e = (f32[9], f32[9,9], f32[9,9]) svd(a), vectors=thin  v = f32[9,9] get-tuple-element(e), index=2
             b = f32[9,9] add(u, v)  ROOT r = (s32[], f32[9,9]) tuple(next, b) }
      ENTRY e { x = f32[9,9] parameter(0)  y = bf16[2,5,5] parameter(1)  zero = s32[] constant(0)
                s = (s32[], f32[9,9]) tuple(zero, x)  w = (s32[], f32[9,9]) while(s), condition=again, body=trip
                b = f32[9,9] get-tuple-element(w), index=1
                d = (bf16[2,5,5], bf16[2,5]) eigh(y), lower=true  v = bf16[2,5,5] get-tuple-element(d), index=0
                ROOT r = (f32[9,9], bf16[2,5,5]) tuple(b, v) })");
  Compile({"loop.hlo", "-o", "loop.hfx", "--tune", "off"});
  Process check(*this, {"check", "loop.hlo", "loop.hfx"});
  CHECK(check.Wait() == 0);
  CHECK_THAT(check.output(), Contains("small residuals"));
}

TEST_CASE_METHOD(Addition, "inspect shows the peak, the counts, the winner and why no other won") {
  CHECK_THAT(Output({"inspect", "add.hfx"}),
             Contains("peak memory   2.0 kB") && Contains("winner      llvm wide in 1.5 us") &&
                 Contains("runner-up   llvm narrow in 2.5 us") && Contains("rejected    xnnpack odd: it hung") &&
                 Contains("refused     onednn: not a \"dot\""));
  CHECK_THAT(
      Output({"inspect", "add.hfx", "--json"}),
      Contains(R"("peak_bytes":2024)") &&
          Contains(R"("computations":[{"ops":["add"],"count":2,"backend":"llvm","config":"wide","seconds":1.5e-06,)"
                   R"("refusals":[{"backend":"onednn","reason":"not a \"dot\""}],)") &&
          Contains(R"("runner_up":{"backend":"llvm","config":"narrow","seconds":2.5e-06,"rejection":null})") &&
          Contains(R"({"backend":"xnnpack","config":"odd","seconds":null,"rejection":"it hung"})"));
}

TEST_CASE_METHOD(Addition, "a bad file is named, and no output is written") {
  Write("cut.hfx", Read("add.hfx").substr(0, 100));
  Write("bad.hlo", BinaryModel("s32[3]", "frobnicate"));
  Write("floats.npz", Must(runtime::WriteNpz(std::vector{Tensor(kVector), Tensor(kVector.WithType(Type::kF64))})));
  const auto [command, error] = GENERATE(table<Words, std::string>({
      {{"run", "cut.hfx"}, "cut.hfx: error: the artifact is damaged: it is cut off"},
      {{"run", "add.hlo"}, "add.hlo: error: this is not an hlofarm artifact"},
      {{"run", "add.hfx", "--inputs", "none.npz"}, "none.npz: error: cannot open"},
      {{"run", "add.hfx", "--inputs", "floats.npz"},
       "floats.npz: error: arr_1: it is f64[3], and the model takes s32[3]"},
      {{"eval", "add.hlo", "--inputs", "floats.npz"}, "floats.npz: error: arr_1"},
      {{"eval", "bad.hlo"}, "bad.hlo:5:"},
  }));
  Words words = command;
  words.insert(words.end(), {"--outputs", "out.npz"});
  CHECK_THAT(Refusal(1, words), Catch::StartsWith(error));
  CHECK_FALSE(Has("out.npz"));
}

TEST_CASE_METHOD(Addition, "an output that cannot be written is an error") {
  CHECK_THAT(Refusal(1, {"run", "add.hfx", "--outputs", "none/out.npz"}),
             Contains("none/out.npz: error: cannot write"));
}

}  // namespace
}  // namespace hlofarm::cli
