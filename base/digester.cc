#include "base/digester.h"

// This uses OpenSSL's direct interface, for the reason given in digest.cc.
#define OPENSSL_SUPPRESS_DEPRECATED
#include <openssl/sha.h>

namespace hlofarm {

Digester::Digester() : state_(std::make_unique<SHA256_CTX>()) { SHA256_Init(state_.get()); }
Digester::~Digester() = default;

void Digester::Add(std::string_view bytes) { SHA256_Update(state_.get(), bytes.data(), bytes.size()); }

Digest Digester::Finish() {
  Digest digest;
  SHA256_Final(digest.bytes.data(), state_.get());
  return digest;
}

}  // namespace hlofarm
