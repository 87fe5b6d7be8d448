// Reads the attributes of the ops in the op table.
#include <algorithm>

#include "compiler/import/lowering/lowering.h"
#include "compiler/ir/printer.h"
#include "compiler/ir/shape_rules.h"

namespace hlofarm::compiler::text {
namespace {

Dims Sorted(Dims dims) {
  std::ranges::sort(dims);
  return dims;
}

int64_t OneDimension(const Attribute& attribute) {
  const Dims dims = attribute.Integers();
  if (dims.size() != 1) FailAt(PlaceOf(attribute.text()), "expected one dimension");
  return dims[0];
}

void CheckSizes(const Attribute& attribute, const Dims& expected) {
  if (attribute.Integers() == expected) return;
  FailAt(PlaceOf(attribute.text()), "the result's type asks for ", ToString(expected), " here");
}

void AppendHloConstant(Op& op, const Attribute& value, const WrittenType& type, Values& arrays) {
  if (type.kind == WrittenType::Kind::kArray) {
    arrays.push_back(op.out.Constant(op.out.context().Literal(value.text(), Syntax::kHlo, type.shape)));
    return;
  }
  const std::vector<Attribute> elements = value.Elements();
  if (elements.size() != type.elements.size()) FailAt(PlaceOf(value.text()), "expected ", type.ToString());
  for (size_t i = 0; i < elements.size(); ++i) AppendHloConstant(op, elements[i], type.elements[i], arrays);
}

Values LowerConstant(Op& op) {
  op.Takes(0);
  Context& context = op.out.context();
  const Attribute value = op.attributes.Get({"", "value"});
  if (!op.is_mlir()) {
    Values arrays;
    AppendHloConstant(op, value, op.statement.types[0], arrays);
    return arrays;
  }
  Scanner in = value.Scan();
  const bool is_resource = in.AcceptWord("dense_resource");
  if (!is_resource && !in.AcceptWord("dense")) in.Expected("'dense' or 'dense_resource'");
  if (in.Peek() != '<') in.Expected("'<'");
  const std::string_view group = in.Group();
  if (in.Accept(':') && ReadType(in, context).shape != op.shape()) Fail("the value and the result differ in type");
  in.ExpectEnd();
  const std::string_view inside = group.substr(1, group.size() - 2);
  Tensor tensor = is_resource ? context.Resource(Attribute(inside, Syntax::kMlir).Word(), op.shape())
                              : context.Literal(inside, Syntax::kMlir, op.shape());
  const bool splat = tensor.shape() != op.shape();
  const Value constant = op.out.Constant(std::move(tensor));
  return {splat ? op.out.Broadcast(constant, op.shape().dims, {}) : constant};
}

Values LowerCompare(Op& op) {
  CompareAttr attr{
      static_cast<Direction>(op.attributes.Get({"direction", "comparison_direction", ""}).Choice(kDirectionNames))};
  const Type type = op.out.type(op.operand(0));
  if (const auto written = op.attributes.Find({"type", "compare_type", ""})) {
    constexpr std::string_view kTypes[] = {"NOTYPE", "TOTALORDER", "FLOAT", "SIGNED", "UNSIGNED"};
    const size_t choice = written->Choice(kTypes);
    const bool suits[] = {true, !IsComplex(type), IsFloat(RealType(type)), IsSigned(type),
                          IsUnsigned(type) || type == Type::kPred};
    if (!suits[choice])
      FailAt(PlaceOf(written->text()), "a ", kTypes[choice], " comparison does not take ", Name(type));
    attr.total_order = choice == 1 && IsFloat(type);
  }
  if (const auto order = op.attributes.Find({"order"})) {
    constexpr std::string_view kOrders[] = {"PARTIAL", "TOTAL"};
    attr.total_order = order->Choice(kOrders) == 1 && IsFloat(type);
  }
  return op.Emit(Opcode::kCompare, attr);
}

Values LowerReducePrecision(Op& op) {
  int64_t exponent = 0;
  int64_t mantissa = 0;
  if (const auto format = op.attributes.Find({"format"})) {
    Scanner in = format->Scan();
    in.Expect('e');
    exponent = in.Integer();
    in.Expect('m');
    mantissa = in.Integer();
    in.ExpectEnd();
  } else {
    exponent = op.attributes.Get({"exponent_bits"}).Integer();
    mantissa = op.attributes.Get({"mantissa_bits"}).Integer();
  }
  // No type has 64 bits of either, so any more changes nothing.
  const auto bounded = [](int64_t bits) { return static_cast<int>(std::clamp<int64_t>(bits, -1, 64)); };
  return op.Emit(Opcode::kReducePrecision, ReducePrecisionAttr{bounded(exponent), bounded(mantissa)});
}

Values LowerElementwise(Op& op, Opcode opcode) {
  if (opcode == Opcode::kSelect || opcode == Opcode::kClamp) {
    op.Takes(3);
    for (const size_t i : {0, 2}) {
      const bool may_be_scalar = i == 0 || opcode == Opcode::kClamp;
      Value& x = op.operands[i];
      if (may_be_scalar && op.out.dims(x).empty()) x = op.out.Broadcast(x, op.out.dims(op.operands[1]), {});
    }
  }
  // Each function has one implementation, which is therefore our most accurate.
  if (const auto accuracy = op.attributes.Find({"result_accuracy"})) {
    const std::string_view text = accuracy->text();
    if (text.find("TOLERANCE") != text.npos || text.find("tolerance") != text.npos) {
      Refuse("a result_accuracy with a tolerance is not supported; ask for the default or the highest mode");
    }
  }
  return op.Emit(opcode);
}

Values LowerSlice(Op& op) {
  SliceAttr attr;
  Dims limits;
  if (const auto ranges = op.attributes.Find({"slice", ""})) {
    for (const Attribute& range : ranges->Elements()) {
      Scanner in = range.Scan();
      if (!op.is_mlir()) in.Expect('[');
      attr.starts.push_back(in.Integer());
      in.Expect(':');
      limits.push_back(in.Integer());
      attr.strides.push_back(in.Accept(':') ? in.Integer() : 1);
      if (!op.is_mlir()) in.Expect(']');
      in.ExpectEnd();
    }
  } else {
    attr.starts = op.attributes.Get({"slice", "start_indices"}).Integers();
    limits = op.attributes.Get({"limit_indices"}).Integers();
    attr.strides = op.attributes.Get({"strides"}).Integers();
  }
  return EmitSlice(op, attr, limits);
}

Values LowerPad(Op& op) {
  PadAttr attr;
  if (op.is_mlir()) {
    attr = {op.attributes.Get({"low", "edge_padding_low"}).Integers(),
            op.attributes.Get({"high", "edge_padding_high"}).Integers(),
            op.attributes.Get({"interior", "interior_padding"}).Integers()};
  } else if (const auto padding = op.attributes.Find({"padding"})) {
    Scanner in = padding->Scan();
    do {
      attr.low.push_back(in.Integer());
      in.Expect('_');
      attr.high.push_back(in.Integer());
      attr.interior.push_back(in.Accept('_') ? in.Integer() : 0);
    } while (in.Accept('x'));
    in.ExpectEnd();
  }
  return op.Emit(Opcode::kPad, std::move(attr));
}

// Reads the dimension numbers of a gather or a scatter, and normalises its indices.
IndexingAttr ReadIndexing(Op& op, bool gather, size_t indices) {
  AttributeList& list = op.attributes;
  if (op.is_mlir()) list.AddFieldsOf(list.Get({gather ? "dimension_numbers" : "scatter_dimension_numbers"}));
  IndexingAttr attr{list.IntegersOr({gather ? "offset_dims" : "update_window_dims"}),
                    list.IntegersOr({gather ? "collapsed_slice_dims" : "inserted_window_dims"}),
                    list.IntegersOr({gather ? "start_index_map" : "scatter_dims_to_operand_dims"}),
                    list.IntegersOr({gather ? "operand_batching_dims" : "input_batching_dims"}),
                    list.IntegersOr({gather ? "start_indices_batching_dims" : "scatter_indices_batching_dims"}),
                    list.BoolOr({"unique_indices"}, false)};
  list.BoolOr({"indices_are_sorted"}, false);
  op.operands[indices] = op.out.IndexVectorLast(op.operand(indices), list.IntegerOr({"index_vector_dim"}, 0), attr);
  return attr;
}

// A body may work in a wider type than its operands have.
void PromoteToResults(Op& op, size_t first) {
  for (size_t i = 0; i < op.shapes.size() && first + i < op.operands.size(); ++i) {
    Value& operand = op.operands[first + i];
    const TypeInfo& from = Info(op.out.type(operand));
    const TypeInfo& to = Info(op.shapes[i].type);
    const bool same_kind = from.kind == to.kind || (IsInteger(from.type) && IsInteger(to.type));
    if (same_kind && from.bits <= to.bits) operand = op.out.Convert(operand, to.type);
  }
}

Values LowerReduction(Op& op, Opcode opcode) {
  PromoteToResults(op, 0);
  PromoteToResults(op, op.shapes.size());
  if (opcode == Opcode::kReduce) return op.Emit(opcode, DimsAttr{Sorted(op.attributes.Get({"dimensions"}).Integers())});
  if (opcode == Opcode::kSelectAndScatter) PromoteToResults(op, 2);
  return op.Emit(opcode, WindowAttr{ReadWindow(op)});
}

Values LowerTriangularSolve(Op& op) {
  AttributeList& list = op.attributes;
  const auto transpose = list.Find({"transpose_a"});
  const TriangularSolveAttr attr{list.BoolOr({"left_side"}, false), list.BoolOr({"lower"}, false),
                                 list.BoolOr({"unit_diagonal"}, false),
                                 static_cast<Transposition>(transpose ? transpose->Choice(kTranspositionNames) : 0)};
  return op.Emit(Opcode::kTriangularSolve, attr);
}

Values LowerConditional(Op& op) {
  std::vector<Region>& branches = op.statement.regions;
  const std::vector<Term>& operands = op.statement.operands;
  const size_t expected = op.is_mlir() ? 1 : 1 + branches.size();
  if (operands.size() != expected || operands[0].array == kNoValue) {
    Fail(op.statement.name, " takes an index", op.is_mlir() ? " and nothing else" : " and an operand for each branch");
  }
  for (size_t i = 1; i < operands.size(); ++i) AppendArrays(operands[i], branches[i - 1].captures);
  return op.out.Conditional(operands[0].array, branches, op.shapes);
}

}  // namespace

Values EmitSlice(Op& op, const SliceAttr& attr, const Dims& limits) {
  const Values result = op.Emit(Opcode::kSlice, attr);
  const Dims& whole = op.out.dims(op.operands[0]);
  if (limits.size() != whole.size()) Fail("slice: there should be ", whole.size(), " limits");
  for (size_t dim = 0; dim < whole.size(); ++dim) {
    if (limits[dim] < attr.starts[dim] || limits[dim] > whole[dim] ||
        CeilDiv(limits[dim] - attr.starts[dim], attr.strides[dim]) != op.shape().dims[dim]) {
      Fail("slice: the range of dimension ", dim, " does not give ", op.shape().ToString());
    }
  }
  return result;
}

Values LowerGather(Op& op, const Dims& sizes) {
  const IndexingAttr attr = ReadIndexing(op, true, 1);
  const Shape& operand = op.out.shape(op.operands[0]);
  // A slice without elements still has to fill the result. XLA gives zeros.
  if (Contains(sizes, 0) && op.shape().Count() > 0) {
    Dims filled = operand.dims;
    for (int64_t& size : filled) size = std::max<int64_t>(size, 1);
    op.operands[0] = op.out.Splat({operand.type, filled}, 0);
  }
  const Values result = op.Emit(Opcode::kGather, attr);
  const Dims unwindowed = Join(attr.collapsed_dims, attr.operand_batching_dims);
  if (sizes.size() != operand.rank() ||
      Pick(sizes, OtherDims(operand.rank(), unwindowed)) != Pick(op.shape().dims, attr.window_dims) ||
      std::ranges::any_of(Pick(sizes, unwindowed), [](int64_t size) { return size != 0 && size != 1; })) {
    Fail("gather: the slice sizes ", ToString(sizes), " do not give ", op.shape().ToString());
  }
  return result;
}

Values LowerTableOp(Op& op, Opcode opcode) {
  using enum Opcode;
  AttributeList& list = op.attributes;
  switch (opcode) {
    case kConstant: return LowerConstant(op);
    case kAbs ... kSelect:
      if (opcode == kCompare) return LowerCompare(op);
      return opcode == kReducePrecision ? LowerReducePrecision(op) : LowerElementwise(op, opcode);
    case kIota: return op.Emit(opcode, IndexAttr{list.Get({"iota_dimension", "iota_dimension", "dim"}).Integer()});
    case kBitcastConvert:
      op.Takes(1);
      if (const Type from = op.out.type(op.operands[0]); IsComplex(from) != IsComplex(op.shape().type))
        Fail("bitcast-convert: the bits of ", Name(from), " cannot be taken as ", Name(op.shape().type));
      return (op.shape().type == Type::kPred) != (op.out.type(op.operands[0]) == Type::kPred) ? LowerPredBitcast(op)
                                                                                              : op.Emit(opcode);
    case kBroadcast:
      op.Takes(1);
      return {op.out.CheckedBroadcast(op.operands[0], op.shape().dims,
                                      list.IntegersOr({"dimensions", "broadcast_dimensions", "dims"}))};
    case kConcatenate: return op.Emit(opcode, IndexAttr{OneDimension(list.Get({"dimensions", "dimension", "dim"}))});
    case kDynamicSlice:
      CheckSizes(list.Get({"dynamic_slice_sizes", "slice_sizes", "sizes"}), op.shape().dims);
      return op.Emit(opcode);
    case kGather: return LowerGather(op, list.Get({"slice_sizes"}).Integers());
    case kPad: return LowerPad(op);
    case kReshape: list.Ignore({"inferred_dimension"}); return op.Emit(opcode);
    case kReverse: return op.Emit(opcode, DimsAttr{Sorted(list.Get({"dimensions", "dimensions", "dims"}).Integers())});
    case kSlice: return LowerSlice(op);
    case kTranspose: return op.Emit(opcode, DimsAttr{list.Get({"dimensions", "permutation", "dims"}).Integers()});
    case kWindows: return op.Emit(opcode, WindowAttr{ReadWindow(op)});
    case kConvolution: return op.Emit(opcode, ReadConvolution(op));
    case kDot: return op.Emit(opcode, ReadDot(op));
    case kMap:
      if (const auto dims = list.Find({"dimensions"})) CheckSizes(*dims, Sequence(op.shape().rank()));
      return op.Emit(opcode);
    case kReduce:
    case kReduceWindow:
    case kSelectAndScatter: return LowerReduction(op, opcode);
    case kRunningTotal:
      return op.Emit(opcode,
                     RunningTotalAttr{OneDimension(list.Get({"dimensions"})), list.BoolOr({"is_reverse"}, false)});
    case kScatter:
      PromoteToResults(op, 0);
      PromoteToResults(op, op.shapes.size() + 1);
      return op.Emit(Opcode::kScatter, ReadIndexing(op, false, op.operands.size() / 2));
    case kSort: {
      list.BoolOr({"is_stable"}, false);
      const auto written = list.Find({"dimensions", "dimension"});
      const int64_t dim = written ? OneDimension(*written) : -1;
      const auto shape_of = [&](Value operand) { return op.out.shape(operand); };
      if (!std::ranges::equal(op.shapes, op.operands, {}, {}, shape_of))
        Fail("the results must have the operands' shapes");
      return op.Emit(opcode, SortAttr{dim < 0 ? dim + op.out.shape(op.operand(0)).rank() : dim});
    }
    case kBatchNormGrad:
    case kBatchNormInference:
    case kBatchNormTraining:
      return op.Emit(opcode,
                     BatchNormAttr{DecodeFloat(Type::kF32, EncodeFloat(Type::kF32, list.Get({"epsilon"}).Real())),
                                   list.Get({"feature_index"}).Integer()});
    case kCholesky: return op.Emit(opcode, CholeskyAttr{list.BoolOr({"lower"}, false)});
    case kFft:
      return op.Emit(opcode, FftAttr{static_cast<FftKind>(list.Get({"fft_type", "fft_type", "type"}).Choice(kFftNames)),
                                     list.Get({"fft_length", "fft_length", "length"}).Integers()});
    case kRngBitGenerator: {
      const size_t algorithm =
          list.Get({"algorithm", "rng_algorithm"}).Choice(op.is_mlir() ? kMlirRngNames : kRngNames);
      return op.Emit(opcode, RngAttr{static_cast<RngAlgorithm>(algorithm)});
    }
    case kTopK: {
      list.BoolOr({"is_stable"}, false);
      const Values results = op.Emit(opcode, TopKAttr{list.BoolOr({"largest"}, true)});
      CheckSizes(list.Get({"k"}), {op.shapes[0].dims.back()});
      return results;
    }
    case kTriangularSolve: return LowerTriangularSolve(op);
    case kApplyReflectors:
      return op.Emit(opcode, ReflectorsAttr{list.Get({"left_side"}).Bool(), list.BoolOr({"adjoint"}, false)});
    case kEig:
    case kSchur: return op.Emit(opcode, EigenvectorsAttr{list.BoolOr({"left"}, false), list.BoolOr({"right"}, false)});
    case kEigh:
    case kTridiagonal: return op.Emit(opcode, TriangleAttr{list.Get({"lower"}).Bool()});
    case kSvd:
      return op.Emit(opcode,
                     SvdAttr{static_cast<SingularVectors>(list.Get({"vectors"}).Choice(kSingularVectorsNames))});
    case kAttention:
    case kAttentionGradient: {
      const Dims band = list.Get({"band"}).Integers();
      if (band.size() != 2) Fail("the band has two ends");
      return op.Emit(opcode, AttentionAttr{band[0], band[1], list.Get({"hidden_score"}).Real(),
                                           list.BoolOr({"hidden_scores_have_gradients"}, false), ReadPrecision(op)});
    }
    case kGroupedDot:
      return op.Emit(opcode, GroupedDotAttr{static_cast<GroupedDotKind>(list.Get({"groups"}).Choice(kGroupedDotNames)),
                                            ReadPrecision(op)});
    case kCall: list.Ignore({"is_composite", "no_inline", "arg_attrs", "res_attrs"}); return op.Emit(opcode);
    case kConditional: return LowerConditional(op);
    case kWhile:
      if (op.statement.regions.size() != 2) Fail("a loop needs a condition and a body");
      return op.out.While(op.operands, op.statement.regions[0], op.statement.regions[1], op.shapes);
    case kOpaqueCall: return LowerCustomCall(op);
    case kParameter:
    case kGetResult:
    case kDynamicUpdateSlice:
    case kHessenberg:
    case kHouseholderProduct:
    case kLu:
    case kPivotedQr:
    case kQr:
    case kTridiagonalSolve:
    case kOptimizationBarrier: break;  // These have no attributes to read.
  }
  return op.Emit(opcode);
}

}  // namespace hlofarm::compiler::text
