// Checks and binds oneDNN's calls. This is the only file that depends on the library's version.
#include <oneapi/dnnl/dnnl.h>
#include <oneapi/dnnl/dnnl_debug.h>

#include <algorithm>
#include <bit>
#include <map>

#include "artifact/sizes.h"
#include "runtime/calls/envelope.h"
#include "runtime/calls/onednn/onednn_calls.h"
#include "runtime/cpu/pool.h"
#include "runtime/shared_library.h"

#define HF_DNNL_FUNCTIONS(X)                    \
  X(dnnl_dilated_convolution_forward_desc_init) \
  X(dnnl_engine_create)                         \
  X(dnnl_engine_destroy)                        \
  X(dnnl_matmul_desc_init)                      \
  X(dnnl_memory_create)                         \
  X(dnnl_memory_desc_equal)                     \
  X(dnnl_memory_desc_get_size)                  \
  X(dnnl_memory_desc_init_by_strides)           \
  X(dnnl_memory_desc_init_by_tag)               \
  X(dnnl_memory_destroy)                        \
  X(dnnl_memory_set_data_handle)                \
  X(dnnl_post_ops_append_binary)                \
  X(dnnl_post_ops_append_eltwise)               \
  X(dnnl_post_ops_create)                       \
  X(dnnl_post_ops_destroy)                      \
  X(dnnl_primitive_attr_clone)                  \
  X(dnnl_primitive_attr_set_post_ops)           \
  X(dnnl_primitive_attr_create)                 \
  X(dnnl_primitive_attr_destroy)                \
  X(dnnl_primitive_attr_set_fpmath_mode)        \
  X(dnnl_primitive_attr_set_scratchpad_mode)    \
  X(dnnl_primitive_create)                      \
  X(dnnl_primitive_desc_create)                 \
  X(dnnl_primitive_desc_destroy)                \
  X(dnnl_primitive_desc_query_md)               \
  X(dnnl_primitive_destroy)                     \
  X(dnnl_primitive_execute)                     \
  X(dnnl_reorder_primitive_desc_create)         \
  X(dnnl_sgemm)                                 \
  X(dnnl_status2str)                            \
  X(dnnl_stream_create)                         \
  X(dnnl_stream_destroy)

