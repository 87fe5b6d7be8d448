// What an artifact remembers of the program that it was made from. The reports read it; a run never does.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "artifact/artifact.h"

namespace hlofarm {

// The units that multiply matrices, each with a peak rate of its own.
enum class Arithmetic : uint8_t { kF32, kTF32, kNarrow, kF64 };

// The least that one run of a computation must do.
struct Work {
  double products = 0;    // Terms of dots and convolutions.
  double operations = 0;  // Everything else, element by element.
  double bytes = 0;       // Of operands and results.
  Arithmetic arithmetic = Arithmetic::kF32;
  HF_FIELDS(Work, products, operations, bytes, arithmetic);
};

struct Provenance {
  struct Region {
    std::string text;  // As HLO.
    Work work;
    HF_FIELDS(Region, text, work);
  };
  struct Op {
    std::string name;
    std::string detail;     // Its shapes and attributes.
    bool is_major = false;  // It takes most of its computation's time, as a dot does.
    HF_FIELDS(Op, name, detail, is_major);
  };
  // One op of one call.
  struct Use {
    int op = 0;
    int source = -1;  // Where the model's metadata names none, `line` is that of the model's own text.
    int line = 0;
    HF_FIELDS(Use, op, source, line);
  };
  struct Call {
    std::vector<Use> uses;
    int64_t live_bytes = 0;  // Of the scratch arena, while it runs.
    HF_FIELDS(Call, uses, live_bytes);
  };

  std::string target;  // In full: with the CPU's features, or the CUDA toolkit.
  bool highest_matmul_precision = false;
  std::string prefer;
  uint32_t starters = kStartAnywhere;
  std::vector<std::string> sources;  // Such as "train.py:12".
  std::vector<Op> ops;               // Each once.
  std::vector<Region> regions;       // One for each routine.
  std::vector<Call> calls;           // One for each call of CallsInOrder.
  HF_FIELDS(Provenance, target, highest_matmul_precision, prefer, starters, sources, ops, regions, calls);
};

struct DescribedArtifact {
  Artifact artifact;
  std::optional<Provenance> provenance;  // An older artifact has none.
};

// Every call, as the steps list them: a loop's condition, then its body, and each branch in turn.
std::vector<const CallStep*> CallsInOrder(const Artifact& artifact);

std::string WriteArtifact(const Artifact& artifact, const Provenance& provenance);
// As ReadArtifact, and then as CheckProvenance.
absl::StatusOr<DescribedArtifact> ReadDescribedArtifact(std::string_view file);
// Checks that it fits the artifact, and that every index is in bounds.
absl::Status CheckProvenance(const Provenance& provenance, const Artifact& artifact);

}  // namespace hlofarm
