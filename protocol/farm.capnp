@0xd3f1a6c08b5e4792;
# The farm's messages and stored records. messages.h and the headers that it includes have a C++ struct for each, and
# say what it means. wire.cc matches members to fields by name, and a variant's alternatives by the names of their types.
#
# Record, BatchRecord, EntryOutcome and all that they contain are kept in stores, and Header is read by every version.
# Never renumber or retype their fields. A field that is not written any more goes under the name `retired`.

using Cxx = import "/capnp/c++.capnp";
$Cxx.namespace("hlofarm::wire");

struct Header {
  protocol @0 :UInt32;
  compiler @1 :Text;
  peer @2 :UInt64;
  serial @3 :UInt64;
}

struct BlobRef {
  digest @0 :Data;
  size @1 :Int64;
}

struct ChunkRef {
  blob @0 :BlobRef;
  index @1 :UInt32;
}

struct Failure {
  enum Cause {
    job @0;
    worker @1;
    lostData @2;
    refusedPeer @3;
    store @4;
    busy @5;
    duplicate @6;
  }
  cause @0 :Cause;
  message @1 :Text;
}

struct TimeSpent {
  name @0 :Text;
  seconds @1 :Float64;
}

enum Effort {
  off @0;
  fast @1;
  full @2;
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

struct Target {
  enum Architecture {
    x8664 @0;
    cuda @1;
  }
  architecture @0 :Architecture;
  name @1 :Text;
  features @2 :List(Text);
  sm @3 :Int32;
  toolkit @4 :Text;
}

struct OptionSetting {
  name @0 :Text;
  value @1 :Text;
}

struct CompileOptions {
  target @0 :Target;
  hasLock @1 :Bool;
  choices @2 :List(Choice);
  settings @3 :List(OptionSetting);  # One for each keyed row of the option table.
}

struct Diagnostics {
  verifyEachPass @0 :Bool;
  dumpFolder @1 :Text;
}

struct CompileRequest {
  model @0 :BlobRef;
  options @10 :CompileOptions;
  diagnostics @11 :Diagnostics;
  deadlineMilliseconds @7 :Int64;
  wantsTimeline @9 :Bool;

  # The batches of a store of version 1 have these in place of `options` and `diagnostics`.
  retired :group {
    target @1 :Text;
    highestMatmulPrecision @2 :Bool;
    verifyEachPass @4 :Bool;
    dumpFolder @5 :Text;
    tuning @6 :RetiredTuning;
    # Each of these has the name of a row in the option table, and prints as text that the row parses.
    rows :group {
      prefer @3 :Text;
      triton @8 :RetiredSearchLevel;
    }
  }

  struct RetiredTuning {
    effort @0 :Effort;
    fusionRoots @1 :UInt32;
    hasLock @2 :Bool;
    locked @3 :Bool;
    choices @4 :List(Choice);
  }

