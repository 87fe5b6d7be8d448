#include "compiler/import/reader.h"

#include <algorithm>
#include <deque>

#include "base/file.h"
#include "compiler/import/seeds.h"
#include "compiler/import/syntaxes.h"
#include "compiler/ir/limits.h"
#include "compiler/ir/verifier.h"
#include "options/compile_options.h"

namespace hlofarm::compiler {
namespace {

using namespace std::string_view_literals;
using text::Context;
using text::DonationRequest;

struct FileKind {
  std::string_view magic;
  std::string_view name;
  std::string_view command;
};

constexpr std::string_view kBytecodeMagic = "ML\xEFR";

constexpr FileKind kFileKinds[] = {
    {kBytecodeMagic, "MLIR bytecode",
     R"(python -c 'import sys; from jax.extend import mlir; )"
     R"(from jax.interpreters.mlir import make_ir_context; )"
     R"(print(mlir.deserialize_portable_artifact(sys.stdin.buffer.read(), make_ir_context()))' < FILE > model.mlir)"},
    {"\x1F\x8B", "compressed with gzip", "gzip -dc FILE > model.txt"},
    {"\3757zXZ", "compressed with xz", "xz -dc FILE > model.txt"},
    {"\x28\xB5\x2F\xFD", "compressed with zstd", "zstd -dc FILE > model.txt"},
    {"BZh", "compressed with bzip2", "bzip2 -dc FILE > model.txt"},
    {"\x04\x22\x4D\x18", "compressed with lz4", "lz4 -dc FILE > model.txt"},
    {"PK\x03\x04", "a zip archive", "unzip -p FILE MEMBER > model.txt"},
};

constexpr FileKind kJaxExport = {
    "", "a serialized JAX export",
    R"(python -c 'import sys, jax; )"
    R"(print(jax.export.deserialize(bytearray(sys.stdin.buffer.read())).mlir_module())' < FILE > model.mlir)"};
constexpr FileKind kProto = {"", "a serialized HLO proto",
                             R"(python -c 'import sys; from jaxlib.xla_client import XlaComputation; )"
                             R"(print(XlaComputation(sys.stdin.buffer.read()).as_hlo_text(True))' < FILE > model.hlo)"};
constexpr FileKind kDumpProto = {
    "", "a serialized proto from XLA's dump",
    "XLA_FLAGS='--xla_dump_to=DIR --xla_dump_hlo_as_text --xla_dump_large_constants' PROGRAM"};

std::string Explain(const FileKind& kind) {
  return Cat("this file is ", kind.name, ", not HLO or StableHLO text; turn it into text with: ", kind.command);
}

// Says what an unreadable file holds instead of a model's text, and how to turn it into one.
std::optional<std::string> ExplainOtherKind(std::string_view contents) {
  if (contents.starts_with("\xFF\xFE") || contents.starts_with("\xFE\xFF")) return std::nullopt;  // It is UTF-16 text.
  for (const FileKind& kind : kFileKinds) {
    if (contents.starts_with(kind.magic)) return Explain(kind);
  }
  if (contents.find_first_not_of(" \t\r\n") == std::string_view::npos) return "this file is empty";
  const auto is_binary = [](unsigned char c) { return c < '\t' || (c > '\r' && c < ' '); };
  const std::string_view head = contents.substr(0, 512);
  if (std::ranges::none_of(head, is_binary)) return std::nullopt;
  // Both protos start with field 1 and its length. That is a module's name, or a dump's module.
  if (head.starts_with('\n'))
    return Explain(head.substr(2, 4).find('\n') == std::string_view::npos ? kProto : kDumpProto);
  if (head.substr(1).starts_with("\0\0\0"sv) && contents.find(kBytecodeMagic) != std::string_view::npos)
    return Explain(kJaxExport);
  if (std::ranges::none_of(head.substr(0, 16), is_binary)) return std::nullopt;
  return "this file is binary, not HLO or StableHLO text";
}

// Pairs that the module names come first. Each other donor then takes the first free result of its shape.
std::vector<Donation> PairDonations(const Computation& entry, std::vector<DonationRequest> requests, Context& context) {
  std::vector<Donation> donations;
  if (requests.empty()) return donations;
  std::vector<bool> donated(entry.parameters.size());
  std::vector<bool> taken(entry.results.size());
  absl::flat_hash_map<std::string, std::deque<int>> results_by_shape;
  for (int result = 0; result < std::ssize(entry.results); ++result) {
    results_by_shape[Encode(entry.shape(entry.results[result]))].push_back(result);
  }
  std::ranges::sort(requests, {},
                    [](const DonationRequest& request) { return std::pair(!request.result, request.parameter); });
  for (auto& [position, parameter, result] : requests) {
    const Shape& shape = entry.shape(entry.parameters[parameter]);
    if (!result) {
      std::deque<int>& candidates = results_by_shape[Encode(shape)];
      while (!candidates.empty() && taken[candidates.front()]) candidates.pop_front();
      if (candidates.empty() || donated[parameter]) continue;
      result = candidates.front();
    }
    if (*result >= std::ssize(taken) || donated[parameter] || taken[*result] ||
        entry.shape(entry.results[*result]).Bytes() != shape.Bytes()) {
      context.Report(position, Invalid("a donation must pair one parameter with one result of the same size"));
      continue;
    }
    donated[parameter] = taken[*result] = true;
    // Donating only permits reuse, and a buffer is reused only under its own shape.
    if (entry.shape(entry.results[*result]) != shape) continue;
    donations.push_back({static_cast<int>(parameter), static_cast<int>(*result)});
  }
  std::ranges::sort(donations, {}, &Donation::parameter);
  return donations;
}

// Refuses an oversized program early. Reading a million instructions takes a second, but counting lines is cheap.
void CheckInstructionLines(std::string_view text) {
  constexpr int64_t kMinLineLength = 12;
  if (std::ssize(text) < kMinLineLength * kMaxInstructions) return;
  for (int64_t count = 0; !text.empty();) {
    const std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(line.size() + 1, text.size()));
    const size_t mark = line.substr(0, 200).find_first_of("=#/{");
    if (mark != std::string_view::npos && line[mark] == '=' && ++count > kMaxInstructions) {
      text::FailAt(text::PlaceOf(line), "the program is past the limit of ", kMaxInstructions, " instructions");
    }
  }
}

absl::StatusOr<Model> ReadUtf8(std::string_view text, const ImportOptions& options) {
  Context context(text, options.opaque_targets);
  Model module;
  const auto report = [&](const text::ReadError& error) {
    context.Report(error.place != nullptr ? context.PositionOf(error.place) : context.LastPosition(), error.status);
  };
  try {
    CheckInstructionLines(text);
    text::WrittenModule written =
        text::SyntaxOf(text) == text::Syntax::kMlir ? ReadMlir(text, context) : ReadHlo(text, context);
    if (context.ok()) module.donations = PairDonations(written.entry, std::move(written.donations), context);
    module.entry = std::move(written.entry);
  } catch (const text::ReadError& error) {
    report(error);
  } catch (const text::LimitReached& limit) {
    report(limit.error);
  }
  if (options.shardings == Shardings::kRefuse) context.RefuseShardings();
  HF_RETURN_IF_ERROR(context.Errors());
  // Only now that every function is defined can it be seen whether a scalar body reaches an opaque call.
  if (!options.opaque_targets.empty()) HF_RETURN_IF_ERROR(Verify(module.entry));
  HF_ASSIGN_OR_RETURN(module.takes_seed, text::AddSeedParameter(module.entry));
  module.sources = std::move(context.sources());
  return module;
}

}  // namespace

