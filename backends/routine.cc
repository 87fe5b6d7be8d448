#include "backends/routine.h"

#include <algorithm>
#include <set>

#include "absl/container/flat_hash_map.h"
#include "backends/llvm/cpu/tiling.h"
#include "backends/triton/helper.h"
#include "backends/triton/kernels.h"
#include "compiler/buffers/link.h"
#include "compiler/fusion/fusion.h"
#include "compiler/fusion/library_fusion.h"
#include "compiler/fusion/partition.h"

namespace hlofarm {
namespace {

std::vector<std::string> OpsOf(const Computation& region) {
  std::set<std::string> names;
  for (const Instruction& op : region.instructions) {
    if (op.opcode != Opcode::kParameter && op.opcode != Opcode::kGetResult) names.emplace(Name(op.opcode));
  }
  return {names.begin(), names.end()};
}

std::vector<LaunchStep*> LaunchesOf(Routine& routine) {
  std::vector<LaunchStep*> launches;
  for (std::vector<RoutineStep>* steps : {&routine.steps, &routine.fallback_steps}) {
    for (RoutineStep& step : *steps) {
      if (auto* launch = std::get_if<LaunchStep>(&step)) launches.push_back(launch);
    }
  }
  return launches;
}

class RegionBuilder {
 public:
  RegionBuilder(const Subject& subject, const Backend& backend, const Config& config, KernelCache& cache,
                BuildCounts& counts)
      : subject_(subject),
        target_(subject.target),
        backend_(backend),
        config_(config),
        cache_(cache),
        counts_(counts) {}

  absl::StatusOr<BuiltRegion> Build() && {
    const Computation& region = subject_.region;
    built_.routine.ops = OpsOf(region);
    if (FindContraction(region) || config_.method == Method::kLibraryFusion) {
      HF_RETURN_IF_ERROR(AddSteps(region));
    } else if (config_.method == Method::kTriton) {
      HF_ASSIGN_OR_RETURN(LibraryCall launches, LaunchTriton(region));
      built_.routine.steps = std::move(launches.steps);
      built_.overwrites = OverwritesOf(region);
    } else {
      HF_ASSIGN_OR_RETURN(built_.routine.steps.emplace_back(), Launch(region));
      built_.overwrites = OverwritesOf(region);
    }
    return std::move(built_);
  }

 private:
  absl::StatusOr<Kernel> Compile(const Computation& body, const KernelOptions& options) const {
    if (target_.device == DeviceKind::kCuda) return CompileGpuKernel(body, target_, options);
    return IsProduct(body) ? CompileCpuProduct(body, target_, options) : CompileCpuKernel(body, target_, options);
  }

  // Gives its launch, whose arguments are the buffers 0, 1, ...
  absl::StatusOr<LaunchStep> AddKernel(const std::string& input, size_t arguments, double& seconds,
                                       const std::function<absl::StatusOr<Kernel>()>& compile) {
    const Digest key = Digest::Of(Encode(CompilerVersion(), target_.ToString(), input));
    if (const std::optional<std::string> cached = cache_.Find(key)) {
      HF_ASSIGN_OR_RETURN(built_.kernels.emplace_back(), Decode<Kernel>(*cached));
    } else {
      const Stopwatch stopwatch;
      HF_ASSIGN_OR_RETURN(built_.kernels.emplace_back(), compile());
      seconds += stopwatch.Seconds();
      ++counts_.kernels_compiled;
      cache_.Insert(key, Encode(built_.kernels.back()));
    }
    LaunchStep launch{static_cast<int>(built_.kernels.size()) - 1};
    for (int buffer = 0; buffer < arguments; ++buffer) launch.arguments.push_back({buffer, 0});
    return launch;
  }

  absl::StatusOr<RoutineStep> Launch(const Computation& body) {
    HF_CHECK(!FindContraction(body), "a back end left a dot or a convolution to a plain kernel");
    KernelOptions options = config_.kernels;
    if (!IsProduct(body)) options.tiling = {};
    HF_ASSIGN_OR_RETURN(LaunchStep launch,
                        AddKernel(Encode(options, body), body.parameters.size() + body.results.size(),
                                  counts_.kernel_seconds, [&] { return Compile(body, options); }));
    if (auto* kernel = std::get_if<CpuKernel>(&built_.kernels.back()); kernel && config_.threads != Threads::kByWork) {
      kernel->grain = config_.threads == Threads::kOne ? kernel->work_items : 1;
    }
    return launch;
  }

