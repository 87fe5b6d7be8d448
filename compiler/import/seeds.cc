#include "compiler/import/seeds.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "compiler/ir/rewrite.h"

namespace hlofarm::compiler::text {
namespace {

using enum Opcode;

Shape SeedShape() { return {Type::kU64, {}}; }

// A fresh seed is a call of this function, which is told from any other by its address.
const Body& Placeholder() {
  static const Body body = [] {
    Builder out;
    return MakeBody(out.Finish(out.Scalar(Type::kU64, 0)));
  }();
  return body;
}

Value Word(Builder& out, uint64_t bits) {
  Tensor word(SeedShape());
  word.SetBits(0, bits);
  return out.Constant(std::move(word));
}

// Returns output number `index`, counted from 1, of the generator SplitMix64 (Steele et al., 2014) that starts at
// `seed`.
Value Derive(Builder& out, Value seed, Value index) {
  const auto fold = [&](Value x, int bits) {
    return out.Binary(kXor, x, out.Binary(kShiftRightLogical, x, Word(out, bits)));
  };
  Value x = out.Binary(kAdd, seed, out.Binary(kMultiply, index, Word(out, 0x9E3779B97F4A7C15)));
  x = out.Binary(kMultiply, fold(x, 30), Word(out, 0xBF58476D1CE4E5B9));
  x = out.Binary(kMultiply, fold(x, 27), Word(out, 0x94D049BB133111EB));
  return fold(x, 31);
}

class SeedThreader {
 public:
  const absl::Status& status() const { return status_; }

  bool NeedsSeed(const Computation& computation) {
    if (&computation == Placeholder().get()) return true;
    if (const auto known = needs_seed_.find(&computation); known != needs_seed_.end()) return known->second;
    const bool needs = std::ranges::any_of(computation.instructions, [&](const auto& op) { return NeedsSeed(op); });
    return needs_seed_[&computation] = needs;
  }

  // Returns the same computation with the seed as a further, last parameter.
  Computation WithSeed(const Computation& computation) {
    Computation widened = computation;
    const auto seed = static_cast<Value>(computation.parameters.size());  // Rewrite puts the parameters first.
    widened.parameters.push_back(widened.size());
    widened.instructions.push_back({.opcode = kParameter, .shape = SeedShape()});
    uint64_t uses = 0;
    return Rewrite(widened, [&](Builder& out, const Instruction& op) -> std::optional<Values> {
      if (!NeedsSeed(op)) return std::nullopt;
      return PassSeed(out, op, Derive(out, seed, Word(out, ++uses)));
    });
  }

 private:
  bool NeedsSeed(const Instruction& op) {
    return std::ranges::any_of(op.bodies, [&](const Body& body) { return NeedsSeed(*body); });
  }

  Body WithSeed(const Body& body) {
    if (!seeded_.contains(body)) seeded_.emplace(body, MakeBody(WithSeed(*body)));
    return seeded_[body];
  }

  // The loop carries a seed, from which each trip derives those of its condition, its body and the next trip.
  Body LoopPart(const Body& part, bool is_body) {
    Builder out;
    Values arguments;
    for (const Value parameter : part->parameters) arguments.push_back(out.Parameter(part->shape(parameter)));
    const Value seed = out.Parameter(SeedShape());
    arguments.push_back(Derive(out, seed, Word(out, is_body ? 2 : 1)));
    Values results = out.Inline(*WithSeed(part), arguments);
    if (is_body) results.push_back(Derive(out, seed, Word(out, 3)));
    return MakeBody(out.Finish(results));
  }

  std::optional<Values> PassSeed(Builder& out, Instruction op, Value seed) {
    if (op.bodies[0] == Placeholder()) return Values{seed};
    std::vector<Shape> shapes(op.shapes().begin(), op.shapes().end());
    if (op.opcode == kWhile) {
      op.bodies = {LoopPart(op.bodies[0], false), LoopPart(op.bodies[1], true)};
      shapes.push_back(SeedShape());
    } else if (op.opcode == kCall || op.opcode == kConditional || op.opcode == kMap) {
      for (Body& body : op.bodies) body = WithSeed(body);
    } else {
      status_.Update(
          At(op.origin.position, Unsupported("the body of ", Name(op.opcode), " uses rng, and it is not ",
                                             "defined how often that body runs; draw the numbers outside it")));
      return std::nullopt;
    }
    if (op.opcode == kMap) {
      const Value element = out.Iota({Type::kU64, {op.shape.Count()}}, 0);
      seed = out.Reshape(Derive(out, seed, out.Binary(kAdd, element, Word(out, 1))), op.shape.dims);
    }
    op.operands.push_back(seed);
    op.SetShapes(std::move(shapes));
    return out.ResultsOf(out.Add(std::move(op)));
  }

  absl::Status status_;
  absl::flat_hash_map<const Computation*, bool> needs_seed_;
  absl::flat_hash_map<Body, Body> seeded_;  // Many instructions share one body.
};

}  // namespace

Value FreshSeed(Builder& out) { return out.Add(kCall, SeedShape(), {}, {}, {Placeholder()}); }

absl::StatusOr<bool> AddSeedParameter(Computation& entry) {
  SeedThreader threader;
  if (!threader.NeedsSeed(entry)) return false;
  entry = threader.WithSeed(entry);
  HF_RETURN_IF_ERROR(threader.status());
  return true;
}

}  // namespace hlofarm::compiler::text