  enum RetiredSearchLevel {
    auto @0;
    on @1;
    exhaustive @2;
  }
}

struct BuildTask {
  payload @0 :BlobRef;
  capabilities @1 :List(Text);
}

struct LinkTask {
  plan @0 :BlobRef;
  built @1 :List(BlobRef);
  constants @2 :List(BlobRef);
}

struct MatchTask {
  payload @0 :BlobRef;
  effort @1 :Effort;
}

struct Refusal {
  enum Kind {
    unspecified @0;
    refusedOp @1;
    refusedType @2;
    refusedShape @3;
    refusedTarget @4;
    rejectedUnbuilt @5;
    rejectedWrong @6;
    rejectedRedzone @7;
    rejectedCrash @8;
    rejectedHang @9;
    rejectedMemory @10;
  }
  backend @0 :Text;
  kind @1 :Kind;
  reason @2 :Text;
}

struct BuiltCandidate {
  built @0 :BlobRef;
  rejection @1 :Text;
  cause @2 :Refusal.Kind;
}

struct MeasureTask {
  tuningJob @0 :BlobRef;
  target @1 :Target;
  candidates @2 :List(BuiltCandidate);
}

struct Job {
  key @0 :Data;
  task :union {
    compileRequest @1 :CompileRequest;
    buildTask @2 :BuildTask;
    linkTask @3 :LinkTask;
    matchTask @4 :MatchTask;
    measureTask @5 :MeasureTask;
  }
}

struct BuildRequirement {
  index @0 :UInt32;
  capability @1 :Text;
}

struct Planned {
  plan @0 :BlobRef;
  distinct @1 :List(BlobRef);
  constants @2 :List(BlobRef);
  computations @3 :Int64;
  toTune @4 :List(UInt32);
  retired @5 :AnyPointer;
  requirements @6 :List(BuildRequirement);
}

struct Built {
  built @0 :BlobRef;
  backend @1 :Text;
  kernelsCompiled @2 :Int64;
}

struct Insertion {
  offset @0 :Int64;
  blob @1 :BlobRef;
}

struct Linked {
  skeleton @0 :BlobRef;
  insertions @1 :List(Insertion);
  peakBytes @2 :Int64;
  choices @3 :List(Choice);
  warnings @4 :List(Text);
}

struct Matched {
  tuningJob @0 :BlobRef;
  candidates @1 :List(BlobRef);
  retired @2 :AnyPointer;
  requirements @3 :List(BuildRequirement);
}

struct Measured {
  built @0 :BlobRef;
  candidates @1 :Int64;
  platform @2 :Text;
}

struct JobResult {
  key @0 :Data;
  outcome :union {
    failure @1 :Failure;
    planned @2 :Planned;
    built @3 :Built;
    linked @4 :Linked;
    matched @7 :Matched;
    measured @8 :Measured;
  }
  seconds @5 :Float64;
  timings @6 :List(TimeSpent);
  refusals @9 :List(Refusal);
  chosenBackends @11 :List(Text);
  secondsSinceEnd @10 :Float64;
}

struct StoredArtifact {
  linked @0 :Linked;
  computations @1 :Int64;
  distinct @2 :Int64;
}

struct Record {
  union {
    blobRef @0 :BlobRef;
    storedArtifact @1 :StoredArtifact;
    planned @2 :Planned;
    matched @3 :Matched;
    linked @4 :Linked;
  }
}

struct ChunkList {
  chunks @0 :List(ChunkRef);
}

struct BlobList {
  blobs @0 :List(BlobRef);
}

struct Lease {
  slot @0 :UInt64;
  attempt @1 :UInt64;
}

struct Heartbeat {
  leases @0 :List(Lease);
}

struct FindKernel {
  key @0 :Data;
}

struct NewKernel {
  key @0 :Data;
  blob @1 :BlobRef;
}

struct Report {
  attempt @0 :UInt64;
  results @1 :List(JobResult);
  kernels @2 :List(NewKernel);
}

struct Hardware {
  target @0 :Target;
  platform @1 :Text;
}

struct AskForWork {
  hardware @0 :List(Hardware);
  worker @1 :UInt64;
  name @2 :Text;
  capabilities @3 :List(Text);
}

struct Request {
  union {
    compileRequest @0 :CompileRequest;
    putChunks @1 :ChunkList;
    getChunks @2 :ChunkList;
    findBlobs @3 :BlobList;
    findKernel @4 :FindKernel;
    askForWork @5 :AskForWork;
    report @6 :Report;
    heartbeat @7 :Heartbeat;
    leave @8 :Void;
    putModelChunks @9 :ChunkList;
    submitBatch @10 :SubmitBatch;
    getBatch @11 :GetBatch;
    awaitBatch @12 :AwaitBatch;
    changeBatch @13 :ChangeBatch;
    getArtifact @14 :GetArtifact;
    listBatches @15 :Void;
    listWorkers @16 :Void;
    maintainStore @17 :MaintainStore;
  }
}

struct Progress {
  enum Stage {
    waiting @0;
    planning @1;
    building @2;
    linking @3;
    tuning @4;
  }
  stage @0 :Stage;
  built @1 :Int64;
  distinct @2 :Int64;
  slots @3 :Int64;
  waitingFor @4 :Text;
}

struct JobPlacement {
  worker @0 :Text;
  slot @1 :UInt64;
  endSeconds @2 :Float64;
}

struct JobSpan {
  kind @0 :Text;
  computation @1 :Int64;
  backend @2 :Text;
  placement @3 :JobPlacement;
  seconds @4 :Float64;
  timings @5 :List(TimeSpent);
}

struct Compiled {
  artifact @0 :StoredArtifact;
  cached @1 :Int64;
  kernelsCompiled @2 :Int64;
  timings @3 :List(TimeSpent);
  measured @4 :Int64;
  gpuSeconds @5 :Float64;
  timeline @6 :List(JobSpan);
}

struct Assignment {
  attempt @0 :UInt64;
  jobs @1 :List(Job);
  batch @2 :Text;
}

struct LeaseTerms {
  leaseMilliseconds @0 :Int64;
  revoked @1 :List(Lease);
}

enum Priority {
  low @0;
  normal @1;
  high @2;
}

struct BatchModel {
  path @0 :Text;
  stem @1 :Text;
  blob @2 :BlobRef;
  error @3 :Text;
}

struct BatchTarget {
  name @0 :Text;
  request @1 :CompileRequest;
}

struct BatchSpec {
  id @0 :Text;
  name @1 :Text;
  priority @2 :Priority;
  models @3 :List(BatchModel);
  targets @4 :List(BatchTarget);
}

struct BatchRecord {
  spec @0 :BatchSpec;
  ownerKey @1 :Text;
  owner @2 :Text;
  submitted @3 :Int64;
}

enum EntryState {
  queued @0;
  running @1;
  done @2;
  failed @3;
  cancelled @4;
}

struct EntryOutcome {
  state @0 :EntryState;
  error @1 :Text;
  compiled @2 :Compiled;
  seconds @3 :Float64;
  finished @4 :Int64;
}

struct SubmitBatch {
  spec @0 :BatchSpec;
  dryRun @1 :Bool;
}

struct GetBatch {
  id @0 :Text;
  firstEntry @1 :UInt32;
}

struct AwaitBatch {
  id @0 :Text;
}

struct ChangeBatch {
  enum Change {
    cancel @0;
    retry @1;
    remove @2;
  }
  id @0 :Text;
  change @1 :Change;
}

struct GetArtifact {
  id @0 :Text;
  entry @1 :UInt32;
}

struct EntryStatus {
  model @0 :Text;
  stem @1 :Text;
  target @2 :Text;
  outcome @3 :EntryOutcome;
  progress @4 :Progress;
}

struct BatchStatus {
  id @0 :Text;
  name @1 :Text;
  owner @2 :Text;
  priority @3 :Priority;
  submitted @4 :Int64;
  targets @5 :Int64;
  queued @6 :Int64;
  running @7 :Int64;
  done @8 :Int64;
  failed @9 :Int64;
  cancelled @10 :Int64;
  waitingFor @11 :Text;
  entries @12 :List(EntryStatus);
}

struct BatchList {
  batches @0 :List(BatchStatus);
}

struct MaintainStore {
  enum Task {
    count @0;
    collect @1;
    verify @2;
    backUp @3;
    trace @4;
    purge @5;
  }
  task @0 :Task;
  hasLimit @1 :Bool;
  limitBytes @2 :Int64;
  folder @3 :Text;
  worker @4 :Text;
}

struct StoreReport {
  blobs @0 :Int64;
  bytes @1 :Int64;
  pinnedBytes @2 :Int64;
  limitBytes @3 :Int64;
  diskBytes @4 :Int64;
  results @5 :Int64;
  batches @6 :Int64;
  droppedBlobs @7 :Int64;
  droppedBytes @8 :Int64;
  droppedResults @9 :Int64;
  damaged @10 :Int64;
  suspectResults @11 :Int64;
  traced @12 :List(Data);
}

struct Receipt {
  accepted @0 :List(Data);
}

struct WorkerStatus {
  name @0 :Text;
  hardware @1 :Text;
  slots @2 :Int64;
  busy @3 :Int64;
  done @4 :Int64;
  failed @5 :Int64;
  isSetAside @6 :Bool;
  capabilities @7 :List(Text);
}

struct WorkerList {
  workers @0 :List(WorkerStatus);
}

struct Reply {
  union {
    failure @0 :Failure;
    done @1 :Void;
    progress @2 :Progress;
    sendModel @3 :Void;
    compiled @4 :Compiled;
    found @5 :BlobList;
    assignment @6 :Assignment;
    leaseTerms @7 :LeaseTerms;
    receipt @8 :Receipt;
    missingChunks @9 :ChunkList;
    batchStatus @10 :BatchStatus;
    batchList @11 :BatchList;
    workerList @12 :WorkerList;
    storeReport @13 :StoreReport;
  }
}
