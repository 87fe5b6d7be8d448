// Writes attention and its gradient as graphs of cuDNN. Its fused kernels match only the graphs that its own front end
// makes, so the operations, their order and the types of the virtual tensors are all fixed.
#include <cmath>

#include "runtime/calls/cudnn/attention_call.h"
#include "runtime/calls/cudnn/plans.h"

namespace hlofarm::runtime {
namespace {

using Id = CudnnOperations::Id;

// Earlier versions want other graphs, and none has been checked.
constexpr size_t kMinVersion = 91400;
constexpr int64_t kQueryAxis = 2;
constexpr int64_t kKeyAxis = 3;

Dims Swapped(const Dims& dims) { return Pick(dims, {0, 1, 3, 2}); }
StridedArray Transposed(const StridedArray& array) {
  return {array.place, array.type, Swapped(array.dims), Swapped(array.strides)};
}

// Writes the graph of one call.
class AttentionWriter {
 public:
  AttentionWriter(const CudnnAttention& call, const CallSite& site, CudnnOperations& graph)
      : call_(call),
        site_(site),
        graph_(graph),
        q_(graph.InMemory(call.q, site)),
        k_(graph.InMemory(Transposed(call.k), site)),
        log_sum_exp_(Dense(call.log_sum_exp, Type::kF32, call.RowDims())),
        scale_(graph.ByValue(static_cast<float>(call.scale), q_)) {}

  void Forward() {
    const Id scores = HideOutsideBand(ScaledProducts());
    const Id largest = graph_.Reduce(CUDNN_REDUCE_TENSOR_MAX, scores, graph_.Like(log_sum_exp_));
    const Id powers = Map(CUDNN_POINTWISE_EXP, {Map(CUDNN_POINTWISE_SUB, {scores, largest})});
    const Id total = graph_.Reduce(CUDNN_REDUCE_TENSOR_ADD, powers, graph_.Like(log_sum_exp_));
    graph_.Pointwise(CUDNN_POINTWISE_ADD, {largest, Map(CUDNN_POINTWISE_LOG, {total})}, log_sum_exp_);
    const Id weights = Map(CUDNN_POINTWISE_DIV, {powers, total}, call_.q.type);
    const Id v = graph_.InMemory(call_.v, site_);
    graph_.Matmul(weights, v, graph_.InMemory(call_.out, site_));
  }

  void Backward(const CudnnAttentionGradient& gradient) {
    if (gradient.query_counts) {
      const Dims counts{call_.q.dims[0], 1, 1, 1};
      counts_ = {Dense(*gradient.query_counts, Type::kS32, counts), Dense(*gradient.key_counts, Type::kS32, counts)};
    }
    const Id d_out = graph_.InMemory(gradient.d_out, site_);
    const Id row_sums = RowSums(d_out, gradient.row_sums);
    const Id scores = HidePadding(ScaledProducts());
    const Id weights = Map(CUDNN_POINTWISE_EXP, {HideOutsideBand(Map(CUDNN_POINTWISE_SUB, {scores, log_sum_exp_}))});
    SumOverQueries(weights, d_out, gradient.d_v);

    const Id d_weights = Products(d_out, graph_.InMemory(Transposed(call_.v), site_));
    const Id d_scores = Map(CUDNN_POINTWISE_MUL, {Map(CUDNN_POINTWISE_SUB, {d_weights, row_sums}), weights});
    const Id d_products = Map(CUDNN_POINTWISE_MUL, {d_scores, scale_});
    SumOverQueries(d_products, q_, gradient.d_k);

    const Id k = Transpose(k_, Type::kF32);
    const Id d_q = graph_.Matmul(
        d_products, k, Dense(gradient.d_q_sums, Type::kF32, call_.q.dims),
        Lengths(CUDNN_ATTR_OPERATION_MATMUL_GEMM_M_OVERRIDE_DESC, CUDNN_ATTR_OPERATION_MATMUL_GEMM_K_OVERRIDE_DESC));
    graph_.Pointwise(CUDNN_POINTWISE_IDENTITY, {d_q}, graph_.InMemory(gradient.d_q, site_));
  }

