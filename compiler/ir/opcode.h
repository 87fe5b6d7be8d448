// The op table: every fact about an opcode that more than one part of the compiler needs.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string_view>

namespace hlofarm::compiler {

// The ops of the IR. Their semantics are StableHLO's, and attributes.h says where the IR's form is narrower.
// A switch that gives ops their behaviour has no `default`, so that it fails to build until it handles a new opcode.
// Such switches cover groups with case ranges, so a new opcode must go at the end, outside every range.
enum class Opcode : uint8_t {
  kParameter,
  kConstant,
  kIota,
  kGetResult,
  // These are element-wise, with one operand.
  kAbs,
  kAcos,
  kAcosh,
  kAsin,
  kAsinh,
  kAtan,
  kAtanh,
  kBesselI1e,
  kCbrt,
  kCeil,
  kClz,
  kConvert,
  kCos,
  kCosh,
  kDigamma,
  kErf,
  kErfc,
  kErfInv,
  kExp,
  kExpm1,
  kFloor,
  kImag,
  kIsFinite,
  kLgamma,
  kLog,
  kLog1p,
  kLogistic,
  kNegate,
  kNot,
  kPopcnt,
  kReal,
  kReducePrecision,
  kRoundAway,
  kRoundEven,
  kRsqrt,
  kSign,
  kSin,
  kSinh,
  kSqrt,
  kTan,
  kTanh,
  // These are element-wise, with two or three operands that all have the result's dimensions.
  kAdd,
  kAnd,
  kAtan2,
  kCompare,
  kComplex,
  kDivide,
  kMaximum,
  kMinimum,
  kMultiply,
  kNextAfter,
  kOr,
  kPolygamma,
  kPower,
  kRemainder,
  kShiftLeft,
  kShiftRightArithmetic,
  kShiftRightLogical,
  kSubtract,
  kXor,
  kZeta,
  kClamp,
  kSelect,
  // These move data.
  kBitcastConvert,
  kBroadcast,
  kConcatenate,
  kDynamicSlice,
  kDynamicUpdateSlice,
  kGather,
  kPad,
  kReshape,
  kReverse,
  kSlice,
  kTranspose,
  kWindows,
  // These are the contractions, and the ops that apply a scalar computation.
  kConvolution,
  kDot,
  kMap,
  kReduce,
  kReduceWindow,
  kScatter,
  kSelectAndScatter,
  kSort,
  // These are whole algorithms.
  kBatchNormGrad,
  kBatchNormInference,
  kBatchNormTraining,
  kCholesky,
  kFft,
  kHouseholderProduct,
  kLu,
  kQr,
  kRngBitGenerator,
  kTopK,
  kTriangularSolve,
  // These order the execution of other ops.
  kCall,
  kConditional,
  kOptimizationBarrier,
  kWhile,

  // This calls code that the compiler cannot see. It is never folded or fused.
  kOpaqueCall,

