// A weight packed once in its own width, with the routine that multiplies by it.
#pragma once

#include <memory>

#include "ops/kernels/product/matrix.hpp"
#include "ops/kernels/product/tiles.hpp"
#include "ops/kernels/product/weights/weight.hpp"

namespace shapevm::ops {

/// The form in which a product takes its left factor.
enum class LeftFormat : std::uint8_t {
  plain,  ///< Of the sum's dtype.
  bytes,  ///< uint8 with an int32 zero point for each row, summed as int32. The weight has one block, and no scales.
  runs,   ///< What `plan_runs` makes of float32, for a weight that `takes_runs`.
};

/// c = a x the weight's columns from `column` on + addend, at the whole depth. Strides count bytes.
struct WeightBlock {
  Matrix a;
  Matrix a_zeros;     ///< One column, for LeftFormat::bytes.
  std::int64_t rows;  ///< From 1 to the tiles' `row_block`.
  /// The whole product has at most jit::streaming_rows. That, and not `rows`, may choose the order of the sums.
  bool has_few_rows;
  std::int64_t column;  ///< A multiple of the tiles' `panel_columns`.
  std::int64_t columns;
  std::byte* c;
  std::int64_t c_row;
  const std::byte* addend;  ///< Null for none, as it always is for LeftFormat::bytes.
  std::int64_t addend_row;
};

/// Immutable. The packed form is a row of panels, each of which holds its columns at their whole depth.
class PackedWeight {
 public:
  virtual ~PackedWeight() = default;

  const Tiles& tiles() const { return tiles_; }
  std::int64_t steps() const { return steps_; }
  std::int64_t bytes() const { return static_cast<std::int64_t>(packed_.bytes()); }
  /// Such as "packed int8 weights".
  virtual std::string describe() const = 0;
  virtual Dim scratch_bytes(Dim rows, Dim columns) const;
  /// `scratch` is 64-byte aligned.
  virtual void multiply(const WeightBlock& block, std::byte* scratch) const noexcept;

 protected:
  explicit PackedWeight(const Tiles& tiles) : tiles_(tiles) {}

  /// The next `steps` of a's rows, from step `first` on, as the tiles read them. May copy them to `scratch`.
  virtual Matrix left_steps(const WeightBlock& block, std::int64_t first, std::int64_t steps,
                            std::byte* scratch) const noexcept;
  /// Where step `first`, a multiple of 64, lies in a panel.
  virtual std::int64_t offset_of(std::int64_t first) const noexcept { return first * tiles_.panel_bytes(); }
  /// Arguments for those steps, but for b and the prefetching.
  jit::TileArgs tile_args(const WeightBlock& block, std::int64_t first, std::int64_t steps,
                          std::byte* scratch) const noexcept;
  const std::byte* data() const { return static_cast<const std::byte*>(packed_.data()); }

  Tiles tiles_;
  Isa isa_ = Isa::portable;
  Tensor packed_;
  std::int64_t steps_ = 0;
  std::int64_t panel_stride_ = 0;
};

/// The weight has a depth and columns.
std::shared_ptr<const PackedWeight> pack_weight(Planner& planner, const Weight& weight, LeftFormat left);

// One file each.

/// For values of 2 bytes or more.
std::shared_ptr<const PackedWeight> pack_plain_weight(Planner& planner, const Weight& weight);
/// Null unless the values are float32 or bfloat16, and the CPU has dot products of bfloat16.
std::shared_ptr<const PackedWeight> pack_rounded_weight(Planner& planner, const Weight& weight);
/// For integer values and a float32 left factor. The block is the depth, or else a multiple of `scaled_weight_grain`.
std::shared_ptr<const PackedWeight> pack_scaled_weight(Planner& planner, const Weight& weight);
inline int scaled_weight_grain(const Weight& weight) { return 32 / weight.values.bits(); }
/// For a weight that `has_plain_zeros`.
std::shared_ptr<const PackedWeight> pack_integer_weight(Planner& planner, const Weight& weight);
std::shared_ptr<const PackedWeight> pack_nibble_weight(Planner& planner, const Weight& weight);

/// How many depths share a scale in the left factor of a product with `weight`, or 0 if it has no tiles for runs.
int takes_runs(jit::CodeCache& cache, const Weight& weight);
/// Rounds the dense float32 rows of its input to 8 bits, `run` values at a time, and pads them to whole runs.
KernelPlan plan_runs(const KernelRequest& request, int run);
/// The bytes of such a row, for a product with `weight`.
std::int64_t bytes_of_runs(const Weight& weight, int run);

}  // namespace shapevm::ops
