// An executable as plain structs: what `link` writes and the runtime runs. docs/artifacts.md has the file format.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "base/shape.h"
#include "base/status.h"
#include "options/tuning.h"

namespace hlofarm {

// Every argument, result, constant and scratch buffer starts at a multiple of this, except a caller's on a CPU.
inline constexpr int64_t kCpuBufferAlignment = 64;
inline constexpr int64_t kGpuBufferAlignment = 256;

enum class DeviceKind : uint8_t { kCpu, kCuda };

// Position-independent x86-64 code and its constants, to be copied to a 64-byte boundary. The entry point is
// `void(void* const* arguments, int64_t begin, int64_t end)`, and does the work items from `begin` up to `end`.
struct CpuKernel {
  // A function of the C or compiler run-time library, whose address the loader writes at `offset`.
  struct Import {
    std::string name;
    int64_t offset = 0;
    HF_FIELDS(Import, name, offset);
  };
  std::string image;
  int64_t entry_offset = 0;
  std::vector<Import> imports;
  int64_t work_items = 1;
  int64_t grain = 1;  // Fewer items than this are not worth another thread.
  HF_FIELDS(CpuKernel, image, entry_offset, imports, work_items, grain);
};

// Takes one pointer for each argument. Grid and block have one dimension.
struct GpuKernel {
  std::string cubin;
  std::string entry;
  int64_t blocks = 1;
  int64_t threads = 1;
  int64_t dynamic_shared_bytes = 0;
  HF_FIELDS(GpuKernel, cubin, entry, blocks, threads, dynamic_shared_bytes);
};

using Kernel = std::variant<CpuKernel, GpuKernel>;

// An address inside a routine. Its buffers are numbered: operands, then results, then one of scratch.
struct Place {
  int buffer = 0;
  int64_t offset = 0;  // In bytes.
  HF_FIELDS(Place, buffer, offset);
};

struct LaunchStep {
  int kernel = 0;  // Index into the artifact's kernels.
  std::vector<Place> arguments;
  HF_FIELDS(LaunchStep, kernel, arguments);
};

// A batch of strided matrices; strides count elements. Either the row stride or the column stride is 1, and the
// other is at least the length of that contiguous side. A batch stride of an input may be 0.
struct Matrices {
  Place place;
  Type type = Type::kF32;
  int64_t row_stride = 1;
  int64_t column_stride = 1;
  Dims batch_strides;
  HF_FIELDS(Matrices, place, type, row_stride, column_stride, batch_strides);
};

// What libraries do element by element. Those from kAdd on have two operands.
enum class LibraryOp : uint8_t {
  kAbs,
  kCeil,
  kFloor,
  kGelu,  // By the approximation with tanh.
  kLogistic,
  kNegate,
  kRelu,
  kRoundEven,
  kSqrt,
  kSquare,
  kTanh,
  kAdd,
  kDivide,
  kMultiply,
  kSubtract,
};
inline bool IsBinary(LibraryOp op) { return op >= LibraryOp::kAdd; }

// An operand of such an op. Element i of the result reads its element i / repeat % count, or `constant` if it has none.
struct Spread {
  Place place;
  int64_t count = 0;
  int64_t repeat = 1;
  double constant = 0;
  HF_FIELDS(Spread, place, count, repeat, constant);
};

// Applied to the sums of a product or a convolution before they are stored. The operand has the output's type.
struct TailOp {
  LibraryOp op = LibraryOp::kAbs;
  Spread operand;
  HF_FIELDS(TailOp, op, operand);
};

enum class MatmulCompute : uint8_t { kF32, kTF32, kF32FastAccumulation, kF64 };

enum class MatmulCall : uint8_t {
  kBlas,       // oneDNN's sgemm on the CPU, and cuBLASLt on the GPU.
  kPrimitive,  // oneDNN's matmul primitive, without a batch.
  kXnnpack,    // Rows of lhs and out are contiguous, and rhs is dense.
};

// out[m, n] = lhs[m, k] rhs[k, n] for each index of `batch`, which may have any rank.
// On the CPU all are f32, or bf16 for the primitive. cuBLASLt takes f64, f32, and narrower floats.
struct MatmulStep {
  int64_t m = 1;
  int64_t n = 1;
  int64_t k = 1;
  Dims batch;
  Matrices lhs;
  Matrices rhs;
  Matrices out;
  MatmulCompute compute = MatmulCompute::kF32;
  Place workspace;
  int64_t workspace_bytes = 0;
  MatmulCall call = MatmulCall::kBlas;
  int rank = 0;              // Among the algorithms that cuBLASLt suggests; past their end means the last.
  std::vector<TailOp> tail;  // For the primitive and cuBLASLt, with no batch and a dense row-major `out`.
  // The library's own description of the algorithm that tuning checked. Empty means the one of `rank`.
  std::vector<int64_t> algorithm;
  HF_FIELDS(MatmulStep, m, n, k, batch, lhs, rhs, out, compute, workspace, workspace_bytes, call, rank, tail,
            algorithm);
};

// A dense f32 convolution with one to three spatial dimensions, run by oneDNN. Padding is not negative.
struct ConvolutionStep {
  Place input;   // [batch, spatial..., features]
  Place filter;  // [spatial..., input features / groups, output features]
  Place output;  // [batch, spatial..., features]
  Dims input_dims;
  Dims filter_dims;
  Dims output_dims;
  Dims strides;
  Dims dilations;  // Of the window; 1 means none.
  Dims pad_low;
  Dims pad_high;
  int64_t groups = 1;
  std::vector<TailOp> tail;
  HF_FIELDS(ConvolutionStep, input, filter, output, input_dims, filter_dims, output_dims, strides, dilations, pad_low,
            pad_high, groups, tail);
};

struct CopyBytesStep {
  Place from;
  Place to;
  int64_t bytes = 0;
  HF_FIELDS(CopyBytesStep, from, to, bytes);
};

// One op on `count` elements of f32, run by XNNPACK. One operand at least has all the elements.
struct MapStep {
  LibraryOp op = LibraryOp::kAbs;
  int64_t count = 0;
  Spread lhs;
  Spread rhs;
  Place out;
  HF_FIELDS(MapStep, op, count, lhs, rhs, out);
};

// Sums an f32 [outer, length, inner] along its middle, run by XNNPACK.
struct SumStep {
  Place input;
  Place out;
  int64_t outer = 1;
  int64_t length = 1;
  int64_t inner = 1;
  HF_FIELDS(SumStep, input, out, outer, length, inner);
};

// Strides count elements.
struct StridedArray {
  Place place;
  Type type = Type::kF32;
  Dims dims;
  Dims strides;
  HF_FIELDS(StridedArray, place, type, dims, strides);
};

// The first op of a graph, with what it takes as lhs and rhs. Images and their gradients are [batch, features,
// spatial...], filters [output features, input features / groups, spatial...], and matrices [batch, rows, columns].
enum class GraphHead : uint8_t {
  kConvolution,     // The input, and the filter.
  kInputGradient,   // The output's gradient, and the filter.
  kFilterGradient,  // The input, and the output's gradient.
  kMatmul,
};

// One graph of cuDNN, which sums in f32. A gradient's window is that of its convolution.
struct GraphStep {
  GraphHead head = GraphHead::kConvolution;
  StridedArray lhs;
  StridedArray rhs;
  StridedArray out;
  Dims strides;
  Dims dilations;
  Dims padding;  // On both sides.
  bool may_use_tf32 = false;
  // An operand has one element, one for each feature or column, or lies as `out` does.
  std::vector<TailOp> tail;
  Place workspace;
  int64_t workspace_bytes = 0;
  int rank = 0;  // Among cuDNN's plans that keep the precision and fit the workspace; past their end means the last.
  // The library's own description of the algorithm that tuning checked. Empty means the one of `rank`.
  std::vector<int64_t> algorithm;
  HF_FIELDS(GraphStep, head, lhs, rhs, out, strides, dilations, padding, may_use_tf32, tail, workspace, workspace_bytes,
            rank, algorithm);
};

using RoutineStep = std::variant<LaunchStep, MatmulStep, ConvolutionStep, CopyBytesStep, MapStep, SumStep, GraphStep>;

// The addresses in a step, in the order of its fields. An empty workspace and a constant have none.
std::vector<Place*> PlacesOf(RoutineStep& step);

struct Refusal {
  std::string backend;
  std::string reason;
  HF_FIELDS(Refusal, backend, reason);
};

// One distinct computation, built: steps that run in order, and what `inspect` says about them.
struct Routine {
  std::vector<RoutineStep> steps;
  int64_t scratch_bytes = 0;
  std::vector<std::string> ops;  // Its HLO opcodes, sorted, each once.
  std::vector<Refusal> refusals;
  Choice choice;
  // What runs instead where the tuning is stale. Empty if the same steps can then run with the libraries' defaults.
  std::vector<RoutineStep> fallback_steps;
  HF_FIELDS(Routine, steps, scratch_bytes, ops, refusals, choice, fallback_steps);

