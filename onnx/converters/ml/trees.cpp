// The three operators for ensembles of decision trees.
#include <algorithm>
#include <cmath>

#include <numeric>
#include <set>

#include "bytecode/number.hpp"
#include "core/text.hpp"
#include "onnx/converters/ml/ensemble.hpp"
#include "onnx/converters/ml/scores.hpp"

namespace shapevm::onnx::ml {
namespace {

using std::int32_t;
using std::int64_t;

DType feature_dtype(const Use& use) { return use.input(0).dtype() == DType::float64 ? DType::float64 : DType::float32; }

void check_length(std::string_view name, std::size_t length, std::size_t wanted) {
  if (length != wanted) refuse(cat({"attribute ", quote(name), " has ", length, " entries, not ", wanted}));
}

const Integers& integers_of(const Use& use, std::string_view name, std::size_t length) {
  check_length(name, use.integers(name).size(), length);
  return use.integers(name);
}

/// The numbers of an attribute that is a list or a tensor, under its name or with "_as_tensor" after it.
std::vector<double> numbers_of(const Use& use, std::string_view name) {
  const NodeAttribute* found = use.find(cat({name, "_as_tensor"}));
  if (found == nullptr) found = use.find(name);
  if (found == nullptr || !found->tensor) return use.reals(name);
  const Tensor tensor = use.load(*found->tensor);
  if (!is_float(tensor.dtype()) && !is_integer(tensor.dtype()))
    refuse(cat({"attribute ", quote(name), " cannot be ", tensor.dtype()}));
  std::vector<double> numbers(static_cast<std::size_t>(tensor.size()));
  for (std::size_t i = 0; i < numbers.size(); ++i) {
    const bytecode::Number number = bytecode::load(tensor, i);
    numbers[i] = !is_float(tensor.dtype())          ? static_cast<double>(number.integer)
                 : tensor.dtype() == DType::float64 ? number.real
                                                    : static_cast<float>(number.real);
  }
  return numbers;
}

std::vector<double> numbers_of(const Use& use, std::string_view name, std::size_t length) {
  std::vector<double> numbers = numbers_of(use, name);
  check_length(name, numbers.size(), length);
  return numbers;
}

/// Some exporters write a shorter list, or none.
bool nan_is_true(const Integers& flags, std::size_t node) { return node < flags.size() && flags[node] != 0; }

Test test_named(std::string_view mode) {
  constexpr std::string_view names[] = {"BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE",
                                        "BRANCH_GT",  "BRANCH_EQ", "BRANCH_NEQ"};
  const auto* found = std::ranges::find(names, mode);
  if (found == std::end(names)) refuse(cat({"a node has the unknown mode ", quote(mode)}));
  return static_cast<Test>(found - names);
}

/// Finds a node of the older operators by the number of its tree and its own.
class NodeIndex {
 public:
  NodeIndex(const Integers& trees, const Integers& ids) : trees_(trees), ids_(ids), order_(ids.size()) {
    std::iota(order_.begin(), order_.end(), 0);
    const auto by_name = [this](std::size_t node) { return name_of(node); };
    if (!std::ranges::is_sorted(order_, {}, by_name)) std::ranges::sort(order_, {}, by_name);
    if (const auto twice = std::ranges::adjacent_find(order_, {}, by_name); twice != order_.end()) {
      refuse(cat({"tree ", trees[*twice], " has two nodes numbered ", ids[*twice]}));
    }
  }

  std::size_t find(int64_t tree, int64_t id) {
    // Exporters number a tree's nodes in the order in which they list them.
    const std::size_t guess = first_ + static_cast<std::size_t>(id);
    if (guess < ids_.size() && name_of(guess) == std::pair(tree, id)) return guess;
    const auto found =
        std::ranges::lower_bound(order_, std::pair(tree, id), {}, [this](std::size_t node) { return name_of(node); });
    if (found == order_.end() || name_of(*found) != std::pair(tree, id))
      refuse(cat({"tree ", tree, " has no node ", id}));
    first_ = *found - static_cast<std::size_t>(id);
    return *found;
  }

 private:
  std::pair<int64_t, int64_t> name_of(std::size_t node) const { return {trees_[node], ids_[node]}; }

