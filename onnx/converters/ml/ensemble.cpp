#include "onnx/converters/ml/ensemble.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/object.hpp"
#include "core/text.hpp"
#include "onnx/converters/constants.hpp"

namespace shapevm::onnx::ml {

using std::int32_t;
using std::int64_t;

Ensemble::Ensemble(DType dtype, std::size_t splits, std::size_t leaves)
    : dtype_(dtype), leaves_(leaves), branches_(splits), bounds_(2 * splits) {}

double Ensemble::nearest(double value, double toward, bool strictly) const {
  if (strictly && value == toward) return NAN;
  if (dtype_ == DType::float64) return strictly ? std::nextafter(value, toward) : value;
  const auto narrow = static_cast<float>(value);
  const bool serves = narrow == value ? !strictly : (narrow > value) == (toward > 0);
  return serves ? narrow : std::nextafter(narrow, static_cast<float>(toward));
}

void Ensemble::set_range(std::size_t position, ops::Branch branch, double low, double high) {
  branches_[position] = branch;
  bounds_[2 * position] = low;
  bounds_[2 * position + 1] = high;
}

void Ensemble::set_search(std::size_t position, ops::Branch outcome, std::span<const double> members) {
  if (members.size() < 2) {
    const double member = members.empty() ? NAN : members[0];
    return set_range(position, outcome, nearest(member, infinity), nearest(member, -infinity));
  }
  const std::size_t half = members.size() / 2, lower = branches_.size();
  branches_.resize(lower + 2);
  bounds_.resize(2 * branches_.size());
  const ops::Branch fork{outcome.feature, static_cast<int32_t>(lower), static_cast<int32_t>(lower + 1), 0};
  set_range(position, fork, -infinity, nearest(members[half - 1], -infinity));
  set_search(lower, outcome, members.first(half));
  set_search(lower + 1, outcome, members.subspan(half));
}

void Ensemble::set_split(std::size_t position, const Split& split) {
  if (split.feature < 0 || split.feature >= INT32_MAX) refuse(cat({"a node tests feature ", split.feature}));
  features_ = std::max(features_, split.feature + 1);
  const ops::Branch branch{static_cast<int32_t>(split.feature), split.if_true, split.if_false,
                           split.nan_is_true ? 1 : 0};
  const double threshold = split.threshold;
  switch (split.test) {
    case Test::at_most:
    case Test::below:
      return set_range(position, branch, -infinity, nearest(threshold, -infinity, split.test == Test::below));
    case Test::at_least:
    case Test::above:
      return set_range(position, branch, nearest(threshold, infinity, split.test == Test::above), infinity);
    case Test::equal:
      return set_search(position, branch, {&threshold, 1});
    case Test::unequal:  // NaN is unequal to everything.
      return set_search(position, {branch.feature, split.if_false, split.if_true, 0}, {&threshold, 1});
    case Test::member:
      std::vector<double> members(split.members.begin(), split.members.end());
      std::ranges::sort(members);
      return set_search(position, branch, members);
  }
}

void Ensemble::add_weight(int32_t leaf, int64_t target, double weight) {
  if (target < 0 || target >= INT32_MAX) refuse(cat({"a leaf has a weight for output ", target}));
  weights_.push_back({leaf, static_cast<int32_t>(target), weight});
}

Value Ensemble::apply(Value rows, int64_t outputs, const char* aggregate) const {
  ops::branch_depths(branches_, static_cast<int64_t>(leaves_));
  std::vector<int32_t> starts(leaves_ + 1), targets(weights_.size());
  for (const Weight& weight : weights_) {
    if (weight.target >= outputs)
      refuse(cat({"a leaf has a weight for output ", weight.target, ", but there are ", outputs}));
    ++starts[weight.leaf];
  }
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  std::vector<double> values(weights_.size());
  for (auto weight = weights_.rbegin(); weight != weights_.rend(); ++weight) {
    const int32_t place = --starts[weight->leaf];
    targets[place] = weight->target;
    values[place] = weight->value;
  }

  Body& code = *rows.code;
  const auto positions = [&](const std::vector<int32_t>& list) {
    return code.add_constant(Tensor::copy_of(DType::int32, {list.size()}, list.data()));
  };
  const Value branches = code.add_constant(Tensor::copy_of(DType::int32, {branches_.size(), 4}, branches_.data()));
  const Tensor flat = reals_constant(code, bounds_, dtype_).constant();
  const Value bounds = code.add_constant(make_view(flat, dtype_, Integers{std::ssize(branches_), 2}, flat.data()));
  return emit("tree_ensemble",
              {rows, positions(roots_), branches, bounds, positions(starts), positions(targets),
               reals_constant(code, values, dtype_)},
              {{"features", features_}, {"outputs", outputs}, {"aggregate", aggregate}});
}

}  // namespace shapevm::onnx::ml
