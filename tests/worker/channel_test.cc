#include "worker/channel.h"

#include <sys/socket.h>

#include <thread>

#include "base/descriptor.h"
#include "tests/support/status.h"

namespace hlofarm::worker {
namespace {

struct SocketPair {
  SocketPair() {
    int ends[2];
    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0);
    ours = Descriptor(ends[0]);
    theirs = Descriptor(ends[1]);
  }

  Descriptor ours;
  Descriptor theirs;
};

TEST_CASE_METHOD(SocketPair, "each part of a message arrives in one piece, whatever its size") {
  const std::string large(1 << 20, 'x');
  const std::jthread sender([&] {
    Channel(theirs.number())
        .Send({{protocol::Bytes(std::string("a")), protocol::Bytes(large), protocol::Bytes(std::string("b"))},
               {},
               {protocol::Bytes(std::string("c"))}})
        .IgnoreError();
  });
  const std::vector<protocol::Bytes> parts = Must(Channel(ours.number()).Receive());
  REQUIRE(parts.size() == 3);
  CHECK((parts[0].view() == "a" + large + "b"));
  CHECK(parts[1].view().empty());
  CHECK(parts[2].view() == "c");
}

TEST_CASE_METHOD(SocketPair, "a channel is unavailable once its peer is gone or sends garbage") {
  if (GENERATE(false, true)) {
    REQUIRE(theirs.WriteAll(std::string(8, '\xff')));
  } else {
    theirs = Descriptor();
  }
  CHECK(absl::IsUnavailable(Channel(ours.number()).Receive().status()));
}

TEST_CASE_METHOD(SocketPair, "a channel gives up with the reason that its wait function returns") {
  Channel channel(ours.number(), [](short /*events*/) { return absl::CancelledError("enough"); });
  CHECK(ErrorOf(channel.Receive()) == "enough");
}

}  // namespace
}  // namespace hlofarm::worker
