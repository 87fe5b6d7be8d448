// Reads the attributes of dots and convolutions, and the windows that reductions share with convolutions.
#include <algorithm>

#include "compiler/import/lowering/lowering.h"
#include "compiler/ir/dot_algorithm.h"
#include "compiler/ir/printer.h"

namespace hlofarm::compiler::text {
namespace {

DotAlgorithm ReadAlgorithm(Op& op) {
  AttributeList& list = op.attributes;
  const auto written = list.Find({"algorithm"});
  if (!written) return DotAlgorithm::kUnset;
  if (!op.is_mlir()) return static_cast<DotAlgorithm>(written->Choice(DotAlgorithmNames()));
  list.AddFieldsOf(*written);
  std::string name = "dot";
  for (const std::string_view field : {"lhs_precision_type", "rhs_precision_type", "accumulation_type"}) {
    const std::string_view type = list.Get({field}).Word();
    Append(name, "_", type.starts_with("f8") ? "any_f8" : type);
  }
  const int64_t matmuls = list.IntegerOr({"num_primitive_operations"}, 1);
  if (matmuls != 1) Append(name, "_x", matmuls);
  if (list.BoolOr({"allow_imprecise_accumulation"}, false)) name += "_fast_accum";
  const int64_t lhs_parts = list.IntegerOr({"lhs_component_count"}, 1);
  const int64_t rhs_parts = list.IntegerOr({"rhs_component_count"}, 1);
  const bool parts_fit =
      lhs_parts == rhs_parts && (lhs_parts == 1 || (matmuls > 1 && lhs_parts == (matmuls == 3 ? 2 : 3)));
  const auto found = std::ranges::find(DotAlgorithmNames(), name);
  if (found == DotAlgorithmNames().end() || !parts_fit) Refuse("the dot algorithm ", Quoted(name), " is not supported");
  return static_cast<DotAlgorithm>(found - DotAlgorithmNames().begin());
}

// Reads a pair of lists such as [0, 1] x [0, 2].
void ReadDimensionPairs(const std::optional<Attribute>& attribute, Dims& lhs, Dims& rhs) {
  if (!attribute) return;
  Scanner in = attribute->Scan();
  lhs = Attribute(in.Group(), Syntax::kMlir).Integers();
  in.Expect('x');
  rhs = Attribute(in.Group(), Syntax::kMlir).Integers();
  in.ExpectEnd();
}

// Reads one operand's labels, "b01f" or "[b, 0, 1, f]", as the places of `before`, the spatial dimensions and `after`.
Dims ReadLabels(Scanner& in, std::string_view before, std::string_view after) {
  const Place place = in.place();
  std::vector<std::string_view> labels;
  if (in.Accept('[')) {
    in.ListUntil(']', [&] { labels.push_back(in.Word("a label")); });
  } else {
    const std::string_view rest = in.Rest();
    for (size_t i = 0; i < std::min(rest.find_first_of("_-"), rest.size()); ++i) labels.push_back(rest.substr(i, 1));
    in.MoveTo(place + labels.size());
  }
  Dims places;
  const auto add = [&](std::string_view label) {
    const auto found = std::ranges::find(labels, label);
    if (found == labels.end()) FailAt(place, "these dimension labels lack ", Quoted(label));
    places.push_back(found - labels.begin());
  };
  for (const char& letter : before) add({&letter, 1});
  if (labels.size() > 12) FailAt(place, "a convolution is limited to 10 spatial dimensions");
  for (size_t spatial = 0; spatial + 2 < labels.size(); ++spatial) add(Cat(spatial));
  for (const char& letter : after) add({&letter, 1});
  return places;
}

void ReadConvolutionLabels(Op& op, ConvolutionAttr& attr) {
  Scanner in = op.attributes.Get({"dim_labels", "dimension_numbers", "dim_numbers"}).Scan();
  const bool wrapped = in.Accept('#');
  if (wrapped) {
    in.Word();
    in.Expect('<');
  }
  attr.input_dims = ReadLabels(in, "b", "f");
  in.Expect(op.is_mlir() ? 'x' : '_');
  attr.kernel_dims = ReadLabels(in, "", "io");
  in.Expect("->");
  attr.output_dims = ReadLabels(in, "b", "f");
  if (wrapped) in.Expect('>');
  in.ExpectEnd();
}

// Reads a field of a window with `count` numbers. HLO joins them with "x" and "_".
Dims ReadWindowField(Op& op, Names names, size_t count, int64_t otherwise) {
  const auto field = op.attributes.Find(names);
  if (!field) return Dims(count, otherwise);
  Dims values;
  if (op.is_mlir()) {
    values = field->Integers();
  } else {
    Scanner in = field->Scan();
    do values.push_back(in.Integer());
    while (in.Accept('x') || in.Accept('_'));
    in.ExpectEnd();
  }
  if (values.size() != count) FailAt(PlaceOf(field->text()), "expected ", count, " numbers, not ", values.size());
  return values;
}

std::vector<WindowDim> ReadWindowAround(Op& op, const Dims& default_sizes, bool sizes_required) {
  const size_t rank = default_sizes.size();
  if (const auto fields = op.attributes.Find({"window"})) op.attributes.AddFieldsOf(*fields);
  Dims sizes = ReadWindowField(op, {"size", "window_dimensions"}, rank, -1);
  if (rank > 0 && sizes == Dims(rank, -1)) {
    if (sizes_required) Fail(op.statement.name, ": the window has no size");
    sizes = default_sizes;
  }
  const Dims strides = ReadWindowField(op, {"stride", "window_strides"}, rank, 1);
  const Dims padding = ReadWindowField(op, {"pad", "padding"}, 2 * rank, 0);
  const Dims base_dilations = ReadWindowField(op, {"lhs_dilate", "lhs_dilation", "base_dilations"}, rank, 1);
  const Dims dilations = ReadWindowField(op, {"rhs_dilate", "rhs_dilation", "window_dilations"}, rank, 1);
  const Dims reversed = ReadWindowField(op, {"rhs_reversal", "window_reversal", "reverse"}, rank, 0);
  std::vector<WindowDim> window;
  for (size_t dim = 0; dim < rank; ++dim) {
    window.push_back({sizes[dim], strides[dim], padding[2 * dim], padding[2 * dim + 1], base_dilations[dim],
                      dilations[dim], reversed[dim] != 0});
  }
  return window;
}

}  // namespace

Precision ReadPrecision(Op& op) {
  const auto written = op.attributes.Find({"operand_precision", "precision_config", "precision"});
  if (!written) return Precision::kDefault;
  size_t highest = 0;
  for (const Attribute& operand : written->Elements()) highest = std::max(highest, operand.Choice(kPrecisionNames));
  return static_cast<Precision>(highest);
}

std::vector<WindowDim> ReadWindow(Op& op) {
  return ReadWindowAround(op, Dims(op.out.shape(op.operand(0)).rank(), 1), true);
}

DotAttr ReadDot(Op& op) {
  AttributeList& list = op.attributes;
  if (const auto numbers = list.Find({"dot_dimension_numbers"})) list.AddFieldsOf(*numbers);
  DotAttr attr{list.IntegersOr({"lhs_batch_dims", "lhs_batching_dimensions"}),
               list.IntegersOr({"rhs_batch_dims", "rhs_batching_dimensions"}),
               list.IntegersOr({"lhs_contracting_dims", "lhs_contracting_dimensions"}),
               list.IntegersOr({"rhs_contracting_dims", "rhs_contracting_dimensions"}),
               ReadPrecision(op),
               ReadAlgorithm(op)};
  ReadDimensionPairs(list.Find({"batching_dims"}), attr.lhs_batch, attr.rhs_batch);
  ReadDimensionPairs(list.Find({"contracting_dims"}), attr.lhs_contracting, attr.rhs_contracting);
  return attr;
}

ConvolutionAttr ReadConvolution(Op& op) {
  ConvolutionAttr attr{.feature_groups = op.attributes.IntegerOr({"feature_group_count"}, 1),
                       .batch_groups = op.attributes.IntegerOr({"batch_group_count"}, 1),
                       .precision = ReadPrecision(op)};
  ReadConvolutionLabels(op, attr);
  if (const auto kind = op.attributes.Find({"gradient_of"}))
    attr.kind = static_cast<ConvolutionKind>(kind->Choice(kGradientNames));
  const Shape& kernel = op.out.shape(op.operand(1));
  if (attr.kernel_dims.size() != kernel.rank()) Fail("the dimension labels do not suit the kernel ", kernel.ToString());
  const Dims sizes = Pick(kernel.dims, Dims(attr.kernel_dims.begin(), attr.kernel_dims.end() - 2));
  attr.window = ReadWindowAround(op, sizes, false);
  return attr;
}

}  // namespace hlofarm::compiler::text
