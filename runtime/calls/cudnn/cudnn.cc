// Binds graphs to cuDNN's plans.
#include <algorithm>
#include <bit>
#include <deque>
#include <map>
#include <memory>

#include "runtime/calls/cudnn/api.h"
#include "runtime/calls/cudnn/cudnn_calls.h"

// Version 9 deprecates the handles of plans and graphs and the NaN rule of an op, but its releases still read them.
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

namespace hlofarm::runtime {
namespace {

using Descriptor = cudnnBackendDescriptor_t;

constexpr uint64_t kMaxAlignment = 16;

// The ids of a graph's tensors. The operand of the epilogue's op i is kFirstEpilogueId + i.
constexpr int64_t kLhsId = 1;
constexpr int64_t kRhsId = 2;
constexpr int64_t kOutId = 3;
constexpr int64_t kFirstEpilogueId = 4;

// Engines with these notes round more than the model allows, spread a NaN over a tile, or differ from run to run.
constexpr cudnnBackendNumericalNote_t kForbiddenNotes[] = {
    CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS, CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION,
    CUDNN_NUMERICAL_NOTE_FFT, CUDNN_NUMERICAL_NOTE_WINOGRAD, CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC};

absl::StatusOr<cudnnDataType_t> DataType(Type type) {
  if (type == Type::kF16) return CUDNN_DATA_HALF;
  if (type == Type::kBF16) return CUDNN_DATA_BFLOAT16;
  if (type == Type::kF32) return CUDNN_DATA_FLOAT;
  return Unsupported("cuDNN is not used for ", Name(type), " arrays");
}

absl::StatusOr<cudnnPointwiseMode_t> ModeOf(LibraryOp op) {
  switch (op) {
    case LibraryOp::kAdd: return CUDNN_POINTWISE_ADD;
    case LibraryOp::kLogistic: return CUDNN_POINTWISE_SIGMOID_FWD;
    case LibraryOp::kMultiply: return CUDNN_POINTWISE_MUL;
    case LibraryOp::kRelu: return CUDNN_POINTWISE_RELU_FWD;
    case LibraryOp::kSubtract: return CUDNN_POINTWISE_SUB;
    case LibraryOp::kTanh: return CUDNN_POINTWISE_TANH_FWD;
    default: return Unsupported("cuDNN is not used for this op of an epilogue");
  }
}

// cuDNN's names for the parts of one kind of convolution.
struct ConvolutionNames {
  cudnnBackendDescriptorType_t operation;
  cudnnBackendAttributeName_t lhs, rhs, out, window, alpha, beta;
};

// The rows are in the order of GraphHead.
constexpr ConvolutionNames kConvolutionNames[] = {
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA},
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA},
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA},
};

// Makes the descriptors of one graph, whose addresses must all be multiples of `alignment`. A constant of the epilogue
// is passed by value, as an f32.
class GraphWriter {
 public:
  GraphWriter(const CudnnGraph& graph, int64_t alignment, CudnnDescriptors& descriptors)
      : graph_(graph), alignment_(alignment), descriptors_(descriptors) {}

  absl::StatusOr<Descriptor> Write(cudnnHandle_t handle) {
    std::vector<Descriptor> operations;
    HF_ASSIGN_OR_RETURN(const Descriptor lhs, MakeTensor(graph_.lhs, kLhsId));
    HF_ASSIGN_OR_RETURN(const Descriptor rhs, MakeTensor(graph_.rhs, kRhsId));
    HF_ASSIGN_OR_RETURN(Descriptor sums, ResultAfter(0));
    HF_ASSIGN_OR_RETURN(operations.emplace_back(),
                        graph_.head == GraphHead::kMatmul ? Matmul(lhs, rhs, sums) : Convolution(lhs, rhs, sums));
    for (int64_t i = 0; i < std::ssize(graph_.epilogue); ++i) {
      HF_ASSIGN_OR_RETURN(const Descriptor next, ResultAfter(i + 1));
      HF_ASSIGN_OR_RETURN(operations.emplace_back(), Pointwise(i, std::exchange(sums, next), next));
    }
    return descriptors_.Make(
        CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR,
        {{CUDNN_ATTR_OPERATIONGRAPH_OPS, CUDNN_TYPE_BACKEND_DESCRIPTOR, std::span<const Descriptor>(operations)},
         {CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, handle}});
  }

