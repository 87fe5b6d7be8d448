// Uses the client library with the real compiler, whose jobs run in processes of the hlofarm program.
#include "client/farm_client.h"

#include "base/file.h"
#include "client/compile_files.h"
#include "client/real_compiler.h"
#include "client/requests.h"
#include "coordinator/coordinator.h"
#include "tests/support/scratch_folder.h"
#include "tests/support/status.h"
#include "worker/worker.h"

namespace hlofarm::client {
namespace {

using Catch::Contains;

constexpr char kModel[] = "HloModule m\nENTRY e {\n  x = f32[8] parameter(0)\n  ROOT y = f32[8] tanh(x)\n}\n";
constexpr std::chrono::seconds kTimeout{30};

// A folder with an embedded farm that compiles without tuning.
class Embedded : public ScratchFolder {
 public:
  const protocol::CompileRequest request =
      Must(MakeCompileRequest({.compile = {.effort = options::Effort::kOff}}, kRealCompiler));
  const std::unique_ptr<FarmConnection> farm = Must(MakeEmbeddedFarm(
      {.program = REAL_PROGRAM, .store = *this / "store", .slots = 1}, request.options, kRealCompiler));
  const Alarm cancel;

  std::string ArtifactOf(const std::string& model) {
    std::string artifact;
    Must(Must(FarmClient::Open(*farm, cancel))->Compile(request, protocol::Bytes(model), MemorySink(artifact)));
    return artifact;
  }
};

TEST_CASE_METHOD(Embedded, "one client compiles from bytes to bytes many times, and reports progress") {
  const auto client = Must(FarmClient::Open(*farm, cancel));
  std::string first;
  int reports = 0;
  CHECK(Must(client->Compile(request, protocol::Bytes(kModel), MemorySink(first), [&](const protocol::Progress&) {
          ++reports;
        })).cached == 0);
  CHECK(reports > 0);
  CHECK(Must(artifact::ReadArtifact(first)).target == request.options.target);

  std::string second = "stale";
  CHECK_THAT(ErrorOf(client->Compile(request, protocol::Bytes("HloModule m\nnonsense"), MemorySink(second))),
             Contains("error:"));
  CHECK(Must(client->Compile(request, protocol::Bytes(kModel), MemorySink(second))).cached == 1);
  CHECK(bool{second == first});

  cancel.Raise();
  CHECK(absl::IsCancelled(client->Compile(request, protocol::Bytes(Cat(kModel, "\n")), MemorySink(second)).status()));
}

TEST_CASE_METHOD(Embedded, "a large constant is spliced into the artifact") {
  constexpr int kElements = 20'000;
  std::vector<int32_t> values;
  std::string literal;
  for (int i = 0; i < kElements; ++i) Append(literal, i == 0 ? "" : ",", values.emplace_back(i * 7 % 1001));
  const std::string type = Cat("s32[", kElements, "]");
  const std::string model = Cat("HloModule m\nENTRY e {\n  x = ", type, " parameter(0)\n  c = ", type, " constant({",
                                literal, "})\n  ROOT y = ", type, " add(x, c)\n}\n");
  std::string artifact;
  const protocol::Compiled compiled =
      Must(Must(FarmClient::Open(*farm, cancel))->Compile(request, protocol::Bytes(model), MemorySink(artifact)));
  CHECK(compiled.artifact.linked.insertions.size() == 1);
  const std::string bytes(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(int32_t));
  CHECK(bool{Must(artifact::ReadArtifact(artifact)).constants == std::vector{bytes}});
}

TEST_CASE_METHOD(Embedded, "a missing model file fails alone") {
  Must(WriteFile(*this / "m.hlo", kModel));
  PartialFiles partial_files;
  const std::vector<ModelOutcome> outcomes = CompileFiles(
      *farm, {{*this / "none.hlo", *this / "none.hfx", request}, {*this / "m.hlo", *this / "m.hfx", request}},
      partial_files);
  CHECK_THAT(ErrorOf(outcomes.at(0).compiled), Contains("cannot open"));
  CHECK_FALSE(outcomes.at(0).is_farm_error);
  CHECK(bool{Must(ReadFile(*this / "m.hfx")) == ArtifactOf(kModel)});
}

TEST_CASE_METHOD(Embedded, "a running farm with released keys takes a batch from memory, and gives the same bytes") {
  namespace fs = std::filesystem;
  const std::string keys = *this / "keys";
  fs::copy("tests/fixtures/batch-1/keys", keys);
  for (const auto& file : fs::directory_iterator(keys)) fs::permissions(file, fs::perms::owner_read);
  const std::string address = "ipc://" + *this / "socket";
  const std::string version(jobs::CompilerVersion());
  protocol::Network network(protocol::Network::Reach::kAnywhere);
  monitoring::Metrics metrics;
  const auto coordinator =
      Must(coordinator::Coordinator::Start({&network, address, Must(protocol::LoadCoordinatorKeys(keys))},
                                           Must(storage::Store::Open(*this / "shared", {.durable = true})), metrics,
                                           {.compiler = version, .is_durable = true}));
  const Alarm stop;
  monitoring::Metrics worker_metrics;
  const auto worker = Must(
      worker::Worker::Start({&network, address, Must(protocol::LoadPeerKeys(keys, protocol::Role::kWorker)), version},
                            worker_metrics, {.name = "worker", .program = REAL_PROGRAM}, stop, stop));

  const auto running = Must(ConnectToFarm(address, Must(LoadClientKeys(keys, false)), kTimeout, kRealCompiler));
  const auto client = Must(FarmClient::Open(*running, cancel));
  Submission submission(Must(MakeBatchSpec({.models = {"in-memory.hlo"}}, {{"cpu", request}})),
                        {{0, protocol::Bytes(kModel)}});
  Must(client->Submit(submission));
  CHECK(Must(client->Wait(submission.spec().id)).done == 1);
  std::string artifact;
  Must(client->Fetch(submission.spec().id, 0, MemorySink(artifact)));
  CHECK(bool{artifact == ArtifactOf(kModel)});
}

}  // namespace
}  // namespace hlofarm::client
