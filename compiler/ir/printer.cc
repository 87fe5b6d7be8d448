#include "compiler/ir/printer.h"

#include <array>
#include <charconv>
#include <cmath>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "compiler/ir/dot_algorithm.h"

namespace hlofarm::compiler {
namespace {

std::string Braced(const Dims& dims) { return Cat("{", absl::StrJoin(dims, ","), "}"); }
std::string_view Bool(bool value) { return value ? "true" : "false"; }

template <typename Enum>
std::string_view Spell(std::span<const std::string_view> names, Enum value) {
  return names[static_cast<size_t>(value)];
}

template <typename Range, typename Function>
std::string Joined(const Range& range, absl::string_view separator, const Function& text_of) {
  return absl::StrJoin(range, separator,
                       [&](std::string* text, const auto& element) { Append(*text, text_of(element)); });
}

std::string TupleType(std::span<const Shape> shapes) {
  return Cat("(", Joined(shapes, ", ", [](const Shape& shape) { return shape.ToString(); }), ")");
}

std::string ValueNames(std::span<const Value> values) {
  return Joined(values, ", ", [](Value value) { return Cat("v", value); });
}

void AppendFloat(std::string& text, Type type, uint64_t bits) {
  const double value = DecodeFloat(type, bits);
  if (std::isnan(value)) {
    const bool negative = type != Type::kF8E8M0FNU && bits >> (BitWidth(type) - 1) != 0;
    text += negative ? "-nan" : "nan";
    if (bits != EncodeFloat(type, std::copysign(NAN, negative ? -1 : 1))) {
      Append(text, "(0x", absl::Hex(bits & ((uint64_t{1} << Info(type).mantissa_bits) - 1)), ")");
    }
    return;
  }
  std::array<char, 32> digits;
  char* end = std::to_chars(digits.begin(), digits.end(), static_cast<float>(value)).ptr;
  // The reader rounds to f64 first, which the shortest digits of an f32 do not always survive.
  double again = 0;
  std::from_chars(digits.begin(), end, again);
  if (EncodeFloat(type, again) != bits) end = std::to_chars(digits.begin(), digits.end(), value).ptr;
  text.append(digits.data(), end);
}

void AppendElement(std::string& text, const Tensor& tensor, int64_t index) {
  const Type type = tensor.type();
  if (IsComplex(type)) {
    const Tensor parts = tensor.Reinterpret({RealType(type), {2 * tensor.shape().Count()}});
    AppendElement(text += '(', parts, 2 * index);
    AppendElement(text += ", ", parts, 2 * index + 1);
    text += ')';
  } else if (IsFloat(type)) {
    AppendFloat(text, type, tensor.GetBits(index));
  } else if (type == Type::kPred) {
    text += Bool(tensor.GetBits(index) != 0);
  } else {
    text += IsSigned(type) ? Cat(tensor.GetInteger(index)) : Cat(tensor.GetBits(index));
  }
}

void AppendList(std::string& text, const Tensor& tensor, int dim, int64_t& index) {
  if (dim == tensor.shape().rank()) return AppendElement(text, tensor, index++);
  text += '{';
  for (int64_t i = 0; i < tensor.shape().dims[dim]; ++i) {
    if (i > 0) text += ", ";
    AppendList(text, tensor, dim + 1, index);
  }
  text += '}';
}

// Appends ", name=value" for each attribute of an instruction.
class AttributePrinter {
 public:
  AttributePrinter(std::string& text, const Computation& computation, const Instruction& instruction)
      : text_(text), computation_(computation), instruction_(instruction) {}

