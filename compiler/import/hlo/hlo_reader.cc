// Reads HLO text.
#include <algorithm>
#include <map>

#include "absl/container/flat_hash_map.h"
#include "compiler/import/shardings.h"
#include "compiler/import/statement.h"
#include "compiler/import/syntaxes.h"
#include "compiler/ir/limits.h"
#include "compiler/ir/verifier.h"

namespace hlofarm::compiler::text {
namespace {

// The types of a computation's parameters and result.
struct Signature {
  Place place = nullptr;
  std::vector<WrittenType> parameters;
  WrittenType result;
};

// A name in a computation. Only a bitcast asks for the layout.
struct Named {
  Term term;
  std::unique_ptr<Dims> minor_to_major;
};

Dims MajorToMinor(const Dims* minor_to_major, int rank) {
  if (minor_to_major == nullptr || minor_to_major->empty()) return Sequence(rank);
  return {minor_to_major->rbegin(), minor_to_major->rend()};
}

// Finds the place in the user's program that HLO's metadata gives for an instruction.
class HloSources {
 public:
  // Reads the stack-frame tables at the cursor, if there are any.
  void ReadTables(Scanner& in) {
    constexpr std::string_view kTables[] = {"FileNames", "FunctionNames", "FileLocations", "StackFrames"};
    while (std::ranges::count(kTables, in.PeekWord()) > 0) {
      const std::string_view table = in.Word();
      while (IsDigit(in.Peek())) {
        const int64_t id = in.Integer();
        if (table.ends_with("Names")) {
          const std::string_view name = in.String();
          if (table == "FileNames") files_[id] = name;
          continue;
        }
        AttributeList row(Syntax::kHlo);
        row.ReadDictionary(in);
        if (table == "StackFrames") {
          frame_locations_[id] = row.IntegerOr({"file_location_id"}, 0);
        } else {
          locations_[id] = {row.IntegerOr({"file_name_id"}, 0), row.IntegerOr({"line"}, 0)};
        }
      }
    }
  }

  // Returns the index of the source that the text of a metadata attribute names, or -1.
  int32_t IndexFor(std::string_view metadata, Context& context) {
    Scanner in(metadata, Syntax::kHlo);
    std::string_view file;
    int64_t line = 0;
    in.Expect('{');
    while (!in.Accept('}')) {
      const std::string_view key = in.Word();
      in.Expect('=');
      if (key == "source_file") {
        file = in.String();
      } else if (key == "source_line") {
        line = in.Integer();
      } else if (key == "stack_frame_id") {
        const auto [file_id, file_line] = locations_[frame_locations_[in.Integer()]];
        if (file_id != 0) std::tie(file, line) = std::pair(files_[file_id], file_line);
      } else {
        in.Chunk();
      }
      in.Accept(',');
    }
    return context.SourceIndex(file, Syntax::kHlo, line);
  }

 private:
  absl::flat_hash_map<int64_t, std::string_view> files_;
  absl::flat_hash_map<int64_t, std::pair<int64_t, int64_t>> locations_;  // Each is a file's id and a line.
  absl::flat_hash_map<int64_t, int64_t> frame_locations_;
};

class HloReader {
 public:
  HloReader(std::string_view text, Context& context) : in_(text, Syntax::kHlo), context_(context) {}

  WrittenModule Read() {
    AttributeList header(Syntax::kHlo);
    if (in_.AcceptWord("HloModule")) {
      if (in_.Peek() != ',') in_.Chunk();
      ReadAttributes(header);
      NoteShardings(header, context_);
    }
    sources_.ReadTables(in_);
    std::shared_ptr<Computation> entry;
    Signature entry_signature;
    bool marked = false;
    do {
      const Place place = in_.place();
      const bool is_entry = in_.AcceptWord("ENTRY");
      if (is_entry && marked) FailAt(place, "a module has one ENTRY");
      Signature signature;
      auto computation = ReadComputation(signature);
      if (!marked) std::tie(entry, entry_signature) = std::pair(std::move(computation), std::move(signature));
      marked |= is_entry;
      sources_.ReadTables(in_);
    } while (!in_.AtEnd());
    FailIfError(VerifyCallGraph(*entry));
    computations_.clear();
    depths_.clear();
    WrittenModule module{.donations = ReadHeader(header, entry_signature)};
    module.entry = entry.use_count() == 1 ? std::move(*entry) : Computation(*entry);
    return module;
  }

