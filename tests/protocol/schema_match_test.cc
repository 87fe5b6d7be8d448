#include "protocol/schema_match.h"

#include "protocol/farm.capnp.h"
#include "protocol/messages.h"
#include "tests/support/status.h"

namespace hlofarm::protocol {
namespace {

using Catch::Contains;

// These structs are variations on the schema's Lease, which has `slot` and then `attempt`.
struct Swapped {
  uint64_t attempt = 0;
  uint64_t slot = 0;
  HF_FIELDS_WITHOUT_EQUALITY(attempt, slot)
};

struct WithFewerMembers {
  uint64_t slot = 0;
  HF_FIELDS_WITHOUT_EQUALITY(slot)
};

struct WithMoreMembers {
  uint64_t slot = 0;
  uint64_t attempt = 0;
  uint64_t extra_member = 0;
  HF_FIELDS_WITHOUT_EQUALITY(slot, attempt, extra_member)
};

std::vector<std::string> NamesOf(const SchemaFields& fields) {
  std::vector<std::string> names;
  for (const auto& field : fields) names.emplace_back(field.getProto().getName().cStr());
  return names;
}

TEST_CASE("members find their fields by name, in any order") {
  CHECK(NamesOf(Must(MatchSchema(capnp::Schema::from<wire::Lease>(), Swapped()))) ==
        std::vector<std::string>{"attempt", "slot"});
}

TEST_CASE("a field without a member, and a member without a field, are both named") {
  const capnp::StructSchema lease = capnp::Schema::from<wire::Lease>();
  CHECK_THAT(ErrorOf(MatchSchema(lease, WithFewerMembers())), Contains("Lease.attempt has no member"));
  CHECK_THAT(ErrorOf(MatchSchema(lease, WithMoreMembers())), Contains("no field for extra_member"));
}

TEST_CASE("the alternatives of a variant find their fields by the names of their types") {
  const capnp::StructSchema record = capnp::Schema::from<wire::Record>();
  CHECK(NamesOf(Must(MatchSchema(record, std::variant<Linked, Matched, Planned, StoredArtifact, BlobRef>()))) ==
        std::vector<std::string>{"linked", "matched", "planned", "storedArtifact", "blobRef"});
  CHECK_THAT(ErrorOf(MatchSchema(record, std::variant<BlobRef, StoredArtifact, Planned, Matched, Built>())),
             Contains("Record.linked has no member"));
}

TEST_CASE("an enum that numbers its values differently from the schema is caught") {
  enum class Reordered : uint8_t { kOff, kFull, kFast };
  enum class Shorter : uint8_t { kOff, kFast };
  enum class Longer : uint8_t { kOff, kFast, kFull, kEndless };
  const capnp::EnumSchema effort = capnp::Schema::from<wire::Effort>();
  CHECK(MatchEnum<options::Effort>(effort).ok());
  CHECK_THAT(ErrorOf(MatchEnum<Reordered>(effort)), Contains("Effort differs at number 1"));
  CHECK_THAT(ErrorOf(MatchEnum<Shorter>(effort)), Contains("number 2"));
  CHECK_THAT(ErrorOf(MatchEnum<Longer>(effort)), Contains("number 3"));
}

}  // namespace
}  // namespace hlofarm::protocol
