#include "protocol/jobs.h"

#include <catch2/catch.hpp>

namespace hlofarm::protocol {
namespace {

const BlobRef kFirst = BlobRef::Of("first");
const BlobRef kSecond = BlobRef::Of("second");
const BlobRef kConstant = BlobRef::Of("constant");

TEST_CASE("a link job neither reads nor writes the large constants, but its record names them") {
  CHECK(Job{.task = LinkTask{.plan = kFirst, .built = {kSecond}, .constants = {kConstant}}}.Inputs() ==
        std::vector{kFirst, kSecond});
  const Linked linked{.skeleton = kFirst, .insertions = {{.offset = 2, .blob = kConstant}}};
  CHECK(JobResult{.outcome = linked}.Outputs() == std::vector{kFirst});
  CHECK(BlobsOf(linked) == std::vector{kFirst, kConstant});
  CHECK(BlobsOf(StoredArtifact{.linked = linked}) == std::vector{kFirst, kConstant});
}

TEST_CASE("a build task needs the capabilities of its own payload only") {
  const std::vector<BuildRequirement> requirements = {{1, "assembler"}, {1, "licence"}};
  CHECK(BuildTaskFor({kFirst, kSecond}, requirements, 0) == BuildTask{kFirst});
  CHECK(BuildTaskFor({kFirst, kSecond}, requirements, 1) == BuildTask{kSecond, {"assembler", "licence"}});
}

}  // namespace
}  // namespace hlofarm::protocol
