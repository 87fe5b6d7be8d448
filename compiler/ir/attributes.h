// The attributes that an instruction carries beside its operands and result shapes. Ops not named here have none.
#pragma once

#include <array>
#include <string>
#include <variant>
#include <vector>

#include "base/shape.h"
#include "base/tensor.h"

namespace hlofarm::compiler {

// Holds the number of a parameter, the result that a get-result takes, or the dimension of an iota or a concatenate.
struct IndexAttr {
  int64_t index = 0;
  HF_FIELDS(IndexAttr, index);
};

// For a broadcast, lists the result dimension of each operand dimension. The list increases strictly, and paired
// dimensions have equal sizes, so one of size 1 does not expand. For a transpose, it is the permutation. For a reverse
// or a reduce, it lists the affected dimensions in increasing order.
struct DimsAttr {
  Dims dims;
  HF_FIELDS(DimsAttr, dims);
};

enum class Direction : uint8_t { kEq, kNe, kLt, kLe, kGt, kGe };

// Says how a compare orders its operands.
struct CompareAttr {
  Direction direction = Direction::kEq;
  bool total_order = false;  // If set, floats are ordered -NaN < -inf < ... < -0 < +0 < ... < inf < NaN.
  HF_FIELDS(CompareAttr, direction, total_order);
};

// The float format that a reduce-precision rounds to.
struct ReducePrecisionAttr {
  int exponent_bits = 0;
  int mantissa_bits = 0;
  HF_FIELDS(ReducePrecisionAttr, exponent_bits, mantissa_bits);
};

// Says where a slice starts and how it steps. Its limits follow from the result shape.
struct SliceAttr {
  Dims starts;
  Dims strides;
  HF_FIELDS(SliceAttr, starts, strides);
};

// The padding before, after and between the elements of each dimension.
struct PadAttr {
  Dims low;
  Dims high;
  Dims interior;
  HF_FIELDS(PadAttr, low, high, interior);

  static PadAttr None(size_t rank) { return {Dims(rank, 0), Dims(rank, 0), Dims(rank, 0)}; }
};

// One dimension of a sliding window.
struct WindowDim {
  int64_t size = 1;
  int64_t stride = 1;
  int64_t pad_low = 0;
  int64_t pad_high = 0;
  int64_t base_dilation = 1;
  int64_t window_dilation = 1;
  bool reversed = false;  // Only a convolution may set this.
  HF_FIELDS(WindowDim, size, stride, pad_low, pad_high, base_dilation, window_dilation, reversed);

  // Returns the number of positions that the window takes on an input of this size.
  int64_t Positions(int64_t input) const {
    const int64_t padded = (input == 0 ? 0 : (input - 1) * base_dilation + 1) + pad_low + pad_high;
    const int64_t span = size == 0 ? 0 : (size - 1) * window_dilation + 1;
    return padded <= 0 || padded < span ? 0 : (padded - span) / stride + 1;
  }
};

inline Dims WindowSizes(const std::vector<WindowDim>& window) {
  Dims sizes;
  for (const WindowDim& dim : window) sizes.push_back(dim.size);
  return sizes;
}

// The window of a reduce-window, a select-and-scatter or a windows, with one entry for each operand dimension.
// windows(x, fill) is the IR's own op. It lays out every window of x: its result has the dimensions
// [positions..., window sizes...], with `fill` wherever a window covers padding or a hole of the base dilation.
struct WindowAttr {
  std::vector<WindowDim> window;
  HF_FIELDS(WindowAttr, window);
};

// The dimension numbers of a gather or a scatter. The last dimension of the indices is always the index vector: the
// readers reshape or transpose the indices to make it so. The comments give StableHLO's names for the two ops.
struct IndexingAttr {
  Dims window_dims;            // offset_dims, update_window_dims
  Dims collapsed_dims;         // collapsed_slice_dims, inserted_window_dims
  Dims index_map;              // start_index_map, scatter_dims_to_operand_dims
  Dims operand_batching_dims;  // operand_batching_dims, input_batching_dims
  Dims indices_batching_dims;  // start_indices_batching_dims, scatter_indices_batching_dims
  bool unique_indices = false;
  HF_FIELDS(IndexingAttr, window_dims, collapsed_dims, index_map, operand_batching_dims, indices_batching_dims,
            unique_indices);
};

// The precision of a dot or a convolution, which is the higher of those requested for its two operands.
enum class Precision : uint8_t { kDefault, kHigh, kHighest };

// The algorithm that a dot asks for. dot_algorithm.h has the facts about each.
enum class DotAlgorithm : uint8_t {
  kUnset,
  kF8F8F32,
  kF8F8F32FastAccum,
  kF16F16F16,
  kF16F16F32,
  kBF16BF16BF16,
  kBF16BF16F32,
  kBF16BF16F32X3,
  kBF16BF16F32X6,
  kTF32TF32F32,
  kTF32TF32F32X3,
  kF32F32F32,
  kF64F64F64,
  kBF16BF16F32X9,
};

// The dimension numbers of a dot. Its operands, like a convolution's, may differ in type from each other and from the
// result.
struct DotAttr {
  Dims lhs_batch;
  Dims rhs_batch;
  Dims lhs_contracting;
  Dims rhs_contracting;
  Precision precision = Precision::kDefault;
  DotAlgorithm algorithm = DotAlgorithm::kUnset;
  HF_FIELDS(DotAttr, lhs_batch, rhs_batch, lhs_contracting, rhs_contracting, precision, algorithm);
};

// The two gradient kinds exist only in this IR. A gradient has the dimension labels, window and groups of its forward
// convolution, which has no base dilation, reversal or batch groups.
enum class ConvolutionKind : uint8_t {
  kForward,
  kInputGradient,   // It is computed from the output's gradient and the filter.
  kFilterGradient,  // It is computed from the input and the output's gradient.
};

// The dimension numbers and the window of a convolution.
struct ConvolutionAttr {
  Dims input_dims;                // The positions of the batch, each spatial dimension and the features.
  Dims kernel_dims;               // Those of each spatial dimension, the input features and the output features.
  Dims output_dims;               // Those of the batch, each spatial dimension and the features.
  std::vector<WindowDim> window;  // There is one entry for each spatial dimension.
  int64_t feature_groups = 1;
  int64_t batch_groups = 1;
  Precision precision = Precision::kDefault;
  ConvolutionKind kind = ConvolutionKind::kForward;
  HF_FIELDS(ConvolutionAttr, input_dims, kernel_dims, output_dims, window, feature_groups, batch_groups, precision,
            kind);
};

// Holds one T for each of a convolution's three arrays, whichever of them the instruction computes.
template <typename T>
struct ConvolutionRoles {
  T input;
  T filter;
  T output;

