// The parts that cuDNN's convolutions and dots share: checks of their arrays, configs, and the call of a graph.
#pragma once

#include "backends/library_backend.h"
#include "runtime/calls/cudnn/cudnn_calls.h"

namespace hlofarm::backends::cudnn {

inline constexpr int64_t kDefaultWorkspaceMebibytes = 32;
// Tensor cores read rows whose size is a multiple of this.
inline constexpr int64_t kVectorBytes = 16;

// The settings of a config.
struct Settings {
  int64_t workspace_mebibytes = kDefaultWorkspaceMebibytes;
  bool fuses_epilogue = false;
  HF_FIELDS(Settings, workspace_mebibytes, fuses_epilogue);

  int64_t workspace_bytes() const { return workspace_mebibytes << 20; }
};

bool MayUseTf32(Type operands, compiler::Precision precision, int sm);
// Refuses a dot or a convolution for the type or the size of its arrays.
std::optional<options::Refusal> CheckArrays(const CompileUnit& unit, const Instruction& op);

// Adds a config for each of the first `ranks` plans that fit the workspace, of which `promising` are promising. Only
// the device can list cuDNN's plans, so a config names one by its rank.
void AddPlanConfigs(const Settings& settings, int ranks, int promising, std::vector<Config>& configs);
// Adds configs that fuse epilogues, if there are any. cuDNN takes a second to compile each, so none is promising.
void AddFusionConfigs(const Computation& computation, std::vector<Config>& configs);

// Makes a library call of each contraction, together with its epilogue if the config says so.
Computation FuseGraphs(const Computation& computation, const Config& config);
// Adds the body's epilogue, the workspace and the plan's rank to a graph, and returns its call.
artifact::CompiledComputation CallGraph(runtime::CudnnGraph graph, const Computation& body, const Config& config);

}  // namespace hlofarm::backends::cudnn