  bool UsesCudnn() const;
};

enum class Space : uint8_t { kArgument, kResult, kConstant, kScratch };

// Bytes of an argument, result or constant chosen by `index`, or of the one scratch arena.
struct Slice {
  Space space = Space::kScratch;
  int index = 0;
  int64_t offset = 0;
  int64_t bytes = 0;
  HF_FIELDS(Slice, space, index, offset, bytes);
};

struct Step;

struct CallStep {
  int routine = 0;
  std::vector<Slice> buffers;  // Operands, results, scratch. A result may be an operand's slice.
};

// The slices have one size and do not overlap.
struct CopyStep {
  Slice from;
  Slice to;
};

// Runs `condition`, then `body` while the byte at `predicate` is not zero.
// With a trip count, runs `body` that often, and has no condition.
struct LoopStep {
  std::vector<Step> condition;
  Slice predicate;
  std::vector<Step> body;
  std::optional<int64_t> trips;
};

// Runs the branch chosen by the s32 at `index`; out of range means the last.
struct BranchStep {
  Slice index;
  std::vector<std::vector<Step>> branches;
};

struct Step {
  std::variant<CallStep, CopyStep, LoopStep, BranchStep> action;
};

struct Artifact {
  DeviceKind device = DeviceKind::kCpu;
  std::string target;                     // Such as "cpu:znver5" or "cuda:sm_90".
  std::vector<std::string> cpu_features;  // What the code needs of the CPU, by LLVM's names.
  std::string compiler;                   // Version and build.
  std::vector<Shape> parameters;
  std::vector<Shape> results;
  // For each result, the parameter whose buffer it takes over, or -1. Steps name such a buffer as the argument.
  std::vector<int> donors;
  int64_t scratch_bytes = 0;
  std::vector<std::string> constants;
  std::vector<Kernel> kernels;
  std::vector<Routine> routines;
  std::vector<Step> steps;
  // Whether the steps read one more argument than there are parameters: a u64 that the runtime draws for each run.
  bool takes_seed = false;

  // Arguments, results and scratch.
  int64_t PeakBytes() const;
  // Whether a run overwrites any argument.
  bool Donates() const;
};

// The bytes of a .hfx file. Equal artifacts give equal bytes.
std::string WriteArtifact(const Artifact& artifact);
// Checks the version and the checksum, and then as CheckArtifact does.
absl::StatusOr<Artifact> ReadArtifact(std::string_view file);
// Checks that every index and slice is in bounds. Machine code is taken on trust.
absl::Status CheckArtifact(const Artifact& artifact);

}  // namespace hlofarm
