// The fixed start of a .hfx file. The description and then the constants follow it.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace hlofarm::artifact {

static_assert(std::endian::native == std::endian::little);

// Only the newest version is written. artifact/migration/ reads the versions before kFirstRecordVersion.
inline constexpr uint64_t kNewestArtifactVersion = 3;
inline constexpr uint64_t kFirstRecordVersion = 3;

// The first bytes of a file of any version.
struct ArtifactHeader {
  // As in PNG, the magic does not survive a transfer as text.
  std::array<char, 8> magic = {'\x89', 'H', 'F', 'X', '\r', '\n', '\x1a', '\n'};
  uint64_t version = kNewestArtifactVersion;
  uint64_t checksum = 0;
  uint64_t file_bytes = 0;
  uint64_t description_bytes = 0;
};

// Returns what the checksum field should hold, in a file that has at least a header. It covers the rest of the header
// and the description, which has a checksum of each constant. In versions 1 and 2 it covers the constants themselves.
uint64_t ArtifactChecksum(std::string_view file);

}  // namespace hlofarm::artifact
