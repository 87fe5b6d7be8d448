// The part of a program that works on the result of one dot, read as terms.
#pragma once

#include <map>
#include <optional>
#include <set>

#include "compiler/passes/attention/graph.h"
#include "compiler/passes/attention/terms.h"

namespace hlofarm::compiler::attention {

// Follows a dot's result through element-wise ops, transposes, reshapes and cuts. It takes the first reduction that it
// meets to be over the keys, and follows the totals of rows too. It must not outlive the graph, and is not thread-safe.
class Region {
 public:
  Region(const Graph& source, Value dot);

  // It is missing if no reduction has the form of a row's.
  const std::optional<Digit>& key() const { return key_; }
  Axes score_axes() const { return score_axes_; }
  Axes row_axes() const { return score_axes_ & ~AxesOf(*key_); }
  Term product() const { return product_; }
  // These have an element for each score or for each row, and perhaps more. Other reductions of the scores are
  // included, as ends.
  const std::map<Value, Layout>& members() const { return members_; }
  const std::set<Value>& reading_dots() const { return reading_dots_; }
  bool IsRowTotal(Value value) const { return row_totals_.contains(value); }

  // Returns the term for an element of any array, unless that would be very large.
  std::optional<Term> Read(const View& view);
  // Looks through transposes, reshapes and broadcasts.
  View Source(View view);
  // Whether two sources hold the same elements.
  bool AreEqual(const View& a, const View& b) const;
  // Returns the layout of a reader for which the graph's KeepsElements holds, or of a reduction.
  std::optional<Layout> LayoutOfReader(const View& view, Value reader);
  // Returns a reduction's operand, with `digit` along the reduced dimensions.
  std::optional<View> OperandOfReduction(const View& result, Digit digit);

  const Graph& graph;
  ScoreSpace space;
  Terms terms;
  Liveness liveness;  // It tracks the members, and whatever has been looked through.

 private:
  void Follow(const View& member);
  std::optional<View> BehindMove(const View& view);
  std::vector<View> TermsOfRowTotal(const View& total);
  std::vector<View> InputsOf(const View& view);
  Term ReadLeaf(const View& view);
  Term Combine(const View& view, Values inputs);

  std::optional<Digit> key_;
  Axes score_axes_ = 0;
  Term product_ = kNoValue;
  // If the scores themselves are saved for a checkpoint, both sides of its barrier belong to one attention.
  bool crosses_barrier_ = false;
  std::map<Value, Layout> members_;
  std::set<Value> row_totals_;
  std::set<Value> reading_dots_;
  std::map<View, Term> read_;
};

}  // namespace hlofarm::compiler::attention
