#include "compiler/import/reader.h"

#include <algorithm>
#include <deque>

#include "base/text_decoding.h"
#include "compiler/import/file_kinds.h"
#include "compiler/import/seeds.h"
#include "compiler/import/syntaxes.h"
#include "compiler/ir/limits.h"
#include "compiler/ir/verifier.h"
#include "options/limits.h"

namespace hlofarm::compiler {
namespace {

using text::Context;
using text::DonationRequest;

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
  const std::optional<std::string> other_kind = text::ExplainOtherKind(text);
  return other_kind ? At({1, 1}, Invalid(*other_kind)) : module.status();
}

}  // namespace hlofarm::compiler
