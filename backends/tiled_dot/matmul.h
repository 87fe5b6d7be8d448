// Describes what one launch of tiled_dot.cuh multiplies.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "backends/ir.h"
#include "options/tuning.h"

namespace hlofarm::backends::tiled_dot {

// These match the constants of the same names in the kernel's files.
inline constexpr int64_t kTileRows = 128;
inline constexpr int64_t kSide = 64;
inline constexpr int64_t kStripLength = 8;

inline bool IsHalf(Type type) { return type == Type::kBF16 || type == Type::kF16; }
inline std::string_view HalfTypeOf(Type type) { return type == Type::kBF16 ? "HalfType::kBF16" : "HalfType::kF16"; }

// The place of a batch of matrices in an array, counted in elements.
struct Operand {
  Value source = compiler::kNoValue;
  int64_t offset = 0;
  bool runs_along_terms = true;  // Whether its lines, which are contiguous, run along the terms of the sums.
  int64_t line_stride = 0;
  int64_t batch_stride = 0;

  friend bool operator==(const Operand&, const Operand&) = default;
};

// The operands of one dot, or of siblings, which are dots with the same left operand.
struct Addend {
  int64_t terms = 0;
  Operand lhs;
  std::vector<Operand> rhs;  // There is one for each sibling.
};

// A batch of m x n matrices of sums. It is one dot, or two siblings, or the sum of several dots.
struct Matmul {
  Type operand_type = Type::kBF16;
  Type sum_type = Type::kBF16;
  int64_t batch = 1;
  int64_t m = 0;
  int64_t n = 0;
  std::vector<Addend> addends;
  Values sums;                 // The value that each sibling computes.
  bool is_transposed = false;  // Whether those values are n x m.

  int64_t Count() const { return batch * m * n; }
  int64_t Siblings() const { return std::ssize(addends[0].rhs); }
  int64_t Steps() const;
};

// Says why the kernel cannot take these types, sizes or strides.
std::optional<options::Refusal> CheckMatmul(const Matmul& matmul);

// Lists the widths of one sibling's tile whose sums fit in shared memory.
Dims TileWidthsOf(const Matmul& matmul);

// Describes one dot, if strides describe its batch as one dimension.
std::optional<Matmul> DescribeDot(const Computation& computation, Value dot);
// Describes a grouped dot, with its groups as the batch and the numbers of its operands as the sources.
Matmul DescribeGroupedDot(const Computation& computation, const Instruction& dot);

// Returns the matmul of the largest sum of dots that `dot` is a term of, where nothing else reads a term.
Matmul DescribeSumOfDots(const Computation& computation, Value dot);
// Joins two single dots, if they are siblings of one shape and layout.
std::optional<Matmul> JoinSiblings(Matmul first, const Matmul& second);
// Swaps the operands of a matmul without siblings.
Matmul Transposed(Matmul matmul);

}  // namespace hlofarm::backends::tiled_dot