  // These are further whole algorithms. No model's text names them: readers and passes make them.
  kApplyReflectors,
  kEig,
  kEigh,
  kHessenberg,
  kPivotedQr,
  kRunningTotal,
  kSchur,
  kSvd,
  kTridiagonal,
  kTridiagonalSolve,
  kAttention,
  kAttentionGradient,
  kGroupedDot,
};

// The properties that an op may have, as bits.
enum Trait : uint16_t {
  kElementwise = 1 << 0,
  kCommutative = 1 << 1,
  kCostly = 1 << 2,       // Computing it again costs more than keeping its result.
  kMovesData = 1 << 3,    // Every result element is a copy of an operand element.
  kComposite = 1 << 4,    // It has an expansion into other ops, and is never part of a kernel.
  kControlFlow = 1 << 5,  // Its bodies work on whole arrays.
  // It is a composite op that libraries or special kernels do better, so it may stay whole as a computation of its own.
  kAlgorithm = 1 << 6,
};

// The kinds of element that an op's data operands may have.
enum KindSet : uint8_t {
  kOnPred = 1 << 0,
  kOnSigned = 1 << 1,
  kOnUnsigned = 1 << 2,
  kOnFloat = 1 << 3,
  kOnComplex = 1 << 4,
  kOnInteger = kOnSigned | kOnUnsigned,
  kOnInexact = kOnFloat | kOnComplex,
  kOnNumber = kOnInteger | kOnInexact,
  kOnAny = kOnNumber | kOnPred,
};

inline constexpr int kVariadic = -1;

// One row of the op table.
struct OpInfo {
  Opcode opcode;
  std::string_view hlo_name;
  std::string_view mlir_name;  // It is empty if MLIR has no such op.
  int operands;
  int kinds;
  int traits;
};

inline constexpr auto kOpTable = [] {
  using enum Opcode;
  // clang-format off
  return std::to_array<OpInfo>({
    {kParameter, "parameter", "", 0, kOnAny, 0},
    {kConstant, "constant", "stablehlo.constant", 0, kOnAny, 0},
    {kIota, "iota", "stablehlo.iota", 0, kOnAny, 0},
    {kGetResult, "get-tuple-element", "", 1, kOnAny, 0},
    {kAbs, "abs", "stablehlo.abs", 1, kOnNumber, kElementwise},
    {kAcos, "acos", "chlo.acos", 1, kOnInexact, kElementwise | kCostly},
    {kAcosh, "acosh", "chlo.acosh", 1, kOnInexact, kElementwise | kCostly},
    {kAsin, "asin", "chlo.asin", 1, kOnInexact, kElementwise | kCostly},
    {kAsinh, "asinh", "chlo.asinh", 1, kOnInexact, kElementwise | kCostly},
    {kAtan, "atan", "chlo.atan", 1, kOnInexact, kElementwise | kCostly},
    {kAtanh, "atanh", "chlo.atanh", 1, kOnInexact, kElementwise | kCostly},
    {kBesselI1e, "bessel-i1e", "chlo.bessel_i1e", 1, kOnFloat, kElementwise | kComposite},
    {kCbrt, "cbrt", "stablehlo.cbrt", 1, kOnInexact, kElementwise | kCostly},
    {kCeil, "ceil", "stablehlo.ceil", 1, kOnFloat, kElementwise},
    {kClz, "count-leading-zeros", "stablehlo.count_leading_zeros", 1, kOnInteger, kElementwise},
    {kConvert, "convert", "stablehlo.convert", 1, kOnAny, kElementwise},
    {kCos, "cosine", "stablehlo.cosine", 1, kOnInexact, kElementwise | kCostly},
    {kCosh, "cosh", "chlo.cosh", 1, kOnInexact, kElementwise | kCostly},
    {kDigamma, "digamma", "chlo.digamma", 1, kOnFloat, kElementwise | kComposite},
    {kErf, "erf", "chlo.erf", 1, kOnFloat, kElementwise | kCostly},
    {kErfc, "erfc", "chlo.erfc", 1, kOnFloat, kElementwise | kCostly},
    {kErfInv, "erf-inv", "chlo.erf_inv", 1, kOnFloat, kElementwise | kComposite},
    {kExp, "exponential", "stablehlo.exponential", 1, kOnInexact, kElementwise | kCostly},
    {kExpm1, "exponential-minus-one", "stablehlo.exponential_minus_one", 1, kOnInexact, kElementwise | kCostly},
    {kFloor, "floor", "stablehlo.floor", 1, kOnFloat, kElementwise},
    {kImag, "imag", "stablehlo.imag", 1, kOnInexact, kElementwise | kComposite},
    {kIsFinite, "is-finite", "stablehlo.is_finite", 1, kOnFloat, kElementwise},
    {kLgamma, "lgamma", "chlo.lgamma", 1, kOnFloat, kElementwise | kCostly},
    {kLog, "log", "stablehlo.log", 1, kOnInexact, kElementwise | kCostly},
    {kLog1p, "log-plus-one", "stablehlo.log_plus_one", 1, kOnInexact, kElementwise | kCostly},
    {kLogistic, "logistic", "stablehlo.logistic", 1, kOnInexact, kElementwise | kCostly},
    {kNegate, "negate", "stablehlo.negate", 1, kOnNumber, kElementwise},
    {kNot, "not", "stablehlo.not", 1, kOnPred | kOnInteger, kElementwise},
    {kPopcnt, "popcnt", "stablehlo.popcnt", 1, kOnInteger, kElementwise},
    {kReal, "real", "stablehlo.real", 1, kOnInexact, kElementwise | kComposite},
    {kReducePrecision, "reduce-precision", "stablehlo.reduce_precision", 1, kOnFloat, kElementwise},
    {kRoundAway, "round-nearest-afz", "stablehlo.round_nearest_afz", 1, kOnFloat, kElementwise},
    {kRoundEven, "round-nearest-even", "stablehlo.round_nearest_even", 1, kOnFloat, kElementwise},
    {kRsqrt, "rsqrt", "stablehlo.rsqrt", 1, kOnInexact, kElementwise | kCostly},
    {kSign, "sign", "stablehlo.sign", 1, kOnNumber, kElementwise},
    {kSin, "sine", "stablehlo.sine", 1, kOnInexact, kElementwise | kCostly},
    {kSinh, "sinh", "chlo.sinh", 1, kOnInexact, kElementwise | kCostly},
    {kSqrt, "sqrt", "stablehlo.sqrt", 1, kOnInexact, kElementwise | kCostly},
    {kTan, "tan", "stablehlo.tan", 1, kOnInexact, kElementwise | kCostly},
    {kTanh, "tanh", "stablehlo.tanh", 1, kOnInexact, kElementwise | kCostly},
    {kAdd, "add", "stablehlo.add", 2, kOnAny, kElementwise | kCommutative},
    {kAnd, "and", "stablehlo.and", 2, kOnPred | kOnInteger, kElementwise | kCommutative},
    {kAtan2, "atan2", "stablehlo.atan2", 2, kOnInexact, kElementwise | kCostly},
    {kCompare, "compare", "stablehlo.compare", 2, kOnAny, kElementwise},
    {kComplex, "complex", "stablehlo.complex", 2, kOnFloat, kElementwise | kComposite},
    {kDivide, "divide", "stablehlo.divide", 2, kOnNumber, kElementwise | kCostly},
    {kMaximum, "maximum", "stablehlo.maximum", 2, kOnAny, kElementwise | kCommutative},
    {kMinimum, "minimum", "stablehlo.minimum", 2, kOnAny, kElementwise | kCommutative},
    {kMultiply, "multiply", "stablehlo.multiply", 2, kOnAny, kElementwise | kCommutative},
    {kNextAfter, "next-after", "chlo.next_after", 2, kOnFloat, kElementwise | kComposite},
    {kOr, "or", "stablehlo.or", 2, kOnPred | kOnInteger, kElementwise | kCommutative},
    {kPolygamma, "polygamma", "chlo.polygamma", 2, kOnFloat, kElementwise | kComposite},
    {kPower, "power", "stablehlo.power", 2, kOnNumber, kElementwise | kCostly},
    {kRemainder, "remainder", "stablehlo.remainder", 2, kOnInteger | kOnFloat, kElementwise | kCostly},
    {kShiftLeft, "shift-left", "stablehlo.shift_left", 2, kOnInteger, kElementwise},
    {kShiftRightArithmetic, "shift-right-arithmetic", "stablehlo.shift_right_arithmetic", 2, kOnInteger, kElementwise},
    {kShiftRightLogical, "shift-right-logical", "stablehlo.shift_right_logical", 2, kOnInteger, kElementwise},
    {kSubtract, "subtract", "stablehlo.subtract", 2, kOnNumber, kElementwise},
    {kXor, "xor", "stablehlo.xor", 2, kOnPred | kOnInteger, kElementwise | kCommutative},
    {kZeta, "zeta", "chlo.zeta", 2, kOnFloat, kElementwise | kComposite},
    {kClamp, "clamp", "stablehlo.clamp", 3, kOnAny, kElementwise},
    {kSelect, "select", "stablehlo.select", 3, kOnAny, kElementwise},
    {kBitcastConvert, "bitcast-convert", "stablehlo.bitcast_convert", 1, kOnAny, 0},
    {kBroadcast, "broadcast", "stablehlo.broadcast_in_dim", 1, kOnAny, kMovesData},
    {kConcatenate, "concatenate", "stablehlo.concatenate", kVariadic, kOnAny, kMovesData},
    {kDynamicSlice, "dynamic-slice", "stablehlo.dynamic_slice", kVariadic, kOnAny, kMovesData},
    {kDynamicUpdateSlice, "dynamic-update-slice", "stablehlo.dynamic_update_slice", kVariadic, kOnAny, kMovesData},
    {kGather, "gather", "stablehlo.gather", 2, kOnAny, kMovesData},
    {kPad, "pad", "stablehlo.pad", 2, kOnAny, kMovesData},
    {kReshape, "reshape", "stablehlo.reshape", 1, kOnAny, kMovesData},
    {kReverse, "reverse", "stablehlo.reverse", 1, kOnAny, kMovesData},
    {kSlice, "slice", "stablehlo.slice", 1, kOnAny, kMovesData},
    {kTranspose, "transpose", "stablehlo.transpose", 1, kOnAny, kMovesData},
    {kWindows, "windows", "", 2, kOnAny, kMovesData},
    {kConvolution, "convolution", "stablehlo.convolution", 2, kOnAny, kCostly},
    {kDot, "dot", "stablehlo.dot_general", 2, kOnAny, kCostly},
    {kMap, "map", "stablehlo.map", kVariadic, kOnAny, kComposite},
    {kReduce, "reduce", "stablehlo.reduce", kVariadic, kOnAny, kCostly},
    {kReduceWindow, "reduce-window", "stablehlo.reduce_window", kVariadic, kOnAny, kComposite},
    {kScatter, "scatter", "stablehlo.scatter", kVariadic, kOnAny, kCostly},
    {kSelectAndScatter, "select-and-scatter", "stablehlo.select_and_scatter", 3, kOnAny, kComposite},
    {kSort, "sort", "stablehlo.sort", kVariadic, kOnAny, kComposite | kAlgorithm},
    {kBatchNormGrad, "batch-norm-grad", "stablehlo.batch_norm_grad", 5, kOnFloat, kComposite},
    {kBatchNormInference, "batch-norm-inference", "stablehlo.batch_norm_inference", 5, kOnFloat, kComposite},
    {kBatchNormTraining, "batch-norm-training", "stablehlo.batch_norm_training", 3, kOnFloat, kComposite},
    {kCholesky, "cholesky", "stablehlo.cholesky", 1, kOnInexact, kComposite | kAlgorithm},
    {kFft, "fft", "stablehlo.fft", 1, kOnInexact, kComposite | kAlgorithm},
    {kHouseholderProduct, "householder-product", "", 2, kOnInexact, kComposite | kAlgorithm},
    {kLu, "lu", "", 1, kOnInexact, kComposite | kAlgorithm},
    {kQr, "qr", "", 1, kOnInexact, kComposite | kAlgorithm},
    {kRngBitGenerator, "rng-bit-generator", "stablehlo.rng_bit_generator", 1, kOnUnsigned, kComposite},
    {kTopK, "topk", "chlo.top_k", 1, kOnPred | kOnInteger | kOnFloat, kComposite | kAlgorithm},
    {kTriangularSolve, "triangular-solve", "stablehlo.triangular_solve", 2, kOnInexact, kComposite | kAlgorithm},
    {kCall, "call", "func.call", kVariadic, kOnAny, kControlFlow},
    {kConditional, "conditional", "stablehlo.case", kVariadic, kOnAny, kControlFlow},
    {kOptimizationBarrier, "opt-barrier", "stablehlo.optimization_barrier", kVariadic, kOnAny, 0},
    {kWhile, "while", "stablehlo.while", kVariadic, kOnAny, kControlFlow},
    {kOpaqueCall, "custom-call", "stablehlo.custom_call", kVariadic, kOnAny, kCostly},
    {kApplyReflectors, "apply-reflectors", "", 3, kOnInexact, kComposite | kAlgorithm},
    {kEig, "eig", "", 1, kOnInexact, kComposite | kAlgorithm},
    {kEigh, "eigh", "", 1, kOnInexact, kComposite | kAlgorithm},
    {kHessenberg, "hessenberg", "", 1, kOnInexact, kComposite | kAlgorithm},
    {kPivotedQr, "pivoted-qr", "", 2, kOnInexact, kComposite | kAlgorithm},
    {kRunningTotal, "running-total", "", kVariadic, kOnAny, kComposite | kAlgorithm},
    {kSchur, "schur", "", 1, kOnInexact, kComposite | kAlgorithm},
    {kSvd, "svd", "", 1, kOnInexact, kComposite | kAlgorithm},
    {kTridiagonal, "tridiagonal", "", 1, kOnInexact, kComposite | kAlgorithm},
    {kTridiagonalSolve, "tridiagonal-solve", "", 4, kOnInexact, kComposite | kAlgorithm},
    {kAttention, "attention", "", kVariadic, kOnFloat, kComposite | kAlgorithm},
    {kAttentionGradient, "attention-gradient", "", kVariadic, kOnFloat, kComposite | kAlgorithm},
    {kGroupedDot, "grouped-dot", "", 3, kOnFloat, kComposite | kAlgorithm},
  });
  // clang-format on
}();

constexpr std::span<const OpInfo> AllOps() { return kOpTable; }
constexpr const OpInfo& Info(Opcode opcode) { return kOpTable[static_cast<int>(opcode)]; }
constexpr std::string_view Name(Opcode opcode) { return Info(opcode).hlo_name; }
constexpr bool Has(Opcode opcode, Trait trait) { return (Info(opcode).traits & trait) != 0; }

// Counts the ops with a trait that take any of these kinds of element. A switch over just those ops needs a `default`,
// so it asserts this count instead, and fails to build when an op is added.
constexpr int CountOps(Trait trait, int kinds = kOnAny) {
  int count = 0;
  for (const OpInfo& op : kOpTable) count += (op.traits & trait) != 0 && (op.kinds & kinds) != 0 ? 1 : 0;
  return count;
}

}  // namespace hlofarm::compiler
