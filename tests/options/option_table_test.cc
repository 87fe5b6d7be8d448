#include "options/option_table.h"

#include <map>
#include <set>

#include "tests/support/status.h"

namespace hlofarm::options {
namespace {

using Catch::Contains;

// Returns the user's defaults with some options set.
UserOptions Given(const std::vector<OptionSetting>& settings) {
  UserOptions options;
  for (const auto& [name, value] : settings) {
    REQUIRE(FindOption(name) != nullptr);
    Must(FindOption(name)->parse(value, options));
  }
  return options;
}

// Returns values of a row that differ from its default. A new row needs no entry here if it has choices, or if it
// takes a name or a number.
std::vector<std::string> OtherValuesOf(const OptionRow& row) {
  std::vector<std::string> values = row.choices;
  if (values.empty()) values = {"none", "12"};
  std::erase_if(values, [&](const std::string& value) {
    UserOptions options;
    return value == row.print({}) || !row.parse(value, options).ok();
  });
  REQUIRE_FALSE(values.empty());
  return values;
}

std::map<std::string_view, std::string> EncodeEachMember(const CompileOptions& options) {
  std::map<std::string_view, std::string> members;
  ForEachField(options, [&](std::string_view name, const auto& member) { members[name] = Encode(member); });
  return members;
}

// Converts to anything, so that it can initialize any member.
struct AnyValue {
  template <typename T>
  operator T() const;  // NOLINT(google-explicit-constructor)
};

// Counts the members of an aggregate, whether or not HF_FIELDS lists them.
template <typename T, typename... Values>
constexpr size_t CountMembers() {
  if constexpr (requires { T{Values{}..., AnyValue{}}; }) {
    return CountMembers<T, Values..., AnyValue>();
  } else {
    return sizeof...(Values);
  }
}

TEST_CASE("every member of the options is hashed") {
  CHECK(CountMembers<CompileOptions>() == EncodeEachMember({}).size());
  CHECK(CountMembers<Target>() == std::tuple_size_v<decltype(Target().Fields())>);
}

TEST_CASE("each value of each keyed row gives a key of its own, and no other row changes the key") {
  std::set<std::string> keys = {Encode(UserOptions().compile)};
  for (const OptionRow& row : OptionTable()) {
    for (const std::string& value : OtherValuesOf(row)) {
      CAPTURE(row.name, value);
      CHECK(keys.insert(Encode(Given({{row.name, value}}).compile)).second == row.enters_keys());
    }
  }
}

TEST_CASE("every member of the options has a row, but for those that the client derives") {
  std::set<std::string_view> without_row;
  const auto defaults = EncodeEachMember(UserOptions().compile);
  for (const auto& [name, bytes] : defaults) without_row.insert(name);
  for (const OptionRow& row : OptionTable()) {
    for (const auto& [name, bytes] : EncodeEachMember(Given({{row.name, OtherValuesOf(row).front()}}).compile)) {
      if (bytes != defaults.at(name)) without_row.erase(name);
    }
  }
  // These come from --target and --lock, and the farm's messages carry them beside the rows.
  CHECK(without_row == std::set<std::string_view>{"target", "has_lock", "choices"});
}

TEST_CASE("every row reads back what it prints") {
  for (const OptionRow& row : OptionTable()) {
    CAPTURE(row.name);
    CHECK(FindOption(row.name) == &row);
    CHECK(Given({{row.name, row.print({})}}).compile == UserOptions().compile);
    for (const std::string& value : OtherValuesOf(row)) {
      const UserOptions options = Given({{row.name, value}});
      CHECK(row.print(options) == value);
      CHECK(Must(WithSettings({}, KeyedSettings(options.compile))) == options.compile);
    }
  }
}

TEST_CASE("the options have the names and defaults that the manual gives") {
  for (const auto& [name, value] : std::vector<OptionSetting>{{"target", "cpu"},
                                                              {"tune", "fast"},
                                                              {"deadline", ""},
                                                              {"lock", ""},
                                                              {"locked", "false"},
                                                              {"prefer", ""},
                                                              {"library-fusion", "dot,reduce,elementwise"},
                                                              {"triton", "auto"},
                                                              {"matmul-precision", "default"},
                                                              {"external", ""}}) {
    REQUIRE(FindOption(name) != nullptr);
    CHECK(FindOption(name)->print({}) == value);
  }
  CHECK(FindOption("matmul-precision")->flag() == "--matmul-precision");
  CHECK(FindOption("matmul-precision")->keyword() == "matmul_precision");
}

TEST_CASE("each word sets the value that it names") {
  CHECK(Given({{"tune", "off"}}).compile.effort == Effort::kOff);
  CHECK(Given({{"tune", "full"}}).compile.effort == Effort::kFull);
  CHECK(Given({{"matmul-precision", "highest"}}).compile.matmul_precision == MatmulPrecision::kHighest);
  CHECK(Given({{"library-fusion", "elementwise,dot"}}).compile.fusion_roots == (kRootAtDots | kRootAtElementwise));
  CHECK(Given({{"library-fusion", "reduce"}}).compile.fusion_roots == kRootAtReductions);
  CHECK(Given({{"triton", "on"}}).compile.SearchOf("triton") == SearchLevel::kOn);
  CHECK(Given({{"triton", "off"}}).compile.SearchOf("triton") == SearchLevel::kOff);
  CHECK(Given({{"triton", "exhaustive"}}).compile.SearchOf("triton") == SearchLevel::kExhaustive);
  CHECK(Given({{"deadline", "45m"}}).deadline_seconds == 2700);
}

TEST_CASE("two spellings of the same options give the same key") {
  CHECK(Given({{"external", "b,a,b"}}).compile == Given({{"external", "a,b"}}).compile);
  CHECK(Given({{"triton", "on"}, {"triton", "auto"}}).compile == UserOptions().compile);
}

TEST_CASE("an artifact records no option that only steers tuning") {
  const CompileOptions tuned = Given({{"tune", "full"}, {"triton", "on"}, {"prefer", "llvm"}}).compile;
  const CompileOptions locked = Given({{"tune", "off"}, {"locked", "true"}, {"prefer", "llvm"}}).compile;
  CHECK(RecordedSettings(tuned) == RecordedSettings(locked));
  CHECK(Must(WithSettings({}, RecordedSettings(tuned))) == CompileOptions{.prefer = "llvm"});
}

TEST_CASE("a bad value is refused with the values that would do") {
  UserOptions options;
  CHECK(ErrorOf(FindOption("tune")->parse("hard", options)) == "is one of off, fast, full; not 'hard'");
  CHECK_THAT(ErrorOf(FindOption("library-fusion")->parse("dot,sort", options)), Contains("elementwise; not 'sort'"));
  for (const char* time : {"soon", "0", "-5", "0.5", "1000001", "inf"}) {
    CHECK_THAT(ErrorOf(FindOption("deadline")->parse(time, options)), Contains("from 1 to 1000000 seconds"));
  }
  CHECK_THAT(ErrorOf(WithSettings({}, {{"tune", "hard"}})), Contains("'tune' is one of"));
  for (const char* name : {"future", "lock"}) {
    CHECK_THAT(ErrorOf(WithSettings({}, {{name, "x"}})), Contains(Cat("no compile option '", name, "'")));
  }
}

TEST_CASE("the lock flags complete the options, and contradictions are refused") {
  const Target target = Target::Cuda(90, "13.0");
  const auto complete = [&](const std::vector<OptionSetting>& given) { return ToCompileOptions(Given(given), target); };
  CHECK(Must(complete({})) == CompileOptions{.target = target, .effort = Effort::kFast});
  CHECK(Must(complete({{"lock", "t.lock"}, {"locked", "true"}})) ==
        CompileOptions{.target = target, .effort = Effort::kOff, .has_lock = true, .locked = true});
  CHECK(ErrorOf(complete({{"locked", "true"}})) == "--locked needs --lock FILE");
  CHECK_THAT(ErrorOf(complete({{"lock", "-"}})), Contains("both read and written"));
  CHECK(ErrorOf(complete({{"prefer", "triton"}, {"triton", "off"}})) == "--prefer triton contradicts --triton off");
}

}  // namespace
}  // namespace hlofarm::options
