#include "ops/kernels/table/forest.hpp"

#include <algorithm>
#include <limits>
#include <unordered_map>

#include "core/text.hpp"
#include "ops/kernels/fixed.hpp"

namespace shapevm::ops {
namespace {

using std::int32_t;
using std::int64_t;
using std::uint32_t;

[[noreturn]] void refuse(std::initializer_list<Piece> pieces) { throw Error(ErrorCode::invalid_program, cat(pieces)); }

void check_child(int32_t child, std::size_t branches, int64_t leaves) {
  if (child >= 0 && static_cast<std::size_t>(child) >= branches) {
    refuse({"a tree names branch ", child, ", but there are ", branches});
  }
  if (child < 0 && ~child >= leaves) refuse({"a tree names leaf ", ~child, ", but there are ", leaves});
}

/// A copy, since constants may be unaligned.
template <typename T>
std::vector<T> elements_of(const Strided& operand) {
  const int64_t bytes = product(operand.shape).value() * element_bytes(operand.dtype);
  std::vector<T> elements(static_cast<std::size_t>(bytes) / sizeof(T));
  copy_run(elements.data(), operand.constant_data, bytes);
  return elements;
}

template <typename Real>
void read_leaves(Forest<Real>& forest, std::span<const Strided> operands, const ForestSettings& settings) {
  const std::vector<int32_t>& starts = forest.leaf_starts = elements_of<int32_t>(operands[0]);
  forest.targets = elements_of<int32_t>(operands[1]);
  forest.weights = elements_of<Real>(operands[2]);
  if (starts.empty() || starts[0] != 0 || !std::ranges::is_sorted(starts) ||
      starts.back() != std::ssize(forest.targets)) {
    refuse({"'leaf_starts' must rise from 0 to the number of weights"});
  }
  for (const int32_t target : forest.targets) {
    if (target < 0 || target >= settings.outputs) {
      refuse({"a leaf has a weight for output ", target, ", but there are ", settings.outputs});
    }
  }
  const int64_t leaves = std::ssize(starts) - 1;
  forest.width = round_up(settings.outputs, forest.vector);
  forest.is_dense = settings.aggregate == Aggregate::sum && leaves * forest.width <= 4 * (leaves + starts.back());
  if (!forest.is_dense) return;
  std::vector<Real> rows(static_cast<std::size_t>(leaves * forest.width));
  for (int64_t leaf = 0; leaf < leaves; ++leaf) {
    for (int32_t i = starts[leaf]; i < starts[leaf + 1]; ++i)
      rows[leaf * forest.width + forest.targets[i]] += forest.weights[i];
  }
  forest.weights = std::move(rows);
  forest.targets = std::vector<int32_t>();
}

}  // namespace

std::vector<int32_t> branch_depths(std::span<const Branch> branches, int64_t leaves) {
  constexpr int32_t unseen = 0, on_path = -1;
  std::vector<int32_t> depths(branches.size(), unseen);
  const auto depth_of = [&](int32_t child) { return child < 0 ? 0 : depths[child]; };
  std::vector<int32_t> path;
  for (int32_t first = 0; first < std::ssize(branches); ++first) {
    if (depths[first] == unseen) path.push_back(first);
    while (!path.empty()) {
      const int32_t at = path.back();
      depths[at] = on_path;
      for (const int32_t child : {branches[at].if_inside, branches[at].if_outside}) {
        check_child(child, branches.size(), leaves);
        if (depth_of(child) == on_path) refuse({"a tree has a cycle"});
        if (child >= 0 && depths[child] == unseen && path.back() == at) path.push_back(child);
      }
      if (path.back() != at) continue;
      depths[at] = 1 + std::max(depth_of(branches[at].if_inside), depth_of(branches[at].if_outside));
      path.pop_back();
    }
  }
  return depths;
}

template <typename Real>
Forest<Real>::Forest(std::span<const Strided> operands, const ForestSettings& settings) {
  read_leaves(*this, operands.subspan(3), settings);
  const std::vector<int32_t> roots = elements_of<int32_t>(operands[0]);
  const std::vector<Branch> branches = elements_of<Branch>(operands[1]);
  const int64_t leaves = std::ssize(leaf_starts) - 1;
  const std::vector<int32_t> depths = branch_depths(branches, leaves);

  // Nodes 2i and 2i + 1 are copies of the children of test i, so branches may share a child.
  std::vector<Node> tests(branches.size());
  std::vector<std::pair<int32_t, int32_t>> children(branches.size());
  std::unordered_map<int32_t, uint32_t> columns;
  for (std::size_t i = 0; i < branches.size(); ++i) {
    constexpr Real infinity = std::numeric_limits<Real>::infinity();
    const Branch& branch = branches[i];
    if (branch.feature < 0 || branch.feature >= settings.features) {
      refuse({"a branch tests feature ", branch.feature, ", but there are ", settings.features});
    }
    const auto [column, is_new] = columns.try_emplace(branch.feature, features.size() * lanes);
    if (is_new) features.push_back(branch.feature);
    const auto low = load_at<Real>(operands[2].constant_data, 2 * static_cast<int64_t>(i));
    const auto high = load_at<Real>(operands[2].constant_data, 2 * static_cast<int64_t>(i) + 1);
    Key first = key_of(low), last = key_of(high);
    children[i] = {branch.if_outside, branch.if_inside};
    if (!(low <= high)) {
      first = last = branch.nan_is_inside != 0 ? 0 : 1;  // No number has the key 1.
    } else if (branch.nan_is_inside != 0 && low == -infinity) {
      first = 0;
    } else if (branch.nan_is_inside != 0 && high == infinity) {
      last = 0;
    } else if (branch.nan_is_inside != 0) {  // NaN is no neighbour of this range, and takes a second test.
      children[i].first = static_cast<int32_t>(tests.size());
      tests.push_back({0, 0, column->second, static_cast<uint32_t>(2 * tests.size())});
      children.emplace_back(branch.if_outside, branch.if_inside);
    }
    tests[i] = {first, last - first, column->second, static_cast<uint32_t>(2 * i)};
  }

  const auto add = [&](int32_t child) {
    // For node 0, `next` wraps around, and so does the walk's addition.
    nodes.push_back(child >= 0 ? tests[child]
                               : Node{static_cast<Key>(~child), every_key, 0, static_cast<uint32_t>(nodes.size() - 1)});
  };
  nodes.reserve(2 * tests.size() + roots.size());
  for (const auto& [outside, inside] : children) {
    add(outside);
    add(inside);
  }
  const int32_t tests_per_branch = tests.size() > branches.size() ? 2 : 1;
  for (const int32_t root : roots) {
    check_child(root, branches.size(), leaves);
    trees.push_back({static_cast<uint32_t>(nodes.size()), root < 0 ? 0 : depths[root] * tests_per_branch});
    add(root);
  }
}

template struct Forest<float>;
template struct Forest<double>;

}  // namespace shapevm::ops