 private:
  // Says where a tensor's values are.
  enum class Storage : uint8_t { kInMemory, kInRegisters, kByValue };

  absl::StatusOr<Descriptor> MakeTensor(const StridedArray& array, int64_t id, Storage storage = Storage::kInMemory) {
    HF_ASSIGN_OR_RETURN(const cudnnDataType_t type, DataType(storage == Storage::kInMemory ? array.type : Type::kF32));
    return descriptors_.Make(
        CUDNN_BACKEND_TENSOR_DESCRIPTOR,
        {{CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, type},
         {CUDNN_ATTR_TENSOR_DIMENSIONS, array.dims},
         {CUDNN_ATTR_TENSOR_STRIDES, array.strides},
         {CUDNN_ATTR_TENSOR_UNIQUE_ID, id},
         {CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, storage == Storage::kByValue ? int64_t{sizeof(float)} : alignment_},
         {CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, storage == Storage::kInRegisters},
         {CUDNN_ATTR_TENSOR_IS_BY_VALUE, CUDNN_TYPE_BOOLEAN, storage == Storage::kByValue}});
  }

  // Describes the value after that many ops of the epilogue.
  absl::StatusOr<Descriptor> ResultAfter(int64_t ops) {
    const auto all = std::ssize(graph_.epilogue);
    return ops == all ? MakeTensor(graph_.out, kOutId)
                      : MakeTensor(graph_.out, kFirstEpilogueId + all + ops, Storage::kInRegisters);
  }

  absl::StatusOr<Descriptor> EpilogueOperand(int64_t op) {
    const BroadcastOperand& operand = graph_.epilogue[op].operand;
    StridedArray array = graph_.out;
    if (operand.count != Product(array.dims)) {
      const size_t features = graph_.head == GraphHead::kMatmul ? 2 : 1;
      const int64_t count = std::max<int64_t>(operand.count, 1);
      if (count > 1 && (count != array.dims[features] || operand.repeat != 1))
        return Unsupported("cuDNN is not used for an operand that is broadcast in that way");
      array.dims.assign(array.dims.size(), 1);
      array.strides.assign(array.dims.size(), count);
      array.dims[features] = count;
      array.strides[features] = 1;
    }
    return MakeTensor(array, kFirstEpilogueId + op, operand.count == 0 ? Storage::kByValue : Storage::kInMemory);
  }

  absl::StatusOr<Descriptor> Convolution(Descriptor lhs, Descriptor rhs, Descriptor out) {
    HF_ASSIGN_OR_RETURN(
        const Descriptor window,
        descriptors_.Make(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR,
                          {{CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT},
                           {CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, CUDNN_CROSS_CORRELATION},
                           {CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, std::ssize(graph_.strides)},
                           {CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, graph_.padding},
                           {CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, graph_.padding},
                           {CUDNN_ATTR_CONVOLUTION_DILATIONS, graph_.dilations},
                           {CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, graph_.strides}}));
    const ConvolutionNames& names = kConvolutionNames[static_cast<int>(graph_.head)];
    return descriptors_.Make(names.operation, {{names.lhs, lhs},
                                               {names.rhs, rhs},
                                               {names.out, out},
                                               {names.window, window},
                                               {names.alpha, CUDNN_TYPE_FLOAT, 1.0F},
                                               {names.beta, CUDNN_TYPE_FLOAT, 0.0F}});
  }