 private:
  // The tensors that hold the numbers of queries and of keys.
  struct Counts {
    Id queries;
    Id keys;
  };

  Id Dense(artifact::Place place, Type type, const Dims& dims) {
    return graph_.InMemory({place, type, dims, Strides(dims)}, site_);
  }
  Id Virtual(Type type, const Dims& dims) { return graph_.Virtual(type, dims, Strides(dims)); }

  // Adds an element-wise operation whose result is like its first operand.
  Id Map(cudnnPointwiseMode_t mode, const std::vector<Id>& operands, Type type = Type::kF32,
         cudnnDataType_t precision = CUDNN_DATA_FLOAT) {
    return graph_.Pointwise(mode, operands, graph_.Like(operands[0], type), precision);
  }
  Id Test(cudnnPointwiseMode_t mode, Id a, Id b) { return Map(mode, {a, b}, Type::kPred, CUDNN_DATA_BOOLEAN); }
  Id Iota(Id scores, int64_t axis, cudnnDataType_t precision = CUDNN_DATA_FLOAT) {
    return graph_.Pointwise(CUDNN_POINTWISE_GEN_INDEX, {scores}, graph_.Like(scores, Type::kS32), precision,
                            {{CUDNN_ATTR_POINTWISE_AXIS, axis}});
  }
  Id Hide(Id scores, Id visible) {
    return Map(CUDNN_POINTWISE_BINARY_SELECT, {scores, graph_.ByValue(-INFINITY, scores), visible});
  }

  Id Transpose(Id matrices, Type type) {
    const CudnnTensor from = graph_.tensors()[matrices];
    const Id to = graph_.Virtual(type, Swapped(from.dims), Swapped(from.strides));
    graph_.Add({CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR,
                {{CUDNN_ATTR_OPERATION_RESHAPE_XDESC, matrices}, {CUDNN_ATTR_OPERATION_RESHAPE_YDESC, to}}});
    return to;
  }

  // Gives the counts, if there are any, to the sides of a matmul that run along the queries and along the keys.
  CudnnOperations::Ports Lengths(CudnnAttribute::Name queries, CudnnAttribute::Name keys) const {
    if (!counts_) return {};
    return {{queries, counts_->queries}, {keys, counts_->keys}};
  }

  // Multiplies a row for each query by a column for each key.
  Id Products(Id rows, Id columns) {
    Dims dims = call_.RowDims();
    dims.back() = call_.keys();
    return graph_.Matmul(
        rows, columns, Virtual(Type::kF32, dims),
        Lengths(CUDNN_ATTR_OPERATION_MATMUL_GEMM_M_OVERRIDE_DESC, CUDNN_ATTR_OPERATION_MATMUL_GEMM_N_OVERRIDE_DESC));
  }
  Id ScaledProducts() { return Map(CUDNN_POINTWISE_MUL, {Products(q_, k_), scale_}); }

  Id HidePadding(Id scores) {
    if (!counts_) return scores;
    const Id query = Iota(scores, kQueryAxis, CUDNN_DATA_INT32);
    const Id key = Iota(scores, kKeyAxis, CUDNN_DATA_INT32);
    const Id has_query = Test(CUDNN_POINTWISE_CMP_LT, query, counts_->queries);
    const Id has_key = Test(CUDNN_POINTWISE_CMP_LT, key, counts_->keys);
    return Hide(scores, Test(CUDNN_POINTWISE_LOGICAL_AND, has_query, has_key));
  }

