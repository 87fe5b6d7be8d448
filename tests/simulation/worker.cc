#include "tests/simulation/worker.h"

#include "tests/simulation/toy_compiler.h"

namespace hlofarm::simulation {
namespace {

protocol::Report FailAll(const protocol::Assignment& assignment, const protocol::Failure& failure) {
  protocol::Report report{assignment.attempt};
  for (const protocol::Job& job : assignment.jobs) report.results.push_back({job.key, failure});
  return report;
}

}  // namespace

Worker::Worker(Farm& farm, WorkerSpec spec, WorkLog& log)
    : farm_(farm),
      spec_(std::move(spec)),
      log_(log),
      id_(farm.world().RandomId()),
      control_(farm, machine_, protocol::Role::kWorker, "workers") {
  for (int i = 0; i < spec_.slots; ++i)
    tasks_.push_back(RunSlot(slots_.emplace_back(farm, machine_), spec_.measures && i == 0));
  tasks_.push_back(SendHeartbeats());
  for (Task<bool>& task : tasks_) task.Start();
}

void Worker::SayGoodbye() {
  for (Slot& slot : slots_) slot.connection.SayGoodbye();
}

Task<bool> Worker::RunSlot(Slot& slot, bool measures) {
  protocol::AskForWork ask{.worker = id_, .name = spec_.name};
  if (measures) ask.hardware.push_back({.target = ToyTarget()});
  while (true) {
    Connection::Answer answer = co_await slot.connection.Call(ask);
    auto& assignment = std::get<protocol::Assignment>(answer.reply);
    slot.attempt = assignment.attempt;
    slot.is_revoked = false;
    protocol::Report report = co_await RunAttempt(slot, std::move(assignment));
    if (!slot.is_revoked) co_await slot.connection.Call(std::move(report));
    slot.attempt.reset();
  }
}

Task<protocol::Report> Worker::RunAttempt(Slot& slot, protocol::Assignment assignment) {
  World& world = farm_.world();
  std::vector<protocol::BlobRef> wanted;
  for (const protocol::Job& job : assignment.jobs) std::ranges::copy(job.Inputs(), std::back_inserter(wanted));
  protocol::Frames inputs;
  while (inputs.size() < wanted.size()) {
    protocol::GetChunks get;
    for (size_t i = inputs.size(); i < wanted.size() && get.chunks.size() < protocol::kMaxChunksPerMessage; ++i)
      get.chunks.push_back({wanted[i]});
    const Connection::Answer answer = co_await slot.connection.Call(std::move(get));
    if (const auto* failure = std::get_if<protocol::Failure>(&answer.reply)) co_return FailAll(assignment, *failure);
    inputs.insert(inputs.end(), answer.chunks.begin(), answer.chunks.end());
  }

  protocol::Report report{assignment.attempt};
  std::vector<protocol::Blob> outputs;
  auto next_input = inputs.begin();
  for (const protocol::Job& job : assignment.jobs) {
    log_.runs.push_back({spec_.name, job.kind(), job.key, world.now()});
    if (spec_.is_broken)
      co_return FailAll(assignment, {protocol::Failure::Cause::kJob, "the compiler is not installed"});
    const auto first_input = std::exchange(next_input, next_input + std::ssize(job.Inputs()));
    ToyRun run = RunToyJob(job, {first_input, next_input}, spec_.name);
    const Time start = world.now();
    if (!slot.is_revoked) co_await slot.connection.Sleep(run.duration * spec_.slowness);
    log_.compiling += world.now() - start;
    if (slot.is_revoked) co_return report;
    run.result.seconds = std::chrono::duration<double>(world.now() - start).count();
    if (world.ShouldInject(kKillJob, 40))
      run = {{job.key, protocol::Failure{protocol::Failure::Cause::kWorker, "its process was killed"}}};
    report.results.push_back(std::move(run.result));
    std::ranges::move(run.outputs, std::back_inserter(outputs));
  }

  for (size_t sent = 0; sent < outputs.size();) {
    protocol::PutChunks put;
    protocol::Frames chunks;
    for (; sent < outputs.size() && chunks.size() < protocol::kMaxChunksPerMessage; ++sent) {
      put.chunks.push_back({outputs[sent].ref});
      chunks.push_back(outputs[sent].bytes);
    }
    co_await slot.connection.Call(std::move(put), std::move(chunks));
  }
  co_return report;
}

Task<bool> Worker::SendHeartbeats() {
  while (true) {
    protocol::Heartbeat heartbeat;
    for (const Slot& slot : slots_) {
      if (slot.attempt) heartbeat.leases.push_back({slot.connection.peer(), *slot.attempt});
    }
    const Connection::Answer answer = co_await control_.Call(std::move(heartbeat));
    const auto& terms = std::get<protocol::LeaseTerms>(answer.reply);
    for (Slot& slot : slots_) {
      if (!slot.attempt ||
          std::ranges::count(terms.revoked, protocol::Lease{slot.connection.peer(), *slot.attempt}) == 0)
        continue;
      slot.is_revoked = true;
      slot.connection.Interrupt();
    }
    co_await control_.Sleep(std::chrono::milliseconds(terms.lease_milliseconds / 5));
  }
}

}  // namespace hlofarm::simulation
