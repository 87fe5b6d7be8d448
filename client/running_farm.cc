#include "client/farm_connection.h"

namespace hlofarm::client {
namespace {

class RunningFarmConnection : public FarmConnection {
 public:
  explicit RunningFarmConnection(protocol::FarmAccess access) : access_(std::move(access)) {
    access_.network = &network_;
  }

  absl::StatusOr<protocol::FarmAccess> Access() override { return access_; }

 private:
  protocol::Network network_{protocol::Network::Reach::kAnywhere};
  protocol::FarmAccess access_;
};

}  // namespace

absl::StatusOr<protocol::PeerKeys> LoadClientKeys(const std::filesystem::path& folder, bool as_admin) {
  const bool has_only_admin = !protocol::HasSecretKey(folder, protocol::Role::kClient) &&
                              protocol::HasSecretKey(folder, protocol::Role::kAdmin);
  return protocol::LoadPeerKeys(folder, as_admin || has_only_admin ? protocol::Role::kAdmin : protocol::Role::kClient);
}

absl::StatusOr<std::unique_ptr<FarmConnection>> ConnectToFarm(const std::string& address, protocol::PeerKeys keys,
                                                              std::chrono::seconds timeout,
                                                              const worker::Compiler& compiler) {
  HF_RETURN_IF_ERROR(protocol::CheckAddress(address, /*has_keys=*/true));
  return std::make_unique<RunningFarmConnection>(protocol::FarmAccess{
      .address = address, .keys = std::move(keys), .compiler = std::string(compiler.version()), .patience = timeout});
}

}  // namespace hlofarm::client