 private:
  std::string_view ReadName() {
    in_.Accept('%');
    return in_.Word();
  }

  void ReadAttributes(AttributeList& attributes) {
    while (in_.Accept(',')) {
      const std::string_view name = in_.Word("an attribute");
      in_.Expect('=');
      attributes.Add(name, in_.Chunk());
    }
  }

  Signature ReadSignature(Scanner& in, bool named) {
    Signature signature{in.place()};
    in.List('(', ')', [&] {
      if (named) {
        in.Chunk();
        in.Expect(':');
      }
      signature.parameters.push_back(ReadType(in, context_));
    });
    in.Expect("->");
    signature.result = ReadType(in, context_);
    return signature;
  }

  void CheckSignature(const Signature& written, const Signature& actual) {
    if (!context_.ok()) return;
    if (ArraysIn(written.parameters) != ArraysIn(actual.parameters)) {
      FailAt(written.place, "this signature does not match the computation's parameters");
    }
    if (ArraysIn({&written.result, 1}) != ArraysIn({&actual.result, 1})) {
      FailAt(written.place, "this signature does not match the computation's root, ", actual.result.ToString());
    }
  }

  // Says where the array at a path of indices comes among all arrays of a tuple.
  int64_t ArrayNumber(std::span<const WrittenType> tuple, const Dims& path, Place place) {
    int64_t number = 0;
    const WrittenType* part = nullptr;
    for (const int64_t index : path) {
      if (index < 0 || index >= std::ssize(tuple)) FailAt(place, "there is no such parameter or element");
      std::vector<int64_t>& firsts = first_arrays_[tuple.data()];
      if (firsts.empty()) firsts = FirstArrays(tuple);
      number += firsts[index];
      part = &tuple[index];
      tuple = part->elements;
    }
    if (part == nullptr || part->kind != WrittenType::Kind::kArray) FailAt(place, "this element is not an array");
    return number;
  }

  std::vector<DonationRequest> ReadHeader(AttributeList& header, const Signature& entry) {
    header.Ignore({"replica_count", "num_partitions"});
    if (const auto layout = header.Find({"entry_computation_layout"})) {
      Scanner in = layout->Scan();
      in.Expect('{');
      CheckSignature(ReadSignature(in, false), entry);
    }
    std::vector<DonationRequest> donations;
    // {RESULT PATH}: (PARAMETER, {PATH}, may-alias), or without a result (PARAMETER, {PATH})
    while (const auto list = header.Find({"input_output_alias", "buffer_donor"})) {
      for (const Attribute& item : list->Elements()) {
        Scanner in = item.Scan();
        const Place place = in.place();
        const auto read_path = [&] { return Attribute(in.Group(), Syntax::kHlo).Integers(); };
        DonationRequest& donation = donations.emplace_back(context_.PositionOf(place));
        if (in.Peek() == '{') {
          donation.result = ArrayNumber({&entry.result, 1}, Join({0}, read_path()), place);
          in.Expect(':');
        }
        in.Expect('(');
        const int64_t number = in.Integer();
        in.Expect(',');
        donation.parameter = ArrayNumber(entry.parameters, Join({number}, read_path()), place);
      }
    }
    header.Ignore({"is_scheduled", "alias_passthrough_params", "allow_spmd_sharding_propagation_to_parameters",
                   "allow_spmd_sharding_propagation_to_output", "origin_recovery_table", "debug_attributes"});
    header.CheckAllUnderstood("a module");
    return donations;
  }

