// Writes the epilogue of tiled_dot.cuh: element-wise ops and data movement on a tile's sums and on other arrays.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "backends/tiled_dot/matmul.h"

namespace hlofarm::backends::tiled_dot {

// An array that an epilogue reads.
struct EpilogueInput {
  Value value = compiler::kNoValue;
  bool is_read_in_step = true;  // Whether each element is read only for the outputs' elements at its own position.
};

// The C++ of an epilogue, and what it takes to run.
struct Epilogue {
  // It defines `struct Epilogue`, an aggregate of a pointer for each input and then for each output.
  std::string definition;
  std::vector<EpilogueInput> inputs;
  Values outputs;
  // The widths of tile for which every sum that an element needs is in its own tile. There is at least one.
  Dims tile_widths;
  bool is_plain = true;         // Whether it only stores the sums, as a library would.
  double instructions = 0;      // An estimate, for one element.
  int64_t input_registers = 0;  // Those that hold what one strip reads, with its sums.
  int64_t bytes = 0;            // Those that it moves to and from global memory.
};

// Whether an epilogue can compute the op from its operands.
bool FitsInEpilogue(const Computation& computation, const Instruction& op);

// Writes an epilogue that computes the members and stores the outputs, each of which has as many elements as the
// matmul. Any other value but the matmul's sums is an input. Returns nothing if an element needs sums of another tile,
// or if the inputs are too scattered or too many for the registers.
std::optional<Epilogue> WriteEpilogue(const Computation& computation, const Matmul& matmul,
                                      const std::vector<bool>& is_member, const Values& outputs);

}  // namespace hlofarm::backends::tiled_dot