  absl::StatusOr<Descriptor> Matmul(Descriptor lhs, Descriptor rhs, Descriptor out) {
    HF_ASSIGN_OR_RETURN(const Descriptor matmul,
                        descriptors_.Make(CUDNN_BACKEND_MATMUL_DESCRIPTOR,
                                          {{CUDNN_ATTR_MATMUL_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT}}));
    return descriptors_.Make(CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR, {{CUDNN_ATTR_OPERATION_MATMUL_ADESC, lhs},
                                                                         {CUDNN_ATTR_OPERATION_MATMUL_BDESC, rhs},
                                                                         {CUDNN_ATTR_OPERATION_MATMUL_CDESC, out},
                                                                         {CUDNN_ATTR_OPERATION_MATMUL_DESC, matmul}});
  }

  absl::StatusOr<Descriptor> Pointwise(int64_t op, Descriptor x, Descriptor y) {
    HF_ASSIGN_OR_RETURN(const cudnnPointwiseMode_t mode, ModeOf(graph_.epilogue[op].op));
    std::vector<CudnnAttribute> how{{CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, mode},
                                    {CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT}};
    if (mode == CUDNN_POINTWISE_RELU_FWD) {
      how.emplace_back(CUDNN_ATTR_POINTWISE_NAN_PROPAGATION, CUDNN_TYPE_NAN_PROPOGATION, CUDNN_PROPAGATE_NAN);
    }
    HF_ASSIGN_OR_RETURN(const Descriptor pointwise, descriptors_.Make(CUDNN_BACKEND_POINTWISE_DESCRIPTOR, how));
    std::vector<CudnnAttribute> parts{{CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, pointwise},
                                      {CUDNN_ATTR_OPERATION_POINTWISE_XDESC, x},
                                      {CUDNN_ATTR_OPERATION_POINTWISE_YDESC, y}};
    if (IsBinary(graph_.epilogue[op].op)) {
      HF_ASSIGN_OR_RETURN(const Descriptor operand, EpilogueOperand(op));
      parts.emplace_back(CUDNN_ATTR_OPERATION_POINTWISE_BDESC, operand);
    }
    return descriptors_.Make(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR, parts);
  }