  absl::StatusOr<LibraryCall> LaunchTriton(const Computation& fusion) {
    HF_ASSIGN_OR_RETURN(const triton::Kernels kernels, triton::EmitKernels(fusion, config_.triton, target_.sm));
    LibraryCall call{.scratch_bytes = kernels.scratch_bytes};
    for (const TritonSource& source : kernels.sources) {
      HF_ASSIGN_OR_RETURN(LaunchStep launch,
                          AddKernel(Encode("triton", source), source.pointers.size(), counts_.triton_seconds,
                                    [&] { return CompileWithTriton(source, target_.sm); }));
      launch.arguments.resize(launch.arguments.size() + kHiddenTritonArguments);
      call.steps.emplace_back(std::move(launch));
    }
    return call;
  }

  // A region is linked as a whole program is, with its operands for arguments.
  absl::Status AddSteps(const Computation& region) {
    Computation program = backend_.Apply(subject_, config_);
    std::vector<std::vector<RoutineStep>> steps;
    std::vector<Callee> callees;
    for (Instruction& call : program.instructions) {
      HF_CHECK(call.opcode != Opcode::kConstant, "a region's constants belong inside its kernels");
      if (call.opcode != Opcode::kCall) continue;
      if (IsLibraryCall(call)) {
        const Computation& body = *call.bodies[0];
        HF_ASSIGN_OR_RETURN(LibraryCall lowered, config_.method == Method::kTriton
                                                     ? LaunchTriton(body)
                                                     : backend_.Lower(body, target_, config_));
        steps.push_back(std::move(lowered.steps));
        callees.push_back({.scratch_bytes = lowered.scratch_bytes});
      } else {
        const Computation body = FlattenElementwise(*call.bodies[0]);
        HF_ASSIGN_OR_RETURN(steps.emplace_back().emplace_back(), Launch(body));
        callees.push_back({IsProduct(body) ? Overwrites{} : OverwritesOf(body)});
      }
      call.SetAttributes(IndexAttr{std::ssize(steps) - 1});
    }
    const LinkedProgram linked = LinkProgram(program, callees, {}, target_.alignment());
    const auto operands = static_cast<int>(region.parameters.size());
    const auto place_of = [&](const Slice& slice, int64_t offset) {
      const int first = slice.space == Space::kArgument ? 0 : operands;
      return Place{first + (slice.space == Space::kScratch ? static_cast<int>(region.results.size()) : slice.index),
                   slice.offset + offset};
    };
    for (const Step& step : linked.steps) {
      if (const auto* copy = std::get_if<CopyStep>(&step.action)) {
        built_.routine.steps.emplace_back(
            CopyBytesStep{place_of(copy->from, 0), place_of(copy->to, 0), copy->from.bytes});
        continue;
      }
      const auto& call = std::get<CallStep>(step.action);
      for (RoutineStep& part : steps[call.routine]) {
        for (Place* place : PlacesOf(part)) *place = place_of(call.buffers[place->buffer], place->offset);
        built_.routine.steps.push_back(std::move(part));
      }
    }
    built_.routine.scratch_bytes = linked.scratch_bytes;
    return absl::OkStatus();
  }

  const Subject& subject_;
  const Target& target_;
  const Backend& backend_;
  const Config& config_;
  KernelCache& cache_;
  BuildCounts& counts_;
  BuiltRegion built_;
};

}  // namespace

Artifact ArtifactFor(const Target& target) {
  return {.device = target.device,
          .target = Cat(target.device == DeviceKind::kCpu ? "cpu:" : "cuda:", target.name),
          .cpu_features = target.features,
          .compiler = std::string(CompilerVersion())};
}

void AddRoutines(std::span<const BuiltRegion> regions, Artifact& artifact) {
  absl::flat_hash_map<std::string, int> numbers;
  for (const BuiltRegion& region : regions) {
    Routine& routine = artifact.routines.emplace_back(region.routine);
    for (LaunchStep* launch : LaunchesOf(routine)) {
      const Kernel& kernel = region.kernels.at(launch->kernel);
      const auto [entry, is_new] = numbers.try_emplace(Encode(kernel), static_cast<int>(artifact.kernels.size()));
      if (is_new) artifact.kernels.push_back(kernel);
      launch->kernel = entry->second;
    }
  }
}

void SetFallback(BuiltRegion fallback, BuiltRegion& region) {
  for (LaunchStep* launch : LaunchesOf(fallback.routine)) launch->kernel += static_cast<int>(region.kernels.size());
  std::ranges::move(fallback.kernels, std::back_inserter(region.kernels));
  region.routine.fallback_steps = std::move(fallback.routine.steps);
  region.routine.scratch_bytes = std::max(region.routine.scratch_bytes, fallback.routine.scratch_bytes);
}

absl::StatusOr<BuiltRegion> BuildRegion(const Subject& subject, const Backend& backend, const Config& config,
                                        KernelCache& cache, BuildCounts& counts) {
  return RegionBuilder(subject, backend, config, cache, counts).Build();
}

}  // namespace hlofarm
