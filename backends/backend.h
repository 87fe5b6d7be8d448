// The interface of a back end, which turns one computation into steps and kernels.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "artifact/artifact.h"
#include "backends/build_context.h"
#include "backends/built_computation.h"
#include "compiler/ir/computation.h"
#include "options/compile_options.h"
#include "options/tuning.h"

namespace hlofarm::backends {

// A computation and the options to compile it with. A back end's answers may depend on nothing else.
struct CompileUnit {
  Computation computation;
  options::CompileOptions options;

  const options::Target& target() const { return options.target; }
};

// Returns a refusal whose reason is the concatenation of `pieces`.
template <typename... Pieces>
options::Refusal MakeRefusal(options::Refusal::Kind kind, const Pieces&... pieces) {
  return {.kind = kind, .reason = Cat(pieces...)};
}

// One way in which a back end can compile a computation.
struct Config {
  std::string name;       // Lock files store this name, so it must keep its meaning between releases.
  bool promising = true;  // Whether `--tune fast` measures it.
  // Set if the config picks a library's algorithm by its rank among the library's suggestions. Only the device knows
  // which algorithm that is.
  std::optional<int> algorithm_rank;
  std::string settings;  // The encoding of a struct that only the back end knows.
  HF_FIELDS(Config, name, promising, algorithm_rank, settings);

  // Decodes `settings`, for the back end that listed this config.
  template <typename Settings>
  Settings SettingsAs() const {
    return Decode<Settings>(settings).value();
  }
};

// The facts about a back end that hold for every computation.
struct BackendInfo {
  std::string name;  // As --prefer, lock files and metrics spell it. Back ends of one library may share a name.
  std::optional<options::DeviceKind> device;  // The only kind of device that it compiles for, if there is just one.
  // The compilers and libraries that shape its output, such as "LLVM 22.1.0". They are part of the compiler's version,
  // and so of every key. Libraries that are opened only when an artifact runs are left to their handlers.
  std::vector<std::string> library_versions;
  std::vector<std::string> capabilities;  // What a worker must announce to be given this back end's builds.
  bool compiles_kernels = false;          // Whether a build's timings can have an entry with its name.
  // Whether it generates code for whatever it considers. Exactly one such back end must consider each computation.
  bool takes_everything = false;
};

// A back end has no state and needs no device, so all methods are thread-safe and give the same answers on every host.
// CheckHost alone looks at the host.
class Backend {
 public:
  explicit Backend(BackendInfo info) : info_(std::move(info)) {}
  virtual ~Backend() = default;

  const BackendInfo& info() const { return info_; }
  const std::string& name() const { return info_.name; }

  // Succeeds if this host has the back end's capabilities, and otherwise says how to get them. It starts no process.
  virtual absl::Status CheckHost() const { return absl::OkStatus(); }
  // Says why these options keep the back end out of tuning, if they do. It can still be preferred or locked.
  virtual std::optional<std::string> WhyNotTuned(const options::CompileOptions& /*options*/) const {
    return std::nullopt;
  }

  // Whether the back end is meant for this target and this kind of computation. If not, no refusal is reported.
  virtual bool Considers(const CompileUnit& unit) const = 0;
  // Says why it cannot take a computation that it considers. The caller fills in the refusal's `backend`.
  virtual std::optional<options::Refusal> Refuses(const CompileUnit& unit) const = 0;

  // The methods below require a computation that the back end considers and does not refuse.

  // Lists the configs to tune under the unit's options. There is at least one, and the first is the default.
  virtual std::vector<Config> ListConfigs(const CompileUnit& unit) const = 0;
  // Lists every config that ListConfigs could give under any tuning options, for looking one up by name.
  virtual std::vector<Config> ListEveryConfig(const CompileUnit& unit) const { return ListConfigs(unit); }
  Config DefaultConfig(const CompileUnit& unit) const { return ListConfigs(unit).front(); }

  // Compiles the computation under one of the listed configs. The steps' buffers are its operands, its results and
  // its scratch. The caller fills in what `inspect` shows: the ops, the refusals and the choice.
  virtual absl::StatusOr<BuiltComputation> Compile(const CompileUnit& unit, const Config& config,
                                                   BuildContext& context) const = 0;
  // Lists the external calls that Compile would emit, without compiling any kernel. Only their handlers and attributes
  // are final.
  virtual std::vector<artifact::ExternalCall> ListExternalCalls(const CompileUnit& /*unit*/,
                                                                const Config& /*config*/) const {
    return {};
  }

 private:
  BackendInfo info_;
};

}  // namespace hlofarm::backends
