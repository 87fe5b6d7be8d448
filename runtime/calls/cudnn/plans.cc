#include "runtime/calls/cudnn/plans.h"

#include <algorithm>
#include <bit>
#include <deque>
#include <map>
#include <memory>

namespace hlofarm::runtime {
namespace {

using Descriptor = cudnnBackendDescriptor_t;

constexpr uint64_t kMaxAlignment = 16;

// Engines with these notes round more than the model allows, or spread a NaN over a tile.
constexpr cudnnBackendNumericalNote_t kForbiddenNotes[] = {CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS,
                                                           CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION,
                                                           CUDNN_NUMERICAL_NOTE_FFT, CUDNN_NUMERICAL_NOTE_WINOGRAD};

// One engine of cuDNN, configured for one graph.
struct Plan {
  Descriptor descriptor = nullptr;
  Descriptor config = nullptr;
  int64_t workspace_bytes = 0;
  bool has_run = false;
};

// The plans of one graph, in cuDNN's order. Finishing one can take a compile, so each is made when first needed.
struct PlanList {
  Descriptor graph = nullptr;
  std::vector<cudnnBackendHeurMode_t> modes_left{CUDNN_HEUR_MODE_FALLBACK, CUDNN_HEUR_MODE_A};
  std::deque<Descriptor> configs_left;
  std::deque<Plan> plans;
  std::map<artifact::Algorithm, Plan> named;
};

// Owns the library's handle for one stream, and the plans behind its actions. Equal calls share their plans.
class CudnnLibrary {
 public:
  explicit CudnnLibrary(const CudnnApi& api) : api_(api), handle_(nullptr, api.cudnnDestroy), descriptors_(api) {}

  static absl::StatusOr<std::unique_ptr<CudnnLibrary>> Open(Stream& stream) {
    HF_RETURN_IF_ERROR(CudnnApi::Get().status());
    const CudnnApi& api = *CudnnApi::Get();
    auto library = std::make_unique<CudnnLibrary>(api);
    cudnnHandle_t handle = nullptr;
    HF_CUDNN(api, cudnnCreate, &handle);
    library->handle_.reset(handle);
    HF_CUDNN(api, cudnnSetStream, handle, static_cast<cudaStream_t>(stream.native()));
    return library;
  }

  absl::StatusOr<Action> Bind(const CudnnRequest& request, const artifact::ExternalCall& call, const CallSite& site) {
    Dims ids;
    std::vector<void*> addresses;
    uint64_t address_bits = kMaxAlignment;
    for (CudnnOperations::Id id = 0; id < request.operations.tensors().size(); ++id) {
      const CudnnTensor& tensor = request.operations.tensors()[id];
      if (tensor.storage == CudnnTensor::Storage::kVirtual) continue;
      ids.push_back(CudnnOperations::UniqueId(id));
      addresses.push_back(tensor.storage == CudnnTensor::Storage::kByValue ? AddressOf(tensor.bits) : tensor.address);
      address_bits |= reinterpret_cast<uintptr_t>(tensor.address);
    }
    HF_ASSIGN_OR_RETURN(Plan* const plan, FindPlan(request, call, int64_t{1} << std::countr_zero(address_bits)));
    if (site.chosen != nullptr) {
      HF_ASSIGN_OR_RETURN(*site.chosen, AlgorithmOf(plan->config));
    }
    // A call may be bound again and again, so this descriptor lasts only as long as its action.
    auto owner = std::make_shared<CudnnDescriptors>(api_);
    HF_ASSIGN_OR_RETURN(
        const Descriptor arguments,
        owner->Make(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR,
                    {{CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, ids},
                     {CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, std::span<void* const>(addresses)},
                     {CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, site.At(request.workspace.place)}}));
    Action action = [this, plan, arguments, owner] {
      HF_CUDNN(api_, cudnnBackendExecute, handle_.get(), plan->descriptor, arguments);
      return absl::OkStatus();
    };
    // The first call loads the library's kernel, which should not happen while a graph is captured.
    if (!std::exchange(plan->has_run, true)) HF_RETURN_IF_ERROR(action());
    return action;
  }

 private:
  struct alignas(kMaxAlignment) Constant {
    uint32_t bits;
  };

  void* AddressOf(uint32_t bits) { return &(constants_[bits] = {bits}); }

