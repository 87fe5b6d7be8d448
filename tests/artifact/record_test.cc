#include "artifact/record.h"

#include <cmath>
#include <optional>
#include <vector>

#include "base/encoding.h"
#include "tests/support/status.h"

namespace hlofarm::artifact {

using Catch::Contains;

// These are outside the anonymous namespace, where an unused operator== would be an error.
struct EarlierRecord {
  int64_t number = 0;
  HF_FIELDS(EarlierRecord, number);
};

struct LaterRecord {
  int64_t number = 0;
  std::string added = "default";
  HF_FIELDS(LaterRecord, number, added);
};

namespace {

TEST_CASE("a struct that has gained a field reads older bytes, and an older struct refuses newer bytes") {
  const std::string earlier = EncodeRecord(std::vector<EarlierRecord>{{1}, {-2}});
  CHECK(Must(DecodeRecord<std::vector<LaterRecord>>(earlier)) == std::vector<LaterRecord>{{1}, {-2}});
  CHECK_THAT(ErrorOf(DecodeRecord<EarlierRecord>(EncodeRecord(LaterRecord{}))), Contains("does not know"));
}

TEST_CASE("a tuple is encoded as a struct with the same fields") {
  CHECK(EncodeRecord(std::tuple(-3, std::string("x"))) == EncodeRecord(LaterRecord{-3, "x"}));
}

TEST_CASE("extreme numbers read back") {
  const int64_t number = GENERATE(as<int64_t>(), INT64_MIN, -65, -1, 0, 63, 64, INT64_MAX);
  CHECK(Must(DecodeRecord<int64_t>(EncodeRecord(number))) == number);
  CHECK(Must(DecodeRecord<uint64_t>(EncodeRecord(UINT64_MAX))) == UINT64_MAX);
  CHECK(std::signbit(Must(DecodeRecord<double>(EncodeRecord(-0.0)))));
}

TEST_CASE("malformed records are refused") {
  const std::string huge = EncodeRecord(uint64_t{1} << 62);
  CHECK_THAT(ErrorOf(DecodeRecord<int>(huge)), Contains("out of range"));
  CHECK_THAT(ErrorOf(DecodeRecord<std::optional<int>>("\2\2")), Contains("out of range"));
  CHECK_THAT(ErrorOf(DecodeRecord<std::string>(huge)), Contains("no end"));
  CHECK_THAT(ErrorOf(DecodeRecord<std::vector<LaterRecord>>(huge)), Contains("no end"));
  CHECK_THAT(ErrorOf(DecodeRecord<uint64_t>(std::string(11, '\xff'))), Contains("no end"));
  CHECK_THAT(ErrorOf(DecodeRecord<std::variant<int, double>>("\2\2")), Contains("does not know"));
  CHECK_THAT(ErrorOf(DecodeRecord<int>("\2\2")), Contains("bytes follow"));
}

}  // namespace
}  // namespace hlofarm::artifact