  const CudnnGraph& graph_;
  const int64_t alignment_;
  CudnnDescriptors& descriptors_;
};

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

  absl::StatusOr<Action> Bind(const CudnnGraph& graph, const artifact::ExternalCall& call, const CallSite& site) {
    Dims ids{kLhsId, kRhsId, kOutId};
    std::vector<void*> addresses{site.At(graph.lhs.place), site.At(graph.rhs.place), site.At(graph.out.place)};
    uint64_t address_bits = kMaxAlignment;
    for (const void* address : addresses) address_bits |= reinterpret_cast<uintptr_t>(address);
    for (int64_t i = 0; i < std::ssize(graph.epilogue); ++i) {
      if (!IsBinary(graph.epilogue[i].op)) continue;
      ids.push_back(kFirstEpilogueId + i);
      const BroadcastOperand& operand = graph.epilogue[i].operand;
      void* const address = site.At(operand.place);
      address_bits |= reinterpret_cast<uintptr_t>(address);
      addresses.push_back(address != nullptr ? address : AddressOf(static_cast<float>(operand.constant)));
    }
    HF_ASSIGN_OR_RETURN(Plan* const plan, FindPlan(graph, call, int64_t{1} << std::countr_zero(address_bits)));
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
                     {CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, site.At(graph.workspace.place)}}));
    Action action = [this, plan, arguments, owner] {
      HF_CUDNN(api_, cudnnBackendExecute, handle_.get(), plan->descriptor, arguments);
      return absl::OkStatus();
    };
    // The first call loads the library's kernel, which should not happen while a graph is captured.
    if (!std::exchange(plan->has_run, true)) HF_RETURN_IF_ERROR(action());
    return action;
  }

 private:
  float* AddressOf(float constant) { return &(constants_[std::bit_cast<uint32_t>(constant)] = constant); }

  absl::StatusOr<Plan*> FindPlan(const CudnnGraph& graph, const artifact::ExternalCall& call, int64_t alignment) {
    // Graphs that differ only in their workspace have the same list of plans.
    CudnnGraph key = graph;
    key.workspace = {};
    PlanList& list = lists_[Encode(key, alignment)];
    if (list.graph == nullptr) {
      HF_ASSIGN_OR_RETURN(list.graph, GraphWriter(graph, alignment, descriptors_).Write(handle_.get()));
    }
    if (!call.algorithm.empty()) return FindNamedPlan(graph, call.algorithm, list);
    Plan* last = nullptr;
    int fitting = 0;
    for (size_t next = 0; fitting <= call.algorithm_rank;) {
      if (next < list.plans.size()) {
        Plan& plan = list.plans[next++];
        if (plan.workspace_bytes > graph.workspace.bytes) continue;
        last = &plan;
        ++fitting;
      } else if (!list.configs_left.empty()) {
        HF_ASSIGN_OR_RETURN(const std::optional<Plan> plan, MakePlan(list.configs_left.front(), graph));
        list.configs_left.pop_front();
        if (plan) list.plans.push_back(*plan);
      } else if (!list.modes_left.empty()) {
        HF_RETURN_IF_ERROR(AskHeuristics(list));
      } else {
        break;
      }
    }
    if (last != nullptr) return last;
    return Unsupported(api_.name, " has no plan on this GPU for ", Shape{graph.lhs.type, graph.lhs.dims}.ToString(),
                       " with ", Shape{graph.rhs.type, graph.rhs.dims}.ToString(),
                       "; compile the model again with tuning, or with --prefer cublaslt");
  }

  absl::StatusOr<Plan*> FindNamedPlan(const CudnnGraph& graph, const artifact::Algorithm& algorithm, PlanList& list) {
    if (!list.named.contains(algorithm)) {
      const absl::StatusOr<Descriptor> config = ConfigOf(algorithm, list.graph);
      if (config.ok()) {
        HF_ASSIGN_OR_RETURN(const std::optional<Plan> plan, MakePlan(*config, graph));
        if (plan) list.named[algorithm] = *plan;
      }
    }
    const auto found = list.named.find(algorithm);
    if (found != list.named.end() && found->second.workspace_bytes <= graph.workspace.bytes) return &found->second;
    return Unsupported(api_.name, " cannot run the tuned engine ", algorithm[0], " on this GPU for ",
                       Shape{graph.lhs.type, graph.lhs.dims}.ToString(), " with ",
                       Shape{graph.rhs.type, graph.rhs.dims}.ToString(), "; compile the model again");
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
  absl::StatusOr<std::optional<Plan>> MakePlan(Descriptor config, const CudnnGraph& graph) {
    HF_ASSIGN_OR_RETURN(const Descriptor engine, EngineOf(config));
    int64_t count = 0;
    std::vector<cudnnBackendNumericalNote_t> notes(CUDNN_NUMERICAL_NOTE_TYPE_COUNT);
    HF_CUDNN(api_, cudnnBackendGetAttribute, engine, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE,
             std::ssize(notes), &count, notes.data());
    notes.resize(std::min(count, std::ssize(notes)));
    const bool may_use_tensor_cores = graph.may_use_tf32 || graph.lhs.type != Type::kF32;
    if (std::ranges::find_first_of(notes, kForbiddenNotes) != notes.end()) return std::nullopt;
    if (!may_use_tensor_cores && std::ranges::count(notes, CUDNN_NUMERICAL_NOTE_TENSOR_CORE) > 0) return std::nullopt;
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
  std::map<uint32_t, float> constants_;  // They are keyed by their bits. cuDNN reads them at each call.
};

}  // namespace

absl::StatusOr<std::string> LocalCudnn() {
  HF_RETURN_IF_ERROR(CudnnApi::Get().status());
  return CudnnApi::Get()->name;
}

absl::StatusOr<Action> CudnnGraph::Bind(const artifact::ExternalCall& call, const CallSite& site) const {
  HF_ASSIGN_OR_RETURN(CudnnLibrary* const library, site.context.Get<CudnnLibrary>());
  return library->Bind(*this, call, site);
}

}  // namespace hlofarm::runtime
