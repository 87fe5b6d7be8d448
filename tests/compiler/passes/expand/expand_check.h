// Checks an expanded program against the interpreter's run of the original.
#pragma once

#include <algorithm>
#include <random>

#include "compiler/ir/verifier.h"
#include "compiler/passes/passes.h"
#include "tests/compiler/one_op.h"

namespace hlofarm::compiler::one_op {

// Returns numbers that are uniform in [low, high), in both parts if complex. Integers are rounded towards zero.
inline Tensor Random(std::string_view type, const Dims& dims, double low = -1, double high = 1) {
  // Each test case starts afresh, so that its numbers do not depend on which others ran.
  static std::string test;
  static uint64_t seed = 0;
  const std::string current = Catch::getResultCapture().getCurrentTestName();
  if (std::exchange(test, current) != current) seed = 0;
  std::mt19937_64 generator(++seed);
  const auto draw = [&] { return low + (high - low) * std::ldexp(static_cast<double>(generator() >> 11), -53); };
  Tensor tensor(Shape{*TypeNamed(type), dims});
  for (int64_t i = 0; i < tensor.shape().Count(); ++i) tensor.SetComplex(i, {draw(), draw()});
  return tensor;
}

inline std::string ShapeOf(std::string_view type, const Dims& dims) { return Shape{*TypeNamed(type), dims}.ToString(); }

// Whether the computation holds only what the back ends take.
inline bool IsLowered(const Computation& computation, bool scalar = false) {
  return std::ranges::all_of(computation.instructions, [&](const Instruction& op) {
    if (Has(op.opcode, kComposite) || IsComplex(op.type())) return false;
    if (scalar && (op.shape.rank() > 0 || !op.bodies.empty() || Has(op.opcode, kMovesData))) return false;
    return std::ranges::all_of(op.bodies,
                               [&](const Body& body) { return IsLowered(*body, !Has(op.opcode, kControlFlow)); });
  });
}

inline Computation Lowered(const Computation& computation) { return SplitComplex(ExpandComposites(computation)); }

inline void CheckLowering(const Computation& original, Tensors arguments, double tolerance = 0, double floor = 1) {
  const Tensors expected = Must(Evaluate(original, arguments));
  const Computation lowered = Lowered(original);
  Must(Verify(lowered));
  REQUIRE(IsLowered(lowered));
  for (size_t i = 0; i < arguments.size(); ++i) {
    arguments[i] = arguments[i].Reinterpret(lowered.shape(lowered.parameters[i]));
  }
  const Tensors actual = Must(Evaluate(lowered, arguments));
  REQUIRE(actual.size() == expected.size());
  for (size_t i = 0; i < actual.size(); ++i) {
    const Shape& shape = expected[i].shape();
    REQUIRE(actual[i].shape() == (IsComplex(shape.type) ? Shape{RealType(shape.type), Join(shape.dims, {2})} : shape));
    CHECK_THAT(Difference(actual[i].Reinterpret(shape), expected[i], tolerance, floor), Catch::Equals(""));
  }
}

inline void CheckLowering(std::string_view instruction, const Tensors& operands, std::string_view bodies = "",
                          double tolerance = 0, double floor = 1) {
  INFO(instruction);
  CheckLowering(Program(instruction, operands, bodies), operands, tolerance, floor);
}

// Returns a tolerance of a few dozen roundings of the type.
inline double Tolerance(std::string_view type) { return RealType(*TypeNamed(type)) == Type::kF64 ? 1e-14 : 4e-6; }

}  // namespace hlofarm::compiler::one_op