  std::shared_ptr<Computation> ReadComputation(Signature& signature) {
    const std::string_view name = ReadName();
    std::optional<Signature> written;
    if (in_.Peek() == '(') written = ReadSignature(in_, true);
    in_.Expect('{');

    Normalizer out(context_);
    names_ = {};
    depth_ = 1;
    std::map<int64_t, std::pair<Term, WrittenType>> parameters;
    Term root;
    bool marked = false;
    do {
      const Place place = in_.place();
      const bool is_root = in_.AcceptWord("ROOT");
      if (is_root && marked) FailAt(place, "a computation has one ROOT");
      const Term term = ReadInstruction(out, parameters);
      if (!marked) std::tie(root, signature.result) = std::pair(term, std::move(statement_.types[0]));
      marked |= is_root;
    } while (!in_.Accept('}'));
    AttributeList attributes(Syntax::kHlo);
    ReadAttributes(attributes);
    attributes.Ignore({"execution_thread"});
    attributes.CheckAllUnderstood("a computation");

    Values arrays;
    for (auto& [number, parameter] : parameters) {
      if (number != std::ssize(signature.parameters)) {
        FailAt(PlaceOf(name), "this computation has no parameter ", signature.parameters.size());
      }
      AppendArrays(parameter.first, arrays);
      signature.parameters.push_back(std::move(parameter.second));
    }
    if (written) CheckSignature(*written, signature);
    auto computation = std::make_shared<Computation>(out.FinishWith(arrays, ArraysOf({&root, 1})));
    if (!computations_.emplace(name, computation).second) FailAt(PlaceOf(name), Quoted(name), " is defined twice");
    depths_[computation.get()] = depth_;
    return computation;
  }

  Term ReadInstruction(Normalizer& out, std::map<int64_t, std::pair<Term, WrittenType>>& parameters) {
    statement_.Clear();
    const Place place = in_.place();
    if (in_.AtEnd()) in_.Expected("an instruction or '}'");
    const std::string_view name = ReadName();
    statement_.origin.position = context_.PositionOf(place);
    context_.CountInstructions(1, 0, place);
    in_.Expect('=');
    const WrittenType& type = statement_.types.emplace_back(ReadType(in_, context_));
    statement_.name = in_.Word("an op");
    if (in_.Peek() != '(') in_.Expected("'('");

    int64_t parameter = -1;
    const Dims* operand_layout = nullptr;
    if (statement_.name == "parameter") {
      in_.Expect('(');
      if (!IsDigit(in_.Peek())) in_.Expected("a parameter number");
      parameter = in_.Integer();
      in_.Expect(')');
    } else if (statement_.name == "constant") {
      const std::string_view group = in_.Group();
      statement_.attributes.Add("", group.substr(1, group.size() - 2));
    } else {
      in_.List('(', ')', [&] {
        const Named& operand = ReadOperand(out);
        statement_.operands.push_back(operand.term);
        operand_layout = operand.minor_to_major.get();
      });
    }
    ReadAttributes(statement_.attributes);
    if (const auto metadata = statement_.attributes.Find({"metadata"})) {
      statement_.origin.source = sources_.IndexFor(metadata->text(), context_);
    }
    NoteShardings(statement_.attributes, context_, statement_.origin.source);

    Named named;
    out.SetOrigin(statement_.origin);
    if (parameter >= 0) {
      statement_.attributes.CheckAllUnderstood("parameter");
      named.term = out.Parameters(type);
      if (!parameters.try_emplace(parameter, named.term, type).second)
        FailAt(place, "parameter ", parameter, " comes twice");
    } else if (statement_.name == "bitcast") {
      named.term = Bitcast(out, operand_layout, place);
    } else {
      FindCalledComputations();
      named.term = Lower(statement_, out)[0];
    }
    if (!type.minor_to_major.empty()) named.minor_to_major = std::make_unique<Dims>(type.minor_to_major);
    const auto [entry, is_new] = names_.emplace(name, std::move(named));
    if (!is_new) FailAt(place, Quoted(name), " is defined twice");
    return entry->second.term;
  }

