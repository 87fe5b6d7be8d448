// Checks and binds XNNPACK's calls. This is the only file that depends on the library's version.
// The library's own thread pool is never started: each of our threads runs an operator on its part of the arrays.
// XNNPACK flushes denormals, so each run first scans its operands, and computes in another way if they may underflow.
#include <xnnpack.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "artifact/sizes.h"
#include "runtime/calls/gemm.h"
#include "runtime/calls/onednn/onednn_calls.h"
#include "runtime/calls/xnnpack/xnnpack_calls.h"
#include "runtime/cpu/pool.h"
#include "runtime/shared_library.h"

#define HF_XNNPACK_OPERATOR(X, name) X(xnn_create_##name##_f32) X(xnn_setup_##name##_f32)
#define HF_XNNPACK_FUNCTIONS(X)                      \
  X(xnn_delete_operator)                             \
  X(xnn_initialize)                                  \
  X(xnn_run_operator)                                \
  HF_XNNPACK_OPERATOR(X, abs_nc)                     \
  HF_XNNPACK_OPERATOR(X, add_nd)                     \
  HF_XNNPACK_OPERATOR(X, bankers_rounding_nc)        \
  HF_XNNPACK_OPERATOR(X, ceiling_nc)                 \
  HF_XNNPACK_OPERATOR(X, divide_nd)                  \
  HF_XNNPACK_OPERATOR(X, floor_nc)                   \
  HF_XNNPACK_OPERATOR(X, fully_connected_nc)         \
  HF_XNNPACK_OPERATOR(X, global_average_pooling_nwc) \
  HF_XNNPACK_OPERATOR(X, multiply_nd)                \
  HF_XNNPACK_OPERATOR(X, negate_nc)                  \
  HF_XNNPACK_OPERATOR(X, sigmoid_nc)                 \
  HF_XNNPACK_OPERATOR(X, square_root_nc)             \
  HF_XNNPACK_OPERATOR(X, subtract_nd)