  void operator()(std::monostate) {
    if (instruction_.opcode == Opcode::kDynamicSlice) Add("dynamic_slice_sizes", Braced(instruction_.shape.dims));
    if (instruction_.opcode == Opcode::kMap) Add("dimensions", Braced(Sequence(instruction_.shape.rank())));
  }
  void operator()(const Tensor&) {}
  void operator()(const IndexAttr& attr) {
    if (instruction_.opcode == Opcode::kIota) Add("iota_dimension", attr.index);
    if (instruction_.opcode == Opcode::kGetResult) Add("index", attr.index);
    if (instruction_.opcode == Opcode::kConcatenate) Add("dimensions", Braced({attr.index}));
  }
  void operator()(const DimsAttr& attr) { Add("dimensions", Braced(attr.dims)); }
  void operator()(const CompareAttr& attr) {
    Add("direction", Spell(text::kDirectionNames, attr.direction));
    if (attr.total_order) Add("type", "TOTALORDER");
  }
  void operator()(const ReducePrecisionAttr& attr) {
    Add("exponent_bits", attr.exponent_bits);
    Add("mantissa_bits", attr.mantissa_bits);
  }
  void operator()(const SliceAttr& attr) {
    const auto range = [&](int64_t dim) {
      const int64_t size = instruction_.shape.dims[dim];
      const int64_t limit = attr.starts[dim] + (size == 0 ? 0 : (size - 1) * attr.strides[dim] + 1);
      return Cat("[", attr.starts[dim], ":", limit, attr.strides[dim] == 1 ? "" : Cat(":", attr.strides[dim]), "]");
    };
    Add("slice", "{", Joined(Sequence(std::ssize(attr.starts)), ", ", range), "}");
  }
  void operator()(const PadAttr& attr) {
    const auto entry = [&](int64_t dim) { return Cat(attr.low[dim], "_", attr.high[dim], "_", attr.interior[dim]); };
    if (!attr.low.empty()) Add("padding", Joined(Sequence(std::ssize(attr.low)), "x", entry));
  }
  void operator()(const WindowAttr& attr) { AddWindow(attr.window); }
  void operator()(const IndexingAttr& attr) {
    const bool gather = instruction_.opcode == Opcode::kGather;
    Add(gather ? "offset_dims" : "update_window_dims", Braced(attr.window_dims));
    Add(gather ? "collapsed_slice_dims" : "inserted_window_dims", Braced(attr.collapsed_dims));
    Add(gather ? "start_index_map" : "scatter_dims_to_operand_dims", Braced(attr.index_map));
    AddIfAny(gather ? "operand_batching_dims" : "input_batching_dims", attr.operand_batching_dims);
    AddIfAny(gather ? "start_indices_batching_dims" : "scatter_indices_batching_dims", attr.indices_batching_dims);
    Add("index_vector_dim", Operand(instruction_.operands.size() / 2).rank() - 1);
    if (attr.unique_indices) Add("unique_indices", "true");
    if (!gather) return;
    Dims sizes = Operand(0).dims;
    auto window = attr.window_dims.begin();
    for (int dim = 0; dim < std::ssize(sizes); ++dim) {
      const bool windowed = !Contains(attr.collapsed_dims, dim) && !Contains(attr.operand_batching_dims, dim);
      sizes[dim] = windowed ? instruction_.shape.dims[*window++] : std::min<int64_t>(sizes[dim], 1);
    }
    Add("slice_sizes", Braced(sizes));
  }
  void operator()(const DotAttr& attr) {
    AddIfAny("lhs_batch_dims", attr.lhs_batch);
    Add("lhs_contracting_dims", Braced(attr.lhs_contracting));
    AddIfAny("rhs_batch_dims", attr.rhs_batch);
    Add("rhs_contracting_dims", Braced(attr.rhs_contracting));
    AddPrecision(attr.precision);
    if (attr.algorithm != DotAlgorithm::kUnset) Add("algorithm", Name(attr.algorithm));
  }
  void operator()(const ConvolutionAttr& attr) {
    const std::string spatial = absl::StrJoin(Sequence(std::ssize(attr.window)), "");
    const auto place = [](const std::string& labels, const Dims& places) {
      std::string placed = labels;
      for (size_t i = 0; i < labels.size(); ++i) placed[places[i]] = labels[i];
      return placed;
    };
    AddWindow(attr.window);
    Add("dim_labels", place(Cat("b", spatial, "f"), attr.input_dims), "_", place(Cat(spatial, "io"), attr.kernel_dims),
        "->", place(Cat("b", spatial, "f"), attr.output_dims));
    if (attr.feature_groups != 1) Add("feature_group_count", attr.feature_groups);
    if (attr.batch_groups != 1) Add("batch_group_count", attr.batch_groups);
    if (attr.kind != ConvolutionKind::kForward) Add("gradient_of", text::kGradientNames[static_cast<int>(attr.kind)]);
    AddPrecision(attr.precision);
  }
  void operator()(const SortAttr& attr) {
    Add("dimensions", Braced({attr.dim}));
    Add("is_stable", "true");
  }
  void operator()(const TopKAttr& attr) {
    Add("k", instruction_.shapes()[0].dims.back());
    Add("largest", Bool(attr.largest));
  }
  void operator()(const BatchNormAttr& attr) {
    Add("epsilon", absl::StrFormat("%.9g", attr.epsilon));
    Add("feature_index", attr.feature_dim);
  }
  void operator()(const FftAttr& attr) {
    Add("fft_type", Spell(text::kFftNames, attr.kind));
    Add("fft_length", Braced(attr.lengths));
  }
  void operator()(const CholeskyAttr& attr) { Add("lower", Bool(attr.lower)); }
  void operator()(const TriangularSolveAttr& attr) {
    Add("left_side", Bool(attr.left_side));
    Add("lower", Bool(attr.lower));
    Add("unit_diagonal", Bool(attr.unit_diagonal));
    Add("transpose_a", Spell(text::kTranspositionNames, attr.transpose_a));
  }
  void operator()(const TriangleAttr& attr) { Add("lower", Bool(attr.lower)); }
  void operator()(const ReflectorsAttr& attr) {
    Add("left_side", Bool(attr.left_side));
    Add("adjoint", Bool(attr.adjoint));
  }
  void operator()(const SvdAttr& attr) { Add("vectors", Spell(text::kSingularVectorsNames, attr.vectors)); }
  void operator()(const EigenvectorsAttr& attr) {
    Add("left", Bool(attr.left));
    Add("right", Bool(attr.right));
  }
  void operator()(const RunningTotalAttr& attr) {
    Add("dimensions", Braced({attr.dim}));
    Add("is_reverse", Bool(attr.backward));
  }
  void operator()(const AttentionAttr& attr) {
    Add("band", Braced({attr.min_offset, attr.max_offset}));
    Add("hidden_score", absl::StrFormat("%.17g", attr.hidden_score));
    Add("hidden_scores_have_gradients", Bool(attr.hidden_scores_have_gradients));
    AddPrecision(attr.precision);
  }
  void operator()(const GroupedDotAttr& attr) {
    Add("groups", Spell(text::kGroupedDotNames, attr.kind));
    AddPrecision(attr.precision);
  }
  void operator()(const RngAttr& attr) { Add("algorithm", Spell(text::kRngNames, attr.algorithm)); }
  void operator()(const OpaqueCallAttr& attr) {
    Add("custom_call_target", "\"", absl::CEscape(attr.target), "\"");
    if (attr.has_effects) Add("custom_call_has_side_effect", "true");
    if (!attr.attributes.empty()) Add("backend_config", "\"", absl::CEscape(attr.attributes), "\"");
  }

