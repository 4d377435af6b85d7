// Quantized weights of 2, 4 or 8 bits against a float32 left factor. Many rows share a panel that is turned into
// float32 in the first-level cache, and a few rows read the packed form directly.
#include <algorithm>

#include "core/text.hpp"
#include "ops/kernels/product/weights/packed_weight.hpp"
#include "ops/kernels/product/weights/scaled_panels.hpp"
#include "ops/kernels/run_context.hpp"

namespace shapevm::ops {
namespace {

using scaled::width;
using std::int64_t;

class ScaledWeight final : public PackedWeight {
 public:
  ScaledWeight(Planner& planner, const Weight& weight) : PackedWeight({planner.code(), {jit::Factors::float32}}) {
    isa_ = planner.code().isa();
    steps_ = weight.depth;
    const int bits = weight.values.bits();
    blocking_ = {.bits = bits,
                 .depth = weight.depth,
                 .block = round_up(weight.block, scaled_weight_grain(weight)),
                 .has_half_scales = weight.scales && weight.scales.dtype == DType::float16,
                 .zero_bytes = !weight.zeros || weight.zeros.is_uniform() ? 0
                               : weight.has_plain_zeros()                 ? 1
                                                                          : 4,
                 .zero = static_cast<float>(weight.biased_zero(0, 0))};
    panel_stride_ = blocking_.word_offset(weight.depth - 1) + scaled::word_row;
    loops_ = scaled::loops_for(isa_, blocking_);
    packed_ = planner.packed_weight(weight.values.tensor, "scaled " + weight.key(), [&] { return pack(weight); });
  }

  std::string describe() const override { return cat({"packed ", blocking_.bits, "-bit weights"}); }

  Dim scratch_bytes(Dim rows, Dim columns) const override {
    return max(panel_scratch() + PackedWeight::scratch_bytes(rows, columns), round_up(steps_, width) * 4);
  }

  void multiply(const WeightBlock& block, std::byte* scratch) const noexcept override {
    if (block.has_few_rows && loops_.multiply_row != nullptr)
      return multiply_rows(block, reinterpret_cast<float*>(scratch));
    const int64_t tile_width = tiles_.panel_columns();
    Pace pace;
    for (int64_t first = 0, steps = 0; first < steps_ && pace.spend(block.rows * block.columns * steps / 8);
         first += steps) {
      steps = tiles_.depth_block(steps_ - first);
      jit::TileArgs args = tile_args(block, first, steps, scratch + panel_scratch());
      args.b = scratch;
      for (int64_t column = 0; column < block.columns; column += tile_width) {
        const int64_t columns = std::min(tile_width, block.columns - column);
        for (int64_t part = 0; part < columns; part += width) {
          loops_.unpack(blocking_, panel_of(block.column + column + part), panel_stride_ * tile_width / width, first,
                        first + steps, scratch + part * 4, args.b_row);
        }
        args.width = columns * 4;
        tiles_.tiles(args);
        args.c += args.width;
        if (args.addend != nullptr) args.addend += args.width;
      }
    }
  }

 private:
  int64_t panel_scratch() const { return round_up(std::min(steps_, tiles_.max_depth()), width) * tiles_.panel_bytes(); }
  const std::byte* panel_of(int64_t column) const { return data() + column / width * panel_stride_; }

  void multiply_rows(const WeightBlock& block, float* a) const noexcept {
    for (int64_t row = 0; row < block.rows; ++row) {
      const Matrix from = block.a.from(row, 0);
      if (from.column_stride == 4) std::memcpy(a, from.data, steps_ * 4);
      for (int64_t k = 0; k < steps_ && from.column_stride != 4; ++k) a[k] = load_at<float>(from.from(0, k).data);
      std::fill(a + steps_, a + round_up(steps_, width), 0.0F);
      for (int64_t column = 0; column < block.columns; column += width) {
        float sums[width];
        loops_.multiply_row(blocking_, panel_of(block.column + column), a, sums);
        const int64_t count = std::min(width, block.columns - column);
        for (int64_t n = 0; n < count && block.addend != nullptr; ++n) {
          sums[n] += load_at<float>(block.addend + row * block.addend_row, column + n);
        }
        std::memcpy(block.c + row * block.c_row + column * 4, sums, count * 4);
      }
    }
  }

  void pack_header(const Weight& weight, int64_t index, const Patch& patch, std::byte* header) const {
    std::memset(header, 0, blocking_.header_bytes());
    for (int64_t n = 0; n < patch.columns; ++n) {
      const int64_t column = patch.column + n;
      if (blocking_.has_half_scales) {
        store_at(header, n, load_at<std::uint16_t>(weight.scales.tensor.data(), weight.scales.position(index, column)));
      } else {
        store_at(header, n, static_cast<float>(weight.scales ? weight.scales.at(index, column) : 1));
      }
      std::byte* zeros = header + blocking_.zeros_offset();
      if (blocking_.zero_bytes == 1) store_at(zeros, n, static_cast<std::uint8_t>(weight.biased_zero(index, column)));
      if (blocking_.zero_bytes == 4) store_at(zeros, n, static_cast<float>(weight.biased_zero(index, column)));
    }
  }

  Packed pack(const Weight& weight) const {
    Packed packed{allocate_weight(divide_up(weight.columns, width) * panel_stride_)};
    const int grain = blocking_.grain();
    for_each_patch(weight, width, [&](const Patch& patch) {
      std::byte* panel = static_cast<std::byte*>(packed.tensor.mutable_data()) + patch.column / width * panel_stride_;
      const PatchBytes bytes(weight, patch);
      for (int64_t row = 0; row < patch.rows; row += grain) {
        const int64_t k = patch.row + row;
        if (k % blocking_.block == 0)
          pack_header(weight, k / blocking_.block, patch, panel + blocking_.header_offset(k));
        std::uint32_t words[width] = {};
        for (int quad = 0; quad < grain / 4; ++quad) {
          for (int64_t n = 0; n < width; ++n) {
            words[n] |= load_at<std::uint32_t>(bytes.columns[n] + row, quad) << (quad * blocking_.bits);
          }
        }
        std::memcpy(panel + blocking_.word_offset(k), words, sizeof words);
      }
    });
    packed.restore =
        restorer(weight, [blocking = blocking_, stride = panel_stride_](const std::byte* data, int64_t k, int64_t n) {
          return blocking.value(data + n / width * stride, k, n % width);
        });
    return packed;
  }

  scaled::Blocking blocking_;
  scaled::Loops loops_;
};

}  // namespace

std::shared_ptr<const PackedWeight> pack_scaled_weight(Planner& planner, const Weight& weight) {
  return std::make_shared<ScaledWeight>(planner, weight);
}

}  // namespace shapevm::ops