  static ConvolutionRoles Of(ConvolutionKind kind, T lhs, T rhs, T result) {  // NOLINT(performance-*): all are small.
    if (kind == ConvolutionKind::kInputGradient) return {result, rhs, lhs};
    if (kind == ConvolutionKind::kFilterGradient) return {lhs, result, rhs};
    return {lhs, rhs, result};
  }
  // Returns the entries for the left operand, the right operand and the result.
  std::array<T, 3> InOrder(ConvolutionKind kind) const {
    if (kind == ConvolutionKind::kInputGradient) return {output, filter, input};
    if (kind == ConvolutionKind::kFilterGradient) return {input, output, filter};
    return {input, filter, output};
  }
};

inline std::array<Dims, 3> LabelsInOrder(const ConvolutionAttr& attr) {
  return ConvolutionRoles<Dims>{attr.input_dims, attr.kernel_dims, attr.output_dims}.InOrder(attr.kind);
}

// The dimension to sort along. Every sort is stable.
struct SortAttr {
  int64_t dim = 0;
  HF_FIELDS(SortAttr, dim);
};

// A top-k selects along the last dimension, in total order, and equal values keep their order. The result shapes give
// k.
struct TopKAttr {
  bool largest = true;
  HF_FIELDS(TopKAttr, largest);
};

// The attributes of the three batch-norm ops.
struct BatchNormAttr {
  double epsilon = 0;
  int64_t feature_dim = 0;
  HF_FIELDS(BatchNormAttr, epsilon, feature_dim);
};

enum class FftKind : uint8_t { kFft, kIfft, kRfft, kIrfft };

// The kind of a Fourier transform, and the lengths of the trailing dimensions that it covers.
struct FftAttr {
  FftKind kind = FftKind::kFft;
  Dims lengths;
  HF_FIELDS(FftAttr, kind, lengths);
};

// Chooses the triangle that a cholesky computes. The other is zero. A matrix that is not positive definite gives NaNs.
struct CholeskyAttr {
  bool lower = true;
  HF_FIELDS(CholeskyAttr, lower);
};

enum class Transposition : uint8_t { kNone, kTranspose, kAdjoint };

// Says which triangular system to solve, as in BLAS's trsm.
struct TriangularSolveAttr {
  bool left_side = true;
  bool lower = true;
  bool unit_diagonal = false;
  Transposition transpose_a = Transposition::kNone;
  HF_FIELDS(TriangularSolveAttr, left_side, lower, unit_diagonal, transpose_a);
};

// The following ops follow LAPACK, for a matrix a of shape [..., m, n] and k = min(m, n). If an iteration fails to
// converge, or a matrix that it needs finite is not, all float results for that matrix are NaN.
//   lu(a)  -> (packed factors [..., m, n], row swaps counted from 0 as s32[..., k])                       getrf
//   qr(a)  -> (R and the reflectors [..., m, n], taus [..., k])                                           geqrf
//   pivoted-qr(a, s32[..., n] that is not 0 for a column that must lead)
//          -> (R and the reflectors, the original number of each column from 1 as s32[..., n], taus)      geqp3
//   householder-product(a, taus) -> the first n columns of Q, [..., m, n]                                 orgqr
//   apply-reflectors(a, taus, c) -> c times the whole Q, or Q times c                                     ormqr
//   hessenberg(a) -> (H and the reflectors, taus [..., n - 1])                                            gehrd
//   tridiagonal(a) -> (T and the reflectors, real diagonal, real off-diagonal [..., n - 1], taus)         sytrd
//   tridiagonal-solve(below, diagonal, above, all [..., m], b [..., m, n]) -> x, with partial pivoting    gtsv
//   eigh(a) -> (vectors as columns, real values in ascending order)                                       syevd
//   svd(a) -> (real values in descending order [..., k], and unless it gives no vectors, U and V^H)       gesdd
//   eig(a) -> (complex values, then complex left and right vectors as columns, where asked for)           geev
//   schur(a) -> (T, complex values, and Z if asked for)                                                   gees

// Chooses the triangle of a Hermitian matrix that an eigh or a tridiagonal reads.
struct TriangleAttr {
  bool lower = true;
  HF_FIELDS(TriangleAttr, lower);
};

// Says on which side an apply-reflectors multiplies by Q, and whether by its adjoint.
struct ReflectorsAttr {
  bool left_side = true;
  bool adjoint = false;
  HF_FIELDS(ReflectorsAttr, left_side, adjoint);
};

// Thin vectors are U [..., m, k] and V^H [..., k, n]. Full ones are square.
enum class SingularVectors : uint8_t { kNone, kThin, kFull };

// Says which vectors an svd gives.
struct SvdAttr {
  SingularVectors vectors = SingularVectors::kThin;
  HF_FIELDS(SvdAttr, vectors);
};

// Says which vectors an eig gives. A schur has no left ones, and its right ones are Z.
struct EigenvectorsAttr {
  bool left = false;
  bool right = false;
  HF_FIELDS(EigenvectorsAttr, left, right);
};

// A running-total folds each element with all before it along `dim` or, if `backward`, with all after it. Its body is
// like a reduction's and must be associative. There are no initial values.
struct RunningTotalAttr {
  int64_t dim = 0;
  bool backward = false;
  HF_FIELDS(RunningTotalAttr, dim, backward);
};

// The attributes of an attention and of its gradient, which attention.h defines.
struct AttentionAttr {
  // The band: a query sees only the keys whose number, less its own, is between these two, inclusive.
  int64_t min_offset = 0;
  int64_t max_offset = 0;
  double hidden_score = 0;  // The score of a key that its query does not see. It is an f32, and may be -inf.
  // Whether gradients pass through hidden scores, as they do if the program adds its mask, and does not select by it.
  bool hidden_scores_have_gradients = false;
  Precision precision = Precision::kDefault;
  HF_FIELDS(AttentionAttr, min_offset, max_offset, hidden_score, hidden_scores_have_gradients, precision);
};

// A grouped-dot(lhs, rhs, s32[g] ends) divides the m rows of lhs into g groups. Group i has the rows from ends[i - 1],
// or from 0, up to ends[i]. The ends must not decrease, and must be from 0 to m. Both matrices have one type.
enum class GroupedDotKind : uint8_t {
  kRows,              // [m, k] x [g, k, n] -> [m, n], which is zero in the rows of no group.
  kRowsByTransposes,  // [m, k] x [g, n, k] -> [m, n], likewise.
  kTerms,             // [m, k] x [m, n] -> [g, k, n], each a sum over the rows of one group.
};

// Says which product a grouped-dot computes.
struct GroupedDotAttr {
  GroupedDotKind kind = GroupedDotKind::kRows;
  Precision precision = Precision::kDefault;
  HF_FIELDS(GroupedDotAttr, kind, precision);
};

enum class RngAlgorithm : uint8_t { kDefault, kThreeFry, kPhilox };

// The generator that an rng-bit-generator uses.
struct RngAttr {
  RngAlgorithm algorithm = RngAlgorithm::kDefault;
  HF_FIELDS(RngAttr, algorithm);
};

// Describes a call of code that the compiler cannot see. The runtime serves it with the handler named `target`.
struct OpaqueCallAttr {
  std::string target;
  std::string attributes;    // The custom call's backend_config, which only the handler understands.
  bool has_effects = false;  // If not, the call is a pure function of its operands. See HasEffects.
  HF_FIELDS(OpaqueCallAttr, target, attributes, has_effects);
};

// A constant's attribute is its Tensor.
using Attributes =
    std::variant<std::monostate, Tensor, IndexAttr, DimsAttr, CompareAttr, ReducePrecisionAttr, SliceAttr, PadAttr,
                 WindowAttr, IndexingAttr, DotAttr, ConvolutionAttr, SortAttr, TopKAttr, BatchNormAttr, FftAttr,
                 CholeskyAttr, TriangularSolveAttr, RngAttr, OpaqueCallAttr, TriangleAttr, ReflectorsAttr, SvdAttr,
                 EigenvectorsAttr, RunningTotalAttr, AttentionAttr, GroupedDotAttr>;

}  // namespace hlofarm::compiler
