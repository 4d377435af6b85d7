// float32 or bfloat16 weights against a left factor that is rounded to bfloat16 too, where the host allows that.
#include <algorithm>

#include "core/half.hpp"
#include "ops/kernels/avx512.hpp"
#include "ops/kernels/product/weights/packed_weight.hpp"

namespace shapevm::ops {
namespace {

using std::int64_t;

/// Writes zeros after the values, up to a multiple of 32.
[[gnu::target("avx512f,avx512bw,avx512bf16")]] void round_row(const std::byte* from, int64_t count, std::byte* to) {
  for (; count > 0; count -= 32, from += 128, to += 64) {
    const __m512bh pairs = _mm512_cvtne2ps_pbh(_mm512_maskz_loadu_ps(avx512::first_lanes(count - 16), from + 64),
                                               _mm512_maskz_loadu_ps(avx512::first_lanes(count), from));
    std::memcpy(to, &pairs, sizeof pairs);
  }
}

class RoundedWeight final : public PackedWeight {
 public:
  RoundedWeight(Planner& planner, const Tiles& tiles, const Weight& weight)
      : PackedWeight(tiles), depth_(weight.depth) {
    steps_ = divide_up(depth_, 2);
    panel_stride_ = steps_ * tiles_.panel_bytes();
    packed_ = planner.packed_weight(weight.values.tensor, "pairs " + weight.key(), [&] { return pack(weight); });
  }

  std::string describe() const override { return "bfloat16 rows and packed bfloat16 weights"; }

 private:
  Matrix left_steps(const WeightBlock& block, int64_t first, int64_t steps,
                    std::byte* scratch) const noexcept override {
    const int64_t count = std::min(2 * steps, depth_ - 2 * first);
    const int64_t stride = padded_row(4 * steps);
    for (int64_t row = 0; row < block.rows; ++row) {
      const Matrix a = block.a.from(row, 2 * first);
      std::byte* const to = scratch + row * stride;
      if (a.column_stride == 4) {
        round_row(a.data, count, to);
        continue;
      }
      for (int64_t k = 0; k < 2 * steps; ++k) {
        store_at(to, k, to_bfloat16(k < count ? load_at<float>(a.from(0, k).data) : 0));
      }
    }
    return {scratch, stride, 2};
  }

  Packed pack(const Weight& weight) const {
    const int64_t width = tiles_.panel_columns();
    const auto position = [width, steps = steps_](int64_t k, int64_t n) {
      return 2 * ((n / width * steps + k / 2) * width + n % width) + k % 2;
    };
    Packed packed{allocate_weight(divide_up(weight.columns, width) * panel_stride_)};
    auto* const data = static_cast<std::uint16_t*>(packed.tensor.mutable_data());
    const WeightPart& values = weight.values;
    const void* const from = values.tensor.data();
    for_each_patch(weight, width, [&](const Patch& patch) {
      std::uint16_t* const to = data + position(patch.row, patch.column);
      std::fill_n(to, round_up(patch.rows, 2) * width, 0);
      for (int64_t k = 0; k < patch.rows; ++k) {
        for (int64_t n = 0; n < patch.columns; ++n) {
          const int64_t at = values.position(patch.row + k, patch.column + n);
          to[2 * (k / 2 * width + n) + k % 2] =
              values.dtype == DType::float32 ? to_bfloat16(load_at<float>(from, at)) : load_at<std::uint16_t>(from, at);
        }
      }
    });
    if (values.dtype == DType::float32) return packed;
    packed.restore = restorer(weight, [position](const std::byte* pairs, int64_t k, int64_t n) {
      return load_at<std::uint16_t>(pairs, position(k, n));
    });
    return packed;
  }

  int64_t depth_;
};

}  // namespace

std::shared_ptr<const PackedWeight> pack_rounded_weight(Planner& planner, const Weight& weight) {
  if (weight.values.dtype != DType::float32 && weight.values.dtype != DType::bfloat16) return nullptr;
  const Tiles tiles(planner.code(), {jit::Factors::bfloat16_dots});
  return tiles.is_generated() ? std::make_shared<RoundedWeight>(planner, tiles, weight) : nullptr;
}

}  // namespace shapevm::ops