namespace hlofarm::runtime {
namespace {

// A unit of work is one element of an element-wise op.
constexpr int64_t kWorkWorthAThread = 1 << 16;
constexpr int64_t kMultiplyAddsPerUnitOfWork = 4;
// The library adds seven terms at a time to one running total, whose rounding error grows with their number.
constexpr int64_t kMaxTermsInOneCall = 1024;

struct Api {
  HF_XNNPACK_FUNCTIONS(HF_DECLARE_FUNCTION)
};

absl::Status Check(const char* doing, xnn_status result) {
  if (result == xnn_status_success) return absl::OkStatus();
  return Internal("XNNPACK failed to ", doing, ", with status ", static_cast<int>(result));
}

absl::StatusOr<Api> OpenApi() {
  HF_ASSIGN_OR_RETURN(const SharedLibrary library,
                      SharedLibrary::Open({"libXNNPACK.so.0"}, "install XNNPACK (Debian's package libxnnpack0)"));
  Api table;
  HF_XNNPACK_FUNCTIONS(HF_FIND_FUNCTION)
  HF_RETURN_IF_ERROR(Check("start", table.xnn_initialize(nullptr)));
  return table;
}

const absl::StatusOr<Api>& Library() { return OpenOnce<OpenApi>(); }

using Operator = std::shared_ptr<xnn_operator>;

template <typename Create, typename Setup>
absl::StatusOr<Operator> MakeOperator(const Create& create, const Setup& setup) {
  xnn_operator_t made = nullptr;
  HF_RETURN_IF_ERROR(Check("create an operator", create(&made)));
  Operator owned(made, Library()->xnn_delete_operator);
  HF_RETURN_IF_ERROR(Check("set an operator up", setup(made)));
  return owned;
}

absl::Status Run(const Operator& op) {
  return Check("run an operator", Library()->xnn_run_operator(op.get(), nullptr));
}

// Arithmetic operators clamp their results in a way that turns NaN into -inf, so each -inf is computed again.
template <typename Recompute>
void RestoreNans(float* results, int64_t count, const Recompute& recompute) {
  int suspects = 0;
  for (int64_t i = 0; i < count; ++i) suspects |= static_cast<int>(results[i] == -INFINITY);
  for (int64_t i = 0; suspects != 0 && i < count; ++i) {
    if (results[i] == -INFINITY) results[i] = recompute(i);
  }
}

// One thread's share of a dimension.
struct Share {
  int64_t first;
  size_t size;
};

// Divides a dimension among as many threads as the work is worth.
std::vector<Share> ShareOut(int64_t size, int64_t work) {
  const int64_t each = CeilDiv(size, std::clamp<int64_t>(work / kWorkWorthAThread, 1, PoolThreads()));
  std::vector<Share> shares;
  for (int64_t first = 0; first < size; first += each)
    shares.push_back({first, static_cast<size_t>(std::min(each, size - first))});
  return shares;
}

Action InParallel(std::vector<Action> parts) {
  return [parts = std::move(parts)] {
    return TryEachInParallel(std::ssize(parts), 1, [&](int64_t part) { return parts[part](); });
  };
}

float* Floats(std::byte* address) { return reinterpret_cast<float*>(address); }

// The logistic of a number in this range is a denormal.
bool LogisticUnderflows(float x) { return x < -87 && x > -104; }

absl::StatusOr<Action> BindUnary(LibraryOp op, const float* input, float* out, size_t count) {
  const Api& api = *Library();
  const auto bind = [&](auto create, auto setup, double (*plain)(double)) -> absl::StatusOr<Action> {
    HF_ASSIGN_OR_RETURN(const Operator made,
                        MakeOperator([&](xnn_operator_t* to) { return create(1, 1, 1, 0, to); },
                                     [&](xnn_operator_t it) { return setup(it, count, input, out, nullptr); }));
    return [=] {
      const bool is_safe = op == LibraryOp::kLogistic ? std::none_of(input, input + count, LogisticUnderflows)
                                                      : plain == nullptr || !MayUnderflow(input, count);
      if (is_safe) return Run(made);
      std::transform(input, input + count, out, [&](float x) { return static_cast<float>(plain(x)); });
      return absl::OkStatus();
    };
  };
  // The ops that have no plain function are those whose results flushing cannot change.
  switch (op) {
    case LibraryOp::kAbs: return bind(api.xnn_create_abs_nc_f32, api.xnn_setup_abs_nc_f32, nullptr);
    case LibraryOp::kCeil:
      return bind(api.xnn_create_ceiling_nc_f32, api.xnn_setup_ceiling_nc_f32, [](double x) { return std::ceil(x); });
    case LibraryOp::kFloor:
      return bind(api.xnn_create_floor_nc_f32, api.xnn_setup_floor_nc_f32, [](double x) { return std::floor(x); });
    case LibraryOp::kLogistic:
      return bind(api.xnn_create_sigmoid_nc_f32, api.xnn_setup_sigmoid_nc_f32,
                  [](double x) { return 1 / (1 + std::exp(-x)); });
    case LibraryOp::kNegate: return bind(api.xnn_create_negate_nc_f32, api.xnn_setup_negate_nc_f32, nullptr);
    case LibraryOp::kRoundEven:
      return bind(api.xnn_create_bankers_rounding_nc_f32, api.xnn_setup_bankers_rounding_nc_f32, nullptr);
    case LibraryOp::kSqrt:
      return bind(api.xnn_create_square_root_nc_f32, api.xnn_setup_square_root_nc_f32,
                  [](double x) { return std::sqrt(x); });
    default: return Unsupported("XNNPACK is not used for the element-wise op ", static_cast<int>(op));
  }
}

// An array of three dimensions, any of which may be 1 where the result's is not.
struct Box {
  float* data;
  std::array<size_t, 3> dims;

