// These tests run a real coordinator on loopback, and act as its clients and workers.
#include <deque>

#include "coordinator/coordinator.h"
#include "protocol/session.h"
#include "tests/support/scratch_folder.h"
#include "tests/support/status.h"

namespace hlofarm {
namespace {

using namespace std::chrono_literals;
using Catch::Contains;

Blob BlobOf(const std::string& text) { return {BlobRef::Of(text), Bytes(text)}; }

const AskForWork kAsk{.name = "bench"};

Frames Message(uint64_t serial, const Request& request) {
  return {Bytes(Serialize(Header{.compiler = "one", .peer = 7, .serial = serial})), Bytes(Serialize(request))};
}

struct TestFarm {
  explicit TestFarm(int64_t max_resident_bytes = 1 << 30) {
    Must(CreateKeys(folder / "keys"));
    coordinator =
        Must(Coordinator::Start({&network, "tcp://127.0.0.1:*", Must(LoadCoordinatorKeys(folder / "keys"))},
                                Must(Store::Open(folder / "store", {.durable = true})), metrics,
                                {.compiler = "one", .is_durable = true, .max_resident_bytes = max_resident_bytes}));
  }

  // Opens a raw connection, which neither repeats requests nor reconnects with a new identity.
  std::unique_ptr<Dialer> Dial(Role role) {
    return Must(Dialer::Connect(network, coordinator->address(), Access(role).keys));
  }
  Reply Next(Dialer& dialer) const { return Must(Parse<Reply>(Must(dialer.Receive(10s, never)).at(1).view())); }

  FarmAccess Access(Role role) {
    return {&network, coordinator->address(), Must(LoadPeerKeys(folder / "keys", role)), "one", 10s};
  }
  Session Connect(Role role) { return Must(Session::Open(Access(role), never)); }

  // Leaves the request open, and returns the first progress.
  std::pair<Session, Progress> Submit(const Blob& model, bool upload) {
    const Alarm& enough = alarms.emplace_back();
    Session client = Must(Session::Open(Access(Role::kClient), enough));
    const CompileRequest request{.model = model.ref, .options = {.target = Target::Cpu("x86-64")}};
    if (upload) {
      Must(client.CallFor<SendModel>(request));
      Must(client.Upload({model}));
    }
    Progress first;
    const auto reply = client.Call(request, [&](const Progress& progress) {
      first = progress;
      enough.Raise();
    });
    REQUIRE(absl::IsCancelled(reply.status()));
    return {std::move(client), first};
  }

