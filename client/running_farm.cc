#include "client/farm_connection.h"

namespace hlofarm {
namespace {

class RunningFarmConnection : public FarmConnection {
 public:
  explicit RunningFarmConnection(FarmAccess access) : access_(std::move(access)) { access_.network = &network_; }

  absl::StatusOr<FarmAccess> Access() override { return access_; }

 private:
  Network network_{Network::Reach::kAnywhere};
  FarmAccess access_;
};

}  // namespace

absl::StatusOr<PeerKeys> LoadClientKeys(const std::filesystem::path& folder, bool as_admin) {
  const bool has_only_admin = !HasSecretKey(folder, Role::kClient) && HasSecretKey(folder, Role::kAdmin);
  return LoadPeerKeys(folder, as_admin || has_only_admin ? Role::kAdmin : Role::kClient);
}

absl::StatusOr<std::unique_ptr<FarmConnection>> ConnectToFarm(const std::string& address, PeerKeys keys,
                                                              std::chrono::seconds timeout, const Compiler& compiler) {
  HF_RETURN_IF_ERROR(CheckAddress(address, /*has_keys=*/true));
  return std::make_unique<RunningFarmConnection>(FarmAccess{
      .address = address, .keys = std::move(keys), .compiler = std::string(compiler.version()), .patience = timeout});
}

}  // namespace hlofarm