  int64_t Count() const { return dims[0] * dims[1] * dims[2]; }
  const float* Row(size_t i, size_t j) const { return data + (i % dims[0] * dims[1] + j % dims[1]) * dims[2]; }
  Box Part(size_t dim, const Share& share) const {
    if (dims[dim] == 1) return *this;
    Box part{data + share.first * (dim == 0 ? dims[1] * dims[2] : dim == 1 ? dims[2] : 1), dims};
    part.dims[dim] = share.size;
    return part;
  }
  float At(const Box& result, size_t i) const {
    const size_t row = i / result.dims[2];
    return Row(row / result.dims[1], row % result.dims[1])[i % result.dims[2] % dims[2]];
  }
};

template <typename Arithmetic>
void ApplyPlainly(const Box& lhs, const Box& rhs, const Box& out, Arithmetic arithmetic) {
  const size_t lhs_step = lhs.dims[2] > 1 ? 1 : 0;
  const size_t rhs_step = rhs.dims[2] > 1 ? 1 : 0;
  float* next = out.data;
  for (size_t i = 0; i < out.dims[0]; ++i) {
    for (size_t j = 0; j < out.dims[1]; ++j) {
      const float* a = lhs.Row(i, j);
      const float* b = rhs.Row(i, j);
      for (size_t k = 0; k < out.dims[2]; ++k) *next++ = arithmetic(a[k * lhs_step], b[k * rhs_step]);
    }
  }
}

absl::StatusOr<Action> BindBinary(LibraryOp op, const Box& lhs, const Box& rhs, const Box& out) {
  const Api& api = *Library();
  const auto bind = [&](auto create, auto setup, auto arithmetic) -> absl::StatusOr<Action> {
    HF_ASSIGN_OR_RETURN(const Operator made,
                        MakeOperator([&](xnn_operator_t* to) { return create(-INFINITY, INFINITY, 0, to); },
                                     [&](xnn_operator_t it) {
                                       return setup(it, 3, lhs.dims.data(), 3, rhs.dims.data(), lhs.data, rhs.data,
                                                    out.data, nullptr);
                                     }));
    return [=] {
      if (MayUnderflow(lhs.data, lhs.Count()) || MayUnderflow(rhs.data, rhs.Count())) {
        ApplyPlainly(lhs, rhs, out, arithmetic);
        return absl::OkStatus();
      }
      HF_RETURN_IF_ERROR(Run(made));
      RestoreNans(out.data, out.Count(), [&](int64_t i) { return arithmetic(lhs.At(out, i), rhs.At(out, i)); });
      return absl::OkStatus();
    };
  };
  if (op == LibraryOp::kAdd) return bind(api.xnn_create_add_nd_f32, api.xnn_setup_add_nd_f32, std::plus());
  if (op == LibraryOp::kDivide) return bind(api.xnn_create_divide_nd_f32, api.xnn_setup_divide_nd_f32, std::divides());
  if (op == LibraryOp::kMultiply)
    return bind(api.xnn_create_multiply_nd_f32, api.xnn_setup_multiply_nd_f32, std::multiplies());
  return bind(api.xnn_create_subtract_nd_f32, api.xnn_setup_subtract_nd_f32, std::minus());
}

// An operator packs its weights when it is made. Ours may change between runs, so each run makes a new operator.
absl::Status Multiply(const Gemm& gemm, int64_t matrix, const Share& rows, const Share& columns) {
  const float* lhs = Floats(gemm.lhs.Matrix(gemm.batch, matrix)) + rows.first * gemm.lhs.leading;
  const float* rhs = Floats(gemm.rhs.Matrix(gemm.batch, matrix)) + columns.first * gemm.k;
  float* out = Floats(gemm.out.Matrix(gemm.batch, matrix)) + rows.first * gemm.out.leading + columns.first;
  const auto create = [&](xnn_operator_t* to) {
    return Library()->xnn_create_fully_connected_nc_f32(gemm.k, columns.size, gemm.lhs.leading, gemm.out.leading, rhs,
                                                        nullptr, -INFINITY, INFINITY,
                                                        gemm.rhs.transposed ? 0 : XNN_FLAG_TRANSPOSE_WEIGHTS, to);
  };
  const auto setup = [&](xnn_operator_t it) {
    return Library()->xnn_setup_fully_connected_nc_f32(it, rows.size, lhs, out, nullptr);
  };
  HF_ASSIGN_OR_RETURN(const Operator made, MakeOperator(create, setup));
  HF_RETURN_IF_ERROR(Run(made));
  for (int64_t row = 0; row < rows.size; ++row) {
    RestoreNans(out + row * gemm.out.leading, columns.size, [&](int64_t column) {
      float sum = 0;
      for (int64_t k = 0; k < gemm.k; ++k) {
        sum += lhs[row * gemm.lhs.leading + k] * rhs[gemm.rhs.transposed ? column * gemm.k + k : k * gemm.n + column];
      }
      return sum;
    });
  }
  return absl::OkStatus();
}

// Sums one [length, inner] matrix down its columns, as the means of blocks of rows that are added up in f64.
absl::Status SumInBlocks(const Operator& mean, const XnnpackSum& sum, const float* input, float* out) {
  std::vector<double> totals(sum.inner);
  for (int64_t first = 0; first < sum.length; first += kMaxTermsInOneCall) {
    const int64_t terms = std::min(kMaxTermsInOneCall, sum.length - first);
    HF_RETURN_IF_ERROR(Check("set an operator up", Library()->xnn_setup_global_average_pooling_nwc_f32(
                                                       mean.get(), 1, terms, input + first * sum.inner, out, nullptr)));
    HF_RETURN_IF_ERROR(Run(mean));
    for (int64_t i = 0; i < sum.inner; ++i) totals[i] += static_cast<double>(out[i]) * static_cast<double>(terms);
  }
  std::ranges::copy(totals, out);
  return absl::OkStatus();
}

// Computes one thread's `count` totals. `mean` has been set up for them.
absl::Status SumShare(const Operator& mean, const XnnpackSum& sum, const float* input, float* out, size_t count) {
  const auto sum_plainly = [&](int64_t i) {
    const float* first = input + i / sum.inner * sum.length * sum.inner + i % sum.inner;
    double total = 0;
    for (int64_t k = 0; k < sum.length; ++k) total += first[k * sum.inner];
    return static_cast<float>(total);
  };
  if (MayUnderflow(input, count * sum.length)) {
    for (size_t i = 0; i < count; ++i) out[i] = sum_plainly(i);
    return absl::OkStatus();
  }
  if (sum.length <= kMaxTermsInOneCall) {
    HF_RETURN_IF_ERROR(Run(mean));
    for (size_t i = 0; i < count; ++i) out[i] *= static_cast<float>(sum.length);
  } else {
    for (size_t i = 0; i < count; i += sum.inner) {
      HF_RETURN_IF_ERROR(SumInBlocks(mean, sum, input + i * sum.length, out + i));
    }
  }
  RestoreNans(out, count, sum_plainly);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Action> XnnpackMatmul::Bind(const artifact::ExternalCall& /*call*/, const CallSite& site) const {
  if (matmul.HasEmptyOutput()) return InOrder({});
  HF_ASSIGN_OR_RETURN(const Gemm gemm, MakeGemm(matmul, &site));
  HF_RETURN_IF_ERROR(Library().status());
  if (gemm.lhs.transposed || gemm.rhs.leading != (gemm.rhs.transposed ? gemm.k : gemm.n)) {
    return Unsupported("XNNPACK cannot read the operands of the ", gemm.ToString());
  }
  const int64_t matrices = Product(gemm.batch);
  const int64_t work = matrices < PoolThreads() ? gemm.m * gemm.n * gemm.k / kMultiplyAddsPerUnitOfWork : 0;
  // A share of the columns has dense weights only where they are transposed.
  const std::vector<Share> rows = ShareOut(gemm.m, gemm.rhs.transposed ? 0 : work);
  const std::vector<Share> columns = ShareOut(gemm.n, gemm.rhs.transposed ? work : 0);
  const int64_t parts = std::ssize(rows) * std::ssize(columns);
  return [=] {
    if (MayUnderflow(gemm)) {
      HF_ASSIGN_OR_RETURN(const Action sgemm, BindSgemm(gemm));
      return sgemm();
    }
    return TryEachInParallel(matrices * parts, 1, [&](int64_t item) {
      return Multiply(gemm, item / parts, rows[item % rows.size()], columns[item % columns.size()]);
    });
  };
}

std::optional<CallInfo> XnnpackMap::Inspect(CallBounds& bounds) const {
  const auto tiles_result = [&](const BroadcastOperand& operand) {
    return operand.Check(Type::kF32, bounds) &&
           (operand.count == 0 || count % artifact::SaturatingProduct(operand.count, operand.repeat) == 0);
  };
  const bool is_sound = IsKnownLibraryOp(op) && bounds.Use(out, Shape{Type::kF32, {count}}) && tiles_result(lhs) &&
                        tiles_result(rhs) && (lhs.count == count || (IsBinary(op) && rhs.count == count));
  return is_sound ? std::optional(CallInfo{.name = "element-wise call"}) : std::nullopt;
}

absl::StatusOr<Action> XnnpackMap::Bind(const artifact::ExternalCall& /*call*/, const CallSite& site) const {
  if (count == 0) return InOrder({});
  HF_RETURN_IF_ERROR(Library().status());
  std::vector<Action> parts;
  if (!IsBinary(op)) {
    for (const auto& [first, size] : ShareOut(count, count)) {
      HF_ASSIGN_OR_RETURN(parts.emplace_back(),
                          BindUnary(op, Floats(site.At(lhs.place)) + first, Floats(site.At(out)) + first, size));
    }
    return InParallel(std::move(parts));
  }
  const BroadcastOperand& smaller = lhs.count < rhs.count ? lhs : rhs;
  const size_t kept = std::max<int64_t>(smaller.count, 1);
  const size_t repeat = smaller.count > 1 ? smaller.repeat : count;
  const Box result{Floats(site.At(out)), {count / kept / repeat, kept, repeat}};
  const auto constant = std::make_shared<std::array<float, 1 + XNN_EXTRA_BYTES / sizeof(float)>>();
  constant->fill(static_cast<float>(smaller.constant));
  const auto box = [&](const BroadcastOperand& operand) {
    return Box{operand.place ? Floats(site.At(*operand.place)) : constant->data(),
               operand.count == count ? result.dims : std::array<size_t, 3>{1, kept, 1}};
  };
  const size_t dim = result.dims[0] > 1 ? 0 : result.dims[1] > 1 ? 1 : 2;
  for (const Share& share : ShareOut(result.dims[dim], count)) {
    HF_ASSIGN_OR_RETURN(parts.emplace_back(),
                        BindBinary(op, box(lhs).Part(dim, share), box(rhs).Part(dim, share), result.Part(dim, share)));
  }
  return [constant, run = InParallel(std::move(parts))] { return run(); };
}

std::optional<CallInfo> XnnpackSum::Inspect(CallBounds& bounds) const {
  const bool is_sound = length > 0 && bounds.Use(input, Shape{Type::kF32, {outer, length, inner}}) &&
                        bounds.Use(out, Shape{Type::kF32, {outer, inner}});
  return is_sound ? std::optional(CallInfo{.name = "sum"}) : std::nullopt;
}

// The library has only a mean, so its results are scaled back up.
absl::StatusOr<Action> XnnpackSum::Bind(const artifact::ExternalCall& /*call*/, const CallSite& site) const {
  if (outer == 0 || inner == 0) return InOrder({});
  HF_RETURN_IF_ERROR(Library().status());
  std::vector<Action> parts;
  for (const Share& share : ShareOut(outer, outer * length * inner)) {
    const float* terms = Floats(site.At(input)) + share.first * length * inner;
    float* totals = Floats(site.At(out)) + share.first * inner;
    const auto create = [&](xnn_operator_t* to) {
      return Library()->xnn_create_global_average_pooling_nwc_f32(inner, inner, inner, -INFINITY, INFINITY, 0, to);
    };
    const auto setup = [&](xnn_operator_t it) {
      return Library()->xnn_setup_global_average_pooling_nwc_f32(it, share.size, length, terms, totals, nullptr);
    };
    HF_ASSIGN_OR_RETURN(const Operator mean, MakeOperator(create, setup));
    parts.emplace_back([mean, sum = *this, terms, totals, count = share.size * inner] {
      return SumShare(mean, sum, terms, totals, count);
    });
  }
  return InParallel(std::move(parts));
}

}  // namespace hlofarm::runtime
