#include "options/option_table.h"

#include <algorithm>
#include <set>

#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/time/time.h"

namespace hlofarm::options {
namespace {

constexpr int64_t kMaxDeadlineSeconds = 1'000'000;
// The name at index i stands for the FusionRoot bit 1 << i.
constexpr std::array<absl::string_view, 3> kFusionRootNames = {"dot", "reduce", "elementwise"};

// Finds a member, whether it belongs to UserOptions or to its CompileOptions.
template <typename Options, typename T, typename Owner>
auto& MemberOf(Options& options, T Owner::* member) {
  if constexpr (std::is_same_v<Owner, CompileOptions>) {
    return options.compile.*member;
  } else {
    return options.*member;
  }
}

// Completes a row for a member that has a text form of its own.
template <typename Member, typename ParseValue, typename PrintValue>
OptionRow Bind(Member member, const ParseValue& parse, const PrintValue& print, OptionRow row) {
  row.parse = [=](std::string_view text, UserOptions& options) -> absl::Status {
    HF_ASSIGN_OR_RETURN(MemberOf(options, member), parse(text));
    return absl::OkStatus();
  };
  row.print = [=](const UserOptions& options) { return print(MemberOf(options, member)); };
  return row;
}

template <typename T>
absl::StatusOr<T> ParseChoice(const std::vector<std::string>& choices, std::string_view text) {
  const auto choice = std::ranges::find(choices, text);
  if (choice == choices.end()) return Invalid("is one of ", absl::StrJoin(choices, ", "), "; not '", text, "'");
  return static_cast<T>(choice - choices.begin());
}

// Completes a row for an enum or a bool. The row's choices name its values in order.
template <typename T, typename Owner>
OptionRow BindChoice(T Owner::* member, const OptionRow& row) {
  const auto parse = [choices = row.choices](std::string_view text) { return ParseChoice<T>(choices, text); };
  const auto print = [choices = row.choices](T value) { return choices.at(static_cast<size_t>(value)); };
  return Bind(member, parse, print, row);
}

// Completes a row for a flag that takes no value.
template <typename Owner>
OptionRow BindSwitch(bool Owner::* member, OptionRow row) {
  row.syntax = OptionSyntax::kSwitch;
  row.choices = {"false", "true"};
  return BindChoice(member, row);
}

// Completes a row for a member that holds the text itself.
template <typename Owner>
OptionRow BindText(std::string Owner::* member, OptionRow row) {
  const auto parse = [](std::string_view text) -> absl::StatusOr<std::string> { return std::string(text); };
  return Bind(member, parse, std::identity(), std::move(row));
}

// Completes the row for the search level of the back end that the row is named after.
OptionRow BindSearch(OptionRow row) {
  row.scope = OptionScope::kTuning;
  row.choices = {"auto", "on", "off", "exhaustive"};
  row.parse = [name = row.name, choices = row.choices](std::string_view text, UserOptions& options) -> absl::Status {
    HF_ASSIGN_OR_RETURN(const SearchLevel level, ParseChoice<SearchLevel>(choices, text));
    options.compile.SetSearch(name, level);
    return absl::OkStatus();
  };
  row.print = [name = row.name, choices = row.choices](const UserOptions& options) {
    return choices.at(static_cast<size_t>(options.compile.SearchOf(name)));
  };
  return row;
}

absl::StatusOr<int64_t> ParseDeadline(std::string_view text) {
  if (text.empty()) return 0;
  absl::Duration duration;
  const bool is_time = absl::ParseDuration(ToAbsl(text), &duration) || absl::ParseDuration(Cat(text, "s"), &duration);
  if (!is_time || duration < absl::Seconds(1) || duration > absl::Seconds(kMaxDeadlineSeconds)) {
    return Invalid("is a time from 1 to ", kMaxDeadlineSeconds, " seconds, such as 90, 45m or 6h");
  }
  return absl::ToInt64Seconds(duration);
}

std::string PrintDeadline(int64_t seconds) { return seconds == 0 ? "" : Cat(seconds); }

absl::StatusOr<uint32_t> ParseFusionRoots(std::string_view text) {
  if (text == "none") return 0;
  uint32_t roots = 0;
  for (const absl::string_view name : absl::StrSplit(ToAbsl(text), ',')) {
    const size_t bit = std::ranges::find(kFusionRootNames, name) - kFusionRootNames.begin();
    if (bit == kFusionRootNames.size()) {
      return Invalid("takes none, or a list of dot, reduce and elementwise; not '", name, "'");
    }
    roots |= 1U << bit;
  }
  return roots;
}

std::string PrintFusionRoots(uint32_t roots) {
  std::vector<absl::string_view> names;
  for (size_t bit = 0; bit < kFusionRootNames.size(); ++bit) {
    if ((roots & (1U << bit)) != 0) names.push_back(kFusionRootNames[bit]);
  }
  return names.empty() ? "none" : absl::StrJoin(names, ",");
}

// Sorts the names and drops repeats, so that their order does not reach a key.
absl::StatusOr<std::vector<std::string>> ParseNames(std::string_view text) {
  const std::set<std::string> names = absl::StrSplit(ToAbsl(text), ',', absl::SkipEmpty());
  return std::vector<std::string>(names.begin(), names.end());
}

std::string PrintNames(const std::vector<std::string>& names) { return absl::StrJoin(names, ","); }

// Prints the rows whose scope is `widest` or comes before it.
std::vector<OptionSetting> SettingsUpTo(OptionScope widest, const CompileOptions& options) {
  const UserOptions user{.compile = options};
  std::vector<OptionSetting> settings;
  for (const OptionRow& row : OptionTable()) {
    if (row.scope <= widest) settings.push_back({.name = row.name, .value = row.print(user)});
  }
  return settings;
}

}  // namespace

std::string OptionRow::keyword() const { return absl::StrReplaceAll(name, {{"-", "_"}}); }

const std::vector<OptionRow>& OptionTable() {
  // It is never destroyed, because other threads may parse messages while the process exits.
  static const auto& table = *new std::vector<OptionRow>{
      BindText(&UserOptions::target, {.name = "target",
                                      .scope = OptionScope::kClient,
                                      .help = "cpu (this host's, the default), cpu:NAME, cuda or cuda:sm_NN",
                                      .placeholder = "TARGET",
                                      .is_batch_key = false}),
      BindChoice(&CompileOptions::effort, {.name = "tune",
                                           .scope = OptionScope::kTuning,
                                           .help = "How much to measure (default: fast)",
                                           .placeholder = "LEVEL",
                                           .choices = {"off", "fast", "full"}}),
      Bind(&UserOptions::deadline_seconds, ParseDeadline, PrintDeadline,
           {.name = "deadline",
            .scope = OptionScope::kClient,
            .help = "Stop tuning a model after this long, and leave the rest of it untuned",
            .placeholder = "SECONDS"}),
      BindText(&UserOptions::lock_file, {.name = "lock",
                                         .scope = OptionScope::kClient,
                                         .help = "Use the tuning choices in this file, and write new ones to it",
                                         .placeholder = "FILE"}),
      BindSwitch(&CompileOptions::locked, {.name = "locked",
                                           .scope = OptionScope::kTuning,
                                           .help = "Measure nothing: a choice that the lock file lacks is an error"}),
      BindText(&CompileOptions::prefer, {.name = "prefer",
                                         .help = "A back end that wins wherever it has a valid candidate",
                                         .placeholder = "BACKEND",
                                         .names_backend = true}),
      Bind(&CompileOptions::fusion_roots, ParseFusionRoots, PrintFusionRoots,
           {.name = "library-fusion",
            .syntax = OptionSyntax::kList,
            .help = "The ops that may start a CPU library's fusion, or none (default: dot,reduce,elementwise)",
            .placeholder = "LIST"}),
      BindSearch({.name = "triton",
                  .help = "Whether tuning tries Triton (default: auto, which is on if this host has it)",
                  .placeholder = "USE"}),
      BindChoice(&CompileOptions::matmul_precision, {.name = "matmul-precision",
                                                     .help = "highest forbids TF32 in f32 dots and convolutions",
                                                     .placeholder = "LEVEL",
                                                     .choices = {"default", "highest"}}),
      Bind(&CompileOptions::external_calls, ParseNames, PrintNames,
           {.name = "external",
            .syntax = OptionSyntax::kRepeated,
            .help = "Compile the custom call of this name as a step that the running program serves; may repeat",
            .placeholder = "NAME"}),
  };
  return table;
}

const OptionRow* FindOption(std::string_view name) {
  const auto row = std::ranges::find(OptionTable(), name, &OptionRow::name);
  return row == OptionTable().end() ? nullptr : &*row;
}

absl::StatusOr<CompileOptions> ToCompileOptions(const UserOptions& user, Target target) {
  CompileOptions options = user.compile;
  if (options.locked && user.lock_file.empty()) return Invalid("--locked needs --lock FILE");
  if (user.lock_file == "-") return Invalid("--lock names a file, which is both read and written");
  if (options.SearchOf(options.prefer) == SearchLevel::kOff) {
    return Invalid("--prefer ", options.prefer, " contradicts --", options.prefer, " off");
  }
  options.target = std::move(target);
  options.has_lock = !user.lock_file.empty();
  if (options.locked) options.effort = Effort::kOff;
  return options;
}

std::vector<OptionSetting> KeyedSettings(const CompileOptions& options) {
  for (const BackendSearch& search : options.searches) {
    HF_CHECK(FindOption(search.backend) != nullptr, "no row carries the search level of ", search.backend);
  }
  return SettingsUpTo(OptionScope::kTuning, options);
}

std::vector<OptionSetting> RecordedSettings(const CompileOptions& options) {
  return SettingsUpTo(OptionScope::kCode, options);
}

absl::StatusOr<CompileOptions> WithSettings(CompileOptions options, const std::vector<OptionSetting>& settings) {
  UserOptions user{.compile = std::move(options)};
  for (const auto& [name, value] : settings) {
    const OptionRow* row = FindOption(name);
    if (row == nullptr || !row->enters_keys()) return Invalid("this hlofarm has no compile option '", name, "'");
    const absl::Status parsed = row->parse(value, user);
    if (!parsed.ok()) return Invalid("the option '", name, "' ", parsed.message());
  }
  return std::move(user.compile);
}

}  // namespace hlofarm::options
