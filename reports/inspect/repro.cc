#include "reports/inspect/repro.h"

#include "absl/strings/ascii.h"
#include "base/digest.h"
#include "base/file.h"
#include "reports/format/json.h"

namespace hlofarm::reports {
namespace {

// Version 2 has "options" where version 1 has "starters", a set of FusionRoot bits.
constexpr int kReproVersion = 2;
constexpr std::string_view kMarker = "// hlofarm repro ";
constexpr size_t kMaxHeaderBytes = 16 << 10;
constexpr size_t kChecksumDigits = 16;

// The checksum leaves out white space, because editors and mail change it.
std::string ChecksumOf(std::string_view target, const Json& options, std::string_view computation) {
  std::string text = Cat(target, JsonLine(options), computation);
  std::erase_if(text, absl::ascii_isspace);
  return Digest::Of(text).Hex().substr(0, kChecksumDigits);
}

absl::StatusOr<Repro> ReproOf(const Json& header, std::string_view computation) {
  const int version = header.at("version").get<int>();
  if (version > kReproVersion) {
    return Unsupported("the file has version ", version, ", and this hlofarm reads up to ", kReproVersion);
  }
  const auto target = header.at("target").get<std::string>();
  const Json& options = header.at(version == 1 ? "starters" : "options");
  if (header.at("checksum") != ChecksumOf(target, options, computation)) {
    return Invalid("the computation or its target was edited; use hlofarm compile, which takes the file as a model");
  }
  Repro repro{.backend = header.at("backend"), .config = header.at("config"), .computation = std::string(computation)};
  HF_ASSIGN_OR_RETURN(repro.options.target, options::Target::Parse(target));
  if (version == 1) {
    options.get_to(repro.options.fusion_roots);
    return repro;
  }
  std::vector<options::OptionSetting> settings;
  for (const auto& [name, value] : options.items()) settings.push_back({name, value.get<std::string>()});
  HF_ASSIGN_OR_RETURN(repro.options, options::WithSettings(repro.options, settings));
  return repro;
}

}  // namespace

absl::StatusOr<std::string> WriteRepro(const artifact::DescribedArtifact& described, int number) {
  if (!described.provenance) return Invalid("the artifact does not record its computations; compile the model again");
  const artifact::Artifact& artifact = described.artifact;
  if (number < 1 || number > std::ssize(artifact.computations)) {
    return Invalid("there is no computation ", number, "; the artifact has ", artifact.computations.size());
  }
  const options::Trial& winner = artifact.computations[number - 1].choice.winner;
  const std::string& computation = described.provenance->computations[number - 1].text;
  const std::string target = artifact.target.ToString();
  Json options = Json::object();
  for (const auto& [name, value] : described.provenance->options) options[name] = value;
  const Json header = {{"version", kReproVersion}, {"backend", winner.backend},
                       {"config", winner.config},  {"compiler", artifact.compiler},
                       {"options", options},       {"checksum", ChecksumOf(target, options, computation)},
                       {"target", target}};
  return Cat(kMarker, JsonLine(header), computation);
}

absl::StatusOr<Repro> ReadRepro(std::string_view contents) {
  std::string storage;
  HF_ASSIGN_OR_RETURN(const std::string_view text, DecodeText(contents, storage));
  const size_t marker = text.substr(0, kMaxHeaderBytes).find(kMarker);
  const size_t line_end = text.substr(0, kMaxHeaderBytes).find_first_of("\r\n", marker);
  if (line_end == std::string_view::npos) {
    return At({1, 1}, Invalid("expected the line '", kMarker, "{...}', as hlofarm repro writes it"));
  }
  try {
    return ReproOf(Json::parse(text.substr(0, line_end).substr(marker + kMarker.size())), text.substr(line_end));
  } catch (const Json::exception& error) {
    return At({1, 1}, Invalid("the first line is damaged: ", error.what()));
  }
}

}  // namespace hlofarm::reports
