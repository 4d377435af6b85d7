// Decision trees in the form that their kernel walks: every test is one subtraction and one unsigned comparison.
//
// A number becomes a key, an unsigned integer in the same order, and NaN becomes 0. Keys wrap around, so NaN lies next
// to both infinities, and one range of keys can say "at most t", "at least t" or "exactly t", with NaN or without.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <span>
#include <type_traits>
#include <vector>

#include "ops/kernels/kernel.hpp"

namespace shapevm::ops {

/// A row of the operand `branches`. A child is a branch's position or, complemented, a leaf's.
struct Branch {
  std::int32_t feature;
  std::int32_t if_inside;
  std::int32_t if_outside;
  std::int32_t nan_is_inside;
};

/// The most tests on a path from each branch. Throws ErrorCode::invalid_program on a cycle or a child out of range.
std::vector<std::int32_t> branch_depths(std::span<const Branch> branches, std::int64_t leaves);

enum class Aggregate : std::uint8_t { sum, min, max };

struct ForestSettings {
  std::int64_t features;
  std::int64_t outputs;
  Aggregate aggregate;
};

template <typename Real>
struct Forest {
  using Key = std::conditional_t<sizeof(Real) == 4, std::uint32_t, std::uint64_t>;

  /// The walks that advance together.
  static constexpr int lanes = 8;
  /// Rows of weights and sums are padded to whole vectors of this many.
  static constexpr int vector = 16 / sizeof(Real);
  static constexpr Key every_key = ~Key{0};

  /// The next node is `next`, or the one after it if the key is in [low, low + span]. A leaf takes every key and leads
  /// to itself, so walks of any length can share a loop. Its `low` is its position among the leaves.
  struct Node {
    Key low, span;
    std::uint32_t column;  ///< The position in `features`, times `lanes`.
    std::uint32_t next;
  };
  struct Tree {
    std::uint32_t root;
    std::int32_t depth;
  };

  static Key key_of(Real value) {
    constexpr Key sign = every_key - every_key / 2;
    const auto bits = std::bit_cast<Key>(value + Real{0});  // The addition makes -0 into 0.
    return std::isnan(value) ? 0 : bits ^ ((Key{0} - bits / sign) | sign);
  }

  /// From the operands of `tree_ensemble` after the first. Throws ErrorCode::invalid_program.
  Forest(std::span<const Strided> operands, const ForestSettings& settings);

  std::vector<Node> nodes;
  std::vector<Tree> trees;
  std::vector<std::int32_t> features;  ///< Those that some branch tests.
  std::int64_t width = 0;              ///< The padded number of outputs.
  /// If dense, `weights` has a row for each leaf. Otherwise these three are as the operands have them.
  bool is_dense = false;
  std::vector<std::int32_t> leaf_starts, targets;
  std::vector<Real> weights;
};

/// (x, roots, branches, bounds, leaf_starts, targets, weights) -> [rows, outputs]. All but `x` are dense constants.
KernelPlan plan_tree_ensemble(const KernelRequest& request, const ForestSettings& settings);

}  // namespace shapevm::ops
