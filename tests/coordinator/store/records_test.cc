#include "coordinator/store/records.h"

#include <catch2/catch.hpp>

namespace hlofarm::coordinator {
namespace {

Digest KeyFor(const protocol::CompileRequest& request, const std::vector<std::string>& platforms = {}) {
  return ArtifactKey("compiler", request, platforms);
}

// Gives a member of CompileOptions a value other than its default.
template <typename Member>
void Change(Member& member) {
  if constexpr (std::is_same_v<Member, options::Target>) {
    member = options::Target::Cuda(90);
  } else if constexpr (requires { member.resize(1); }) {
    member.resize(member.size() + 1);
  } else {
    member = static_cast<Member>(static_cast<uint32_t>(member) ^ 1U);
  }
}

TEST_CASE("every compile option changes the key of an artifact") {
  protocol::CompileRequest request;
  ForEachField(request.options, [&](std::string_view name, auto& member) {
    INFO(name);
    const Digest before = KeyFor(request);
    Change(member);
    CHECK(KeyFor(request) != before);
  });
}

TEST_CASE("the model and the compiler change the key of an artifact, and diagnostics and deadlines do not") {
  CHECK(KeyFor({.model = protocol::BlobRef::Of("model")}) != KeyFor({}));
  CHECK(ArtifactKey("another", {}, {}) != KeyFor({}));
  CHECK(KeyFor({.diagnostics = {.verify_each_pass = true}, .deadline_milliseconds = 1, .wants_timeline = true}) ==
        KeyFor({}));
}

TEST_CASE("the farm's platforms change the key of an artifact only if it is tuned") {
  const protocol::CompileRequest tuned{.options = {.effort = options::Effort::kFast}};
  CHECK(KeyFor(tuned, {"H100"}) != KeyFor(tuned, {"H200"}));
  CHECK(KeyFor({}, {"H100"}) == KeyFor({}, {"H200"}));
}

}  // namespace
}  // namespace hlofarm::coordinator
