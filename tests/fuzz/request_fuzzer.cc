// Gives arbitrary bytes to a coordinator as a request, twice in each role, and runs all the work that they cause.
#include "coordinator/server.h"
#include "tests/simulation/memory_database.h"

namespace hlofarm {
namespace {

void Fuzz(const Bytes& body) {
  const absl::StatusOr<Request> request = Parse<Request>(body.view());
  if (!request.ok()) return;
  // A backup would write wherever the bytes say.
  const auto* maintenance = std::get_if<MaintainStore>(&*request);
  if (maintenance != nullptr && maintenance->task == MaintainStore::Task::kBackUp) return;
  Frames frames = {Bytes(Serialize(Header{.serial = 1})), body};
  if (const auto* put = std::get_if<PutChunks>(&*request)) frames.resize(2 + put->chunks.size(), body);
  if (const auto* model = std::get_if<PutModelChunks>(&*request)) frames.resize(2 + model->chunks.size(), body);

  static Metrics registry;
  static CoordinatorMetrics metrics(registry);
  simulation::SimulatedDisk disk;
  const auto outlet = [](const std::string&, uint64_t, const Reply& reply, const Frames&) {
    HF_CHECK(Parse<Reply>(Serialize(reply)).ok());
    return Listener::Delivery::kQueued;
  };
  const std::unique_ptr<Server> server =
      Server::Start({.is_durable = true}, metrics,
                    std::make_unique<Store>(std::make_unique<simulation::MemoryDatabase>(disk)), outlet, {})
          .value();
  for (const Role role : {Role::kClient, Role::kWorker, Role::kAdmin, Role::kClient, Role::kWorker, Role::kAdmin}) {
    server->Receive(Listener::Message{Cat(Name(role)), {Cat(Name(role)), role}, frames});
    for (bool is_busy = true; std::exchange(is_busy, false);) {
      server->Poll();
      for (const auto lane : {StoreQueue::kOrdered, StoreQueue::kReadOnly}) {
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
  hlofarm::Fuzz(hlofarm::Bytes(std::string(reinterpret_cast<const char*>(data), size)));
  return 0;
}
