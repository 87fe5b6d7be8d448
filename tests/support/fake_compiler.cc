// A compiler that the farm's tests can tell to hang or crash. Each line of a model is one of:
//
//   op NAME KERNEL    a computation that needs that kernel
//   constant N        a constant of N bytes
//   hold FILE         a computation whose first build writes its process id to FILE and then hangs
//   abort, kill       a computation whose build aborts, or is killed as if for want of memory
//   tune NAME C...    a computation with candidates. Each is a time, or what it does instead: `crash`, `hang` or
//                     `fail` as it runs, `abort` as it builds, or `hold=FILE`, as above, when it is first measured
//   gate FILE         a computation whose build writes its process id to FILE.pid, and ends once FILE exists
//   sleep MS NAME     a computation whose build takes that long
//   hog MB            a computation whose build takes that much memory, and then hangs
//   flaky HOW FILE    a computation whose first build makes FILE and then goes wrong: it can `refuse`, return `empty`,
//                     `quit` with status 0, or be `cut` off in the middle of its answer
//   abort-plan        the plan aborts
//
// With FAKE_BROKEN set, every build fails. With FAKE_MISCOMPILE set, builds succeed with other bytes.
// With FAKE_TRITON set, the host has Triton. A candidate needs that if its time starts with a plus sign.
#include <fcntl.h>

#include <climits>
#include <csignal>
#include <cstdlib>
#include <set>
#include <thread>

#include "absl/strings/str_split.h"
#include "base/descriptor.h"
#include "base/file.h"
#include "cli/commands.h"
#include "worker/channel.h"