  ScratchFolder folder;
  Alarm never;
  std::deque<Alarm> alarms;
  Metrics metrics;
  Network network{Network::Reach::kAnywhere};
  std::unique_ptr<Coordinator> coordinator;
};

TEST_CASE_METHOD(TestFarm, "a key that is not on the allow-list is refused", "[fault-25]") {
  Must(CreateKeys(folder / "other"));
  FarmAccess unknown = Access(Role::kClient);
  const std::string coordinator_key = unknown.keys->coordinator_key;
  unknown.keys = Must(LoadPeerKeys(folder / "other", Role::kClient));
  unknown.keys->coordinator_key = coordinator_key;
  CHECK_THAT(ErrorOf(Must(Session::Open(unknown, never)).Call(CompileRequest{})), Contains("allow-list"));
  Must(Connect(Role::kClient).CallFor<SendModel>(CompileRequest{}));
}

TEST_CASE_METHOD(TestFarm, "each role may make only its own requests", "[fault-25]") {
  Session client = Connect(Role::kClient);
  CHECK(absl::IsPermissionDenied(client.Call(kAsk).status()));
  CHECK(absl::IsPermissionDenied(client.Call(Report{}).status()));
  CHECK_THAT(ErrorOf(client.Upload({BlobOf("unasked")})), Contains("did not expect"));
  CHECK_THAT(ErrorOf(client.Call(CompileRequest{.diagnostics = {.dump_folder = folder / "dumps"}})),
             Contains("no dumps"));
  CHECK(absl::IsPermissionDenied(client.Call(MaintainStore{}).status()));
  CHECK_THAT(ErrorOf(client.UploadModel(BlobOf("unasked"), 0)), Contains("did not expect"));
  for (const Request& request : std::vector<Request>{CompileRequest{}, SubmitBatch{}, ChangeBatch{}, MaintainStore{}}) {
    CHECK(absl::IsPermissionDenied(Connect(Role::kWorker).Call(request).status()));
  }
}

TEST_CASE_METHOD(TestFarm, "another compiler is refused with both versions named", "[fault-26]") {
  FarmAccess access = Access(Role::kWorker);
  access.compiler = "two";
  CHECK_THAT(ErrorOf(Must(Session::Open(access, never)).Call(Heartbeat{})),
             Contains("compiler one") && Contains("compiler two"));
}

TEST_CASE_METHOD(TestFarm, "a malformed message is answered with an error and the coordinator keeps serving",
                 "[fault-24]") {
  const auto dialer = Must(Dialer::Connect(network, coordinator->address(), Access(Role::kClient).keys));
  const Bytes header(Serialize(Header{.compiler = "one"}));
  const Bytes request(Serialize(Request(CompileRequest{})));
  for (const Frames& frames : {Frames{header}, Frames{Bytes("garbage"), request}, Frames{header, request.Slice(0, 16)},
                               Frames{header, request, request}, Frames(kMaxFrames + 5, header)}) {
    dialer->Send(frames);
    const Reply reply = Must(Parse<Reply>(Must(dialer->Receive(10s, never)).at(1).view()));
    CHECK_THAT(std::get<Failure>(reply).message, Contains("malformed"));
  }
  dialer->Send(Message(1, SubmitBatch{{"0123456789abcdef", "", {}, {{"m", "../m"}}, {{"cpu"}}}}));
  CHECK_THAT(std::get<Failure>(Next(*dialer)).message, Contains("no artifact can be named"));
  dialer->Send({header, Bytes(std::string(kMaxFrameBytes + 4096, 'x'))});
  CHECK(absl::IsAborted(dialer->Receive(20s, never).status()));
  Must(Connect(Role::kClient).CallFor<SendModel>(CompileRequest{}));
}

TEST_CASE_METHOD(TestFarm, "an upload that does not match its digest stays invisible", "[fault-19]") {
  Session worker = Connect(Role::kWorker);
  const BlobRef claimed = BlobRef::Of("right");
  CHECK_THAT(ErrorOf(worker.Upload({{claimed, Bytes("wrong")}})), Contains("digest"));
  CHECK(absl::IsDataLoss(worker.Download({claimed}).status()));
}

TEST_CASE_METHOD(TestFarm, "equal requests share one job, which is revoked when the last client leaves") {
  const Blob model = BlobOf("model");
  Session first = Submit(model, /*upload=*/true).first;
  Session second = Submit(model, /*upload=*/false).first;
  Session worker = Connect(Role::kWorker);
  const Assignment assignment = Must(worker.CallFor<Assignment>(kAsk));
  REQUIRE(assignment.jobs.size() == 1);
  CHECK(Join(Must(worker.Download(assignment.jobs[0].Inputs())).at(0)) == "model");

  Session control = Connect(Role::kWorker);
  const auto is_revoked = [&] {
    return !Must(control.CallFor<LeaseTerms>(Heartbeat{{{worker.peer(), assignment.attempt}}})).revoked.empty();
  };
  first.SayGoodbye();
  for (int i = 0; i < 20; ++i) REQUIRE_FALSE(is_revoked());
  second.SayGoodbye();
  for (int i = 0; i < 1000 && !is_revoked(); ++i) never.Wait(10ms);
  CHECK(is_revoked());
}

TEST_CASE_METHOD(TestFarm, "a result whose output never arrived is retried") {
  const auto client = Submit(BlobOf("model"), /*upload=*/true);
  Session worker = Connect(Role::kWorker);
  const Assignment first = Must(worker.CallFor<Assignment>(kAsk));
  Must(worker.Call(Report{first.attempt, {{first.jobs.at(0).key, Planned{BlobRef::Of("plan")}}}}));
  const Assignment second = Must(worker.CallFor<Assignment>(kAsk));
  CHECK(second.attempt != first.attempt);
  CHECK(second.jobs == first.jobs);
}

TEST_CASE_METHOD(TestFarm, "a link job is not given a constant's bytes, and the client can still fetch them") {
  const Blob model = BlobOf("model");
  const Blob plan = BlobOf("plan");
  const Blob constant = BlobOf("weights");
  const Blob skeleton = BlobOf("code");
  const auto waiting = Submit(model, /*upload=*/true);
  Session worker = Connect(Role::kWorker);
  const Assignment planning = Must(worker.CallFor<Assignment>(kAsk));
  Must(worker.Upload({plan, constant}));
  const Planned planned{.plan = plan.ref, .constants = {constant.ref}};
  Must(worker.Call(Report{planning.attempt, {{planning.jobs.at(0).key, planned}}}));

  const Assignment linking = Must(worker.CallFor<Assignment>(kAsk));
  CHECK(linking.jobs.at(0).Inputs() == std::vector{plan.ref});
  CHECK(std::get<LinkTask>(linking.jobs[0].task).constants == planned.constants);
  Must(Connect(Role::kAdmin).Call(MaintainStore{.task = MaintainStore::Task::kCollect, .has_limit = true}));
  Must(worker.Upload({skeleton}));
  const Linked linked{.skeleton = skeleton.ref, .insertions = {{.offset = 4, .blob = constant.ref}}};
  Must(worker.Call(Report{linking.attempt, {{linking.jobs[0].key, linked}}}));

  Session client = Connect(Role::kClient);
  const CompileRequest request{.model = model.ref, .options = {.target = Target::Cpu("x86-64")}};
  CHECK(Must(client.CallFor<Compiled>(request)).artifact.linked == linked);
  CHECK(Join(Must(client.Download({constant.ref})).at(0)) == "weights");
}

TEST_CASE_METHOD(TestFarm, "a worker cannot report on another's lease", "[fault-25]") {
  const auto client = Submit(BlobOf("model"), /*upload=*/true);
  Session holder = Connect(Role::kWorker);
  const Assignment assignment = Must(holder.CallFor<Assignment>(kAsk));
  const Report report{assignment.attempt, {{assignment.jobs.at(0).key, Failure{}}}};
  CHECK(Must(Connect(Role::kWorker).CallFor<Receipt>(report)).accepted.empty());
  CHECK(Must(holder.CallFor<Receipt>(report)).accepted.size() == 1);
}

TEST_CASE_METHOD(TestFarm, "a submission or a report whose answer was lost has one effect and one answer",
                 "[fault-12]") {
  const Blob model = BlobOf("model");
  const SubmitBatch submit{{"0123456789abcdef", "", {}, {{"m.hlo", "m", model.ref}}, {{"cpu"}}}};
  Session client = Connect(Role::kClient);
  Must(client.CallFor<MissingChunks>(submit));
  Must(client.UploadModel(model, 0));
  Must(client.CallFor<Done>(submit));
  Must(Connect(Role::kClient).CallFor<Done>(submit));
  CHECK_THAT(ErrorOf(Connect(Role::kAdmin).Call(submit)), Contains("another batch"));
  CHECK(Must(client.CallFor<BatchList>(ListBatches{})).batches.size() == 1);

  const auto worker = Dial(Role::kWorker);
  worker->Send(Message(1, kAsk));
  Reply reply = Next(*worker);
  while (std::holds_alternative<Progress>(reply)) reply = Next(*worker);
  const auto& assignment = std::get<Assignment>(reply);
  for (int i = 0; i < 2; ++i) {
    worker->Send(Message(2, Report{assignment.attempt, {{assignment.jobs.at(0).key, Failure{.message = "no"}}}}));
    CHECK(Next(*worker) == Reply(Receipt{{assignment.jobs[0].key}}));
  }
  Must(client.CallFor<Done>(AwaitBatch{submit.spec.id}));
  CHECK(Must(client.CallFor<BatchStatus>(GetBatch{submit.spec.id})).failed == 1);
}

TEST_CASE_METHOD(TestFarm, "a new connection replaces a half-open one, and a second claim is told to change",
                 "[fault-14]") {
  const auto old = Dial(Role::kWorker);
  old->Send(Message(1, Heartbeat{}));
  CHECK(std::holds_alternative<LeaseTerms>(Next(*old)));
  const auto live = Dial(Role::kWorker);
  for (uint64_t serial = 2; serial < 8; serial += 2) {
    live->Send(Message(serial, Heartbeat{}));
    CHECK(std::holds_alternative<LeaseTerms>(Next(*live)));
    old->Send(Message(serial + 1, Heartbeat{}));
    CHECK(std::get<Failure>(Next(*old)).cause == Failure::Cause::kDuplicate);
  }

  Session session = Connect(Role::kWorker);
  const uint64_t claimed = session.peer();
  live->Send({Bytes(Serialize(Header{.compiler = "one", .peer = claimed, .serial = 50})),
              Bytes(Serialize(Request(Heartbeat{})))});
  Next(*live);
  Must(session.CallFor<LeaseTerms>(Heartbeat{}));
  CHECK(session.peer() != claimed);
}

TEST_CASE_METHOD(TestFarm, "a peer that never reads gets a bounded queue of replies, and blocks nobody", "[fault-32]") {
  const Blob blob = BlobOf(std::string(kChunkBytes / 8, 'x'));
  Session holder = Connect(Role::kWorker);
  Must(holder.Upload({blob}));
  const auto slow_reader = Dial(Role::kWorker);
  // Its own socket takes in 1000 messages before the coordinator's queue begins to fill.
  constexpr int kAsked = 1500;
  int answered = 0;
  for (int serial = 1; serial <= kAsked; ++serial) {
    slow_reader->Send(Message(serial, GetChunks{{{blob.ref}}}));
    Must(holder.CallFor<LeaseTerms>(Heartbeat{}));
  }
  while (slow_reader->Receive(300ms, never).ok()) ++answered;
  CHECK(answered > 0);
  CHECK(answered < kAsked - 100);
}

TEST_CASE("a client waits with its upload while the coordinator's memory is full") {
  TestFarm farm(/*max_resident_bytes=*/10);
  const auto first = farm.Submit(BlobOf("a model above the limit"), /*upload=*/true);
  CHECK(first.second.stage == Progress::Stage::kPlanning);
  CHECK(farm.Submit(BlobOf("next"), /*upload=*/false).second.stage == Progress::Stage::kWaiting);
}

}  // namespace
}  // namespace hlofarm
