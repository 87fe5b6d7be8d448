// Gives arbitrary bytes to a coordinator as a request, twice in each role, and runs all the work that they cause.
#include "coordinator/server.h"
#include "tests/simulation/memory_database.h"

namespace hlofarm {
namespace {

void Fuzz(const protocol::Bytes& body) {
  const absl::StatusOr<protocol::Request> request = protocol::Parse<protocol::Request>(body.view());
  if (!request.ok()) return;
  // A backup would write wherever the bytes say.
  const auto* maintenance = std::get_if<protocol::MaintainStore>(&*request);
  if (maintenance != nullptr && maintenance->task == protocol::MaintainStore::Task::kBackUp) return;
  protocol::Frames frames = {protocol::Bytes(protocol::Serialize(protocol::Header{.serial = 1})), body};
  if (const auto* put = std::get_if<protocol::PutChunks>(&*request)) frames.resize(2 + put->chunks.size(), body);
  if (const auto* model = std::get_if<protocol::PutModelChunks>(&*request))
    frames.resize(2 + model->chunks.size(), body);

  static monitoring::Metrics registry;
  static coordinator::CoordinatorMetrics metrics(registry);
  simulation::SimulatedDisk disk;
  const auto outlet = [](const std::string&, uint64_t, const protocol::Reply& reply, const protocol::Frames&) {
    HF_CHECK(protocol::Parse<protocol::Reply>(protocol::Serialize(reply)).ok());
    return protocol::Listener::Delivery::kQueued;
  };
  const std::unique_ptr<coordinator::Server> server =
      coordinator::Server::Start({.is_durable = true}, metrics,
                                 std::make_unique<storage::Store>(std::make_unique<simulation::MemoryDatabase>(disk)),
                                 outlet, {})
          .value();
  for (const protocol::Role role : {protocol::Role::kClient, protocol::Role::kWorker, protocol::Role::kAdmin,
                                    protocol::Role::kClient, protocol::Role::kWorker, protocol::Role::kAdmin}) {
    server->Receive(protocol::Listener::Message{Cat(Name(role)), {Cat(Name(role)), role}, frames});
    for (bool is_busy = true; std::exchange(is_busy, false);) {
      server->Poll();
      for (const auto lane : {coordinator::StoreQueue::kOrdered, coordinator::StoreQueue::kReadOnly}) {
        if (!server->store().HasWork(lane)) continue;
        server->store().Work(lane);
        is_busy = true;
      }
    }
  }
}

}  // namespace
}  // namespace hlofarm

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  hlofarm::Fuzz(hlofarm::protocol::Bytes(std::string(reinterpret_cast<const char*>(data), size)));
  return 0;
}
