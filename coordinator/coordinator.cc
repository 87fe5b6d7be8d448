#include "coordinator/coordinator.h"

#include "coordinator/server.h"
#include "protocol/session.h"

namespace hlofarm::coordinator {
namespace {

Server::Time TimeNow() {
  return {std::chrono::floor<Instant>(std::chrono::steady_clock::now().time_since_epoch()),
          std::chrono::floor<Instant>(std::chrono::system_clock::now().time_since_epoch()).count()};
}

}  // namespace

Coordinator::Coordinator(monitoring::Metrics& metrics, const CompilerLabels& labels) : metrics_(metrics, labels) {}

absl::StatusOr<std::unique_ptr<Coordinator>> Coordinator::Start(Endpoint endpoint,
                                                                std::unique_ptr<storage::Store> store,
                                                                monitoring::Metrics& metrics,
                                                                CoordinatorOptions options) {
  std::unique_ptr<Coordinator> coordinator(new Coordinator(metrics, options.labels));
  HF_RETURN_IF_ERROR(coordinator->Run(std::move(endpoint), std::move(store), std::move(options)));
  return coordinator;
}

absl::Status Coordinator::Run(Endpoint endpoint, std::unique_ptr<storage::Store> store, CoordinatorOptions options) {
  protocol::Listener::Hooks hooks;
  hooks.on_stranger = [this, log = options.log, last = std::string()](const std::string& key) mutable {
    metrics_.refused_keys.Add();
    if (std::exchange(last, key) == key) return;
    log.Warn(Cat("refused the public key ", key, ", which is not on the allow-list"));
  };
  hooks.on_bad_allow_list = [log = options.log](const absl::Status& error) {
    log.Warn(Cat("the allow-list stays as it was, since ", error.message()));
  };
  HF_ASSIGN_OR_RETURN(listener_, protocol::Listener::Bind(*endpoint.network, endpoint.address, std::move(endpoint.keys),
                                                          std::move(hooks)));
  address_ = listener_->address();
  options.scheduler.first_attempt = protocol::RandomNumber() / 2;
  auto send_reply = [this, compiler = options.compiler](const std::string& route, uint64_t serial,
                                                        const protocol::Reply& reply, const protocol::Frames& chunks) {
    const protocol::Header header{.compiler = compiler, .serial = serial};
    protocol::Frames frames = {protocol::Bytes(protocol::Serialize(header)),
                               protocol::Bytes(protocol::Serialize(reply))};
    frames.insert(frames.end(), chunks.begin(), chunks.end());
    return listener_->Send(route, frames);
  };
  HF_ASSIGN_OR_RETURN(server_, Server::Start(std::move(options), metrics_, std::move(store), send_reply, TimeNow()));
  threads_.emplace_back([this] { Serve(); });
  const auto work = [this](StoreQueue::Lane lane) {
    while (server_->store().AwaitWork(lane)) {
      server_->store().Work(lane);
      wake_.Raise();
    }
  };
  for (const auto lane : {StoreQueue::kOrdered, StoreQueue::kReadOnly}) threads_.emplace_back(work, lane);
  return absl::OkStatus();
}

Coordinator::~Coordinator() {
  if (server_ == nullptr) return;
  stopping_ = true;
  wake_.Raise();
  threads_.front().join();
  server_->store().Close();
  for (size_t i = 1; i < threads_.size(); ++i) threads_[i].join();
}

void Coordinator::Serve() {
  while (true) {
    // The alarm is cleared first, so that a store call that finishes from here on raises it again.
    wake_.Clear();
    if (stopping_) return;
    server_->Poll();
    std::optional<protocol::Listener::Message> message =
        listener_->Receive(server_->is_idle() ? Instant(-1) : Server::kTickPeriod, wake_);
    server_->SetTime(TimeNow());
    if (message) server_->Receive(*std::move(message));
  }
}

}  // namespace hlofarm::coordinator
