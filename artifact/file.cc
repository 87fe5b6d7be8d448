#include "artifact/file.h"

#include <xxhash.h>

#include <algorithm>
#include <cstring>

#include "artifact/record.h"

namespace hlofarm::artifact {
namespace {

// What the description holds of a constant. Its bytes follow the description.
struct ConstantEntry {
  uint64_t bytes = 0;
  uint64_t checksum = 0;
  HF_FIELDS_WITHOUT_EQUALITY(bytes, checksum)
};

// The part of a file between its header and its constants.
struct Description {
  Artifact artifact;
  std::vector<ConstantEntry> constants;
  std::optional<std::string> provenance;  // It is a record of its own, so that a run need not decode it.
  HF_FIELDS_WITHOUT_EQUALITY(artifact, constants, provenance)
};

uint64_t ChecksumOf(std::string_view bytes) { return XXH3_64bits(bytes.data(), bytes.size()); }

ArtifactSkeleton Write(const Artifact& artifact, const std::optional<std::string>& provenance,
                       std::span<const OmittedConstant> omitted) {
  std::vector<ConstantEntry> entries;
  size_t kept_bytes = 0;
  for (const std::string& constant : artifact.constants) {
    entries.push_back({.bytes = constant.size(), .checksum = ChecksumOf(constant)});
    kept_bytes += constant.size();
  }
  for (const auto& [index, bytes, checksum] : omitted) {
    HF_CHECK(artifact.constants.at(index).empty(), "constant ", index, " is both given and omitted");
    entries[index] = {.bytes = static_cast<uint64_t>(bytes), .checksum = checksum};
  }

  ArtifactHeader header;
  std::string file(sizeof(header), '\0');
  AppendRecord(file, std::tie(artifact, entries, provenance));  // A Description, without a copy of the artifact.
  header.description_bytes = file.size() - sizeof(header);
  header.file_bytes = file.size();
  for (const ConstantEntry& entry : entries) header.file_bytes += entry.bytes;
  std::memcpy(file.data(), &header, sizeof(header));
  header.checksum = ArtifactChecksum(file);
  std::memcpy(file.data(), &header, sizeof(header));

  file.reserve(file.size() + kept_bytes);
  std::vector<int64_t> offsets;
  for (int i = 0; i < std::ssize(artifact.constants); ++i) {
    if (offsets.size() < omitted.size() && omitted[offsets.size()].index == i) offsets.push_back(std::ssize(file));
    file += artifact.constants[i];
  }
  HF_CHECK(offsets.size() == omitted.size(), "the omitted constants are not sorted");
  return {.bytes = std::move(file), .offsets = std::move(offsets)};
}

absl::Status Damaged(std::string_view how) {
  return absl::DataLossError(Cat("the artifact is damaged: ", how, "; compile or copy it again"));
}

// Returns the header, after checking it against the rest of the file.
absl::StatusOr<ArtifactHeader> ReadHeader(std::string_view file) {
  ArtifactHeader header;
  const std::string_view magic(header.magic.data(), header.magic.size());
  if (file.empty() || !magic.starts_with(file.substr(0, magic.size()))) {
    return Invalid("this is not an hlofarm artifact; `hlofarm compile` makes one from a model");
  }
  if (file.size() < sizeof(header)) return Damaged("it is cut off inside its header");
  std::memcpy(&header, file.data(), sizeof(header));
  if (header.version < 1 || header.version > kNewestArtifactVersion) {
    return Unsupported("the artifact has format version ", header.version, ", and this hlofarm reads version 1 to ",
                       kNewestArtifactVersion, "; compile the model again");
  }
  const uint64_t size = header.file_bytes;
  if (file.size() < size) return Damaged(Cat("it is cut off after ", file.size(), " of ", size, " bytes"));
  if (file.size() > size) return Damaged(Cat("it has ", file.size(), " bytes instead of ", size));
  if (ArtifactChecksum(file) != header.checksum) return Damaged("its checksum does not match");
  if (header.description_bytes > size - sizeof(header)) return Damaged("its description has an impossible length");
  return header;
}

absl::StatusOr<DescribedArtifact> ReadRecords(std::string_view description_bytes, std::string_view constants,
                                              bool with_provenance) {
  HF_ASSIGN_OR_RETURN(Description description, DecodeRecord<Description>(description_bytes));
  DescribedArtifact read{.artifact = std::move(description.artifact)};
  for (const auto& [bytes, checksum] : description.constants) {
    if (bytes > constants.size()) return Invalid("a constant lies outside the file");
    const std::string_view constant = constants.substr(0, bytes);
    if (ChecksumOf(constant) != checksum) return Invalid("a constant's checksum does not match");
    read.artifact.constants.emplace_back(constant);
    constants.remove_prefix(bytes);
  }
  if (!constants.empty()) return Invalid("bytes follow the last constant");
  if (with_provenance && description.provenance) {
    HF_ASSIGN_OR_RETURN(read.provenance, DecodeRecord<Provenance>(*description.provenance));
  }
  return read;
}

absl::StatusOr<DescribedArtifact> Read(std::string_view file, bool with_provenance) {
  HF_ASSIGN_OR_RETURN(const ArtifactHeader header, ReadHeader(file));
  file.remove_prefix(sizeof(header));
  const auto read_contents = header.version < kFirstRecordVersion ? MigrateArtifact : ReadRecords;
  absl::StatusOr<DescribedArtifact> read =
      read_contents(file.substr(0, header.description_bytes), file.substr(header.description_bytes), with_provenance);
  absl::Status status = read.ok() ? CheckArtifact(read->artifact) : read.status();
  if (status.ok() && read->provenance) status = CheckProvenance(*read->provenance, read->artifact);
  if (absl::IsUnimplemented(status)) return status;
  if (!status.ok()) return Damaged(FromAbsl(status.message()));
  return read;
}

}  // namespace

uint64_t ArtifactChecksum(std::string_view file) {
  ArtifactHeader header;
  std::memcpy(&header, file.data(), sizeof(header));
  if (header.version >= kFirstRecordVersion) {
    file = file.substr(0, sizeof(header) + std::min<uint64_t>(header.description_bytes, file.size()));
  }
  return ChecksumOf(file.substr(offsetof(ArtifactHeader, file_bytes)));
}

OmittedConstant OmitConstant(int index, std::string_view contents) {
  return {.index = index, .bytes = std::ssize(contents), .checksum = ChecksumOf(contents)};
}

ArtifactSkeleton WriteSkeleton(const Artifact& artifact, const Provenance& provenance,
                               std::span<const OmittedConstant> omitted) {
  return Write(artifact, EncodeRecord(provenance), omitted);
}

absl::Status SpliceConstants(std::span<const int64_t> offsets,
                             const std::function<absl::Status(const ByteSink&)>& read_skeleton,
                             const std::function<absl::Status(size_t i, const ByteSink&)>& read_constant,
                             const ByteSink& write) {
  size_t next = 0;
  int64_t position = 0;  // How much of the skeleton has been written.
  HF_RETURN_IF_ERROR(read_skeleton([&](std::string_view piece) -> absl::Status {
    const int64_t end = position + std::ssize(piece);
    for (; next < offsets.size() && position <= offsets[next] && offsets[next] <= end; ++next) {
      HF_RETURN_IF_ERROR(write(piece.substr(0, offsets[next] - position)));
      piece.remove_prefix(offsets[next] - position);
      position = offsets[next];
      HF_RETURN_IF_ERROR(read_constant(next, write));
    }
    position = end;
    return write(piece);
  }));
  if (next < offsets.size()) return Internal("the farm sent a malformed artifact: a constant has no place in it");
  return absl::OkStatus();
}

std::string WriteArtifact(const Artifact& artifact) { return Write(artifact, std::nullopt, {}).bytes; }

std::string WriteArtifact(const Artifact& artifact, const Provenance& provenance) {
  return WriteSkeleton(artifact, provenance, {}).bytes;
}

absl::StatusOr<Artifact> ReadArtifact(std::string_view file) {
  HF_ASSIGN_OR_RETURN(DescribedArtifact read, Read(file, /*with_provenance=*/false));
  return std::move(read.artifact);
}

absl::StatusOr<DescribedArtifact> ReadDescribedArtifact(std::string_view file) {
  return Read(file, /*with_provenance=*/true);
}

}  // namespace hlofarm::artifact
