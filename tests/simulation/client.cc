#include "tests/simulation/client.h"

#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"

namespace hlofarm::simulation {
namespace {

using namespace std::chrono_literals;

protocol::CompileRequest ToyRequest(const protocol::BlobRef& model = {}) {
  return {.model = model, .options = {.target = ToyTarget(), .effort = options::Effort::kFast}};
}

}  // namespace

Client::Client(Farm& farm, Workload workload, Winners& winners)
    : farm_(farm),
      world_(farm.world()),
      workload_(std::move(workload)),
      winners_(winners),
      connection_(farm, machine_, protocol::Role::kClient, workload_.key),
      task_(Run()) {
  task_.Start();
}

Task<bool> Client::Run() {
  co_await connection_.Sleep(workload_.delay);
  if (workload_.is_batch) {
    co_await RunBatch();
  } else {
    for (const ToyModel& model : workload_.models) co_await Compile(model);
    finished_at_ = world_.now();
  }
  connection_.SayGoodbye();
  co_return true;
}

void Client::CheckArtifact(std::string_view artifact, const ToyModel& model) {
  std::string unmarked;
  for (const absl::string_view part : absl::StrSplit(ToAbsl(artifact), '>')) {
    const std::pair<std::string, std::string> text_and_mark = absl::StrSplit(part, '<');
    const auto& [text, mark] = text_and_mark;
    Append(unmarked, text, mark.empty() ? "" : "<>");
    if (mark.empty()) continue;
    const std::string& first = winners_.emplace(text.substr(text.find_last_of(":;") + 1), mark).first->second;
    world_.Require(farm_.may_lose() || first == mark, "the first committed choice is used everywhere");
  }
  world_.Require(unmarked == model.ExpectedArtifact(), "an artifact has the bytes of a run without faults");
}

Task<bool> Client::Fetch(const protocol::Compiled& compiled, const ToyModel& model) {
  const protocol::GetChunks get{{{compiled.artifact.linked.skeleton}}};
  const Connection::Answer answer = co_await connection_.Call(get);
  if (answer.chunks.empty()) co_return false;
  CheckArtifact(answer.chunks[0].view(), model);
  co_return true;
}

Task<bool> Client::Compile(const ToyModel& model) {
  const protocol::Blob blob = model.ToBlob();
  while (true) {
    const Connection::Answer answer = co_await connection_.Call(ToyRequest(blob.ref));
    if (const auto* compiled = std::get_if<protocol::Compiled>(&answer.reply)) {
      if (co_await Fetch(*compiled, model)) co_return true;
    } else if (const auto* failure = std::get_if<protocol::Failure>(&answer.reply)) {
      errors_.push_back(failure->message);
      if (!model.is_valid() || !workload_.retries_until_done) co_return false;
      co_await connection_.Sleep(1s);
    } else {
      const protocol::PutChunks put{{{blob.ref}}};
      const protocol::Frames chunks = {blob.bytes};
      co_await connection_.Call(put, chunks);
    }
  }
}

Task<bool> Client::Submit(const protocol::BatchSpec& spec) {
  std::map<Digest, protocol::Bytes> contents;
  for (const ToyModel& model : workload_.models) contents.emplace(model.ToBlob().ref.digest, model.ToBlob().bytes);
  const protocol::SubmitBatch submit{spec};
  while (true) {
    const Connection::Answer answer = co_await connection_.Call(submit);
    if (std::holds_alternative<protocol::Done>(answer.reply)) co_return true;
    if (const auto* failure = std::get_if<protocol::Failure>(&answer.reply)) {
      if (failure->cause == protocol::Failure::Cause::kBusy) ++times_rejected_;
      world_.Require(failure->cause != protocol::Failure::Cause::kJob, "a valid batch is never refused permanently");
      co_await connection_.Sleep(1s);
      continue;
    }
    for (const protocol::ChunkRef& chunk : std::get<protocol::MissingChunks>(answer.reply).chunks) {
      const protocol::PutModelChunks put_model{{chunk}};
      const protocol::Frames chunks = {contents.at(chunk.blob.digest)};
      co_await connection_.Call(put_model, chunks);
    }
  }
}

Task<bool> Client::AwaitBatch(const protocol::BatchSpec& spec) {
  const hlofarm::protocol::AwaitBatch await{spec.id};
  const protocol::GetBatch get{spec.id};
  co_await connection_.Call(await);
  finished_at_ = world_.now();
  const Connection::Answer answer = co_await connection_.Call(get);
  const auto* status = std::get_if<protocol::BatchStatus>(&answer.reply);
  world_.Require(status != nullptr, "an acknowledged batch is never lost");
  if (status == nullptr) co_return false;
  bool is_complete = status->open() == 0;
  for (size_t i = 0; i < status->entries.size(); ++i) {
    const protocol::EntryOutcome& outcome = status->entries[i].outcome;
    const bool is_done = outcome.state == protocol::EntryState::kDone;
    world_.Require(is_done || farm_.may_lose() || !seen_done_.contains(i), "what was shown as done stays done");
    world_.Require((outcome.state == protocol::EntryState::kFailed) == !outcome.error.empty(), "a failure has a cause");
    world_.Require(!is_done || workload_.models[i].is_valid(), "a bad model has no artifact");
    if (is_done) seen_done_.insert(i);
    if (!outcome.error.empty()) errors_.push_back(outcome.error);
    is_complete = is_complete && (is_done || !workload_.models[i].is_valid());
  }
  co_return is_complete;
}

Task<bool> Client::RunBatch() {
  protocol::BatchSpec spec{
      absl::StrFormat("%016x", world_.RandomId()), "", workload_.priority, {}, {{"toy", ToyRequest()}}};
  for (const ToyModel& model : workload_.models) spec.models.push_back({model.name, model.name, model.ToBlob().ref});
  co_await Submit(spec);
  const auto change = [&](protocol::ChangeBatch::Change what) {
    return connection_.Call(protocol::ChangeBatch{spec.id, what});
  };
  if (world_.ShouldInject(kCancelBatch, 300)) {
    co_await connection_.Sleep(world_.RandomTime(5s));
    co_await change(protocol::ChangeBatch::Change::kCancel);
  }
  for (uint32_t fetched = 0; fetched < workload_.models.size();) {
    if (!co_await AwaitBatch(spec)) {
      if (!workload_.retries_until_done) co_return false;
      co_await connection_.Sleep(1s);
      co_await change(protocol::ChangeBatch::Change::kRetry);
      continue;
    }
    for (; fetched < workload_.models.size(); ++fetched) {
      if (!workload_.models[fetched].is_valid()) continue;
      const protocol::GetArtifact get{spec.id, fetched};
      const Connection::Answer answer = co_await connection_.Call(get);
      const auto* compiled = std::get_if<protocol::Compiled>(&answer.reply);
      if (compiled == nullptr || !co_await Fetch(*compiled, workload_.models[fetched])) break;
    }
  }
  // A small store needs the space that the batch pins.
  while (farm_.may_lose()) {
    const Connection::Answer answer = co_await change(protocol::ChangeBatch::Change::kRemove);
    const auto* failure = std::get_if<protocol::Failure>(&answer.reply);
    if (failure == nullptr || failure->message.find("no such batch") != std::string::npos) break;
    co_await connection_.Sleep(1s);
  }
  co_return true;
}

}  // namespace hlofarm::simulation
