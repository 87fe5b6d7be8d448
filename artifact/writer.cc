#include <capnp/message.h>
#include <capnp/serialize.h>

#include <cstring>
#include <span>

#include "artifact/artifact.capnp.h"
#include "artifact/artifact.h"
#include "artifact/header.h"
#include "artifact/provenance.h"

namespace hlofarm {
namespace {

capnp::Text::Reader AsText(const std::string& text) { return {text.c_str(), text.size()}; }
capnp::Data::Reader AsData(const std::string& bytes) { return AsText(bytes).asBytes(); }
kj::ArrayPtr<const int64_t> AsList(std::span<const int64_t> numbers) { return {numbers.data(), numbers.size()}; }

void Put(hfx::Step::Builder out, const Step& step);
template <typename List, typename T>
void PutEach(List out, const std::vector<T>& values);

void PutTexts(capnp::List<capnp::Text>::Builder out, const std::vector<std::string>& texts) {
  for (size_t i = 0; i < texts.size(); ++i) out.set(i, AsText(texts[i]));
}

void Put(hfx::Shape::Builder out, const Shape& shape) {
  out.setType(static_cast<uint8_t>(shape.type));
  out.setDims(AsList(shape.dims));
}

void Put(hfx::CpuKernel::Import::Builder out, const CpuKernel::Import& import) {
  out.setName(AsText(import.name));
  out.setOffset(import.offset);
}

void Put(hfx::Kernel::Builder parent, const CpuKernel& kernel) {
  auto out = parent.initCpu();
  out.setImage(AsData(kernel.image));
  out.setEntryOffset(kernel.entry_offset);
  PutEach(out.initImports(kernel.imports.size()), kernel.imports);
  out.setWorkItems(kernel.work_items);
  out.setGrain(kernel.grain);
}

void Put(hfx::Kernel::Builder parent, const GpuKernel& kernel) {
  auto out = parent.initGpu();
  out.setCubin(AsData(kernel.cubin));
  out.setEntry(AsText(kernel.entry));
  out.setBlocks(kernel.blocks);
  out.setThreads(kernel.threads);
  out.setDynamicSharedBytes(kernel.dynamic_shared_bytes);
}

void Put(hfx::Place::Builder out, const Place& place) {
  out.setBuffer(place.buffer);
  out.setOffset(place.offset);
}

void Put(hfx::RoutineStep::Builder parent, const LaunchStep& step) {
  auto out = parent.initLaunch();
  out.setKernel(step.kernel);
  PutEach(out.initArguments(step.arguments.size()), step.arguments);
}

void Put(hfx::Matrices::Builder out, const Matrices& matrices) {
  Put(out.initPlace(), matrices.place);
  out.setType(static_cast<uint8_t>(matrices.type));
  out.setRowStride(matrices.row_stride);
  out.setColumnStride(matrices.column_stride);
  out.setBatchStrides(AsList(matrices.batch_strides));
}

void Put(hfx::Spread::Builder out, const Spread& operand) {
  Put(out.initPlace(), operand.place);
  out.setCount(operand.count);
  out.setRepeat(operand.repeat);
  out.setConstant(operand.constant);
}

void Put(hfx::TailOp::Builder out, const TailOp& op) {
  out.setOp(static_cast<uint8_t>(op.op));
  Put(out.initOperand(), op.operand);
}

void Put(hfx::RoutineStep::Builder parent, const MatmulStep& step) {
  auto out = parent.initMatmul();
  out.setM(step.m);
  out.setN(step.n);
  out.setK(step.k);
  out.setBatch(AsList(step.batch));
  Put(out.initLhs(), step.lhs);
  Put(out.initRhs(), step.rhs);
  Put(out.initOut(), step.out);
  out.setCompute(static_cast<uint8_t>(step.compute));
  Put(out.initWorkspace(), step.workspace);
  out.setWorkspaceBytes(step.workspace_bytes);
  out.setCall(static_cast<uint8_t>(step.call));
  out.setRank(step.rank);
  out.setAlgorithm(AsList(step.algorithm));
  PutEach(out.initTail(step.tail.size()), step.tail);
}

void Put(hfx::RoutineStep::Builder parent, const ConvolutionStep& step) {
  auto out = parent.initConvolution();
  Put(out.initInput(), step.input);
  Put(out.initFilter(), step.filter);
  Put(out.initOutput(), step.output);
  out.setInputDims(AsList(step.input_dims));
  out.setFilterDims(AsList(step.filter_dims));
  out.setOutputDims(AsList(step.output_dims));
  out.setStrides(AsList(step.strides));
  out.setDilations(AsList(step.dilations));
  out.setPadLow(AsList(step.pad_low));
  out.setPadHigh(AsList(step.pad_high));
  out.setGroups(step.groups);
  PutEach(out.initTail(step.tail.size()), step.tail);
}

void Put(hfx::RoutineStep::Builder parent, const CopyBytesStep& step) {
  auto out = parent.initCopy();
  Put(out.initFrom(), step.from);
  Put(out.initTo(), step.to);
  out.setBytes(step.bytes);
}

void Put(hfx::RoutineStep::Builder parent, const MapStep& step) {
  auto out = parent.initMap();
  out.setOp(static_cast<uint8_t>(step.op));
  out.setCount(step.count);
  Put(out.initLhs(), step.lhs);
  Put(out.initRhs(), step.rhs);
  Put(out.initOut(), step.out);
}

void Put(hfx::RoutineStep::Builder parent, const SumStep& step) {
  auto out = parent.initSum();
  Put(out.initInput(), step.input);
  Put(out.initOut(), step.out);
  out.setOuter(step.outer);
  out.setLength(step.length);
  out.setInner(step.inner);
}

void Put(hfx::StridedArray::Builder out, const StridedArray& array) {
  Put(out.initPlace(), array.place);
  out.setType(static_cast<uint8_t>(array.type));
  out.setDims(AsList(array.dims));
  out.setStrides(AsList(array.strides));
}

void Put(hfx::RoutineStep::Builder parent, const GraphStep& step) {
  auto out = parent.initGraph();
  out.setHead(static_cast<uint8_t>(step.head));
  Put(out.initLhs(), step.lhs);
  Put(out.initRhs(), step.rhs);
  Put(out.initOut(), step.out);
  out.setStrides(AsList(step.strides));
  out.setDilations(AsList(step.dilations));
  out.setPadding(AsList(step.padding));
  out.setMayUseTf32(step.may_use_tf32);
  PutEach(out.initTail(step.tail.size()), step.tail);
  Put(out.initWorkspace(), step.workspace);
  out.setWorkspaceBytes(step.workspace_bytes);
  out.setRank(step.rank);
  out.setAlgorithm(AsList(step.algorithm));
}

template <typename Builder, typename... Choices>
void Put(Builder out, const std::variant<Choices...>& value) {
  std::visit([&](const auto& chosen) { Put(out, chosen); }, value);
}

void Put(hfx::Refusal::Builder out, const Refusal& refusal) {
  out.setBackend(AsText(refusal.backend));
  out.setReason(AsText(refusal.reason));
}

void Put(hfx::Trial::Builder out, const Trial& trial) {
  out.setBackend(AsText(trial.backend));
  out.setConfig(AsText(trial.config));
  out.setNanoseconds(trial.nanoseconds);
  out.setRejection(AsText(trial.rejection));
}

void Put(hfx::Choice::Builder out, const Choice& choice) {
  out.setKey(AsText(choice.key));
  out.setComputation(AsText(choice.computation));
  Put(out.initWinner(), choice.winner);
  out.setUntuned(AsText(choice.untuned));
  PutEach(out.initOthers(choice.others.size()), choice.others);
  if (!choice.library.empty()) out.setLibrary(AsText(choice.library));
}

void Put(hfx::Routine::Builder out, const Routine& routine) {
  PutEach(out.initSteps(routine.steps.size()), routine.steps);
  out.setScratchBytes(routine.scratch_bytes);
  PutTexts(out.initOps(routine.ops.size()), routine.ops);
  PutEach(out.initRefusals(routine.refusals.size()), routine.refusals);
  Put(out.initChoice(), routine.choice);
  PutEach(out.initFallbackSteps(routine.fallback_steps.size()), routine.fallback_steps);
}

void Put(hfx::Slice::Builder out, const Slice& slice) {
  out.setSpace(static_cast<uint8_t>(slice.space));
  out.setIndex(slice.index);
  out.setOffset(slice.offset);
  out.setBytes(slice.bytes);
}

void Put(hfx::Step::Builder parent, const CallStep& step) {
  auto out = parent.initCall();
  out.setRoutine(step.routine);
  PutEach(out.initBuffers(step.buffers.size()), step.buffers);
}

void Put(hfx::Step::Builder parent, const CopyStep& step) {
  auto out = parent.initCopy();
  Put(out.initFrom(), step.from);
  Put(out.initTo(), step.to);
}

void Put(hfx::Step::Builder parent, const LoopStep& step) {
  auto out = parent.initLoop();
  PutEach(out.initCondition(step.condition.size()), step.condition);
  Put(out.initPredicate(), step.predicate);
  PutEach(out.initBody(step.body.size()), step.body);
  out.setCounted(step.trips.has_value());
  out.setTrips(step.trips.value_or(0));
}

void Put(hfx::Step::Builder parent, const BranchStep& step) {
  auto out = parent.initBranch();
  Put(out.initIndex(), step.index);
  auto branches = out.initBranches(step.branches.size());
  for (size_t i = 0; i < step.branches.size(); ++i) {
    PutEach(branches.init(i, step.branches[i].size()), step.branches[i]);
  }
}

void Put(hfx::Step::Builder out, const Step& step) {
  std::visit([&](const auto& action) { Put(out, action); }, step.action);
}

void Put(hfx::Provenance::Region::Builder out, const Provenance::Region& region) {
  out.setText(AsText(region.text));
  out.setProducts(region.work.products);
  out.setOperations(region.work.operations);
  out.setBytes(region.work.bytes);
  out.setArithmetic(static_cast<uint8_t>(region.work.arithmetic));
}

void Put(hfx::Provenance::Op::Builder out, const Provenance::Op& op) {
  out.setName(AsText(op.name));
  out.setDetail(AsText(op.detail));
  out.setIsMajor(op.is_major);
}

void Put(hfx::Provenance::Use::Builder out, const Provenance::Use& use) {
  out.setOp(use.op);
  out.setSource(use.source);
  out.setLine(use.line);
}

void Put(hfx::Provenance::Call::Builder out, const Provenance::Call& call) {
  PutEach(out.initUses(call.uses.size()), call.uses);
  out.setLiveBytes(call.live_bytes);
}

void Put(hfx::Provenance::Builder out, const Provenance& provenance) {
  out.setTarget(AsText(provenance.target));
  out.setHighestMatmulPrecision(provenance.highest_matmul_precision);
  out.setPrefer(AsText(provenance.prefer));
  out.setStarters(provenance.starters);
  PutTexts(out.initSources(provenance.sources.size()), provenance.sources);
  PutEach(out.initOps(provenance.ops.size()), provenance.ops);
  PutEach(out.initRegions(provenance.regions.size()), provenance.regions);
  PutEach(out.initCalls(provenance.calls.size()), provenance.calls);
}

template <typename List, typename T>
void PutEach(List out, const std::vector<T>& values) {
  for (size_t i = 0; i < values.size(); ++i) Put(out[i], values[i]);
}

void Put(hfx::Artifact::Builder out, const Artifact& artifact) {
  out.setDevice(static_cast<uint8_t>(artifact.device));
  out.setTarget(AsText(artifact.target));
  PutTexts(out.initCpuFeatures(artifact.cpu_features.size()), artifact.cpu_features);
  out.setCompiler(AsText(artifact.compiler));
  PutEach(out.initParameters(artifact.parameters.size()), artifact.parameters);
  PutEach(out.initResults(artifact.results.size()), artifact.results);
  out.setDonors(kj::arrayPtr(artifact.donors.data(), artifact.donors.size()));
  out.setScratchBytes(artifact.scratch_bytes);
  auto sizes = out.initConstantBytes(artifact.constants.size());
  for (size_t i = 0; i < artifact.constants.size(); ++i) sizes.set(i, artifact.constants[i].size());
  PutEach(out.initKernels(artifact.kernels.size()), artifact.kernels);
  PutEach(out.initRoutines(artifact.routines.size()), artifact.routines);
  PutEach(out.initSteps(artifact.steps.size()), artifact.steps);
  out.setTakesSeed(artifact.takes_seed);
}

std::string FileOf(const Artifact& artifact, const Provenance* provenance) {
  capnp::MallocMessageBuilder message;
  auto root = message.initRoot<hfx::Artifact>();
  Put(root, artifact);
  if (provenance != nullptr) Put(root.initProvenance(), *provenance);

  ArtifactHeader header;
  header.description_bytes = capnp::computeSerializedSizeInWords(message) * sizeof(capnp::word);
  header.file_bytes = sizeof(header) + header.description_bytes;
  for (const std::string& constant : artifact.constants) header.file_bytes += constant.size();

  std::string file;
  file.reserve(header.file_bytes);
  file.resize(sizeof(header) + header.description_bytes);
  std::memcpy(file.data(), &header, sizeof(header));
  kj::ArrayOutputStream description(kj::arrayPtr(file.data() + sizeof(header), header.description_bytes).asBytes());
  capnp::writeMessage(description, message);
  for (const std::string& constant : artifact.constants) file += constant;
  header.checksum = ArtifactChecksum(file);
  std::memcpy(file.data(), &header, sizeof(header));
  return file;
}

}  // namespace

std::string WriteArtifact(const Artifact& artifact) { return FileOf(artifact, nullptr); }

std::string WriteArtifact(const Artifact& artifact, const Provenance& provenance) {
  return FileOf(artifact, &provenance);
}

}  // namespace hlofarm