  // An operand may repeat its shape before its name.
  const Named& ReadOperand(const Normalizer& out) {
    const Place place = in_.place();
    std::optional<WrittenType> type;
    std::string_view name = in_.Peek() == '(' ? "" : ReadName();
    if (name.empty() || in_.Adjacent().starts_with('[')) {
      in_.MoveTo(place);
      type = ReadType(in_, context_);
      name = ReadName();
    }
    const auto found = names_.find(name);
    if (found == names_.end()) FailAt(PlaceOf(name), Quoted(name), " is not defined above in this computation");
    if (type && context_.shapes_are_real() && !out.Matches(found->second.term, *type)) {
      FailAt(place, Quoted(name), " is ", out.Describe(found->second.term), ", not ", type->ToString());
    }
    return found->second;
  }

  void FindCalledComputations() {
    const auto add = [&](const Attribute& attribute) {
      const std::string_view name = attribute.Word();
      const auto found = computations_.find(name);
      if (found == computations_.end()) FailAt(PlaceOf(name), "no computation ", Quoted(name), " is defined above");
      depth_ = std::max(depth_, depths_[found->second.get()] + 1);
      if (depth_ > kMaxNesting)
        FailAt(PlaceOf(name), "calls and bodies nest past the limit of ", kMaxNesting, " levels");
      statement_.regions.push_back({found->second});
    };
    AttributeList& attributes = statement_.attributes;
    if (attributes.empty()) return;
    if (const auto first = attributes.Find({"to_apply", "calls", "condition", "select", "true_computation"}))
      add(*first);
    if (const auto second = attributes.Find({"body", "scatter", "false_computation"})) add(*second);
    if (const auto list = attributes.Find({"branch_computations", "called_computations"})) {
      for (const Attribute& element : list->Elements()) add(element);
    }
  }

  // A bitcast keeps the order of the elements in memory, so it is the one op whose result depends on layouts.
  Term Bitcast(Normalizer& out, const Dims* operand_layout, Place place) {
    const WrittenType& type = statement_.types[0];
    statement_.attributes.CheckAllUnderstood("bitcast");
    if (!context_.shapes_are_real()) return out.Placeholder(type);
    const Value x = statement_.operands.size() == 1 ? statement_.operands[0].array : kNoValue;
    if (x == kNoValue || type.kind != WrittenType::Kind::kArray || out.shape(x).Count() != type.shape.Count() ||
        BitWidth(out.type(x)) != BitWidth(type.shape.type) || IsComplex(out.type(x)) != IsComplex(type.shape.type)) {
      FailAt(place, "a bitcast must keep the number and the width of the elements");
    }
    const Value stored = out.Transpose(x, MajorToMinor(operand_layout, out.shape(x).rank()));
    const Dims order = MajorToMinor(&type.minor_to_major, type.shape.rank());
    const Value shaped = out.Transpose(out.Reshape(stored, Pick(type.shape.dims, order)), InversePermutation(order));
    return {out.BitcastConvert(shaped, type.shape.type)};
  }

  Scanner in_;
  Context& context_;
  HloSources sources_;
  Statement statement_{Syntax::kHlo};
  absl::flat_hash_map<std::string_view, Body> computations_;
  absl::flat_hash_map<const Computation*, int> depths_;
  absl::flat_hash_map<const WrittenType*, std::vector<int64_t>> first_arrays_;
  // These belong to the computation being read.
  absl::flat_hash_map<std::string_view, Named> names_;
  int depth_ = 0;
};

}  // namespace

WrittenModule ReadHlo(std::string_view text, Context& context) { return HloReader(text, context).Read(); }

}  // namespace hlofarm::compiler::text
