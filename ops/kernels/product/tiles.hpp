// The register tiles of one kind, generated or portable, and the sizes of the blocks that keep them fed from cache.
#pragma once

#include <vector>

#include "jit/tiles/matmul_tiles.hpp"
#include "shape/dim.hpp"

namespace shapevm::ops {

/// For two factors of `dtype`, which has 4 or 8 bytes, or for a 16-bit float against float32.
jit::Factors factors_of(DType dtype);

/// Immutable. Depths count steps.
class Tiles {
 public:
  /// `bytes`, `nibbles` and the dots have no portable form, so ask `is_generated` before running those.
  Tiles(jit::CodeCache& cache, const jit::TileKind& kind);

  bool is_generated() const { return code_ != nullptr; }
  const jit::TileKind& kind() const { return kind_; }
  const jit::TileGeometry& geometry() const { return geometry_; }
  int element() const { return geometry_.element; }
  std::int64_t tile_rows() const { return geometry_.rows; }
  /// Of one step in a panel of b.
  std::int64_t panel_bytes() const { return geometry_.panel_row; }
  std::int64_t panel_columns() const { return geometry_.panel_columns(); }
  /// A multiple of `tile_rows`, such that a block of a stays in the second-level cache.
  std::int64_t row_block() const { return row_block_; }
  /// How much of the remaining depth to do next, such that a panel of b stays in the first-level cache. Any but the
  /// last is a multiple of 64.
  std::int64_t depth_block(std::int64_t remaining) const { return remaining <= max_depth() ? remaining : depth_block_; }
  std::int64_t max_depth() const { return depth_block_ + depth_block_ / 2; }
  /// Rough, for KernelPlan::unit_cost.
  Dim cycles(Dim rows, Dim columns, Dim depth) const;
  std::vector<const jit::Code*> code() const;

  void tiles(const jit::TileArgs& args) const noexcept {
    if (code_ != nullptr) {
      code_->as<jit::TileFunction>()(&args);
    } else {
      portable_tiles(args);
    }
  }

 private:
  void portable_tiles(const jit::TileArgs& args) const noexcept;

  jit::TileKind kind_;
  jit::TileGeometry geometry_;
  const jit::Code* code_;
  std::int64_t depth_block_;
  std::int64_t row_block_;
};

}  // namespace shapevm::ops
