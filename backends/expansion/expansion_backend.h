// Builds a whole algorithm from its expansion into simpler ops, so that no special back end's refusal is fatal.
#pragma once

#include "backends/backend.h"

namespace hlofarm::backends {

// Builds a computation that is no algorithm, with whichever back end is its default.
using PieceBuilder = absl::StatusOr<BuiltComputation> (*)(const CompileUnit& piece, BuildContext& context);

// The back end "expansion", which takes every algorithm that has one.
class ExpansionBackend : public Backend {
 public:
  explicit ExpansionBackend(PieceBuilder build_piece)
      : ExpansionBackend({.name = "expansion", .takes_everything = true}, build_piece) {}

  bool Considers(const CompileUnit& unit) const override;
  std::optional<options::Refusal> Refuses(const CompileUnit& unit) const override;
  std::vector<Config> ListConfigs(const CompileUnit& unit) const override;
  absl::StatusOr<BuiltComputation> Compile(const CompileUnit& unit, const Config& config,
                                           BuildContext& context) const override;

 protected:
  ExpansionBackend(BackendInfo info, PieceBuilder build_piece) : Backend(std::move(info)), build_piece_(build_piece) {}

 private:
  const PieceBuilder build_piece_;
};

// Answers for "llvm" where that is preferred. The pieces inherit the preference, so all of them are generated code.
class LlvmExpansionBackend final : public ExpansionBackend {
 public:
  explicit LlvmExpansionBackend(PieceBuilder build_piece) : ExpansionBackend({.name = "llvm"}, build_piece) {}

  bool Considers(const CompileUnit& unit) const override {
    return unit.options.prefer == name() && ExpansionBackend::Considers(unit);
  }
};

}  // namespace hlofarm::backends
