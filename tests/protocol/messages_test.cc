#include "protocol/messages.h"

#include "absl/strings/escaping.h"
#include "absl/strings/str_replace.h"
#include "base/file.h"
#include "tests/support/status.h"

namespace hlofarm::protocol {
namespace {

const BlobRef kOne = BlobRef::Of("one");
const BlobRef kThree = BlobRef::Of("three");
const options::Choice kChoice{"key", "dot", {"llvm", "lanes=4", 12}, "", {{"onednn", "sgemm", 0, "it hung"}}};
const CompileRequest kRequest{.model = kOne,
                              .options = {.target = options::Target::Cpu("x"),
                                          .matmul_precision = options::MatmulPrecision::kHighest,
                                          .prefer = "llvm",
                                          .fusion_roots = options::kRootAtDots,
                                          .effort = options::Effort::kFull,
                                          .has_lock = true,
                                          .locked = true,
                                          .choices = {kChoice}},
                              .diagnostics = {.dump_folder = std::string("a\0\xff", 3)},
                              .deadline_milliseconds = 1500};
const options::Target kGpu = options::Target::Cuda(90, "13.0");
const Linked kLinked{kOne, {{2, kThree}}, 64};
const Report kReport{9,
                     {{kOne.digest, Failure{Failure::Cause::kLostData, "gone"}},
                      {kOne.digest, Planned{kOne, {kThree}, {kOne, kThree}, 7}, 0.5, {{"read", 0.25}}},
                      {kThree.digest, Built{kOne, "llvm", 2}},
                      {kThree.digest, Linked{kOne, {}, 1, {kChoice}}},
                      {kOne.digest, Matched{kOne, {kThree}}},
                      {kOne.digest, Measured{kThree, 3}}},
                     {{kOne.digest, kThree}}};

template <typename Message>
void CheckRoundTrip(const Message& message) {
  const std::string shifted = "x" + Serialize(message);
  CHECK(Must(Parse<Message>(std::string_view(shifted).substr(1))) == message);
}

const BatchSpec kSpec{
    "0123456789abcdef", "nightly", Priority::kHigh, {{"a/m.hlo", "m", kOne, "unread"}}, {{"cpu", kRequest}}};
const Compiled kCompiled{{kLinked, 5, 4}, 3, 2, {{"plan", 1}}, 6, 0.5};
const EntryOutcome kOutcome{EntryState::kFailed, "why", kCompiled, 1.5, 99};
const Progress kProgress{Progress::Stage::kLinking, 1, 2, 3, "cuda:sm_90:"};
const BatchStatus kStatus{
    "id", "name", "ada", Priority::kLow, 1, 2, 3, 4, 5, 6, 7, "a worker", {{"m.hlo", "m", "cpu", kOutcome, kProgress}}};

// These have one message of each kind, in order. Their values must stay, because tests/fixtures/messages-1 has their
// bytes.
const std::vector<Request> kRequests = {
    kRequest,
    PutChunks{{{kOne, 1}}},
    GetChunks{{{kThree, 2}}},
    FindBlobs{{kOne}},
    FindKernel{kOne.digest},
    AskForWork{{{options::Target::Cpu("x", {"avx"})}, {kGpu, "H100"}}, 8, "bench", {"assembler"}},
    kReport,
    Heartbeat{{{1, 2}}},
    Leave{},
    PutModelChunks{{{kOne, 3}}},
    SubmitBatch{kSpec, true},
    GetBatch{"id", 4},
    AwaitBatch{"id"},
    ChangeBatch{"id", ChangeBatch::Change::kRetry},
    GetArtifact{"id", 5},
    ListBatches{},
    ListWorkers{},
    MaintainStore{MaintainStore::Task::kPurge, true, 6, "/backup", "bench"}};
const std::vector<Reply> kReplies = {
    Failure{Failure::Cause::kBusy, "no"},
    Done{},
    kProgress,
    SendModel{},
    kCompiled,
    Found{{kOne}},
    Assignment{4,
               {{kOne.digest, kRequest},
                {kOne.digest, BuildTask{kOne, {"assembler"}}},
                {{}, LinkTask{kOne, {kThree}, {kOne}}},
                {{}, MatchTask{kOne}},
                {{}, MeasureTask{kOne, kGpu, {{kThree, "no", options::Refusal::Kind::kRejectedHang}}}}}},
    LeaseTerms{1000, {{1, 2}}},
    Receipt{{kOne.digest}},
    MissingChunks{{{kOne, 1}}},
    kStatus,
    BatchList{{kStatus}},
    WorkerList{{{"worker/bench", "cpu:x", 1, 2, 3, 4, true}}},
    StoreReport{1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, {kOne.digest}}};

TEST_CASE("every message reads back, from any alignment", "[fault-24]") {
  CheckRoundTrip(Header{7, "compiler", UINT64_MAX, 3});
  REQUIRE(kRequests.size() == std::variant_size_v<Request>);
  for (const Request& request : kRequests) CheckRoundTrip(request);
  REQUIRE(kReplies.size() == std::variant_size_v<Reply>);
  for (const Reply& reply : kReplies) CheckRoundTrip(reply);
}

TEST_CASE("requirements, refusals and warnings read back") {
  CheckRoundTrip(
      Request(Report{.results = {{.outcome = Planned{.to_tune = {1, 0}, .requirements = {{1, "assembler"}}}},
                                 {.outcome = Matched{.requirements = {{2, "assembler"}}},
                                  .refusals = {{"llvm", options::Refusal::Kind::kRefusedOp, "why"}}},
                                 {.outcome = Linked{.warnings = {"first", "second"}}, .chosen_backends = {"llvm"}}}}));
}

TEST_CASE("every option reaches the worker, and one that the table cannot read is refused") {
  CompileRequest request = kRequest;
  request.options.target = kGpu;
  request.options.external_calls = {"first", "second"};
  request.options.SetSearch("triton", options::SearchLevel::kExhaustive);
  CheckRoundTrip(Request(request));
  const std::string altered = absl::StrReplaceAll(Serialize(Request(request)), {{"highest", "unknown"}});
  CHECK_THAT(ErrorOf(Parse<Request>(altered)), Catch::Contains("'matmul-precision' is one of"));
}

template <typename Message>
void CheckGolden(const std::string& name, const Message& message) {
  CAPTURE(name);
  CHECK(Must(Parse<Message>(Must(ReadFile("tests/fixtures/messages-1/" + name)))) == message);
}

TEST_CASE("the messages and batch records of version 1 still mean the same", "[fault-26]") {
  // AskForWork and Assignment have another layout in version 2. Neither is ever stored.
  for (const Request& request : kRequests) {
    if (!std::holds_alternative<AskForWork>(request)) CheckGolden(Cat("request-", request.index()), request);
  }
  for (const Reply& reply : kReplies) {
    if (!std::holds_alternative<Assignment>(reply)) CheckGolden(Cat("reply-", reply.index()), reply);
  }
  CheckGolden("batch", BatchRecord{kSpec, "key", "ada", 7});
  CheckGolden("outcome", kOutcome);
}

TEST_CASE("a batch of version 1 keeps the options of its GPU targets") {
  const CompileRequest fast{.model = kOne,
                            .options = {.target = kGpu,
                                        .prefer = "triton",
                                        .fusion_roots = options::kRootAtReductions | options::kRootAtElementwise,
                                        .effort = options::Effort::kFast,
                                        .searches = {{"triton", options::SearchLevel::kOn}}},
                            .diagnostics = {.verify_each_pass = true},
                            .wants_timeline = true};
  const CompileRequest full{.model = kOne,
                            .options = {.target = options::Target::Cuda(80, "12.8"),
                                        .fusion_roots = 0,
                                        .effort = options::Effort::kFull,
                                        .searches = {{"triton", options::SearchLevel::kExhaustive}}}};
  CheckGolden("batch-gpu",
              BatchRecord{.spec = {.priority = Priority::kLow, .targets = {{.request = fast}, {.request = full}}}});
}

// Their keys hold the compiler's version, so no job is made from them and their requirements are not read.
TEST_CASE("the stored results of plan and match jobs of version 1 still read") {
  CheckGolden("record-planned", Record(Planned{kOne, {kOne, kOne}, {kOne}, 7, {1, 0}}));
  CheckGolden("record-matched", Record(Matched{kOne, {kOne}}));
}

TEST_CASE("the header and the stored records of version 1 still read") {
  constexpr char kHeaderHex[] =
      "00000000070000000000000003000100010000000000000002000000000000000300000000000000010000004a000000"
      "636f6d70696c65720000000000000000";
  constexpr char kBlobRecordHex[] =
      "000000000900000000000000010001000000000000000000000000000100010003000000000000000100000002010000"
      "7692c3ad3540bb803c020b3aee66cd8887123234ea0c6e7143c0add73ff431ed";
  constexpr char kArtifactRecordHex[] =
      "000000001800000000000000010001000100000000000000000000000200010005000000000000000400000000000000"
      "000000000100020040000000000000000400000001000100190000001700000003000000000000000100000002010000"
      "7692c3ad3540bb803c020b3aee66cd8887123234ea0c6e7143c0add73ff431ed04000000010001000200000000000000"
      "0000000001000100050000000000000001000000020100008b5b9db0c13db24256c829aa364aa90c6d2eba318b9232a4"
      "ab9313b954d3555f";
  CHECK(Must(Parse<Header>(absl::HexStringToBytes(kHeaderHex))) == Header{1, "compiler", 2, 3});
  CHECK(Must(Parse<Record>(absl::HexStringToBytes(kBlobRecordHex))) == Record(kOne));
  CHECK(Must(Parse<Record>(absl::HexStringToBytes(kArtifactRecordHex))) == Record(StoredArtifact{kLinked, 5, 4}));
}

TEST_CASE("a cut or altered message is refused or read, and never crashes the reader", "[fault-24]") {
  const std::string whole = Serialize(GENERATE(Request(kReport), Request(kRequest)));
  for (size_t size = 0; size < whole.size(); ++size) REQUIRE_FALSE(Parse<Request>(whole.substr(0, size)).ok());
  int refused = 0;
  for (size_t i = 0; i < whole.size(); ++i) {
    for (const int mask : {0x01, 0x10, 0xff}) {
      std::string altered = whole;
      altered[i] ^= mask;
      refused += !Parse<Request>(altered).ok();
    }
  }
  CHECK(refused > 100);
}

TEST_CASE("a negative size and an unknown enumerator are refused") {
  CHECK_THAT(ErrorOf(Parse<Record>(Serialize(Record(BlobRef{{}, -1})))), Catch::Contains("out of range"));
  const Reply reply = Failure{static_cast<Failure::Cause>(9)};
  CHECK_THAT(ErrorOf(Parse<Reply>(Serialize(reply))), Catch::Contains("unknown enumerator"));
}

TEST_CASE("another protocol is refused with both versions named", "[fault-26]") {
  CHECK_THAT(ErrorOf(CheckVersions({.protocol = 1}, {.protocol = 2})),
             Catch::Contains("protocol 1") && Catch::Contains("protocol 2"));
}

}  // namespace
}  // namespace hlofarm::protocol
