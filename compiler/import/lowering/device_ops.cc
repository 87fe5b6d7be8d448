// Ops that involve other devices or the host. On one device a collective has no peers, so it does nothing.
#include "compiler/import/lowering/lowering.h"
#include "compiler/import/shardings.h"

namespace hlofarm::compiler::text {
namespace {

std::string NeedsOneDevice(const Op& op) {
  return Cat(op.statement.name, " over several devices is not supported; export the program for one device");
}

void RequireOneDevice(Op& op) { op.out.context().RefuseOnSeveralDevices(op.statement.origin, NeedsOneDevice(op)); }

// Whether the groups or pairs name no device but the first. They may also be written as an iota, or with a mesh.
bool NamesOnlyDeviceZero(std::string_view groups) {
  if (groups.starts_with("dense<")) groups = groups.substr(6, groups.find('>') - 6);
  return groups == "[1,1]<=[1]" || groups.find_first_not_of("{}[], 0") == std::string_view::npos;
}

Values Collective(Op& op) {
  const auto groups = op.attributes.Find({"replica_groups", "source_target_pairs"});
  if (groups && !NamesOnlyDeviceZero(groups->text())) Refuse(NeedsOneDevice(op));
  op.attributes.Ignore({"channel_id", "channel_handle", "use_global_device_ids", "constrain_layout", "dimensions",
                        "all_gather_dim", "scatter_dimension", "split_dimension", "concat_dimension", "split_count"});
  return SameOnOneDevice(op);
}

// A device that nobody sends to gets zeros.
Values Permute(Op& op) {
  AttributeList copy = op.attributes;
  const Attribute pairs = copy.Get({"source_target_pairs"});
  const Values sent = Collective(op);
  return pairs.Integers().empty() ? Values{op.out.Splat(op.shape(), 0)} : sent;
}

Values DeviceNumber(Op& op) {
  op.Takes(0);
  RequireOneDevice(op);
  return {op.out.Scalar(Type::kU32, 0)};
}

Values Annotation(Op& op) {
  if (const auto sharding = op.attributes.Find({""})) {
    NoteSharding(sharding->text(), op.out.context(), op.statement.origin.source);
  }
  op.attributes.Ignore({"", "sharding", "group_id", "allowed_direction"});
  return op.statement.types.empty() ? Values{} : op.operands;
}

// The body sees each device's part of the operands, which on one device is all of them.
Values PerDevice(Op& op) {
  op.attributes.Ignore({"", "name", "in_shardings", "out_shardings", "manual_axes"});
  if (op.statement.regions.size() != 1) Fail(op.statement.name, " needs a body");
  Region& region = op.statement.regions[0];
  op.operands.insert(op.operands.end(), region.captures.begin(), region.captures.end());
  region.captures.clear();
  const auto fits = [&](Value operand, Value parameter) {
    return op.out.shape(operand) == region.body->shape(parameter);
  };
  if (!std::ranges::equal(op.operands, region.body->parameters, fits)) Refuse(NeedsOneDevice(op));
  RequireOneDevice(op);
  return op.Emit(Opcode::kCall);
}

Values Asynchronous(Op& op) {
  Refuse(op.statement.name, " is not supported; it belongs to a program scheduled for several devices or streams");
}

Values HostTransfer(Op& op) {
  Refuse(op.statement.name, " talks to the host or another device, which is not supported; ",
         "pass the data as an argument or a result");
}

Values DynamicShape(Op& op) {
  Refuse(op.statement.name, " needs dynamic shapes, which are not supported; export the program with concrete sizes");
}

Values Quantized(Op& op) {
  Refuse(op.statement.name, " needs quantized types, which are not supported; export the program with integer types");
}

constexpr DerivedOp kOps[] = {
    {"all-gather", "stablehlo.all_gather", Collective},
    {"all-reduce", "stablehlo.all_reduce", Collective},
    {"all-to-all", "stablehlo.all_to_all", Collective},
    {"collective-broadcast", "stablehlo.collective_broadcast", Collective},
    {"collective-permute", "stablehlo.collective_permute", Permute},
    {"reduce-scatter", "stablehlo.reduce_scatter", Collective},
    {"", "stablehlo.cross-replica-sum", Collective},
    {"partition-id", "stablehlo.partition_id", DeviceNumber},
    {"replica-id", "stablehlo.replica_id", DeviceNumber},
    {"", "sdy.sharding_constraint", Annotation},
    {"", "sdy.reshard", Annotation},
    {"", "sdy.sharding_group", Annotation},
    {"", "sdy.propagation_barrier", Annotation},
    {"", "sdy.manual_computation", PerDevice},
    {"all-gather-start", "", Asynchronous},
    {"all-gather-done", "", Asynchronous},
    {"all-reduce-start", "", Asynchronous},
    {"all-reduce-done", "", Asynchronous},
    {"collective-permute-start", "", Asynchronous},
    {"collective-permute-done", "", Asynchronous},
    {"ragged-all-to-all", "", Asynchronous},
    {"async-start", "stablehlo.async_start", Asynchronous},
    {"async-update", "", Asynchronous},
    {"async-done", "stablehlo.async_done", Asynchronous},
    {"copy-start", "", Asynchronous},
    {"copy-done", "", Asynchronous},
    {"infeed", "stablehlo.infeed", HostTransfer},
    {"outfeed", "stablehlo.outfeed", HostTransfer},
    {"send", "stablehlo.send", HostTransfer},
    {"send-done", "", HostTransfer},
    {"recv", "stablehlo.recv", HostTransfer},
    {"recv-done", "", HostTransfer},
    {"set-dimension-size", "stablehlo.set_dimension_size", DynamicShape},
    {"dynamic-reshape", "", DynamicShape},
    {"", "stablehlo.uniform_quantize", Quantized},
    {"", "stablehlo.uniform_dequantize", Quantized},
};

}  // namespace

Values SameOnOneDevice(Op& op) {
  for (size_t i = 0; i < std::min(op.operands.size(), op.shapes.size()); ++i) {
    if (op.out.dims(op.operands[i]) != op.shapes[i].dims) Refuse(NeedsOneDevice(op));
    op.operands[i] = op.out.Convert(op.operands[i], op.shapes[i].type);
  }
  RequireOneDevice(op);
  return op.operands;
}

std::span<const DerivedOp> DeviceOps() { return kOps; }

}  // namespace hlofarm::compiler::text
