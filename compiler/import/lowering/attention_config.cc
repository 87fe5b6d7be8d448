#include "compiler/import/lowering/attention_config.h"

#include <algorithm>

#include "compiler/import/attribute_list.h"

namespace hlofarm::compiler::text {
namespace {

// These fields choose a kernel, or repeat what the types and the other fields say.
constexpr std::string_view kIgnoredFields[] = {"algorithm",
                                               "intermediate_tensor_shape",
                                               "is_flash_attention",
                                               "force_deterministic",
                                               "seed",
                                               "bmm2_dot_dimension_numbers",
                                               "bmm1_grad_gemm1_dot_dimension_numbers",
                                               "bmm1_grad_gemm2_dot_dimension_numbers",
                                               "bmm2_grad_gemm1_dot_dimension_numbers"};

// Calls `visit` with the name and the value of each field of an object. A value loses its quotes, since JSON writes
// wide integers as strings.
template <typename Visit>
void ForEachField(std::string_view object, const Visit& visit) {
  Scanner in(object, Syntax::kHlo);
  in.List('{', '}', [&] {
    const std::string_view name = in.String();
    in.Expect(':');
    visit(name, Attribute(in.Peek() == '"' ? in.String() : in.Item(), Syntax::kHlo));
  });
  in.ExpectEnd();
}

// The dot's left operand has the layout of the queries, and its batch dimensions are the batches and the heads.
bool HeadsComeFirst(const Attribute& dot) {
  Dims batch;
  ForEachField(dot.text(), [&](std::string_view name, const Attribute& value) {
    if (name != "lhs_batch_dimensions") return;
    for (const Attribute& dim : value.Elements()) batch.push_back(Attribute(dim.Word(), Syntax::kHlo).Integer());
  });
  if (batch != Dims{0, 1} && batch != Dims{0, 2}) Fail("the batch dimensions fit neither layout");
  return batch[1] == 1;
}

void ReadMask(const Attribute& mask, AttentionConfig& config) {
  constexpr std::string_view kMasks[] = {"NO_MASK", "PADDING", "CAUSAL", "PADDING_CAUSAL", "ALIBI"};
  const std::string_view name = kMasks[mask.Choice(kMasks)];
  if (name == "ALIBI") Refuse("the mask ALIBI is not supported, since it has no defined slopes; pass them as a bias");
  config.has_padding = name.starts_with("PADDING");
  config.is_causal = name.ends_with("CAUSAL");
}

AttentionConfig ReadFields(std::string_view fields) {
  AttentionConfig config;
  bool has_scale = false;
  bool has_layout = false;
  ForEachField(fields, [&](std::string_view name, const Attribute& value) {
    if (name == "fmha_scale") {
      config.scale = value.Real();
      has_scale = true;
    } else if (name == "bmm1_dot_dimension_numbers" || name == "bmm2_grad_gemm2_dot_dimension_numbers") {
      config.heads_come_first = HeadsComeFirst(value);
      has_layout = true;
    } else if (name == "mask_type") {
      ReadMask(value, config);
    } else if (name == "sliding_window_length") {
      config.window = value.Integer();
      if (config.window < 0) Fail("the sliding window is negative");
    } else if (name == "dropout_rate") {
      if (value.Real() != 0) Refuse("dropout is not supported, since its bits are cuDNN's own; use plain array ops");
    } else if (name == "max_seg_per_batch") {
      if (value.Integer() > 1) Refuse("packed sequences are not supported; pass their segments as a mask");
    } else if (name == "is_paged_attention") {
      if (value.Bool()) Refuse("page tables are not supported; gather the pages first");
    } else if (std::ranges::count(kIgnoredFields, name) == 0) {
      Refuse("the field ", Quoted(name), " is not supported");
    }
  });
  if (!has_scale || !has_layout) Fail("the scale or the dimension numbers are missing");
  return config;
}

}  // namespace

AttentionConfig ReadAttentionConfig(std::string_view json) {
  try {
    std::string_view fields = "{}";
    ForEachField(json, [&](std::string_view name, const Attribute& value) {
      if (name == "cudnn_fmha_backend_config") fields = value.text();
    });
    return ReadFields(fields);
  } catch (const ReadError& error) {
    // The JSON has lost its escapes, so a place in it is none in the model's text.
    const std::string message = Cat("in the configuration of cuDNN's attention, ", error.status.message());
    throw ReadError{nullptr, absl::Status(error.status.code(), message)};
  }
}

}  // namespace hlofarm::compiler::text
