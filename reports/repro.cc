#include "reports/repro.h"

#include "absl/strings/ascii.h"
#include "base/digest.h"
#include "reports/json_line.h"

namespace hlofarm {
namespace {

constexpr int kReproVersion = 1;
constexpr std::string_view kMarker = "// hlofarm repro ";
constexpr size_t kMaxHeaderBytes = 16 << 10;

// Editors and mail change white space.
std::string ChecksumOf(const Repro& repro) {
  std::string text = Cat(repro.target, repro.starters, repro.region);
  std::erase_if(text, absl::ascii_isspace);
  return Digest::Of(text).Hex().substr(0, 16);
}

}  // namespace

absl::StatusOr<std::string> WriteRepro(const DescribedArtifact& described, int number) {
  if (!described.provenance) return Invalid("the artifact does not record its computations; compile the model again");
  const Artifact& artifact = described.artifact;
  if (number < 1 || number > std::ssize(artifact.routines)) {
    return Invalid("there is no computation ", number, "; the artifact has ", artifact.routines.size());
  }
  const Provenance& provenance = *described.provenance;
  const Trial& winner = artifact.routines[number - 1].choice.winner;
  const Repro repro{provenance.target, provenance.starters, winner.backend, winner.config,
                    provenance.regions[number - 1].text};
  return Cat(kMarker,
             JsonLine({{"version", kReproVersion},
                       {"backend", repro.backend},
                       {"config", repro.config},
                       {"compiler", artifact.compiler},
                       {"starters", repro.starters},
                       {"checksum", ChecksumOf(repro)},
                       {"target", repro.target}}),
             repro.region);
}

absl::StatusOr<Repro> ReadRepro(std::string_view file) {
  const size_t marker = file.substr(0, kMaxHeaderBytes).find(kMarker);
  const size_t line_end = file.substr(0, kMaxHeaderBytes).find_first_of("\r\n", marker);
  if (line_end == std::string_view::npos) {
    return At({1, 1}, Invalid("expected the line '", kMarker, "{...}' in UTF-8, as hlofarm repro writes it"));
  }
  try {
    const Json header = Json::parse(file.substr(0, line_end).substr(marker + kMarker.size()));
    if (const int version = header.at("version").get<int>(); version > kReproVersion) {
      return Unsupported("the file has version ", version, ", and this hlofarm reads up to ", kReproVersion);
    }
    Repro repro{header.at("target").get<std::string>(), header.at("starters").get<uint32_t>(),
                header.at("backend").get<std::string>(), header.at("config").get<std::string>(),
                std::string(file.substr(line_end))};
    if (header.at("checksum") == ChecksumOf(repro)) return repro;
    return Invalid("the computation or its target was edited; use hlofarm compile, which takes the file as a model");
  } catch (const Json::exception& error) {
    return At({1, 1}, Invalid("the first line is damaged: ", error.what()));
  }
}

}  // namespace hlofarm
