#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

struct SHA256state_st;  // NOLINT(readability-identifier-naming): OpenSSL names it.

namespace hlofarm {

// A SHA-256 digest. It serves as the name of a blob or the key of a job.
struct Digest {
  std::array<uint8_t, 32> bytes{};

  static Digest Of(std::string_view data) { return OfPieces({&data, 1}); }
  // Returns the digest of the pieces' concatenation, without copying them.
  static Digest OfPieces(std::span<const std::string_view> pieces);
  // Returns nothing unless `raw` has exactly 32 bytes.
  static std::optional<Digest> FromRaw(std::string_view raw);

  std::string_view Raw() const { return {reinterpret_cast<const char*>(bytes.data()), bytes.size()}; }
  std::string Hex() const;

  friend auto operator<=>(const Digest&, const Digest&) = default;
  template <typename Hash>
  friend Hash AbslHashValue(Hash hash, const Digest& digest) {
    return Hash::combine_contiguous(std::move(hash), digest.bytes.data(), digest.bytes.size());
  }
};

// Computes a digest incrementally, for bytes that are never all in memory at once.
class Digester {
 public:
  Digester();
  ~Digester();

  void Add(std::string_view bytes);
  // The digester must not be used after this call.
  Digest Finish();

 private:
  std::unique_ptr<SHA256state_st> state_;
};

}  // namespace hlofarm
