#include "compiler/passes/attention/roles.h"

#include <algorithm>
#include <bit>

namespace hlofarm::compiler::attention {
namespace {

// Up to this many rows that directly follow a key head are taken for its group, as in a step of decoding.
constexpr int64_t kMaxGroup = 16;

// Lists the atoms among `axes` in the layout's order, after those that it lacks.
Digits InOrderOf(const Region& region, const Layout& layout, Axes axes) {
  Digits atoms = region.space.Atoms(DigitsOf(region.members().begin()->second));
  std::erase_if(atoms, [&](Digit atom) { return AxesOf(atom) & AxesOf(layout); });
  atoms = Concat(atoms, region.space.Atoms(DigitsOf(layout)));
  std::erase_if(atoms, [&](Digit atom) { return !IsSubset(AxesOf(atom), axes); });
  return atoms;
}

// Returns the fewest of the `free` axes that a predicate compares with the key.
Axes MaskedAxes(const Region& region, const Match& match, Axes free) {
  Axes best = 0;
  for (const Term term : region.terms.Reachable(Concat({match.score}, match.summed_where))) {
    const TermInfo& info = region.terms[term];
    if (info.op.type() != Type::kPred || !(info.varies & AxesOf(*region.key())) || !(info.varies & free)) continue;
    if (best == 0 || std::popcount(info.varies & free) < std::popcount(best)) best = info.varies & free;
  }
  return best;
}

// Returns the best run of neighbouring `free` atoms.
Digits ChooseQuery(const Digits& order, Axes free, Axes masked) {
  const auto rank = [&](const Digits& run) { return std::pair((AxesOf(run) & masked) != 0, SizeOf(run)); };
  Digits best;
  Digits run;
  for (const Digit atom : order) {
    const bool is_free = IsSubset(AxesOf(atom), free);
    if (!is_free || rank(run).first != rank({atom}).first) run.clear();
    if (is_free) run.push_back(atom);
    if (rank(run) > rank(best)) best = run;
  }
  const bool is_group = best == run && best != order && masked == 0 && SizeOf(best) <= kMaxGroup;
  return is_group ? Digits() : best;
}

}  // namespace

Layout Roles::Covering(Axes axes) const {
  Layout layout = Scores();
  for (Coordinate& coordinate : layout) {
    if (!(AxesOf(coordinate.digits) & axes)) coordinate.digits.clear();
  }
  return layout;
}

std::optional<Roles> AssignRoles(const Region& region, const Match& match) {
  Roles roles{.key = {*region.key()}};
  const Axes rows = region.row_axes();
  Axes shared = AxesOf(match.k.source.layout) | AxesOf(match.v->source.layout);
  if (!IsSubset(shared & rows, match.key_operand_axes)) return std::nullopt;
  for (const Chain* chain : {&match.d_k, &match.d_v}) {
    if (!chain->empty()) shared |= AxesOf(chain->back().view.layout);
  }
  shared &= rows;

  const Axes free = rows & ~shared & ~match.key_operand_axes;
  const Layout& queries = match.q.source.layout;
  roles.query = ChooseQuery(InOrderOf(region, queries, rows), free, MaskedAxes(region, match, free));
  roles.group = InOrderOf(region, queries, rows & ~shared & ~AxesOf(roles.query));

  // An operand may have any strides, but a result is dense. So the result's order matters most.
  const Layout& outs = match.out.empty() ? queries : match.out.back().view.layout;
  const Axes length = AxesOf(roles.query.empty() ? roles.key : roles.query);
  Digits* role = &roles.batch;
  for (const Digit atom : InOrderOf(region, roles.query.empty() ? match.k.source.layout : outs, shared | length)) {
    if (AxesOf(atom) & length) {
      role = &roles.key_head;
    } else {
      role->push_back(atom);
    }
  }
  if (roles.key_head.empty() && roles.batch.size() > 1) {
    roles.key_head = {roles.batch.back()};
    roles.batch.pop_back();
  }
  return roles;
}

}  // namespace hlofarm::compiler::attention