  absl::StatusOr<Plan*> FindPlan(const CudnnRequest& request, const artifact::ExternalCall& call, int64_t alignment) {
    PlanList& list = lists_[Encode(request.key, alignment)];
    if (list.graph == nullptr) {
      HF_ASSIGN_OR_RETURN(list.graph, request.operations.Describe(handle_.get(), alignment, descriptors_));
    }
    if (!call.algorithm.empty()) return FindNamedPlan(request, call.algorithm, list);
    Plan* last = nullptr;
    int fitting = 0;
    for (size_t next = 0; fitting <= call.algorithm_rank;) {
      if (next < list.plans.size()) {
        Plan& plan = list.plans[next++];
        if (plan.workspace_bytes > request.workspace.bytes) continue;
        last = &plan;
        ++fitting;
      } else if (!list.configs_left.empty()) {
        HF_ASSIGN_OR_RETURN(const std::optional<Plan> plan, MakePlan(list.configs_left.front(), request));
        list.configs_left.pop_front();
        if (plan) list.plans.push_back(*plan);
      } else if (!list.modes_left.empty()) {
        HF_RETURN_IF_ERROR(AskHeuristics(list));
      } else {
        break;
      }
    }
    if (last != nullptr) return last;
    const std::string room = list.plans.empty() ? "" : Cat(" in under ", list.plans[0].workspace_bytes, " bytes");
    return Unsupported(api_.name, " has no plan on this GPU for ", request.subject, room,
                       "; compile the model again with tuning, or ", request.remedy);
  }

  absl::StatusOr<Plan*> FindNamedPlan(const CudnnRequest& request, const artifact::Algorithm& algorithm,
                                      PlanList& list) {
    if (!list.named.contains(algorithm)) {
      const absl::StatusOr<Descriptor> config = ConfigOf(algorithm, list.graph);
      if (config.ok()) {
        HF_ASSIGN_OR_RETURN(const std::optional<Plan> plan, MakePlan(*config, request));
        if (plan) list.named[algorithm] = *plan;
      }
    }
    const auto found = list.named.find(algorithm);
    if (found != list.named.end() && found->second.workspace_bytes <= request.workspace.bytes) return &found->second;
    return Unsupported(api_.name, " cannot run the tuned engine ", algorithm[0], " on this GPU for ", request.subject,
                       "; compile the model again");
  }

  absl::StatusOr<Descriptor> ConfigOf(const artifact::Algorithm& algorithm, Descriptor graph) {
    HF_ASSIGN_OR_RETURN(const Descriptor engine, descriptors_.Make(CUDNN_BACKEND_ENGINE_DESCRIPTOR,
                                                                   {{CUDNN_ATTR_ENGINE_OPERATION_GRAPH, graph},
                                                                    {CUDNN_ATTR_ENGINE_GLOBAL_INDEX, algorithm[0]}}));
    std::vector<Descriptor> knobs;
    for (size_t i = 1; i + 1 < algorithm.size(); i += 2) {
      HF_ASSIGN_OR_RETURN(knobs.emplace_back(),
                          descriptors_.Make(CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR,
                                            {{CUDNN_ATTR_KNOB_CHOICE_KNOB_TYPE, CUDNN_TYPE_KNOB_TYPE,
                                              static_cast<int32_t>(algorithm[i])},
                                             {CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE, algorithm[i + 1]}}));
    }
    std::vector<CudnnAttribute> parts{{CUDNN_ATTR_ENGINECFG_ENGINE, engine}};
    if (!knobs.empty())
      parts.emplace_back(CUDNN_ATTR_ENGINECFG_KNOB_CHOICES, CUDNN_TYPE_BACKEND_DESCRIPTOR,
                         std::span<const Descriptor>(knobs));
    return descriptors_.Make(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, parts);
  }

  absl::StatusOr<artifact::Algorithm> AlgorithmOf(Descriptor config) {
    HF_ASSIGN_OR_RETURN(const Descriptor engine, EngineOf(config));
    artifact::Algorithm algorithm(1);
    int64_t count = 0;
    HF_CUDNN(api_, cudnnBackendGetAttribute, engine, CUDNN_ATTR_ENGINE_GLOBAL_INDEX, CUDNN_TYPE_INT64, 1, &count,
             algorithm.data());
    // The library may know more kinds of knob than our headers do.
    std::vector<Descriptor> knobs(size_t{2} * CUDNN_KNOB_TYPE_COUNTS);
    for (Descriptor& knob : knobs) {
      HF_ASSIGN_OR_RETURN(knob, descriptors_.Empty(CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR));
    }
    HF_CUDNN(api_, cudnnBackendGetAttribute, config, CUDNN_ATTR_ENGINECFG_KNOB_CHOICES, CUDNN_TYPE_BACKEND_DESCRIPTOR,
             std::ssize(knobs), &count, static_cast<void*>(knobs.data()));
    knobs.resize(std::min(count, std::ssize(knobs)));
    std::map<int32_t, int64_t> values;
    for (const Descriptor knob : knobs) {
      int32_t type = 0;
      HF_CUDNN(api_, cudnnBackendGetAttribute, knob, CUDNN_ATTR_KNOB_CHOICE_KNOB_TYPE, CUDNN_TYPE_KNOB_TYPE, 1, &count,
               &type);
      HF_CUDNN(api_, cudnnBackendGetAttribute, knob, CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE, CUDNN_TYPE_INT64, 1, &count,
               &values[type]);
    }
    for (const auto& [type, value] : values) algorithm.insert(algorithm.end(), {type, value});
    return algorithm;
  }

