// Tests adding and revoking keys on a running farm, and what each role may do.
#include "tests/farm/running_farm.h"

namespace hlofarm {
namespace {

namespace fs = std::filesystem;
using Catch::Contains;

TEST_CASE_METHOD(RunningFarm,
                 "a key works once it is added, changes only its own batches, and stops once it is revoked",
                 "[fault-25]") {
  Write("m.hlo", "gate open\n");
  Output({"keys", "add", "keys", "ada", "--role", "client", "-o", "ada"});
  Output({"keys", "add", "keys", "rack-1", "--role", "worker", "-o", "rack"});
  CHECK(fs::status(*this / "ada/client.secret").permissions() == fs::perms{0600});
  CHECK_THAT(Output({"keys", "list", "keys"}), Contains("ada client ") && Contains("rack-1 worker "));
  CHECK_THAT(Refusal(1, {"keys", "add", "keys", "ada", "--role", "admin", "-o", "other"}), Contains("already"));
  CHECK_THAT(Refusal(1, {"keys", "add", "keys", "a\nadmin", "--role", "client", "-o", "other"}), Contains("name"));

  const std::string theirs = Submit({"m.hlo"});
  const std::string hers = Submit({"m.hlo"}, "ada");
  for (const char* change : {"cancel", "retry", "remove"}) {
    CHECK_THAT(Refusal(3, Remote({change, theirs}, "ada")), Contains("belongs to the key 'client'"));
  }
  CHECK(StatusOf(theirs).text.at("state") == "running");
  fs::copy(*this / "ada/client.secret", *this / "ada/admin.secret");
  CHECK_THAT(Refusal(3, Remote({"store", "gc"}, "ada")), Contains("role 'client'"));
  Output(Remote({"cancel", hers, "--admin"}));
  Output(Remote({"retry", hers}, "ada"));

  Process worker(*this, Remote({"worker", "--slots", "1"}, "rack"));
  Process waiting(*this, Remote({"wait", hers}, "ada"));
  const pid_t job = HeldProcess("open.pid");
  for (const char* name : {"ada", "rack-1"}) Output({"keys", "revoke", "keys", name});
  CHECK_THAT(Refusal(3, Remote({"list"}, "ada")), Contains("allow-list"));
  CHECK(waiting.Wait() == 3);
  CHECK(worker.Wait() == 3);
  CHECK_THAT(worker.errors(), Contains("revoked"));
  CHECK_FALSE(IsRunning(job));
  CHECK_THAT(Refusal(1, {"keys", "revoke", "keys", "ada"}), Contains("no key is named ada"));

  for (const char* file : {"keys/coordinator.secret", "ada/client.secret", "rack/worker.secret"}) {
    const std::string secret = Read(file).substr(Read(file).size() - 41, 40);
    CHECK_THAT(coordinator->errors() + worker.errors() + waiting.errors(), !Contains(secret));
  }
}

TEST_CASE_METHOD(RunningFarm,
                 "an allow-list that is broken while the farm runs is reported, and the last good one stays in force") {
  Write("keys/allowed", Read("keys/allowed") + "client oops\n");
  Output(Remote({"list"}));
  CHECK_THAT(coordinator->errors(), Contains("the allow-list stays as it was, since line 5"));
  coordinator.reset();
  CHECK_THAT(Refusal(1, CoordinatorArguments()), Contains("line 5"));
}

TEST_CASE_METHOD(RunningFarm, "key files may have any line endings") {
  for (const char* file : {"keys/allowed", "keys/client.secret", "keys/coordinator.public"}) {
    const auto permissions = std::filesystem::status(*this / file).permissions();
    std::string text = Read(file);
    std::ranges::replace(text, '\n', '\r');
    Write(file, text);
    std::filesystem::permissions(*this / file, permissions);
  }
  StartCoordinator();
  CHECK(Ask({"list"}).empty());
  Output({"keys", "revoke", "keys", "worker"});
  CHECK_THAT(Output({"keys", "list", "keys"}), Catch::Contains("admin") && !Catch::Contains("worker"));
}

}  // namespace
}  // namespace hlofarm