  const Integers &trees_, &ids_;
  std::vector<std::uint32_t> order_;
  std::size_t first_ = 0;
};

/// The trees of TreeEnsembleClassifier or TreeEnsembleRegressor, whose lists of weights begin with `prefix`.
/// With `has_one_output`, every weight is for output 0.
Ensemble listed_trees(const Use& use, std::string_view prefix, bool has_one_output = false) {
  const std::vector<std::string_view>& modes = use.texts("nodes_modes");
  const std::size_t count = modes.size();
  const Integers &trees = integers_of(use, "nodes_treeids", count),
                 &features = integers_of(use, "nodes_featureids", count);
  const Integers &if_true = integers_of(use, "nodes_truenodeids", count),
                 &if_false = integers_of(use, "nodes_falsenodeids", count);
  const Integers& nan_flags = use.integers("nodes_missing_value_tracks_true");
  const std::vector<double> thresholds = numbers_of(use, "nodes_values", count);
  NodeIndex index(trees, integers_of(use, "nodes_nodeids", count));

  std::vector<int32_t> places(count);
  int32_t splits = 0, leaves = 0;
  for (std::size_t i = 0; i < count; ++i) places[i] = modes[i] == "LEAF" ? ~leaves++ : splits++;
  Ensemble ensemble(feature_dtype(use), splits, leaves);
  std::vector<bool> is_child(count);
  for (std::size_t i = 0; i < count; ++i) {
    if (places[i] < 0) continue;
    const std::size_t yes = index.find(trees[i], if_true[i]), no = index.find(trees[i], if_false[i]);
    is_child[yes] = is_child[no] = true;
    ensemble.set_split(places[i], {features[i], test_named(modes[i]), thresholds[i], places[yes], places[no],
                                   nan_is_true(nan_flags, i)});
  }
  // A tree in which every node is a child has a cycle, which `apply` refuses.
  std::set<int64_t> rooted;
  for (std::size_t i = 0; i < count; ++i) {
    if (!is_child[i] && rooted.insert(trees[i]).second) ensemble.add_tree(places[i]);
  }

  const Integers& targets = use.integers(cat({prefix, "_ids"}));
  const Integers& leaf_trees = integers_of(use, cat({prefix, "_treeids"}), targets.size());
  const Integers& leaf_ids = integers_of(use, cat({prefix, "_nodeids"}), targets.size());
  const std::vector<double> weights = numbers_of(use, cat({prefix, "_weights"}), targets.size());
  for (std::size_t i = 0; i < targets.size(); ++i) {
    const int32_t place = places[index.find(leaf_trees[i], leaf_ids[i])];
    if (place < 0) ensemble.add_weight(~place, has_one_output ? 0 : targets[i], weights[i]);
  }
  return ensemble;
}

/// `aggregate` is "average", or one that the operator has.
Value scores_of(const Use& use, const Ensemble& ensemble, int64_t outputs, const char* aggregate) {
  const bool averages = aggregate == std::string_view("average");
  const Value scores = ensemble.apply(as_rows(use.input(0), feature_dtype(use)), outputs, averages ? "sum" : aggregate);
  return averages ? scores / ensemble.tree_count() : scores;
}

Value plus_base(Value scores, const std::vector<double>& base, int64_t outputs) {
  if (base.empty()) return scores;
  check_length("base_values", base.size(), static_cast<std::size_t>(outputs));
  return scores + reals_constant(*scores.code, base, scores.dtype());
}

Results regressor(const Use& use) {
  const std::string_view name = use.choice("aggregate_function", {"SUM", "AVERAGE", "MIN", "MAX"});
  const char* aggregate = name == "SUM" ? "sum" : name == "AVERAGE" ? "average" : name == "MIN" ? "min" : "max";
  const int64_t outputs = use.integer("n_targets");
  const Value scores = scores_of(use, listed_trees(use, "target"), outputs, aggregate);
  return cast(transformed(plus_base(scores, numbers_of(use, "base_values"), outputs), transform_of(use)),
              DType::float32);
}

/// Two classes with one score, which is that of the second. Where no weight is negative and no transform makes one of
/// it, it is a probability. Otherwise it is a margin.
Results binary_classifier(const Use& use, const Labels& labels) {
  std::vector<double> base = numbers_of(use, "base_values");
  if (base.size() == 2) base = {base[use.integers("class_ids")[0]]};
  const Value score = plus_base(scores_of(use, listed_trees(use, "class", true), 1, "sum"), base, 1);
  const Transform transform = transform_of(use);
  const bool is_probability =
      (transform == Transform::none || transform == Transform::probit) &&
      std::ranges::none_of(numbers_of(use, "class_weights"), [](double weight) { return weight < 0; });
  const Value scores = concat({(is_probability ? 1 : 0) - score, score}, 1);
  return Values{labels.by_threshold(score, is_probability ? 0.5 : 0),
                cast(transformed(scores, transform), DType::float32)};
}

Results classifier(const Use& use) {
  const Labels labels(use);
  const Integers& ids = use.integers("class_ids");
  if (labels.count == 2 && !ids.empty() && (ids[0] == 0 || ids[0] == 1) &&
      std::ranges::count(ids, ids[0]) == std::ssize(ids)) {
    return binary_classifier(use, labels);
  }
  const Value sums = scores_of(use, listed_trees(use, "class"), labels.count, "sum");
  const Value scores = plus_base(sums, numbers_of(use, "base_values"), labels.count);
  return Values{labels.of_highest(scores), cast(transformed(scores, transform_of(use)), DType::float32)};
}

int64_t numbered_choice(const Use& use, std::string_view name, int64_t fallback, int64_t count) {
  const int64_t number = use.integer(name, fallback);
  if (number < 0 || number >= count) refuse(cat({"attribute ", quote(name), " cannot be ", number}));
  return number;
}

Results tree_ensemble(const Use& use) {
  const std::vector<double> modes = numbers_of(use, "nodes_modes"), members = numbers_of(use, "membership_values");
  const std::size_t count = modes.size();
  const Integers &features = integers_of(use, "nodes_featureids", count), &targets = use.integers("leaf_targetids");
  const Integers &if_true = integers_of(use, "nodes_truenodeids", count),
                 &true_leaves = integers_of(use, "nodes_trueleafs", count);
  const Integers &if_false = integers_of(use, "nodes_falsenodeids", count),
                 &false_leaves = integers_of(use, "nodes_falseleafs", count);
  const Integers& nan_flags = use.integers("nodes_missing_value_tracks_true");
  const std::vector<double> thresholds = numbers_of(use, "nodes_splits", count),
                            weights = numbers_of(use, "leaf_weights", targets.size());
  const auto child = [&](int64_t position, bool is_leaf) {
    const std::size_t limit = is_leaf ? targets.size() : count;
    if (position < 0 || static_cast<std::size_t>(position) >= limit) {
      refuse(cat({"a tree names ", is_leaf ? "leaf " : "node ", position, ", but there are ", limit}));
    }
    return static_cast<int32_t>(is_leaf ? ~position : position);
  };

  Ensemble ensemble(feature_dtype(use), count, targets.size());
  auto next_set = members.begin();
  for (std::size_t i = 0; i < count; ++i) {
    if (!(modes[i] >= 0 && modes[i] <= static_cast<int>(Test::member)))
      refuse(cat({"node ", i, " has an unknown mode"}));
    Split split{features[i],
                static_cast<Test>(static_cast<int>(modes[i])),
                thresholds[i],
                child(if_true[i], true_leaves[i] != 0),
                child(if_false[i], false_leaves[i] != 0),
                nan_is_true(nan_flags, i)};
    if (split.test == Test::member) {
      if (next_set == members.end()) refuse(cat({"attribute 'membership_values' has no set for node ", i}));
      const auto end = std::find_if(next_set, members.end(), [](double member) { return std::isnan(member); });
      split.members = {next_set, end};
      next_set = end == members.end() ? end : end + 1;
    }
    ensemble.set_split(i, split);
  }
  for (const int64_t root : use.integers("tree_roots")) ensemble.add_tree(child(root, false));
  for (std::size_t i = 0; i < targets.size(); ++i) ensemble.add_weight(static_cast<int32_t>(i), targets[i], weights[i]);

  constexpr const char* aggregates[] = {"average", "sum", "min", "max"};
  const Value scores =
      scores_of(use, ensemble, use.integer("n_targets"), aggregates[numbered_choice(use, "aggregate_function", 1, 4)]);
  return cast(transformed(scores, static_cast<Transform>(numbered_choice(use, "post_transform", 0, 5))),
              use.input(0).dtype());
}

constexpr Converter converters[] = {
    {"TreeEnsemble", tree_ensemble},
    {"TreeEnsembleClassifier", classifier},
    {"TreeEnsembleRegressor", regressor},
};

}  // namespace

std::span<const Converter> tree_converters() { return converters; }

}  // namespace shapevm::onnx::ml