  absl::Status AskHeuristics(PlanList& list) {
    const cudnnBackendHeurMode_t mode = list.modes_left.back();
    list.modes_left.pop_back();
    const absl::StatusOr<Descriptor> heuristics = descriptors_.Make(
        CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR, {{CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, list.graph},
                                              {CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, mode}});
    if (absl::IsUnimplemented(heuristics.status())) return absl::OkStatus();
    HF_RETURN_IF_ERROR(heuristics.status());
    int64_t count = 0;
    HF_CUDNN(api_, cudnnBackendGetAttribute, *heuristics, CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR,
             0, &count, nullptr);
    if (count == 0) return absl::OkStatus();
    std::vector<Descriptor> configs(count);
    for (Descriptor& config : configs) {
      HF_ASSIGN_OR_RETURN(config, descriptors_.Empty(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR));
    }
    HF_CUDNN(api_, cudnnBackendGetAttribute, *heuristics, CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR,
             std::ssize(configs), &count, static_cast<void*>(configs.data()));
    list.configs_left.assign(configs.begin(), configs.begin() + count);
    return absl::OkStatus();
  }

  absl::StatusOr<Descriptor> EngineOf(Descriptor config) {
    HF_ASSIGN_OR_RETURN(Descriptor engine, descriptors_.Empty(CUDNN_BACKEND_ENGINE_DESCRIPTOR));
    int64_t count = 0;
    HF_CUDNN(api_, cudnnBackendGetAttribute, config, CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1,
             &count, static_cast<void*>(&engine));
    return engine;
  }

  // Returns nothing if the engine loses precision or turns the graph down.
  absl::StatusOr<std::optional<Plan>> MakePlan(Descriptor config, const CudnnRequest& request) {
    HF_ASSIGN_OR_RETURN(const Descriptor engine, EngineOf(config));
    int64_t count = 0;
    std::vector<cudnnBackendNumericalNote_t> notes(CUDNN_NUMERICAL_NOTE_TYPE_COUNT);
    HF_CUDNN(api_, cudnnBackendGetAttribute, engine, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE,
             std::ssize(notes), &count, notes.data());
    notes.resize(std::min(count, std::ssize(notes)));
    const auto has = [&](cudnnBackendNumericalNote_t note) { return std::ranges::count(notes, note) > 0; };
    if (std::ranges::any_of(kForbiddenNotes, has) ||
        (!request.may_use_tensor_cores && has(CUDNN_NUMERICAL_NOTE_TENSOR_CORE)) ||
        (!request.may_vary_between_runs && has(CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC))) {
      return std::nullopt;
    }
    const absl::StatusOr<Descriptor> made = descriptors_.Make(
        CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR, {{CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, handle_.get()},
                                                  {CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, config}});
    // The heuristics also suggest engines that turn the graph down, each with an error of its own.
    if (!made.ok()) return std::nullopt;
    Plan plan{*made, config};
    HF_CUDNN(api_, cudnnBackendGetAttribute, *made, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1,
             &count, &plan.workspace_bytes);
    return plan;
  }

  const CudnnApi& api_;
  std::unique_ptr<cudnnContext, decltype(CudnnApi::cudnnDestroy)> handle_;
  CudnnDescriptors descriptors_;
  std::map<std::string, PlanList> lists_;
  std::map<uint32_t, Constant> constants_;  // They are keyed by their bits. cuDNN reads them at each call.
};

}  // namespace

absl::StatusOr<std::string> LocalCudnn() {
  HF_RETURN_IF_ERROR(CudnnApi::Get().status());
  return CudnnApi::Get()->name;
}

absl::StatusOr<Action> BindCudnnPlan(const CudnnRequest& request, const artifact::ExternalCall& call,
                                     const CallSite& site) {
  HF_ASSIGN_OR_RETURN(CudnnLibrary* const library, site.context.Get<CudnnLibrary>());
  return library->Bind(request, call, site);
}

}  // namespace hlofarm::runtime
