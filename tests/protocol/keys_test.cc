#include "protocol/keys.h"

#include "base/file.h"
#include "protocol/transport.h"
#include "tests/support/scratch_folder.h"
#include "tests/support/status.h"

namespace hlofarm::protocol {
namespace {

namespace fs = std::filesystem;
using Catch::Contains;

TEST_CASE("new keys are private, allowed in their roles, and never overwritten") {
  const ScratchFolder folder;
  Must(CreateKeys(folder.path()));
  const CoordinatorKeys coordinator = Must(LoadCoordinatorKeys(folder.path()));
  for (const Role role : {Role::kClient, Role::kWorker, Role::kAdmin}) {
    CHECK(coordinator.allowed.holders().at(Must(LoadPeerKeys(folder.path(), role)).public_key).role == role);
  }
  for (const char* owner : {"coordinator", "client", "worker", "admin"}) {
    CHECK(fs::status(folder / Cat(owner, ".secret")).permissions() == fs::perms{0600});
  }
  CHECK_THAT(ErrorOf(CreateKeys(folder.path())), Contains("exists already"));
  CHECK(Must(LoadCoordinatorKeys(folder.path())).secret_key == coordinator.secret_key);

  fs::permissions(folder / "client.secret", fs::perms{0644});
  CHECK_THAT(ErrorOf(LoadPeerKeys(folder.path(), Role::kClient)), Contains("chmod 600"));
}

TEST_CASE("key files of version 1 still read, also as an editor saves them") {
  const ScratchFolder folder;
  // The secret key is 32 zero bytes.
  const std::string secret(40, '0');
  const std::string other(40, '1');
  for (const char* name : {"coordinator.secret", "worker.secret"}) {
    Must(WriteFile(folder / name, Cat("hlofarm-keys 1\nsecret ", secret, "\n")));
    fs::permissions(folder / name, fs::perms{0600});
  }
  Must(WriteFile(folder / "coordinator.public", Cat("hlofarm-keys 1\npublic ", other)));
  Must(WriteFile(folder / "allowed", Cat("\xEF\xBB\xBFhlofarm-keys 1\r\n# The lab\r\n\r\nworker\t", other, "\r\n")));
  CHECK(Must(LoadPeerKeys(folder.path(), Role::kWorker)).coordinator_key == other);
  CHECK(Must(LoadCoordinatorKeys(folder.path())).allowed.holders().at(other) == KeyHolder{Role::kWorker, "worker"});
  Must(AddKey(folder.path(), {Role::kAdmin, "ada@lab"}, folder / "ada"));
  Must(RevokeKey(folder.path(), "worker"));
  CHECK(Must(AllowList::Load(folder.path())).holders() ==
        std::map<std::string, KeyHolder>{
            {Must(LoadPeerKeys(folder / "ada", Role::kAdmin)).public_key, {Role::kAdmin, "ada@lab"}}});
  CHECK_THAT(Must(ReadFile(folder / "allowed")), Contains("# The lab"));

  const auto refusal = [&](const std::string& allowed) {
    Must(WriteFile(folder / "allowed", allowed));
    return ErrorOf(LoadCoordinatorKeys(folder.path()));
  };
  CHECK_THAT(refusal("hlofarm-keys 2\n"), Contains("hlofarm-keys 1"));
  CHECK_THAT(refusal("hlofarm-keys 1\nworker short\n"), Contains("line 2 of allowed"));
  CHECK_THAT(refusal(Cat("hlofarm-keys 1\nboss ", other)), Contains("'boss'"));
  CHECK_THAT(refusal(Cat("hlofarm-keys 1\nworker ", other, "\nclient ", other)), Contains("two roles"));
}

TEST_CASE("no TCP socket opens without keys", "[fault-25]") {
  Network network(Network::Reach::kAnywhere);
  CHECK_THAT(ErrorOf(Listener::Bind(network, "tcp://127.0.0.1:*", std::nullopt, {})), Contains("needs keys"));
  const ScratchFolder folder;
  Must(CreateKeys(folder.path()));
  const auto listener =
      Must(Listener::Bind(network, "tcp://127.0.0.1:*", Must(LoadCoordinatorKeys(folder.path())), {}));
  CHECK_THAT(ErrorOf(Dialer::Connect(network, listener->address(), std::nullopt)), Contains("needs keys"));
}

}  // namespace
}  // namespace hlofarm::protocol
