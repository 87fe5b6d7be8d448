#include "tests/support/random/error_bounds.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "compiler/interpreter/interpreter.h"
#include "compiler/ir/builder.h"

namespace hlofarm::compiler {
namespace {

using enum Opcode;
using Complex = std::complex<double>;
using Operands = std::span<const Estimate>;

constexpr double kUnbounded = std::numeric_limits<double>::infinity();
constexpr double kTiny = std::numeric_limits<float>::min();

bool IsInexact(Type type) { return IsFloat(RealType(type)); }
bool IsOneOf(Opcode opcode, std::initializer_list<Opcode> set) { return std::ranges::count(set, opcode) > 0; }
bool FitsF32(double x) {
  return !std::isfinite(x) || x == 0 || (std::abs(x) >= kTiny && std::abs(x) < 1e38 && static_cast<float>(x) == x);
}
bool FitsF32(Complex z) { return FitsF32(z.real()) && FitsF32(z.imag()); }

// Returns the relative error of one rounding. For f64 it also covers the arithmetic of this file.
double Unit(Type type) {
  return RealType(type) == Type::kF64 ? 0x1p-51 : std::ldexp(1.0, -Info(RealType(type)).mantissa_bits - 1);
}
double WorkingUnit(Type type) { return std::min(Unit(type), 0x1p-24); }

// Returns the bound after both sides have rounded to `type`, or after only one has.
double AfterRounding(Type type, double magnitude, double error) {
  const TypeInfo& format = Info(RealType(type));
  // Without a zero or a sign, whatever underflows on the way becomes NaN.
  if (format.specials == Specials::kExponentOnly && magnitude <= 2 * error + kTiny) return kUnbounded;
  const double subnormal = std::ldexp(1.0, 1 - format.bias - format.mantissa_bits);
  const double bound = error + 2.5 * Unit(type) * (magnitude + error) + std::max(subnormal, 2 * kTiny);
  return magnitude + bound < std::min(LargestFinite(format.type), 1e30) ? bound : kUnbounded;
}

std::span<const double> Doubles(const Tensor& tensor) {
  return {reinterpret_cast<const double*>(tensor.data()), static_cast<size_t>(tensor.shape().Count())};
}

// Makes a tensor of bounds. A NaN, as from zero times an infinite bound, becomes infinite too.
template <typename Function>
Tensor Bounds(const Dims& dims, const Function& at) {
  Tensor tensor(Shape{Type::kF64, dims});
  auto* data = reinterpret_cast<double*>(tensor.data());
  for (int64_t i = 0, count = Product(dims); i < count; ++i) {
    const double bound = at(i);
    data[i] = std::isnan(bound) ? kUnbounded : bound;
  }
  return tensor;
}

Tensor Filled(const Dims& dims, double value) {
  return Bounds(dims, [&](int64_t) { return value; });
}

Tensor Magnitudes(const Tensor& tensor) {
  return Bounds(tensor.shape().dims, [&](int64_t i) { return std::abs(tensor.GetComplex(i)); });
}

double Largest(const Tensor& doubles) { return doubles.shape().Count() == 0 ? 0 : std::ranges::max(Doubles(doubles)); }

// Evaluates the same op on other operands, with a result of another type.
Tensor Apply(Instruction instruction, const std::vector<Tensor>& operands, Type type = Type::kF64) {
  instruction.shape.type = type;
  return EvaluateInstruction(instruction, operands)[0];
}

// Returns the power of two of which all elements are multiples, if they are exact and it is not too small. Otherwise it
// returns zero.
double Quantum(const Estimate& x) {
  if (!x.is_exact() || !IsFloat(x.value.type())) return 0;
  double quantum = 1;
  for (int64_t i = 0, count = x.value.shape().Count(); i < count; ++i) {
    while (std::fmod(x.value.GetDouble(i), quantum) != 0) {
      quantum /= 2;
      if (quantum < 0x1p-12) return 0;
    }
  }
  return quantum;
}

Tensor Widened(const Estimate& x, Complex direction, double least_relative_step) {
  const Shape& shape = x.value.shape();
  Tensor wide(shape.WithType(IsComplex(shape.type) ? Type::kC128 : Type::kF64));
  const std::span<const double> bounds = x.bounds();
  for (size_t i = 0; i < bounds.size(); ++i) {
    const Complex value = x.value.GetComplex(i);
    const double step = bounds[i] + (least_relative_step > 0 ? least_relative_step * std::abs(value) + kTiny : 0);
    wide.SetComplex(i, step > 0 && std::isfinite(step) ? value + direction * step : value);
  }
  return wide;
}

// Holds the op's value in f64 at the operands' values, and how far that moves between the corners of their bounds.
struct Spread {
  Tensor centre;
  Tensor reach;
};

Spread SampleCorners(const Instruction& instruction, Operands operands, double least_relative_step) {
  const Type result = instruction.type();
  const Type wide = IsComplex(result) ? Type::kC128 : IsFloat(result) ? Type::kF64 : result;
  std::vector<Tensor> point;
  std::vector<std::vector<Tensor>> choices;
  size_t corners = 1;
  for (const Estimate& operand : operands) {
    point.push_back(Widened(operand, 0, 0));
    std::vector<Tensor>& moved = choices.emplace_back();
    if (operand.is_exact() && least_relative_step == 0) {
      moved.push_back(point.back());
    } else {
      for (const Complex direction : {Complex(1), Complex(-1), Complex(0, 1), Complex(0, -1)}) {
        if (direction.imag() == 0 || IsComplex(operand.value.type()))
          moved.push_back(Widened(operand, direction, least_relative_step));
      }
    }
    corners *= moved.size();
  }
  Spread spread{Apply(instruction, point, wide), Filled(instruction.shape.dims, 0)};
  for (size_t corner = 0; corners > 1 && corner < corners; ++corner) {
    for (size_t i = 0, rest = corner; i < choices.size(); rest /= choices[i++].size()) {
      point[i] = choices[i][rest % choices[i].size()];
    }
    const Tensor moved = Apply(instruction, point, wide);
    const std::span<const double> reach = Doubles(spread.reach);
    spread.reach = Bounds(instruction.shape.dims, [&](int64_t i) {
      if (!IsInexact(wide)) return moved.GetBits(i) == spread.centre.GetBits(i) ? reach[i] : kUnbounded;
      return std::max(reach[i], Distance(moved.GetComplex(i), spread.centre.GetComplex(i)));
    });
  }
  return spread;
}

double WorstOperand(Operands operands, int64_t i) {
  double worst = 0;
  for (const Estimate& operand : operands) worst = std::max(worst, Doubles(operand.bound).data()[i]);
  return worst;
}

Tensor ComparisonBounds(const Instruction& instruction, Operands operands) {
  const bool compares = instruction.opcode == kCompare;
  const bool total_order = compares && instruction.attr<CompareAttr>().total_order;
  return Bounds(instruction.shape.dims, [&](int64_t i) {
    const Complex a = operands[0].value.GetComplex(i);
    const Complex b = compares ? operands[1].value.GetComplex(i) : 0;
    const double slack = 2 * WorstOperand(operands, i);
    if (total_order && (std::isnan(a.real()) || std::isnan(b.real()) || (a == 0.0 && b == 0.0))) return kUnbounded;
    return slack == 0 || std::abs(a.real() - b.real()) > slack ? 0 : kUnbounded;
  });
}

Tensor MathFunctionBounds(const Instruction& instruction, Operands operands, const Tensor& value) {
  const Opcode opcode = instruction.opcode;
  const double unit = WorkingUnit(value.type());
  const bool complex = IsComplex(operands[0].value.type());
  const bool series = IsOneOf(opcode, {kBesselI1e, kDigamma, kErfInv, kLgamma, kPolygamma, kZeta});
  const bool has_pole =
      complex || IsOneOf(opcode, {kAtan2, kDigamma, kDivide, kPolygamma, kPower, kRsqrt, kTan, kZeta});
  const bool periodic = complex || IsOneOf(opcode, {kCos, kSin, kTan});
  // The order of a polygamma is an integer, and must stay one.
  const Spread spread = SampleCorners(instruction, operands, opcode == kPolygamma ? 0 : 4 * unit);
  const std::span<const double> reach = Doubles(spread.reach);
  return Bounds(value.shape().dims, [&](int64_t i) {
    const double magnitude = std::abs(value.GetComplex(i));
    if (WorstOperand(operands, i) > (periodic ? 0.25 : 1e30)) return kUnbounded;
    if (has_pole && reach[i] > 0.25 * magnitude + 1e-30) return kUnbounded;
    // The expansions of these lose digits near the function's zeros.
    const double own = series ? 256 * (magnitude + 1) : complex ? 32 * (magnitude + 1) : 12 * magnitude;
    return AfterRounding(value.type(), magnitude, 1.5 * reach[i] + own * unit);
  });
}

Tensor ElementwiseBounds(const Instruction& instruction, Operands operands, const Tensor& value) {
  const Opcode opcode = instruction.opcode;
  const Type from = operands[0].value.type();
  const Type to = value.type();
  const Dims& dims = value.shape().dims;
  if (opcode == kSelect) {
    return Bounds(dims, [&](int64_t i) {
      return operands[0].bounds()[i] + operands[operands[0].value.GetBits(i) != 0 ? 1 : 2].bounds()[i];
    });
  }
  if (opcode == kCompare || (opcode == kConvert && to == Type::kPred)) return ComparisonBounds(instruction, operands);
  if (!(IsInexact(from) || IsInexact(to)) || opcode == kRemainder) {
    return Bounds(dims, [&](int64_t i) { return WorstOperand(operands, i) == 0 ? 0 : kUnbounded; });
  }
  if (opcode == kNextAfter) {
    return Bounds(dims, [&](int64_t i) {
      const double x = std::abs(operands[0].value.GetDouble(i));
      return WorstOperand(operands, i) == 0 && x > 1e-30 && x < 1e30 ? 0 : kUnbounded;
    });
  }
  const bool takes_parts = IsOneOf(opcode, {kReal, kImag, kComplex});
  if (Has(opcode, kCostly) || (Has(opcode, kComposite) && !takes_parts) ||
      (IsComplex(from) && IsOneOf(opcode, {kAbs, kSign}))) {
    return MathFunctionBounds(instruction, operands, value);
  }
  const Spread spread = SampleCorners(instruction, operands, 0);
  const std::span<const double> reach = Doubles(spread.reach);
  const bool rounds = IsInexact(to) && IsOneOf(opcode, {kAdd, kSubtract, kMultiply, kConvert});
  return Bounds(dims, [&](int64_t i) {
    const double worst = WorstOperand(operands, i);
    if (worst == kUnbounded) return kUnbounded;
    if (!rounds) return IsComplex(from) || IsComplex(to) ? 1.5 * reach[i] : reach[i];
    const Complex result = value.GetComplex(i);
    const bool unrounded = Distance(spread.centre.GetComplex(i), result) == 0;
    const bool plain = std::ranges::all_of(operands, [&](const Estimate& x) { return FitsF32(x.value.GetComplex(i)); });
    const bool complex_product = IsComplex(to) && opcode == kMultiply;
    if (worst == 0 && plain && FitsF32(result) && (unrounded || opcode == kConvert) && !complex_product) return 0.0;
    if (!std::isfinite(std::abs(result))) return unrounded && reach[i] == 0 && !IsComplex(to) ? 0 : kUnbounded;
    const double own = complex_product ? 4 * Unit(to) * std::abs(result) : 0;
    return AfterRounding(to, std::abs(result), (IsComplex(to) ? 1.5 : 1) * reach[i] + own);
  });
}

// Bounds a sum, in any order, of `terms` numbers whose magnitudes add up to `total`.
double SumBound(Type type, Complex value, double total, double inherited, double terms, double unit, double quantum) {
  if (inherited == 0 && total < quantum * 0x1p24 && !IsNarrowFloat(type)) return 0;
  return AfterRounding(type, std::abs(value), inherited + 2 * (terms + 2) * unit * (total + inherited));
}

Tensor ContractionBounds(const Instruction& instruction, Operands operands, const Tensor& value, bool allow_tf32) {
  const Estimate& a = operands[0];
  const Estimate& b = operands[1];
  const Dims& dims = value.shape().dims;
  const bool exact = a.is_exact() && b.is_exact();
  if (!IsInexact(value.type())) return Filled(dims, exact ? 0 : kUnbounded);
  const Tensor a_size = Magnitudes(a.value);
  const Tensor b_size = Magnitudes(b.value);
  const Tensor total = Apply(instruction, {a_size, b_size});
  Tensor from_a = Filled(dims, 0);
  Tensor from_b = from_a;
  if (!a.is_exact()) {
    const auto largest_b = [&](int64_t i) { return Doubles(b_size)[i] + b.bounds()[i]; };
    from_a = Apply(instruction, {a.bound, Bounds(b_size.shape().dims, largest_b)});
  }
  if (!b.is_exact()) from_b = Apply(instruction, {a_size, b.bound});

  const bool is_dot = instruction.opcode == kDot;
  Dims summed = is_dot ? instruction.attr<DotAttr>().rhs_contracting : instruction.attr<ConvolutionAttr>().kernel_dims;
  if (!is_dot) summed.pop_back();
  const auto terms = static_cast<double>(Product(Pick(b_size.shape().dims, summed)));
  const Precision precision =
      is_dot ? instruction.attr<DotAttr>().precision : instruction.attr<ConvolutionAttr>().precision;
  const bool tf32 = allow_tf32 && precision != Precision::kHighest && RealType(a.value.type()) == Type::kF32;
  // A convolution may multiply what is not finite by its padding.
  if (!is_dot && std::max({Largest(a_size), Largest(b_size), Largest(b.bound)}) == kUnbounded)
    return Filled(dims, kUnbounded);
  const double quantum = Quantum(a) * Quantum(b);
  const bool fits_tf32 = Largest(a_size) < Quantum(a) * 0x1p11 && Largest(b_size) < Quantum(b) * 0x1p11;
  return Bounds(dims, [&](int64_t i) {
    const double size = Doubles(total)[i];
    double inherited = Doubles(from_a)[i] + Doubles(from_b)[i];
    if (tf32 && !fits_tf32) inherited += 0x1p-8 * (size + inherited);
    return SumBound(value.type(), value.GetComplex(i), size, inherited, IsComplex(value.type()) ? 2 * terms : terms,
                    WorkingUnit(value.type()), quantum);
  });
}

// Whether the operand says where elements go, rather than what they are.
bool Steers(Opcode opcode, size_t operand) {
  if (opcode == kDynamicUpdateSlice) return operand >= 2;
  if (opcode == kSelectAndScatter) return operand == 0;
  return opcode == kDynamicSlice ? operand >= 1 : IsOneOf(opcode, {kGather, kScatter}) && operand == 1;
}

// Moves other numbers as the op moves its data, and joins those that meet with `combiner`.
template <typename Function>
Tensor Route(Instruction instruction, Operands operands, Opcode combiner, const Function& numbers_for) {
  std::vector<Tensor> inputs;
  for (size_t i = 0; i < operands.size(); ++i) {
    inputs.push_back(Steers(instruction.opcode, i) ? operands[i].value : numbers_for(operands[i]));
  }
  if (!instruction.bodies.empty()) instruction.bodies.back() = BinaryBody(combiner, Type::kF64);
  if (instruction.opcode == kSelectAndScatter) {
    inputs[0] = Widened(operands[0], 0, 0);
    Computation select = *instruction.bodies[0];
    for (const Value parameter : select.parameters) select.instructions[parameter].shape.type = Type::kF64;
    instruction.bodies[0] = MakeBody(std::move(select));
  }
  return Apply(std::move(instruction), inputs);
}

Tensor RoutedBounds(const Instruction& instruction, Operands operands, const Tensor& value) {
  double quantum = 1;
  for (size_t i = 0; i < operands.size(); ++i) {
    if (Steers(instruction.opcode, i) && !operands[i].is_exact()) return Filled(value.shape().dims, kUnbounded);
  }
  const bool sums =
      !instruction.bodies.empty() && CombinerOf(*instruction.bodies.back()) == kAdd && IsInexact(value.type());
  Tensor inherited = Route(instruction, operands, sums ? kAdd : kMaximum, [](const Estimate& x) { return x.bound; });
  if (!sums) return inherited;
  const Tensor total = Route(instruction, operands, kAdd, [&](const Estimate& x) {
    quantum = std::min(quantum, Quantum(x));
    return Magnitudes(x.value);
  });
  const Tensor terms =
      Route(instruction, operands, kAdd, [](const Estimate& x) { return Filled(x.value.shape().dims, 1); });
  // A scatter rounds each time that it stores.
  const double unit = IsOneOf(instruction.opcode, {kReduce, kReduceWindow, kRunningTotal}) ? WorkingUnit(value.type())
                                                                                           : Unit(value.type());
  return Bounds(value.shape().dims, [&](int64_t i) {
    const double count = Doubles(terms)[i];
    if (count * unit > 0.25) return kUnbounded;
    return SumBound(value.type(), value.GetComplex(i), Doubles(total)[i], Doubles(inherited)[i], count, unit, quantum);
  });
}

// Gives one bound for the whole result of an algorithm in which every output depends on many inputs.
Tensor NormwiseBounds(const Instruction& instruction, Operands operands, const Tensor& value) {
  const Shape& first = operands[0].value.shape();
  double scale = 1;
  double inherited = 0;
  for (const Estimate& operand : operands) {
    scale = std::max(scale, Largest(Magnitudes(operand.value)));
    inherited = std::max(inherited, Largest(operand.bound));
  }
  if (!IsInexact(value.type()))
    return Filled(value.shape().dims, inherited < 1e-2 && scale < kUnbounded ? 0 : kUnbounded);
  double gain = 0;
  if (instruction.opcode == kFft) {
    gain = 2.0 * Product(instruction.attr<FftAttr>().lengths);
  } else if (IsOneOf(instruction.opcode, {kBatchNormGrad, kBatchNormInference, kBatchNormTraining})) {
    gain = 16.0 * first.Count() / first.dims[instruction.attr<BatchNormAttr>().feature_dim];
  } else {
    gain = 4.0 * first.dims.back();
  }
  return Filled(value.shape().dims,
                gain * (inherited + 16 * Unit(value.type()) * scale) * (instruction.opcode == kFft ? 1 : scale));
}

bool HasNan(const Tensor& tensor) {
  for (int64_t i = 0, count = tensor.shape().Count(); i < count; ++i) {
    if (std::isnan(tensor.GetDouble(i))) return true;
  }
  return false;
}

// Whether the result depends on bits that compiled code need not keep.
bool HasLooseBits(const Tensor& tensor) {
  const Tensor sizes = Magnitudes(tensor);
  const auto is_tiny = [](double size) { return size < kTiny; };
  return IsComplex(tensor.type()) ||
         (IsFloat(tensor.type()) && (HasNan(tensor) || std::ranges::any_of(Doubles(sizes), is_tiny)));
}

Tensor BoundsOf(const Instruction& instruction, Operands operands, const Tensor& value, bool allow_tf32) {
  const Opcode opcode = instruction.opcode;
  if (value.shape().Count() == 0) return Filled(value.shape().dims, 0);
  if (Has(opcode, kElementwise)) return ElementwiseBounds(instruction, operands, value);
  if (IsOneOf(opcode, {kDot, kConvolution})) return ContractionBounds(instruction, operands, value, allow_tf32);
  if (Has(opcode, kMovesData) ||
      (IsOneOf(opcode, {kReduce, kReduceWindow, kRunningTotal, kScatter, kSelectAndScatter}) &&
       instruction.is_array())) {
    return RoutedBounds(instruction, operands, value);
  }
  if (IsOneOf(opcode, {kBatchNormGrad, kBatchNormInference, kBatchNormTraining, kCholesky, kFft, kHouseholderProduct,
                       kLu, kQr, kTriangularSolve, kApplyReflectors, kEigh, kHessenberg, kPivotedQr, kSvd, kTridiagonal,
                       kTridiagonalSolve})) {
    return NormwiseBounds(instruction, operands, value);
  }
  if (opcode == kIota && IsFloat(value.type())) {
    const double exact_up_to = std::min(1 / Unit(value.type()), LargestFinite(value.type()));
    return Filled(
        value.shape().dims,
        value.shape().dims[instruction.index()] <= exact_up_to && value.type() != Type::kF8E8M0FNU ? 0 : kUnbounded);
  }
  bool settled = std::ranges::all_of(operands, &Estimate::is_exact);
  if (IsOneOf(opcode, {kBitcastConvert, kTopK})) settled &= !HasLooseBits(operands[0].value) && !HasLooseBits(value);
  // The generator's comparators are no order where there are NaNs, and then a sort may give any permutation.
  if (opcode == kSort) settled &= !HasNan(operands[0].value);
  return Filled(value.shape().dims, settled ? 0 : kUnbounded);
}

std::vector<Estimate> EstimateBody(const Computation& body, Operands arguments, bool allow_tf32) {
  std::vector<std::vector<Estimate>> values;
  for (const Instruction& instruction : body.instructions) {
    if (instruction.opcode == kParameter) {
      values.push_back({arguments[instruction.index()]});
    } else if (instruction.opcode == kGetResult) {
      values.push_back({values[instruction.operands[0]][instruction.index()]});
    } else {
      std::vector<Estimate> operands;
      for (const Value operand : instruction.operands) operands.push_back(values[operand][0]);
      values.push_back(EstimateInstruction(instruction, operands, allow_tf32));
    }
  }
  std::vector<Estimate> results;
  for (const Value result : body.results) results.push_back(values[result][0]);
  return results;
}

std::vector<Estimate> EstimateControlFlow(const Instruction& instruction, Operands operands, bool allow_tf32) {
  const std::vector<Body>& bodies = instruction.bodies;
  if (instruction.opcode == kCall) return EstimateBody(*bodies[0], operands, allow_tf32);
  std::vector<Estimate> results(operands.begin(), operands.end());
  bool settled = true;
  if (instruction.opcode == kConditional) {
    const auto branch = std::min<uint64_t>(operands[0].value.GetBits(0), bodies.size() - 1);
    results = EstimateBody(*bodies[branch], operands.subspan(1), allow_tf32);
    settled = operands[0].is_exact();
  } else {
    while (true) {
      const Estimate goes_on = EstimateBody(*bodies[0], results, allow_tf32)[0];
      settled &= goes_on.is_exact();
      if (goes_on.value.GetBits(0) == 0) break;
      results = EstimateBody(*bodies[1], results, allow_tf32);
    }
  }
  for (Estimate& result : results) {
    if (!settled) result.bound = Filled(result.value.shape().dims, kUnbounded);
  }
  return results;
}

}  // namespace

Estimate Estimate::Exact(Tensor value) {
  Tensor bound(value.shape().WithType(Type::kF64));
  return {std::move(value), std::move(bound)};
}

std::span<const double> Estimate::bounds() const { return Doubles(bound); }

bool Estimate::is_exact() const { return Largest(bound) == 0; }

double Distance(Complex a, Complex b) {
  const auto along = [](double x, double y) {
    if (x == y || (std::isnan(x) && std::isnan(y))) return 0.0;
    return std::isfinite(x) && std::isfinite(y) ? std::abs(x - y) : kUnbounded;
  };
  const double imaginary = along(a.imag(), b.imag());
  return imaginary == 0 ? along(a.real(), b.real()) : std::hypot(along(a.real(), b.real()), imaginary);
}

std::vector<Estimate> EstimateInstruction(const Instruction& instruction, Operands operands, bool allow_tf32) {
  if (Has(instruction.opcode, kControlFlow)) return EstimateControlFlow(instruction, operands, allow_tf32);
  if (instruction.opcode == kOptimizationBarrier) return {operands.begin(), operands.end()};
  std::vector<Tensor> values;
  for (const Estimate& operand : operands) values.push_back(operand.value);
  std::vector<Estimate> results;
  for (const Tensor& value : EvaluateInstruction(instruction, values)) {
    results.push_back({value, BoundsOf(instruction, operands, value, allow_tf32)});
  }
  return results;
}

}  // namespace hlofarm::compiler
