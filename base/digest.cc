#include "base/digest.h"

// The direct interface skips OpenSSL's provider start-up, which costs milliseconds in every process.
#define OPENSSL_SUPPRESS_DEPRECATED
#include <openssl/sha.h>

#include <algorithm>

#include "absl/strings/escaping.h"
#include "base/strings.h"

namespace hlofarm {

Digest Digest::OfPieces(std::span<const std::string_view> pieces) {
  Digest digest;
  SHA256_CTX context;
  SHA256_Init(&context);
  for (const std::string_view piece : pieces) SHA256_Update(&context, piece.data(), piece.size());
  SHA256_Final(digest.bytes.data(), &context);
  return digest;
}

std::optional<Digest> Digest::FromRaw(std::string_view raw) {
  Digest digest;
  if (raw.size() != digest.bytes.size()) return std::nullopt;
  std::copy(raw.begin(), raw.end(), digest.bytes.begin());
  return digest;
}

std::string Digest::Hex() const { return absl::BytesToHexString(ToAbsl(Raw())); }

Digester::Digester() : state_(std::make_unique<SHA256_CTX>()) { SHA256_Init(state_.get()); }
Digester::~Digester() = default;

void Digester::Add(std::string_view bytes) { SHA256_Update(state_.get(), bytes.data(), bytes.size()); }

Digest Digester::Finish() {
  Digest digest;
  SHA256_Final(digest.bytes.data(), state_.get());
  return digest;
}

}  // namespace hlofarm