 private:
  const Shape& Operand(size_t index) const { return computation_.shape(instruction_.operands[index]); }

  template <typename... Pieces>
  void Add(std::string_view name, const Pieces&... value) {
    Append(text_, ", ", name, "=", value...);
  }
  void AddIfAny(std::string_view name, const Dims& dims) {
    if (!dims.empty()) Add(name, Braced(dims));
  }
  void AddPrecision(Precision precision) {
    const std::string_view name = Spell(text::kPrecisionNames, precision);
    if (precision != Precision::kDefault) Add("operand_precision", "{", name, ",", name, "}");
  }
  void AddWindow(const std::vector<WindowDim>& window) {
    if (window.empty()) return;
    std::string fields = Cat("size=", absl::StrJoin(WindowSizes(window), "x"));
    const auto add = [&](std::string_view name, const auto& text_of) {
      const auto is_default = [&](const WindowDim& dim) { return text_of(dim) == text_of(WindowDim{}); };
      if (!std::ranges::all_of(window, is_default)) Append(fields, " ", name, "=", Joined(window, "x", text_of));
    };
    add("stride", [](const WindowDim& dim) { return dim.stride; });
    add("pad", [](const WindowDim& dim) { return Cat(dim.pad_low, "_", dim.pad_high); });
    add("lhs_dilate", [](const WindowDim& dim) { return dim.base_dilation; });
    add("rhs_dilate", [](const WindowDim& dim) { return dim.window_dilation; });
    add("rhs_reversal", [](const WindowDim& dim) { return dim.reversed ? 1 : 0; });
    Add("window", "{", fields, "}");
  }

  std::string& text_;
  const Computation& computation_;
  const Instruction& instruction_;
};

// Prints a module. Where HLO passes several arrays as one tuple, it builds that tuple and takes it apart again.
class Printer {
 public:
  std::string Print(const Computation& entry, std::span<const Donation> donations) {
    text_ = "HloModule program";
    const auto alias = [&](const Donation& donation) {
      return Cat("{", entry.results.size() == 1 ? "" : Cat(donation.result), "}: (", donation.parameter, ", {})");
    };
    if (!donations.empty()) Append(text_, ", input_output_alias={ ", Joined(donations, ", ", alias), " }");
    text_ += "\n";
    PrintComputation(entry, "ENTRY main", false);
    return std::move(text_);
  }

