// What an artifact records of the model that it was made from. Reports read it, and a run never does.
// These structs are stored by artifact/record.h, so a new field must come last in its HF_FIELDS.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "artifact/artifact.h"
#include "options/option_table.h"

namespace hlofarm::artifact {

// The hardware units that multiply matrices, each with a peak rate of its own.
enum class Arithmetic : uint8_t { kF32, kTF32, kNarrow, kF64 };

// The least that one run of a computation must do.
struct Work {
  double multiply_adds = 0;  // The terms of dots and convolutions.
  double operations = 0;     // All other ops, counted for each element.
  double bytes = 0;          // The size of the operands and results.
  Arithmetic arithmetic = Arithmetic::kF32;
  HF_FIELDS(Work, multiply_adds, operations, bytes, arithmetic);
};

// Ties an artifact's computations and calls to the model's ops and source lines.
struct Provenance {
  // What one computation was compiled from.
  struct Body {
    std::string text;  // The computation as HLO.
    Work work;
    HF_FIELDS(Body, text, work);
  };
  // One distinct op of the model.
  struct Op {
    std::string name;
    std::string detail;     // Its shapes and attributes.
    bool is_major = false;  // Whether it takes most of its computation's time, as a dot does.
    HF_FIELDS(Op, name, detail, is_major);
  };
  // One op of one call.
  struct Use {
    int op = 0;       // An index into `ops`.
    int source = -1;  // An index into `sources`. If it is -1, `line` is a line of the model's own text.
    int line = 0;
    HF_FIELDS(Use, op, source, line);
  };
  // One call of a computation.
  struct Call {
    std::vector<Use> uses;
    int64_t live_bytes = 0;  // How much of the scratch arena is in use while it runs.
    HF_FIELDS(Call, uses, live_bytes);
  };

  std::vector<options::OptionSetting> options;  // The result of RecordedSettings. The target is the artifact's.
  std::vector<std::string> sources;             // Places in the user's program, such as "train.py:12".
  std::vector<Op> ops;
  std::vector<Body> computations;  // One for each of the artifact's computations.
  std::vector<Call> calls;         // One for each call of CallsInOrder.
  HF_FIELDS(Provenance, options, sources, ops, computations, calls);
};

// All that a .hfx file holds.
struct DescribedArtifact {
  Artifact artifact;
  std::optional<Provenance> provenance;  // A file may lack it.
};

std::string WriteArtifact(const Artifact& artifact, const Provenance& provenance);
// Does what ReadArtifact does, and also reads and checks the provenance.
absl::StatusOr<DescribedArtifact> ReadDescribedArtifact(std::string_view file);
// Checks that the provenance fits the artifact, and that every index is in bounds.
absl::Status CheckProvenance(const Provenance& provenance, const Artifact& artifact);

}  // namespace hlofarm::artifact