namespace hlofarm::cli {
namespace {

constexpr char kTriton[] = "triton";
// A plan ends with one of these for each constant.
constexpr std::string_view kConstantMark = "(constant)";

std::vector<std::string> Words(std::string_view line) { return absl::StrSplit(ToAbsl(line), ' '); }

std::string Constant(size_t size) {
  std::string bytes(size, '\0');
  uint64_t state = size;
  for (char& byte : bytes) byte = static_cast<char>((state = state * 6364136223846793005 + 1) >> 56);
  return bytes;
}

std::string_view Version() {
  const char* version = std::getenv("FAKE_COMPILER_VERSION");
  return version == nullptr ? "fake" : version;
}

absl::StatusOr<options::Target> Resolve(std::string_view target) {
  if (target == "cpu") return options::Target::Cpu("fake");
  if (target.starts_with("cpu:") || target.starts_with("cuda:")) return options::Target::Parse(target);
  if (target != "cuda") return Invalid("unknown target ", target);
  const char* gpu = std::getenv("FAKE_GPU");
  if (gpu == nullptr) return Invalid("there is no GPU");
  return options::Target::Parse(Cat("cuda:", gpu));
}

bool HasTriton() { return std::getenv("FAKE_TRITON") != nullptr; }
bool SearchesTriton(const options::CompileOptions& options) {
  return options.SearchOf(kTriton) == options::SearchLevel::kOn ||
         options.SearchOf(kTriton) == options::SearchLevel::kExhaustive;
}

options::CompileOptions ResolveSearches(options::CompileOptions options) {
  const options::SearchLevel level = options.SearchOf(kTriton);
  if (!options.target.is_gpu() || options.effort == options::Effort::kOff || level == options::SearchLevel::kOff) {
    options.SetSearch(kTriton, options::SearchLevel::kAuto);
  } else if (level == options::SearchLevel::kAuto && HasTriton()) {
    options.SetSearch(kTriton, options::SearchLevel::kOn);
  }
  return options;
}

absl::Status CheckHost(const options::CompileOptions& options) {
  return SearchesTriton(options) && !HasTriton() ? Unsupported("Triton is not installed") : absl::OkStatus();
}

absl::StatusOr<std::string> Platform() {
  const char* platform = std::getenv("FAKE_PLATFORM");
  return platform == nullptr ? "a fake GPU" : platform;
}

absl::StatusOr<jobs::PlanOutput> Plan(std::string_view model, const options::CompileOptions& options,
                                      const options::Diagnostics& diagnostics) {
  jobs::PlanOutput output{.timings = {{"read", 0.001}}};
  std::set<Digest> seen;
  int number = 0;
  for (const absl::string_view line : absl::StrSplit(ToAbsl(model), '\n')) {
    ++number;
    const std::vector<std::string> words = Words(FromAbsl(line));
    if (words[0] == "abort-plan") HF_FATAL("the plan was told to abort");
    if (words[0] == "constant") {
      output.constants.push_back(Constant(std::stoul(words[1])));
    } else if (std::set<std::string>{"op", "tune", "hold", "abort", "kill", "gate", "sleep", "hog", "flaky"}.contains(
                   words[0])) {
      std::string payload =
          Cat(line, " ; ", options.target.ToString(), " ",
              options.matmul_precision == options::MatmulPrecision::kHighest, " ", options.prefer, " ", Version());
      if (SearchesTriton(options)) payload += " with Triton";
      if (seen.insert(Digest::Of(payload)).second) {
        if (words[0] == "tune" && options.effort != options::Effort::kOff) output.to_tune.push_back(seen.size() - 1);
        output.distinct.push_back({.payload = std::move(payload)});
      }
      ++output.computations;
      Append(output.plan, line, "\n");
    } else if (!line.empty() && line[0] != '#') {
      return At({number, 1}, Invalid("unknown op '", words[0], "'"));
    }
  }
  if (options.has_lock) Append(output.plan, "choices in the lock file: ", options.choices.size(), "\n");
  if (!diagnostics.dump_folder.empty()) HF_RETURN_IF_ERROR(WriteFile(diagnostics.dump_folder + "/plan", output.plan));
  for (size_t i = 0; i < output.constants.size(); ++i) output.plan += kConstantMark;
  return output;
}

void HangOnce(const std::string& file) {
  const Descriptor mark(open(file.c_str(), O_WRONLY | O_CREAT | O_EXCL, 0600));
  if (mark.valid() && mark.WriteAll(Cat(getpid(), "\n"))) pause();
}

absl::StatusOr<jobs::BuildOutput> Misbehave(const std::string& how) {
  if (how == "refuse") return Internal("the build was told to refuse");
  if (how == "cut") HF_CHECK(write(worker::kChannelDescriptor, "\x02\0\0\0\0\0\0\0\x40", 9) > 0);
  if (how != "empty") _exit(0);
  return jobs::BuildOutput{};
}

void Delay(const std::vector<std::string>& words) {
  if (words[0] == "sleep") std::this_thread::sleep_for(std::chrono::milliseconds(std::stoi(words[1])));
  if (words[0] == "hog") {
    const std::string ballast(std::stoul(words[1]) << 20, 'x');
    pause();
    std::fputs(ballast.c_str(), stderr);
  }
  if (words[0] != "gate") return;
  HF_CHECK(WriteFile(words[1] + ".pid", Cat(getpid(), "\n")).ok());
  while (!std::filesystem::exists(words[1])) std::this_thread::sleep_for(std::chrono::milliseconds(5));
}

absl::StatusOr<jobs::BuildOutput> Build(std::string_view payload, backends::KernelCache& cache) {
  const std::vector<std::string> words = Words(payload);
  if (words[0] == "abort") HF_FATAL("the build was told to abort");
  if (words[0] == "kill") raise(SIGKILL);
  if (std::getenv("FAKE_BROKEN") != nullptr) return Internal("the assembler is not installed");
  if (payload.starts_with("op +") && !HasTriton()) return Internal("Triton is not here");
  if (words[0] == "flaky" && Descriptor(open(words[2].c_str(), O_WRONLY | O_CREAT | O_EXCL, 0600)).valid()) {
    return Misbehave(words[1]);
  }
  Delay(words);
  jobs::BuildOutput output{.built = Cat("built ", payload, "\n"), .backend = "llvm", .timings = {{"emit", 0.001}}};
  if (words[0] == "hold") {
    HangOnce(words[1]);
    return output;
  }
  std::optional<std::string> kernel = cache.Find(Digest::Of(words[2]));
  if (!kernel) {
    kernel = Cat(std::getenv("FAKE_MISCOMPILE") == nullptr ? "code of " : "wrong code of ", words[2], "\n");
    cache.Insert(Digest::Of(words[2]), *kernel);
    output.kernels_compiled = 1;
  }
  output.built += *kernel;
  return output;
}

absl::StatusOr<jobs::MatchOutput> Match(std::string_view payload, options::Effort /*effort*/) {
  const std::vector<std::string> words = Words(payload);
  jobs::MatchOutput output{.tuning_job = words[1]};
  for (size_t i = 2; words[i] != ";"; ++i) {
    const bool needs_triton = words[i].starts_with('+');
    if (needs_triton && !payload.ends_with(" with Triton")) continue;
    output.candidates.push_back({.payload = Cat(words[i] == "abort" ? "abort " : "op ", words[i], " ", payload)});
    if (needs_triton) output.candidates.back().capabilities = {kTriton};
  }
  return output;
}

absl::StatusOr<jobs::MeasureOutput> Measure(std::string_view tuning_job,
                                            const std::vector<jobs::CandidateBuild>& candidates,
                                            autotune::Supervisor& supervisor) {
  jobs::MeasureOutput output;
  int best = INT_MAX;
  for (int i = 0; i < std::ssize(candidates); ++i) {
    if (!candidates[i].rejection.empty()) {
      Append(output.built, "rejected ", i, ": ", candidates[i].rejection, "\n");
      continue;
    }
    const std::string behaviour = Words(candidates[i].built)[2];
    if (behaviour.starts_with("hold=")) HangOnce(behaviour.substr(5));
    supervisor.Enter(i, behaviour == "hang" ? 0.05 : 60);
    if (behaviour == "crash") raise(SIGABRT);
    if (behaviour == "hang") pause();
    if (behaviour == "fail") return Internal("the device faulted");
    supervisor.Leave();
    best = std::min(best, behaviour.starts_with("hold=") ? INT_MAX : std::stoi(behaviour));
    ++output.measured;
  }
  Append(output.built, tuning_job, " won in ", best, "\n");
  if (std::getenv("FAKE_GPU") != nullptr) output.platform = *Platform();
  return output;
}

absl::StatusOr<jobs::LinkOutput> Link(std::string_view plan, const std::vector<std::string_view>& built) {
  int constants = 0;
  for (; plan.ends_with(kConstantMark); ++constants) plan.remove_suffix(kConstantMark.size());
  jobs::LinkOutput output{.skeleton = Cat("artifact\n", plan), .peak_bytes = 42};
  if (plan.find("choices in the lock file") != std::string_view::npos) {
    output.choices.push_back(
        {Digest::Of(plan.substr(0, plan.find('\n'))).Hex(), "the first line", {"llvm", "default"}});
  }
  for (const std::string_view part : built) output.skeleton += part;
  if (output.skeleton.find("rejected 0") != std::string::npos) output.warnings.emplace_back("the default was rejected");
  for (int i = 0; i < constants; ++i) output.constant_offsets.push_back(std::ssize(output.skeleton += "constant:"));
  return output;
}

absl::StatusOr<options::Choice> ReplayNothing(std::string_view /*computation*/,
                                              const options::CompileOptions& /*options*/, std::string_view /*backend*/,
                                              std::string_view /*config*/) {
  return Unsupported("the fake compiler replays nothing");
}

}  // namespace

const worker::Compiler& ProgramCompiler() {
  using Names = std::vector<std::string>;
  static constexpr worker::Compiler kCompiler{
      .version = Version,
      .backend_names = [] { return Names{"llvm", "onednn"}; },
      .capability_names = [] { return Names{kTriton}; },
      .step_names = [] { return Names(); },
      .resolve_target = Resolve,
      .resolve_search_levels = ResolveSearches,
      .host_capabilities = [] { return HasTriton() ? Names{kTriton} : Names(); },
      .check_host_can_build = CheckHost,
      .describe_gpu_platform = Platform,
      .plan = Plan,
      .build = Build,
      .match = Match,
      .measure = Measure,
      .link = Link,
      .replay = ReplayNothing};
  return kCompiler;
}

}  // namespace hlofarm::cli
