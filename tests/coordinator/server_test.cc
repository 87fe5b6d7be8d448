// These tests run a real coordinator on loopback, and act as its clients and workers.
#include <deque>

#include "coordinator/coordinator.h"
#include "protocol/session.h"
#include "tests/support/scratch_folder.h"
#include "tests/support/status.h"

namespace hlofarm::coordinator {
namespace {

using namespace std::chrono_literals;
using Catch::Contains;

protocol::Blob BlobOf(const std::string& text) { return {protocol::BlobRef::Of(text), protocol::Bytes(text)}; }

const protocol::AskForWork kAsk{.name = "bench"};

protocol::Frames Message(uint64_t serial, const protocol::Request& request) {
  return {protocol::Bytes(protocol::Serialize(protocol::Header{.compiler = "one", .peer = 7, .serial = serial})),
          protocol::Bytes(protocol::Serialize(request))};
}

struct TestFarm {
  explicit TestFarm(int64_t max_resident_bytes = 1 << 30) {
    Must(protocol::CreateKeys(folder / "keys"));
    coordinator =
        Must(Coordinator::Start({&network, "tcp://127.0.0.1:*", Must(protocol::LoadCoordinatorKeys(folder / "keys"))},
                                Must(storage::Store::Open(folder / "store", {.durable = true})), metrics,
                                {.compiler = "one", .is_durable = true, .max_resident_bytes = max_resident_bytes}));
  }

  // Opens a raw connection, which neither repeats requests nor reconnects with a new identity.
  std::unique_ptr<protocol::Dialer> Dial(protocol::Role role) {
    return Must(protocol::Dialer::Connect(network, coordinator->address(), Access(role).keys));
  }
  protocol::Reply Next(protocol::Dialer& dialer) const {
    return Must(protocol::Parse<protocol::Reply>(Must(dialer.Receive(10s, never)).at(1).view()));
  }

  protocol::FarmAccess Access(protocol::Role role) {
    return {&network, coordinator->address(), Must(protocol::LoadPeerKeys(folder / "keys", role)), "one", 10s};
  }
  protocol::Session Connect(protocol::Role role) { return Must(protocol::Session::Open(Access(role), never)); }

  // Leaves the request open, and returns the first progress.
  std::pair<protocol::Session, protocol::Progress> Submit(const protocol::Blob& model, bool upload) {
    const Alarm& enough = alarms.emplace_back();
    protocol::Session client = Must(protocol::Session::Open(Access(protocol::Role::kClient), enough));
    const protocol::CompileRequest request{.model = model.ref, .options = {.target = options::Target::Cpu("x86-64")}};
    if (upload) {
      Must(client.CallFor<protocol::SendModel>(request));
      Must(client.Upload({model}));
    }
    protocol::Progress first;
    const auto reply = client.Call(request, [&](const protocol::Progress& progress) {
      first = progress;
      enough.Raise();
    });
    REQUIRE(absl::IsCancelled(reply.status()));
    return {std::move(client), first};
  }

