// Custom calls. Those that JAX uses to spell ops and annotations become those ops, and those that the options declare
// become opaque calls. Any other is refused.
#include "compiler/import/lowering/custom_calls.h"

#include <algorithm>

namespace hlofarm::compiler::text {
namespace {

using enum Opcode;

constexpr std::string_view kAnnotations[] = {
    "Sharding",   "LayoutConstraint",           "annotate_device_placement", "MoveToDevice",
    "MoveToHost", "xla.sdy.FuncResultSharding", "xla.sdy.Sharding",          "xla.sdy.PropagationBarrier"};
constexpr std::string_view kPerDeviceViews[] = {"SPMDFullToShardShape", "SPMDShardToFullShape",
                                                "xla.sdy.GlobalToLocalShape", "xla.sdy.LocalToGlobalShape"};

// The operands are (arrays..., initial values...). Sorting gives the exact answer, which meets any recall target.
Values ApproximateTopK(Op& op) {
  const size_t count = op.shapes.size();
  op.Takes(2 * count);
  const int64_t dim = op.attributes.Get({"reduction_dim"}).Integer();
  op.attributes.Ignore({"aggregate_to_topk", "is_fallback", "recall_target", "reduction_input_size_override", "top_k"});
  op.operands.resize(count);
  std::vector<Shape> whole;
  for (const Value operand : op.operands) whole.push_back(op.out.shape(operand));
  Values results = op.out.AddMulti(kSort, whole, op.operands, SortAttr{dim}, op.Bodies());
  for (size_t i = 0; i < count; ++i) {
    if (op.shapes[i].rank() != whole[i].rank()) Fail("the results and the operands differ in rank");
    results[i] = op.out.SliceInDim(results[i], dim, 0, op.shapes[i].dims[dim]);
  }
  return results;
}

// The fields of a call's configuration become attributes, so that an unknown one is an error.
void AddConfiguration(AttributeList& attributes) {
  while (const auto config = attributes.Find({"backend_config", "mhlo.backend_config", "mhlo.attributes"})) {
    // It is an MLIR dictionary in HLO too, which older versions put in quotes.
    const std::string_view fields = config->text().starts_with('"') ? config->Word() : config->text();
    if (!fields.empty()) attributes.AddFieldsOf({fields, Syntax::kMlir});
  }
}

Lowering LoweringOf(std::string_view target) {
  if (target == "ApproxTopK") return ApproximateTopK;
  if (target == "mhlo.topk") return [](Op& op) { return LowerTableOp(op, kTopK); };
  if (target == "mhlo.erf") return [](Op& op) { return op.Emit(kErf); };
  if (target == "mhlo.tan") return [](Op& op) { return op.Emit(kTan); };
  if (target == "cpu_csr_sparse_dense_ffi") return LowerCsrProduct;
  if (target != "TopK") return LinearAlgebraLowering(target);
  return [](Op& op) {
    op.statement.regions.clear();  // The comparator is always "greater than", in total order.
    return op.Emit(kTopK, TopKAttr{});
  };
}

bool HasToken(const Term& term) {
  return term.elements ? std::ranges::any_of(*term.elements, HasToken) : term.array == kNoValue;
}

bool IsRowMajor(const WrittenType& type) {
  return type.minor_to_major.empty() && std::ranges::all_of(type.elements, IsRowMajor);
}

// The handler gets a separate row-major buffer for each array, so a call that expects anything else is refused.
void CheckPlainBuffers(Op& op, std::string_view target) {
  const auto refuse = [&](std::string_view why) {
    Refuse("the custom call ", Quoted(target), " ", why, ", which is not supported");
  };
  bool row_major = std::ranges::all_of(op.statement.types, IsRowMajor);
  op.attributes.ForEach([&](std::string_view name, const Attribute& list) {
    if (name == "operand_layouts" || name == "result_layouts" || name == "operand_layout_constraints") {
      for (const Attribute& layout : list.Elements()) {
        Scanner in = layout.Scan();
        row_major &= op.is_mlir() ? std::ranges::is_sorted(layout.Integers(), std::greater())
                                  : IsRowMajor(ReadType(in, op.out.context()));
      }
    } else if (name == "output_operand_aliases" || name == "output_to_operand_aliasing") {
      if (!list.Elements().empty()) refuse("aliases a result with an operand");
    } else if (name == "to_apply" || (name == "called_computations" && !list.Elements().empty())) {
      refuse("calls a computation");
    }
  });
  if (!row_major) refuse("asks for a layout other than row-major");
  std::vector<Shape> arrays = op.shapes;
  for (const Value operand : op.operands) arrays.push_back(op.out.shape(operand));
  for (const Shape& array : arrays) {
    if (array.type != Type::kPred && BitWidth(array.type) < 8)
      refuse(Cat("needs packed elements of ", Name(array.type)));
  }
}

Values LowerOpaqueCall(Op& op, std::string target) {
  CheckPlainBuffers(op, target);
  // Tokens only state an order, which the IR keeps among all calls with effects.
  OpaqueCallAttr attr{.target = std::move(target),
                      .has_effects = op.attributes.BoolOr({"has_side_effect", "custom_call_has_side_effect"}, false) ||
                                     std::ranges::any_of(op.statement.operands, HasToken)};
  while (const auto config = op.attributes.Find({"backend_config", "mhlo.backend_config"})) {
    const bool is_string = config->text().starts_with('"');
    std::string bytes = is_string ? Unescaped(config->Word(), op.statement.syntax) : std::string(config->text());
    if (!bytes.empty() && !attr.attributes.empty()) Fail("this custom call has two configurations");
    attr.attributes += bytes;
  }
  return op.Emit(kOpaqueCall, std::move(attr));
}

}  // namespace

Values LowerCustomCall(Op& op) {
  const std::string_view target = op.attributes.Get({"custom_call_target", "call_target_name", ""}).Word();
  Values results;
  if (std::string name = Unescaped(target, op.statement.syntax); op.out.context().IsOpaqueTarget(name)) {
    results = LowerOpaqueCall(op, std::move(name));
  } else if (std::ranges::count(kAnnotations, target) > 0) {
    results = op.operands;
  } else if (std::ranges::count(kPerDeviceViews, target) > 0) {
    op.statement.name = target;
    results = SameOnOneDevice(op);
  } else if (target == "__op$block_scaled_dot") {
    results = LowerBlockScaledDot(op);  // Its configuration is JSON, and only repeats what the types say.
  } else if (target.starts_with(kAttentionCallPrefix)) {
    results = LowerAttentionCall(op, target);
  } else if (const Lowering lower = LoweringOf(target)) {
    AddConfiguration(op.attributes);
    results = lower(op);
  } else if (target.find("callback") != std::string_view::npos) {
    Refuse("the host callback ", Quoted(target), " is not supported; remove jax.debug.print, pure_callback and the ",
           "like before exporting");
  } else {
    Refuse("the custom call ", Quoted(target), " is not supported; write this step with plain array ops");
  }
  op.attributes.Ignore({"api_version", "backend_config", "has_side_effect", "custom_call_has_side_effect", "schedule",
                        "operand_layouts", "result_layouts", "operand_layout_constraints", "output_operand_aliases"});
  return results;
}

}  // namespace hlofarm::compiler::text
