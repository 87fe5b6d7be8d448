// The JSON that configures a custom call of cuDNN's fused attention.
#pragma once

#include <string_view>

namespace hlofarm::compiler::text {

// The fields that affect the results.
struct AttentionConfig {
  double scale = 1;
  bool is_causal = false;
  bool has_padding = false;
  int64_t window = 0;             // If set, a query sees no key that is this far or more before its own.
  bool heads_come_first = false;  // Whether the operands are [B,N,T,D], and not [B,T,N,D].
};

// Refuses the forms that have no op.
AttentionConfig ReadAttentionConfig(std::string_view json);

}  // namespace hlofarm::compiler::text
