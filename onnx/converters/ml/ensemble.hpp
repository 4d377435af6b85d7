// Gathers decision trees into the operands of `tree_ensemble`, where every test is a closed range.
#pragma once

#include <span>
#include <vector>

#include "onnx/converter.hpp"
#include "ops/kernels/table/forest.hpp"

namespace shapevm::onnx::ml {

/// In the order of TreeEnsemble's numbers for them.
enum class Test : std::uint8_t { at_most, below, at_least, above, equal, unequal, member };

/// A child is the position of a split or, complemented, of a leaf.
struct Split {
  std::int64_t feature;
  Test test;
  double threshold;
  std::int32_t if_true, if_false;
  bool nan_is_true;
  std::span<const double> members = {};
};

class Ensemble {
 public:
  /// `dtype`, float32 or float64, is that of the features.
  Ensemble(DType dtype, std::size_t splits, std::size_t leaves);

  void set_split(std::size_t position, const Split& split);
  void add_weight(std::int32_t leaf, std::int64_t target, double weight);
  void add_tree(std::int32_t root) { roots_.push_back(root); }
  std::int64_t tree_count() const { return std::ssize(roots_); }

  /// Refuses a cycle, and a child or target out of range. `aggregate` is "sum", "min" or "max".
  Value apply(Value rows, std::int64_t outputs, const char* aggregate) const;

 private:
  struct Weight {
    std::int32_t leaf, target;
    double value;
  };

  /// The nearest number of the dtype to `value` in the direction of `toward`, which may be itself unless `strictly`.
  /// NaN if there is none.
  double nearest(double value, double toward, bool strictly = false) const;
  void set_range(std::size_t position, ops::Branch branch, double low, double high);
  /// A binary search of `members`, which are sorted.
  void set_search(std::size_t position, ops::Branch outcome, std::span<const double> members);

  DType dtype_;
  std::size_t leaves_;
  std::int64_t features_ = 0;
  std::vector<std::int32_t> roots_;
  std::vector<ops::Branch> branches_;
  std::vector<double> bounds_;
  std::vector<Weight> weights_;
};

}  // namespace shapevm::onnx::ml