 private:
  static bool TakesTuple(const Instruction& instruction) {
    const Opcode opcode = instruction.opcode;
    if (opcode == Opcode::kConditional) return instruction.operands.size() != 2;
    return (opcode == Opcode::kWhile || opcode == Opcode::kOptimizationBarrier) && instruction.operands.size() != 1;
  }

  std::string NameOf(const Body& body, bool takes_tuple) {
    const std::pair key(body.get(), takes_tuple);
    if (const auto known = names_.find(key); known != names_.end()) return known->second;
    const std::string name = names_[key] = Cat("body", names_.size());
    PrintComputation(*body, name, takes_tuple);
    return name;
  }

  void PrintComputation(const Computation& computation, std::string_view name, bool takes_tuple) {
    std::string text = Cat("\n", name, " {\n");
    if (takes_tuple)
      Append(text, "  state = ", TupleType(computation.ShapesOf(computation.parameters)), " parameter(0)\n");
    const bool single = computation.results.size() == 1;
    for (Value value = 0; value < computation.size(); ++value) {
      PrintInstruction(text, computation, value, takes_tuple, single && computation.results[0] == value);
    }
    if (!single) {
      Append(text, "  ROOT results = ", TupleType(computation.ShapesOf(computation.results)), " tuple(",
             ValueNames(computation.results), ")\n");
    }
    Append(text_, text, "}\n");
  }

  void PrintInstruction(std::string& text, const Computation& computation, Value value, bool in_tuple, bool is_root) {
    const Instruction& instruction = computation[value];
    const bool branches = instruction.opcode == Opcode::kConditional;
    const std::span<const Value> passed = std::span(instruction.operands).subspan(branches ? 1 : 0);
    std::string operands = ValueNames(passed);
    if (TakesTuple(instruction)) {
      Append(text, "  t", value, " = ", TupleType(computation.ShapesOf(passed)), " tuple(", operands, ")\n");
      operands = Cat("t", value);
    }
    if (branches) {
      operands =
          Cat("v", instruction.operands[0], ", ", Joined(instruction.bodies, ", ", [&](auto&) { return operands; }));
    }
    Append(text, is_root ? "  ROOT v" : "  v", value, " = ",
           instruction.is_array() ? instruction.shape.ToString() : TupleType(instruction.shapes()), " ");
    if (instruction.opcode == Opcode::kParameter) {
      Append(text, in_tuple ? "get-tuple-element(state), index=" : "parameter(", instruction.index(),
             in_tuple ? "" : ")");
    } else {
      Append(text, Name(instruction.opcode), "(", operands);
      if (instruction.opcode == Opcode::kConstant) AppendLiteral(text, instruction.attr<Tensor>());
      text += ")";
    }
    std::visit(AttributePrinter(text, computation, instruction), instruction.any_attributes());
    PrintBodies(text, instruction);
    text += "\n";
  }

  void PrintBodies(std::string& text, const Instruction& instruction) {
    const auto name_of = [&](const Body& body) { return NameOf(body, TakesTuple(instruction)); };
    const auto names = ListOf<std::vector<std::string>>(instruction.bodies, name_of);
    if (instruction.opcode == Opcode::kConditional) {
      Append(text, ", branch_computations={", absl::StrJoin(names, ", "), "}");
    } else if (names.size() == 1) {
      Append(text, ", to_apply=", names[0]);
    } else if (names.size() == 2) {
      const bool loop = instruction.opcode == Opcode::kWhile;
      Append(text, loop ? ", condition=" : ", select=", names[0], loop ? ", body=" : ", scatter=", names[1]);
    } else if (!names.empty()) {
      Append(text, ", called_computations={", absl::StrJoin(names, ", "), "}");
    }
  }

  std::string text_;
  absl::flat_hash_map<std::pair<const Computation*, bool>, std::string> names_;
};

}  // namespace

void AppendLiteral(std::string& text, const Tensor& tensor) {
  if (tensor.shape().Count() == 0) return Append(text, "{}");
  int64_t index = 0;
  AppendList(text, tensor, 0, index);
}

std::string Print(const Module& module) { return Printer().Print(module.entry, module.donations); }

std::string Print(const Computation& computation) { return Printer().Print(computation, {}); }

std::string PrintAttributes(const Computation& computation, const Instruction& instruction) {
  std::string text;
  if (instruction.opcode == Opcode::kConstant) AppendLiteral(text += " ", instruction.attr<Tensor>());
  std::visit(AttributePrinter(text, computation, instruction), instruction.any_attributes());
  return text;
}

}  // namespace hlofarm::compiler
