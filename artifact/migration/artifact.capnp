# The description inside a .hfx file of format version 1 or 2. It is only read, and it never changes.
@0x8343d4e7c6e6162b;

using Cxx = import "/capnp/c++.capnp";
$Cxx.namespace("hlofarm::hfx");

struct Shape {
  type @0 :UInt8;  # A value of hlofarm::Type.
  dims @1 :List(Int64);
}

struct CpuKernel {
  struct Import {
    name @0 :Text;
    offset @1 :Int64;
  }
  image @0 :Data;
  entryOffset @1 :Int64;
  imports @2 :List(Import);
  workItems @3 :Int64;
  grain @4 :Int64;
}

struct GpuKernel {
  cubin @0 :Data;
  entry @1 :Text;
  blocks @2 :Int64;
  threads @3 :Int64;
  dynamicSharedBytes @4 :Int64;
}

struct Kernel {
  union {
    cpu @0 :CpuKernel;
    gpu @1 :GpuKernel;
  }
}

struct Place {
  buffer @0 :Int32;
  offset @1 :Int64;
}

struct LaunchStep {
  kernel @0 :Int32;
  arguments @1 :List(Place);
}

struct Matrices {
  place @0 :Place;
  type @1 :UInt8;
  rowStride @2 :Int64;
  columnStride @3 :Int64;
  batchStrides @4 :List(Int64);
}

struct BroadcastOperand {
  place @0 :Place;
  count @1 :Int64;
  repeat @2 :Int64;
  constant @3 :Float64;
}

struct EpilogueOp {
  op @0 :UInt8;  # A value of hlofarm::LibraryOp.
  operand @1 :BroadcastOperand;
}

struct MatmulStep {
  m @0 :Int64;
  n @1 :Int64;
  k @2 :Int64;
  batch @3 :List(Int64);
  lhs @4 :Matrices;
  rhs @5 :Matrices;
  out @6 :Matrices;
  compute @7 :UInt8;  # A value of hlofarm::MatmulCompute.
  workspace @8 :Place;
  workspaceBytes @9 :Int64;
  call @10 :UInt8;  # 0 is BLAS, 1 a primitive of oneDNN, and 2 a fully connected operator.
  rank @11 :Int32;
  epilogue @12 :List(EpilogueOp);
}

struct ConvolutionStep {
  input @0 :Place;
  filter @1 :Place;
  output @2 :Place;
  inputDims @3 :List(Int64);
  filterDims @4 :List(Int64);
  outputDims @5 :List(Int64);
  strides @6 :List(Int64);
  dilations @7 :List(Int64);
  padLow @8 :List(Int64);
  padHigh @9 :List(Int64);
  groups @10 :Int64;
  epilogue @11 :List(EpilogueOp);
}

struct CopyBytesStep {
  from @0 :Place;
  to @1 :Place;
  bytes @2 :Int64;
}

struct MapStep {
  op @0 :UInt8;
  count @1 :Int64;
  lhs @2 :BroadcastOperand;
  rhs @3 :BroadcastOperand;
  out @4 :Place;
}

struct SumStep {
  input @0 :Place;
  out @1 :Place;
  outer @2 :Int64;
  length @3 :Int64;
  inner @4 :Int64;
}

struct StridedArray {
  place @0 :Place;
  type @1 :UInt8;
  dims @2 :List(Int64);
  strides @3 :List(Int64);
}

struct GraphStep {
  head @0 :UInt8;  # A value of hlofarm::GraphHead.
  lhs @1 :StridedArray;
  rhs @2 :StridedArray;
  out @3 :StridedArray;
  strides @4 :List(Int64);
  dilations @5 :List(Int64);
  padding @6 :List(Int64);
  mayUseTf32 @7 :Bool;
  epilogue @8 :List(EpilogueOp);
  workspace @9 :Place;
  workspaceBytes @10 :Int64;
  rank @11 :Int32;
}

struct ComputationStep {
  union {
    launch @0 :LaunchStep;
    matmul @1 :MatmulStep;
    convolution @2 :ConvolutionStep;
    copy @3 :CopyBytesStep;
    map @4 :MapStep;
    sum @5 :SumStep;
    graph @6 :GraphStep;  # From format version 2.
  }
}

struct Refusal {
  backend @0 :Text;
  reason @1 :Text;
}

struct Trial {
  backend @0 :Text;
  config @1 :Text;
  nanoseconds @2 :Int64;
  rejection @3 :Text;
}

struct Choice {
  key @0 :Text;
  computation @1 :Text;
  winner @2 :Trial;
  untuned @3 :Text;
  others @4 :List(Trial);
  library @5 :Text;
}

struct Computation {
  steps @0 :List(ComputationStep);
  scratchBytes @1 :Int64;
  ops @2 :List(Text);
  refusals @3 :List(Refusal);
  choice @4 :Choice;
}

struct Slice {
  space @0 :UInt8;  # A value of hlofarm::Space.
  index @1 :Int32;
  offset @2 :Int64;
  bytes @3 :Int64;
}

struct CallStep {
  computation @0 :Int32;
  buffers @1 :List(Slice);
}

struct CopyStep {
  from @0 :Slice;
  to @1 :Slice;
}

struct LoopStep {
  condition @0 :List(Step);
  predicate @1 :Slice;
  body @2 :List(Step);
  counted @3 :Bool;
  trips @4 :Int64;
}

struct BranchStep {
  index @0 :Slice;
  branches @1 :List(List(Step));
}

struct Step {
  union {
    call @0 :CallStep;
    copy @1 :CopyStep;
    loop @2 :LoopStep;
    branch @3 :BranchStep;
  }
}

struct Provenance {
  struct Body {
    text @0 :Text;
    multiplyAdds @1 :Float64;
    operations @2 :Float64;
    bytes @3 :Float64;
    arithmetic @4 :UInt8;  # A value of hlofarm::Arithmetic.
  }
  struct Op {
    name @0 :Text;
    detail @1 :Text;
    isMajor @2 :Bool;
  }
  struct Use {
    op @0 :Int32;
    source @1 :Int32;
    line @2 :Int32;
  }
  struct Call {
    uses @0 :List(Use);
    liveBytes @1 :Int64;
  }
  target @0 :Text;
  highestMatmulPrecision @1 :Bool;
  prefer @2 :Text;
  fusionRoots @3 :UInt32;
  sources @4 :List(Text);
  ops @5 :List(Op);
  computations @6 :List(Body);
  calls @7 :List(Call);
}

struct Artifact {
  device @0 :UInt8;  # A value of hlofarm::DeviceKind.
  target @1 :Text;
  cpuFeatures @2 :List(Text);
  compiler @3 :Text;
  parameters @4 :List(Shape);
  results @5 :List(Shape);
  donors @6 :List(Int32);
  scratchBytes @7 :Int64;
  constantBytes @8 :List(Int64);  # The constants follow the message, whose blobs must stay under 512 MiB.
  kernels @9 :List(Kernel);
  computations @10 :List(Computation);
  steps @11 :List(Step);
  provenance @12 :Provenance;  # May be absent.
}