// Calls a function of the table `api_`, and returns its error with its name.
#define HF_DNNL(function, ...)                                                           \
  do {                                                                                   \
    if (const dnnl_status_t result = api_.function(__VA_ARGS__); result != dnnl_success) \
      return Internal("oneDNN's " #function " failed: ", api_.dnnl_status2str(result));  \
  } while (false)

namespace hlofarm::runtime {
namespace {

struct Api {
  HF_DNNL_FUNCTIONS(HF_DECLARE_FUNCTION)
};

absl::StatusOr<Api> OpenApi() {
  HF_ASSIGN_OR_RETURN(const SharedLibrary library, SharedLibrary::Open({Cat("libdnnl.so.", DNNL_VERSION_MAJOR)},
                                                                       "install oneDNN (Debian's package libdnnl2)"));
  Api table;
  HF_DNNL_FUNCTIONS(HF_FIND_FUNCTION)
  return table;
}

const absl::StatusOr<Api>& TheApi() { return OpenOnce<OpenApi>(); }

// oneDNN reads a whole dnnl_dims_t, however few dimensions there are.
std::array<dnnl_dim_t, DNNL_MAX_NDIMS> Padded(const Dims& dims) {
  std::array<dnnl_dim_t, DNNL_MAX_NDIMS> padded{};
  std::ranges::copy(dims, padded.begin());
  return padded;
}

absl::StatusOr<dnnl_alg_kind_t> AlgorithmOf(LibraryOp op) {
  switch (op) {
    case LibraryOp::kAbs: return dnnl_eltwise_abs;
    case LibraryOp::kLogistic: return dnnl_eltwise_logistic;
    case LibraryOp::kSqrt: return dnnl_eltwise_sqrt;
    case LibraryOp::kSquare: return dnnl_eltwise_square;
    case LibraryOp::kTanh: return dnnl_eltwise_tanh;
    case LibraryOp::kAdd: return dnnl_binary_add;
    case LibraryOp::kDivide: return dnnl_binary_div;
    case LibraryOp::kMultiply: return dnnl_binary_mul;
    case LibraryOp::kSubtract: return dnnl_binary_sub;
    default: return Unsupported("oneDNN is not used for the element-wise op ", static_cast<int>(op));
  }
}

// Leaves out the epilogue's places, so that equal calls at other addresses share a primitive.
std::string KeyOf(const std::vector<EpilogueOp>& epilogue) {
  Encoder key;
  for (const EpilogueOp& op : epilogue) key.Put(op.op, op.operand.count, op.operand.repeat);
  return key.Take();
}

// A primitive with a memory object for each argument. The last argument is its scratchpad.
struct Primitive {
  dnnl_primitive_desc_t descriptor = nullptr;
  dnnl_primitive_t handle = nullptr;
  std::vector<dnnl_exec_arg_t> arguments;
};

// A convolution, and the primitive that first copies its filter if oneDNN wants another layout.
struct ConvolutionPrimitives {
  Primitive convolve;
  std::optional<Primitive> reorder_filter;
};

// Owns the primitives and the working memory behind its actions, which must run one at a time. Equal calls share their
// primitives.
class OneDnnLibrary {
 public:
  explicit OneDnnLibrary(Stream& stream) : cpu_stream_(stream) {}
  ~OneDnnLibrary() {
    while (!owned_.empty()) owned_.pop_back();
  }

  static absl::StatusOr<std::unique_ptr<OneDnnLibrary>> Open(Stream& stream) {
    HF_RETURN_IF_ERROR(OpenOneDnn());
    auto library = std::make_unique<OneDnnLibrary>(stream);
    HF_RETURN_IF_ERROR(library->Start());
    return library;
  }

  // Binds the matmul primitive, which takes no batch. Only the epilogue's addresses are taken from `site`.
  absl::StatusOr<Action> BindMatmul(const Gemm& gemm, const std::vector<EpilogueOp>& epilogue, const CallSite& site) {
    if (!gemm.batch.empty()) return Unsupported("oneDNN's primitive is not used for a batch");
    Encoder key;
    for (const GemmOperand& operand : {gemm.lhs, gemm.rhs, gemm.out})
      key.Put(operand.type, operand.transposed, operand.leading);
    key.Put(gemm.m, gemm.n, gemm.k, KeyOf(epilogue));
    if (!matmuls_.contains(key.bytes())) {
      HF_ASSIGN_OR_RETURN(matmuls_[key.bytes()], MakeMatmul(gemm, epilogue));
    }
    return [this, &matmul = matmuls_[key.bytes()],
            addresses = WithEpilogue({gemm.lhs.data, gemm.rhs.data, gemm.out.data}, epilogue, site)] {
      return Execute(matmul, addresses);
    };
  }

  absl::StatusOr<Action> BindConvolution(const OneDnnConvolution& convolution, const CallSite& site) {
    const std::string key = Encode(convolution.input_dims, convolution.filter_dims, convolution.output_dims,
                                   convolution.strides, convolution.dilations, convolution.pad_low,
                                   convolution.pad_high, convolution.groups, KeyOf(convolution.epilogue));
    if (!convolutions_.contains(key)) {
      HF_ASSIGN_OR_RETURN(convolutions_[key], MakeConvolution(convolution));
    }
    return [this, &primitives = convolutions_[key], filter = site.At(convolution.filter),
            addresses =
                WithEpilogue({site.At(convolution.input), site.At(convolution.filter), site.At(convolution.output)},
                             convolution.epilogue, site)]() mutable {
      if (primitives.reorder_filter) {
        addresses[1] = reordered_filter_.data();
        HF_RETURN_IF_ERROR(Execute(*primitives.reorder_filter, std::array{filter, addresses[1]}));
      }
      return Execute(primitives.convolve, addresses);
    };
  }

 private:
  absl::Status Start() {
    HF_DNNL(dnnl_engine_create, &engine_, dnnl_cpu, 0);
    owned_.emplace_back(engine_, api_.dnnl_engine_destroy);
    HF_DNNL(dnnl_stream_create, &stream_, engine_, dnnl_stream_default_flags);
    owned_.emplace_back(stream_, api_.dnnl_stream_destroy);
    HF_DNNL(dnnl_primitive_attr_create, &attributes_);
    owned_.emplace_back(attributes_, api_.dnnl_primitive_attr_destroy);
    HF_DNNL(dnnl_primitive_attr_set_scratchpad_mode, attributes_, dnnl_scratchpad_mode_user);
    HF_DNNL(dnnl_primitive_attr_set_fpmath_mode, attributes_, dnnl_fpmath_mode_strict);
    return absl::OkStatus();
  }

  std::vector<std::byte*> WithEpilogue(std::vector<std::byte*> addresses, const std::vector<EpilogueOp>& epilogue,
                                       const CallSite& site) {
    for (const auto& [op, operand] : epilogue) {
      if (!IsBinary(op)) continue;
      const auto constant = static_cast<float>(operand.constant);
      float& kept = constants_.try_emplace(std::bit_cast<uint32_t>(constant), constant).first->second;
      addresses.push_back(operand.place ? site.At(*operand.place) : reinterpret_cast<std::byte*>(&kept));
    }
    return addresses;
  }

  // On the CPU a primitive has finished when this returns.
  absl::Status Execute(const Primitive& primitive, std::span<std::byte* const> addresses) const {
    const dnnl_exec_arg_t* argument = primitive.arguments.data();
    for (std::byte* address : addresses) HF_DNNL(dnnl_memory_set_data_handle, argument++->memory, address);
    HF_DNNL(dnnl_memory_set_data_handle, argument->memory, scratchpad_.data());
    HF_DNNL(dnnl_primitive_execute, primitive.handle, stream_, primitive.arguments.size(), primitive.arguments.data());
    NoteOpenMpStep();
    return absl::OkStatus();
  }

  absl::StatusOr<dnnl_memory_desc_t> Describe(const Dims& dims, const Dims& strides, Type type = Type::kF32) const {
    if (type != Type::kF32 && type != Type::kBF16) return Unsupported("oneDNN is not used for ", Name(type));
    dnnl_memory_desc_t memory;
    HF_DNNL(dnnl_memory_desc_init_by_strides, &memory, dims.size(), Padded(dims).data(),
            type == Type::kF32 ? dnnl_f32 : dnnl_bf16, Padded(strides).data());
    return memory;
  }

  absl::StatusOr<dnnl_memory_desc_t> DescribeMatrix(const GemmOperand& operand, int64_t rows, int64_t columns) const {
    return Describe({rows, columns}, operand.transposed ? Dims{1, operand.leading} : Dims{operand.leading, 1},
                    operand.type);
  }

  // A matrix is described as an image with no spatial dimensions.
  absl::StatusOr<dnnl_memory_desc_t> DescribeEpilogueOperand(const BroadcastOperand& operand, const Shape& out) const {
    Dims dims(out.rank(), 1);
    if (operand.count == out.Count()) {
      dims = out.dims;
    } else if (operand.count == out.dims.back() && operand.repeat == 1) {
      dims.back() = operand.count;
    } else if (operand.count > 1) {
      return Unsupported("oneDNN is given only one number, one for each column, or one for each element");
    }
    return DescribeImages(dims);
  }

  // Returns the attributes of a primitive with this epilogue, and appends the epilogue's operands to `arguments`.
  absl::StatusOr<dnnl_primitive_attr_t> AttributesWith(const std::vector<EpilogueOp>& epilogue, const Shape& out,
                                                       std::vector<int>& arguments) {
    if (epilogue.empty()) return attributes_;
    if (out.type != Type::kF32) return Unsupported("oneDNN is given an epilogue only on f32");
    dnnl_post_ops_t ops = nullptr;
    HF_DNNL(dnnl_post_ops_create, &ops);
    owned_.emplace_back(ops, api_.dnnl_post_ops_destroy);
    for (int i = 0; i < std::ssize(epilogue); ++i) {
      HF_ASSIGN_OR_RETURN(const dnnl_alg_kind_t algorithm, AlgorithmOf(epilogue[i].op));
      if (IsBinary(epilogue[i].op)) {
        HF_ASSIGN_OR_RETURN(const auto operand, DescribeEpilogueOperand(epilogue[i].operand, out));
        HF_DNNL(dnnl_post_ops_append_binary, ops, algorithm, &operand);
        arguments.push_back(DNNL_ARG_ATTR_MULTIPLE_POST_OP(i) | DNNL_ARG_SRC_1);
      } else {
        HF_DNNL(dnnl_post_ops_append_eltwise, ops, 1.0F, algorithm, 0.0F, 0.0F);
      }
    }
    dnnl_primitive_attr_t attributes = nullptr;
    HF_DNNL(dnnl_primitive_attr_clone, &attributes, attributes_);
    owned_.emplace_back(attributes, api_.dnnl_primitive_attr_destroy);
    HF_DNNL(dnnl_primitive_attr_set_post_ops, attributes, ops);
    return attributes;
  }

  // oneDNN lists the features before the spatial dimensions, whatever their order in memory.
  absl::StatusOr<dnnl_memory_desc_t> DescribeImages(const Dims& dims) const {
    const int64_t rank = std::ssize(dims);
    const Dims order = Join({0, rank - 1}, Sequence(rank - 2, 1));
    return Describe(Pick(dims, order), Pick(Strides(dims), order));
  }

  // Describes [spatial..., input, group, output] in oneDNN's order, which is [group, output, input, spatial...].
  // A single group has no dimension.
  absl::StatusOr<dnnl_memory_desc_t> DescribeFilter(const OneDnnConvolution& convolution) const {
    const int64_t spatial = std::ssize(convolution.strides);
    Dims dims = convolution.filter_dims;
    dims.back() = convolution.groups;
    dims.push_back(convolution.filter_dims.back() / convolution.groups);
    Dims order = Join({spatial + 1, spatial + 2, spatial}, Sequence(spatial));
    if (convolution.groups == 1) order.erase(order.begin());
    return Describe(Pick(dims, order), Pick(Strides(dims), order));
  }

  absl::Status Reserve(Buffer& buffer, const dnnl_memory_desc_t& memory) const {
    const auto bytes = static_cast<int64_t>(api_.dnnl_memory_desc_get_size(&memory));
    if (bytes <= buffer.bytes()) return absl::OkStatus();
    HF_ASSIGN_OR_RETURN(buffer, cpu_stream_.AllocateTemporary(bytes));
    return absl::OkStatus();
  }

  // Takes ownership of the descriptor.
  absl::StatusOr<Primitive> MakePrimitive(dnnl_primitive_desc_t descriptor, std::vector<int> arguments) {
    owned_.emplace_back(descriptor, api_.dnnl_primitive_desc_destroy);
    Primitive primitive{.descriptor = descriptor};
    HF_DNNL(dnnl_primitive_create, &primitive.handle, descriptor);
    owned_.emplace_back(primitive.handle, api_.dnnl_primitive_destroy);
    arguments.push_back(DNNL_ARG_SCRATCHPAD);
    for (const int argument : arguments) {
      const dnnl_memory_desc_t* layout =
          api_.dnnl_primitive_desc_query_md(descriptor, dnnl_query_exec_arg_md, argument);
      dnnl_memory_t memory = nullptr;
      HF_DNNL(dnnl_memory_create, &memory, layout, engine_, DNNL_MEMORY_NONE);
      owned_.emplace_back(memory, api_.dnnl_memory_destroy);
      primitive.arguments.push_back({argument, memory});
      if (argument == DNNL_ARG_SCRATCHPAD) HF_RETURN_IF_ERROR(Reserve(scratchpad_, *layout));
    }
    return primitive;
  }

  // Makes the primitive of a matmul or a convolution.
  absl::StatusOr<Primitive> MakeWithEpilogue(const void* operation, const std::vector<EpilogueOp>& epilogue,
                                             const Shape& out) {
    std::vector<int> arguments{DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST};
    HF_ASSIGN_OR_RETURN(const dnnl_primitive_attr_t attributes, AttributesWith(epilogue, out, arguments));
    dnnl_primitive_desc_t descriptor = nullptr;
    HF_DNNL(dnnl_primitive_desc_create, &descriptor, operation, attributes, engine_, nullptr);
    return MakePrimitive(descriptor, std::move(arguments));
  }

  absl::StatusOr<Primitive> MakeMatmul(const Gemm& gemm, const std::vector<EpilogueOp>& epilogue) {
    HF_ASSIGN_OR_RETURN(const auto lhs, DescribeMatrix(gemm.lhs, gemm.m, gemm.k));
    HF_ASSIGN_OR_RETURN(const auto rhs, DescribeMatrix(gemm.rhs, gemm.k, gemm.n));
    HF_ASSIGN_OR_RETURN(const auto out, DescribeMatrix(gemm.out, gemm.m, gemm.n));
    dnnl_matmul_desc_t operation;
    HF_DNNL(dnnl_matmul_desc_init, &operation, &lhs, &rhs, nullptr, &out);
    return MakeWithEpilogue(&operation, epilogue, {gemm.out.type, {gemm.m, gemm.n}});
  }

  absl::StatusOr<ConvolutionPrimitives> MakeConvolution(const OneDnnConvolution& convolution) {
    HF_ASSIGN_OR_RETURN(const auto input, DescribeImages(convolution.input_dims));
    HF_ASSIGN_OR_RETURN(const auto output, DescribeImages(convolution.output_dims));
    HF_ASSIGN_OR_RETURN(const auto filter, DescribeFilter(convolution));
    dnnl_memory_desc_t any_filter;
    HF_DNNL(dnnl_memory_desc_init_by_tag, &any_filter, filter.ndims, filter.dims, dnnl_f32, dnnl_format_tag_any);
    Dims gaps = convolution.dilations;
    for (int64_t& gap : gaps) --gap;
    dnnl_convolution_desc_t operation;
    HF_DNNL(dnnl_dilated_convolution_forward_desc_init, &operation, dnnl_forward_inference, dnnl_convolution_direct,
            &input, &any_filter, nullptr, &output, Padded(convolution.strides).data(), Padded(gaps).data(),
            Padded(convolution.pad_low).data(), Padded(convolution.pad_high).data());
    ConvolutionPrimitives primitives;
    HF_ASSIGN_OR_RETURN(primitives.convolve,
                        MakeWithEpilogue(&operation, convolution.epilogue, {Type::kF32, convolution.output_dims}));

    const dnnl_memory_desc_t* wanted =
        api_.dnnl_primitive_desc_query_md(primitives.convolve.descriptor, dnnl_query_weights_md, 0);
    if (api_.dnnl_memory_desc_equal(wanted, &filter) != 0) return primitives;
    HF_RETURN_IF_ERROR(Reserve(reordered_filter_, *wanted));
    dnnl_primitive_desc_t reorder = nullptr;
    HF_DNNL(dnnl_reorder_primitive_desc_create, &reorder, &filter, engine_, wanted, engine_, attributes_);
    HF_ASSIGN_OR_RETURN(primitives.reorder_filter, MakePrimitive(reorder, {DNNL_ARG_FROM, DNNL_ARG_TO}));
    return primitives;
  }

  const Api& api_ = *TheApi();
  Stream& cpu_stream_;
  std::vector<std::shared_ptr<void>> owned_;  // These are destroyed from last to first.
  dnnl_engine_t engine_ = nullptr;
  dnnl_stream_t stream_ = nullptr;
  dnnl_primitive_attr_t attributes_ = nullptr;
  std::map<std::string, Primitive> matmuls_;
  std::map<std::string, ConvolutionPrimitives> convolutions_;
  std::map<uint32_t, float> constants_;  // The constant operands of epilogues, keyed by their bits.
  // Each is as large as any call needs, and holds nothing between calls.
  Buffer scratchpad_;
  Buffer reordered_filter_;
};

// Returns the bits of a bf16 matrix as f32, in the same layout.
std::vector<uint32_t> Widened(const GemmOperand& matrix, int64_t rows, int64_t columns) {
  if (matrix.transposed) std::swap(rows, columns);
  const auto* narrow = reinterpret_cast<const uint16_t*>(matrix.data);
  std::vector<uint32_t> wide((rows - 1) * matrix.leading + columns);
  for (size_t i = 0; i < wide.size(); ++i) wide[i] = uint32_t{narrow[i]} << 16;
  return wide;
}

// Multiplies f32 copies of bf16 matrices, since the bf16 primitive flushes denormals.
absl::Status MultiplyWidened(Gemm gemm, const std::vector<EpilogueOp>& epilogue, const CallSite& site,
                             OneDnnLibrary& library) {
  std::vector<uint32_t> lhs = Widened(gemm.lhs, gemm.m, gemm.k);
  std::vector<uint32_t> rhs = Widened(gemm.rhs, gemm.k, gemm.n);
  gemm.lhs.data = reinterpret_cast<std::byte*>(lhs.data());
  gemm.rhs.data = reinterpret_cast<std::byte*>(rhs.data());
  gemm.lhs.type = gemm.rhs.type = Type::kF32;
  HF_ASSIGN_OR_RETURN(const Action multiply, library.BindMatmul(gemm, epilogue, site));
  return multiply();
}

}  // namespace

absl::Status OpenOneDnn() { return TheApi().status(); }

absl::Status CallSgemm(const Gemm& gemm, int64_t m, int64_t n, const float* lhs, const float* rhs, float* out,
                       bool accumulate) {
  const SingleThreaded single;
  const dnnl_status_t result =
      TheApi()->dnnl_sgemm(gemm.lhs.transposed ? 'T' : 'N', gemm.rhs.transposed ? 'T' : 'N', m, n, gemm.k, 1.0F, lhs,
                           gemm.lhs.leading, rhs, gemm.rhs.leading, accumulate ? 1.0F : 0.0F, out, gemm.out.leading);
  if (result == dnnl_success) return absl::OkStatus();
  return Internal("oneDNN's dnnl_sgemm failed: ", TheApi()->dnnl_status2str(result));
}

absl::StatusOr<Action> OneDnnSgemm::Bind(const artifact::ExternalCall& /*call*/, const CallSite& site) const {
  if (matmul.HasEmptyOutput()) return InOrder({});
  HF_ASSIGN_OR_RETURN(const Gemm gemm, MakeGemm(matmul, &site));
  return BindSgemm(gemm);
}

absl::StatusOr<Action> OneDnnMatmul::Bind(const artifact::ExternalCall& /*call*/, const CallSite& site) const {
  if (matmul.HasEmptyOutput()) return InOrder({});
  HF_ASSIGN_OR_RETURN(const Gemm gemm, MakeGemm(matmul, &site));
  HF_ASSIGN_OR_RETURN(OneDnnLibrary* const library, site.context.Get<OneDnnLibrary>());
  HF_ASSIGN_OR_RETURN(Action primitive, library->BindMatmul(gemm, matmul.epilogue, site));
  if (gemm.lhs.type == Type::kF32) return primitive;
  return [gemm, library, primitive = std::move(primitive), epilogue = matmul.epilogue, &context = site.context,
          buffers = std::vector(site.buffers.begin(), site.buffers.end())] {
    if (!MayUnderflow(gemm)) return primitive();
    return MultiplyWidened(gemm, epilogue, {.context = context, .buffers = buffers}, *library);
  };
}

std::optional<CallInfo> OneDnnConvolution::Inspect(CallBounds& bounds) const {
  const int64_t spatial = std::ssize(strides);
  const auto per_dimension = [&](const Dims& values, int64_t least) {
    return std::ssize(values) == spatial && artifact::AreSizesOfAtLeast(values, least);
  };
  const auto use = [&](const artifact::Place& place, const Dims& dims) {
    return std::ssize(dims) == spatial + 2 && bounds.Use(place, Shape{Type::kF32, dims});
  };
  const bool is_sound = spatial >= 1 && spatial <= 3 && per_dimension(strides, 1) && per_dimension(dilations, 1) &&
                        per_dimension(pad_low, 0) && per_dimension(pad_high, 0) && use(input, input_dims) &&
                        use(filter, filter_dims) && use(output, output_dims) && groups >= 1 &&
                        filter_dims.back() % groups == 0 && CheckEpilogue(epilogue, Type::kF32, bounds);
  if (!is_sound) return std::nullopt;
  const ConvolutionSizes sizes{.window = Pick(filter_dims, Sequence(spatial)),
                               .strides = strides,
                               .dilations = dilations,
                               .image = Pick(input_dims, Sequence(spatial, 1)),
                               .images = input_dims.front(),
                               .features = {input_dims.back(), output_dims.back()}};
  return CallInfo{.name = "convolution", .outside_envelope = ConvolutionOutsideEnvelope(sizes)};
}

absl::StatusOr<Action> OneDnnConvolution::Bind(const artifact::ExternalCall& /*call*/, const CallSite& site) const {
  if (Contains(output_dims, 0)) return InOrder({});
  HF_ASSIGN_OR_RETURN(OneDnnLibrary* const library, site.context.Get<OneDnnLibrary>());
  return library->BindConvolution(*this, site);
}

}  // namespace hlofarm::runtime