  ScratchFolder folder;
  Alarm never;
  std::deque<Alarm> alarms;
  monitoring::Metrics metrics;
  protocol::Network network{protocol::Network::Reach::kAnywhere};
  std::unique_ptr<Coordinator> coordinator;
};

TEST_CASE_METHOD(TestFarm, "a key that is not on the allow-list is refused", "[fault-25]") {
  Must(protocol::CreateKeys(folder / "other"));
  protocol::FarmAccess unknown = Access(protocol::Role::kClient);
  const std::string coordinator_key = unknown.keys->coordinator_key;
  unknown.keys = Must(protocol::LoadPeerKeys(folder / "other", protocol::Role::kClient));
  unknown.keys->coordinator_key = coordinator_key;
  CHECK_THAT(ErrorOf(Must(protocol::Session::Open(unknown, never)).Call(protocol::CompileRequest{})),
             Contains("allow-list"));
  Must(Connect(protocol::Role::kClient).CallFor<protocol::SendModel>(protocol::CompileRequest{}));
}

TEST_CASE_METHOD(TestFarm, "each role may make only its own requests", "[fault-25]") {
  protocol::Session client = Connect(protocol::Role::kClient);
  CHECK(absl::IsPermissionDenied(client.Call(kAsk).status()));
  CHECK(absl::IsPermissionDenied(client.Call(protocol::Report{}).status()));
  CHECK_THAT(ErrorOf(client.Upload({BlobOf("unasked")})), Contains("did not expect"));
  CHECK_THAT(ErrorOf(client.Call(protocol::CompileRequest{.diagnostics = {.dump_folder = folder / "dumps"}})),
             Contains("no dumps"));
  CHECK(absl::IsPermissionDenied(client.Call(protocol::MaintainStore{}).status()));
  CHECK_THAT(ErrorOf(client.UploadModel(BlobOf("unasked"), 0)), Contains("did not expect"));
  for (const protocol::Request& request : std::vector<protocol::Request>{
           protocol::CompileRequest{}, protocol::SubmitBatch{}, protocol::ChangeBatch{}, protocol::MaintainStore{}}) {
    CHECK(absl::IsPermissionDenied(Connect(protocol::Role::kWorker).Call(request).status()));
  }
}

TEST_CASE_METHOD(TestFarm, "another compiler is refused with both versions named", "[fault-26]") {
  protocol::FarmAccess access = Access(protocol::Role::kWorker);
  access.compiler = "two";
  CHECK_THAT(ErrorOf(Must(protocol::Session::Open(access, never)).Call(protocol::Heartbeat{})),
             Contains("compiler one") && Contains("compiler two"));
}

TEST_CASE_METHOD(TestFarm, "a malformed message is answered with an error and the coordinator keeps serving",
                 "[fault-24]") {
  const auto dialer =
      Must(protocol::Dialer::Connect(network, coordinator->address(), Access(protocol::Role::kClient).keys));
  const protocol::Bytes header(protocol::Serialize(protocol::Header{.compiler = "one"}));
  const protocol::Bytes request(protocol::Serialize(protocol::Request(protocol::CompileRequest{})));
  for (const protocol::Frames& frames :
       {protocol::Frames{header}, protocol::Frames{protocol::Bytes("garbage"), request},
        protocol::Frames{header, request.Slice(0, 16)}, protocol::Frames{header, request, request},
        protocol::Frames(protocol::kMaxFrames + 5, header)}) {
    dialer->Send(frames);
    const protocol::Reply reply =
        Must(protocol::Parse<protocol::Reply>(Must(dialer->Receive(10s, never)).at(1).view()));
    CHECK_THAT(std::get<protocol::Failure>(reply).message, Contains("malformed"));
  }
  dialer->Send(Message(1, protocol::SubmitBatch{{"0123456789abcdef", "", {}, {{"m", "../m"}}, {{"cpu"}}}}));
  CHECK_THAT(std::get<protocol::Failure>(Next(*dialer)).message, Contains("no artifact can be named"));
  dialer->Send({header, protocol::Bytes(std::string(protocol::kMaxFrameBytes + 4096, 'x'))});
  CHECK(absl::IsAborted(dialer->Receive(20s, never).status()));
  Must(Connect(protocol::Role::kClient).CallFor<protocol::SendModel>(protocol::CompileRequest{}));
}

TEST_CASE_METHOD(TestFarm, "an upload that does not match its digest stays invisible", "[fault-19]") {
  protocol::Session worker = Connect(protocol::Role::kWorker);
  const protocol::BlobRef claimed = protocol::BlobRef::Of("right");
  CHECK_THAT(ErrorOf(worker.Upload({{claimed, protocol::Bytes("wrong")}})), Contains("digest"));
  CHECK(absl::IsDataLoss(worker.Download({claimed}).status()));
}

TEST_CASE_METHOD(TestFarm, "equal requests share one job, which is revoked when the last client leaves") {
  const protocol::Blob model = BlobOf("model");
  protocol::Session first = Submit(model, /*upload=*/true).first;
  protocol::Session second = Submit(model, /*upload=*/false).first;
  protocol::Session worker = Connect(protocol::Role::kWorker);
  const protocol::Assignment assignment = Must(worker.CallFor<protocol::Assignment>(kAsk));
  REQUIRE(assignment.jobs.size() == 1);
  CHECK(protocol::Join(Must(worker.Download(assignment.jobs[0].Inputs())).at(0)) == "model");

  protocol::Session control = Connect(protocol::Role::kWorker);
  const auto is_revoked = [&] {
    return !Must(control.CallFor<protocol::LeaseTerms>(protocol::Heartbeat{{{worker.peer(), assignment.attempt}}}))
                .revoked.empty();
  };
  first.SayGoodbye();
  for (int i = 0; i < 20; ++i) REQUIRE_FALSE(is_revoked());
  second.SayGoodbye();
  for (int i = 0; i < 1000 && !is_revoked(); ++i) never.Wait(10ms);
  CHECK(is_revoked());
}

TEST_CASE_METHOD(TestFarm, "a result whose output never arrived is retried") {
  const auto client = Submit(BlobOf("model"), /*upload=*/true);
  protocol::Session worker = Connect(protocol::Role::kWorker);
  const protocol::Assignment first = Must(worker.CallFor<protocol::Assignment>(kAsk));
  Must(worker.Call(
      protocol::Report{first.attempt, {{first.jobs.at(0).key, protocol::Planned{protocol::BlobRef::Of("plan")}}}}));
  const protocol::Assignment second = Must(worker.CallFor<protocol::Assignment>(kAsk));
  CHECK(second.attempt != first.attempt);
  CHECK(second.jobs == first.jobs);
}

TEST_CASE_METHOD(TestFarm, "a link job is not given a constant's bytes, and the client can still fetch them") {
  const protocol::Blob model = BlobOf("model");
  const protocol::Blob plan = BlobOf("plan");
  const protocol::Blob constant = BlobOf("weights");
  const protocol::Blob skeleton = BlobOf("code");
  const auto waiting = Submit(model, /*upload=*/true);
  protocol::Session worker = Connect(protocol::Role::kWorker);
  const protocol::Assignment planning = Must(worker.CallFor<protocol::Assignment>(kAsk));
  Must(worker.Upload({plan, constant}));
  const protocol::Planned planned{.plan = plan.ref, .constants = {constant.ref}};
  Must(worker.Call(protocol::Report{planning.attempt, {{planning.jobs.at(0).key, planned}}}));

  const protocol::Assignment linking = Must(worker.CallFor<protocol::Assignment>(kAsk));
  CHECK(linking.jobs.at(0).Inputs() == std::vector{plan.ref});
  CHECK(std::get<protocol::LinkTask>(linking.jobs[0].task).constants == planned.constants);
  Must(Connect(protocol::Role::kAdmin)
           .Call(protocol::MaintainStore{.task = protocol::MaintainStore::Task::kCollect, .has_limit = true}));
  Must(worker.Upload({skeleton}));
  const protocol::Linked linked{.skeleton = skeleton.ref, .insertions = {{.offset = 4, .blob = constant.ref}}};
  Must(worker.Call(protocol::Report{linking.attempt, {{linking.jobs[0].key, linked}}}));

  protocol::Session client = Connect(protocol::Role::kClient);
  const protocol::CompileRequest request{.model = model.ref, .options = {.target = options::Target::Cpu("x86-64")}};
  CHECK(Must(client.CallFor<protocol::Compiled>(request)).artifact.linked == linked);
  CHECK(protocol::Join(Must(client.Download({constant.ref})).at(0)) == "weights");
}

TEST_CASE_METHOD(TestFarm, "a worker cannot report on another's lease", "[fault-25]") {
  const auto client = Submit(BlobOf("model"), /*upload=*/true);
  protocol::Session holder = Connect(protocol::Role::kWorker);
  const protocol::Assignment assignment = Must(holder.CallFor<protocol::Assignment>(kAsk));
  const protocol::Report report{assignment.attempt, {{assignment.jobs.at(0).key, protocol::Failure{}}}};
  CHECK(Must(Connect(protocol::Role::kWorker).CallFor<protocol::Receipt>(report)).accepted.empty());
  CHECK(Must(holder.CallFor<protocol::Receipt>(report)).accepted.size() == 1);
}

TEST_CASE_METHOD(TestFarm, "a submission or a report whose answer was lost has one effect and one answer",
                 "[fault-12]") {
  const protocol::Blob model = BlobOf("model");
  const protocol::SubmitBatch submit{{"0123456789abcdef", "", {}, {{"m.hlo", "m", model.ref}}, {{"cpu"}}}};
  protocol::Session client = Connect(protocol::Role::kClient);
  Must(client.CallFor<protocol::MissingChunks>(submit));
  Must(client.UploadModel(model, 0));
  Must(client.CallFor<protocol::Done>(submit));
  Must(Connect(protocol::Role::kClient).CallFor<protocol::Done>(submit));
  CHECK_THAT(ErrorOf(Connect(protocol::Role::kAdmin).Call(submit)), Contains("another batch"));
  CHECK(Must(client.CallFor<protocol::BatchList>(protocol::ListBatches{})).batches.size() == 1);

  const auto worker = Dial(protocol::Role::kWorker);
  worker->Send(Message(1, kAsk));
  protocol::Reply reply = Next(*worker);
  while (std::holds_alternative<protocol::Progress>(reply)) reply = Next(*worker);
  const auto& assignment = std::get<protocol::Assignment>(reply);
  for (int i = 0; i < 2; ++i) {
    worker->Send(Message(
        2, protocol::Report{assignment.attempt, {{assignment.jobs.at(0).key, protocol::Failure{.message = "no"}}}}));
    CHECK(Next(*worker) == protocol::Reply(protocol::Receipt{{assignment.jobs[0].key}}));
  }
  Must(client.CallFor<protocol::Done>(protocol::AwaitBatch{submit.spec.id}));
  CHECK(Must(client.CallFor<protocol::BatchStatus>(protocol::GetBatch{submit.spec.id})).failed == 1);
}

TEST_CASE_METHOD(TestFarm, "a new connection replaces a half-open one, and a second claim is told to change",
                 "[fault-14]") {
  const auto old = Dial(protocol::Role::kWorker);
  old->Send(Message(1, protocol::Heartbeat{}));
  CHECK(std::holds_alternative<protocol::LeaseTerms>(Next(*old)));
  const auto live = Dial(protocol::Role::kWorker);
  for (uint64_t serial = 2; serial < 8; serial += 2) {
    live->Send(Message(serial, protocol::Heartbeat{}));
    CHECK(std::holds_alternative<protocol::LeaseTerms>(Next(*live)));
    old->Send(Message(serial + 1, protocol::Heartbeat{}));
    CHECK(std::get<protocol::Failure>(Next(*old)).cause == protocol::Failure::Cause::kDuplicate);
  }

  protocol::Session session = Connect(protocol::Role::kWorker);
  const uint64_t claimed = session.peer();
  live->Send({protocol::Bytes(protocol::Serialize(protocol::Header{.compiler = "one", .peer = claimed, .serial = 50})),
              protocol::Bytes(protocol::Serialize(protocol::Request(protocol::Heartbeat{})))});
  Next(*live);
  Must(session.CallFor<protocol::LeaseTerms>(protocol::Heartbeat{}));
  CHECK(session.peer() != claimed);
}

TEST_CASE_METHOD(TestFarm, "a peer that never reads gets a bounded queue of replies, and blocks nobody", "[fault-32]") {
  const protocol::Blob blob = BlobOf(std::string(protocol::kChunkBytes / 8, 'x'));
  protocol::Session holder = Connect(protocol::Role::kWorker);
  Must(holder.Upload({blob}));
  const auto slow_reader = Dial(protocol::Role::kWorker);
  // Its own socket takes in 1000 messages before the coordinator's queue begins to fill.
  constexpr int kAsked = 1500;
  int answered = 0;
  for (int serial = 1; serial <= kAsked; ++serial) {
    slow_reader->Send(Message(serial, protocol::GetChunks{{{blob.ref}}}));
    Must(holder.CallFor<protocol::LeaseTerms>(protocol::Heartbeat{}));
  }
  while (slow_reader->Receive(300ms, never).ok()) ++answered;
  CHECK(answered > 0);
  CHECK(answered < kAsked - 100);
}

TEST_CASE("a client waits with its upload while the coordinator's memory is full") {
  TestFarm farm(/*max_resident_bytes=*/10);
  const auto first = farm.Submit(BlobOf("a model above the limit"), /*upload=*/true);
  CHECK(first.second.stage == protocol::Progress::Stage::kPlanning);
  CHECK(farm.Submit(BlobOf("next"), /*upload=*/false).second.stage == protocol::Progress::Stage::kWaiting);
}

}  // namespace
}  // namespace hlofarm::coordinator