  Id HideOutsideBand(Id scores) {
    if (call_.max_offset < call_.keys() - 1) {
      Id last_key = Iota(scores, kQueryAxis);
      const Id key = Iota(scores, kKeyAxis);
      if (call_.max_offset > 0) {
        const Id shift = graph_.ByValue(static_cast<int32_t>(call_.max_offset), scores);
        last_key = Map(CUDNN_POINTWISE_ADD, {last_key, shift}, Type::kS32, CUDNN_DATA_INT32);
      }
      scores = Hide(scores, Test(CUDNN_POINTWISE_CMP_GE, last_key, key));
    }
    if (call_.min_offset > 1 - call_.queries()) {
      const Id query = Iota(scores, kQueryAxis);
      const Id key = Iota(scores, kKeyAxis);
      const Id window = graph_.ByValue(static_cast<float>(1 - call_.min_offset), scores);
      scores = Hide(scores, Test(CUDNN_POINTWISE_CMP_GT, Map(CUDNN_POINTWISE_ADD, {key, window}), query));
    }
    return scores;
  }

  // Gives d_out . out for each row. The last factor stands where dropout has its own.
  Id RowSums(Id d_out, artifact::Place place) {
    const Id out = graph_.InMemory(call_.out, site_);
    const Id terms = graph_.Pointwise(CUDNN_POINTWISE_MUL, {d_out, out}, Virtual(Type::kF32, call_.out.dims));
    const Id sums = graph_.Reduce(CUDNN_REDUCE_TENSOR_ADD, terms, graph_.Like(log_sum_exp_));
    const Id one = graph_.ByValue(1.0F, sums);
    return graph_.Pointwise(CUDNN_POINTWISE_MUL, {sums, one}, Dense(place, Type::kF32, call_.RowDims()));
  }

  // Multiplies the transposed `factors` by `rows`, and adds up the heads of each group. cuDNN accepts f32 for each
  // head's part, but then gives wrong sums.
  void SumOverQueries(Id factors, Id rows, const StridedArray& result) {
    const Id transposed = Transpose(factors, result.type);
    const Id out = graph_.InMemory(result, site_);
    Dims dims = result.dims;
    dims[1] = call_.q.dims[1];
    const Id of_each_head = graph_.Matmul(
        transposed, rows, dims == result.dims ? out : Virtual(result.type, dims),
        Lengths(CUDNN_ATTR_OPERATION_MATMUL_GEMM_K_OVERRIDE_DESC, CUDNN_ATTR_OPERATION_MATMUL_GEMM_M_OVERRIDE_DESC));
    if (of_each_head != out) graph_.Reduce(CUDNN_REDUCE_TENSOR_ADD, of_each_head, out);
  }

  const CudnnAttention& call_;
  const CallSite& site_;
  CudnnOperations& graph_;
  const Id q_;
  const Id k_;  // It is transposed.
  const Id log_sum_exp_;
  const Id scale_;
  std::optional<Counts> counts_;
};

}  // namespace

absl::Status CheckHostHasCudnnAttention() {
  HF_RETURN_IF_ERROR(CudnnApi::Get().status());
  if (CudnnApi::Get()->version >= kMinVersion) return absl::OkStatus();
  return absl::FailedPreconditionError(Cat("this host has ", CudnnApi::Get()->name, "; for attention, install ",
                                           *NameOfCudnn(kMinVersion), " or later"));
}

absl::StatusOr<Action> CudnnAttention::Bind(const artifact::ExternalCall& call, const CallSite& site) const {
  // The gradient's blocks add to d_q in the order in which they finish.
  CudnnRequest request{.key = Encode(std::string(kHandler), *this),
                       .workspace = workspace,
                       .may_vary_between_runs = gradient.has_value(),
                       .subject = Cat("the attention of ", Shape{q.type, q.dims}.ToString(), " to ", keys(), " keys"),
                       .remedy = "without --prefer cudnn"};
  AttentionWriter writer(*this, site, request.operations);
  if (gradient) {
    writer.Backward(*gradient);
  } else {
    writer.Forward();
  }
  return BindCudnnPlan(request, call, site);
}

}  // namespace hlofarm::runtime