std::vector<Shape> Model::ParameterShapes() const {
  return entry.ShapesOf(std::span(entry.parameters).first(entry.parameters.size() - (takes_seed ? 1 : 0)));
}

text::Syntax text::SyntaxOf(std::string_view text) {
  try {
    Scanner in(text, Syntax::kMlir);
    const std::string_view word = in.PeekWord();
    const bool mlir = in.Peek() == '#' || in.Peek() == '"' || word == "module" || word == "builtin.module" ||
                      word == "func.func" || word == "sdy.mesh";
    return mlir ? Syntax::kMlir : Syntax::kHlo;
  } catch (const ReadError&) {  // A comment is never closed, which either reader will report.
    return Syntax::kHlo;
  }
}

absl::StatusOr<Model> ReadModule(std::string_view text, const ImportOptions& options) {
  if (std::ssize(text) > options::kMaxModelBytes)
    return Invalid("the model is past the limit of ", options::kMaxModelBytes, " bytes");
  std::string storage;
  const absl::StatusOr<std::string_view> utf8 = DecodeText(text, storage);
  absl::StatusOr<Model> module = utf8.ok() ? ReadUtf8(*utf8, options) : utf8.status();
  if (module.ok()) return module;
  const std::optional<std::string> other_kind = ExplainOtherKind(text);
  return other_kind ? At({1, 1}, Invalid(*other_kind)) : module.status();
}

}  // namespace hlofarm::compiler
