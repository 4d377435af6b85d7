// 4-bit weights against a left factor that is rounded to 8 bits in short runs, where the model allows that.
// jit::Factors::nibbles describes both layouts.
#include <algorithm>
#include <bit>

#include "core/text.hpp"
#include "jit/cpu.hpp"
#include "ops/kernels/avx2.hpp"
#include "ops/kernels/product/weights/packed_weight.hpp"

namespace shapevm::ops {
namespace {

using std::int64_t;

constexpr int64_t longest_run = 32;
constexpr int64_t header_bytes = sizeof(jit::RunHeader);

jit::TileKind kind_of(const jit::CodeCache& cache, const Weight& weight) {
  const bool has_dots = (jit::host_cpu().usable_features(cache.isa()) & jit::vnni) != 0;
  return {.factors = has_dots ? jit::Factors::nibble_dots : jit::Factors::nibbles,
          .run = static_cast<int>(std::min(weight.block, longest_run) / 4),
          .block = static_cast<int>(weight.block / 4),
          .zero_points = (weight.zeros && !weight.zeros.is_uniform()) || weight.biased_zero(0, 0) != 8};
}

/// Where a block starts in a panel.
int64_t block_offset(const Tiles& tiles, int64_t index) {
  return index * (tiles.kind().block + (tiles.kind().zero_points ? 3 : 2)) * tiles.panel_bytes();
}

int64_t step_offset(const Tiles& tiles, int64_t step) {
  const int64_t block = tiles.kind().block;
  return block_offset(tiles, step / block + 1) - (block - step % block) * tiles.panel_bytes();
}

class NibbleWeight final : public PackedWeight {
 public:
  NibbleWeight(Planner& planner, const Weight& weight)
      : PackedWeight({planner.code(), kind_of(planner.code(), weight)}) {
    steps_ = weight.blocks() * tiles_.kind().block;
    panel_stride_ = block_offset(tiles_, weight.blocks());
    packed_ = planner.packed_weight(weight.values.tensor, "nibbles " + weight.key(), [&] { return pack(weight); });
  }

  std::string describe() const override { return "8-bit rows and packed 4-bit weights"; }
  Dim scratch_bytes(Dim /*rows*/, Dim /*columns*/) const override { return 0; }

 private:
  Matrix left_steps(const WeightBlock& block, int64_t first, int64_t /*steps*/,
                    std::byte* /*scratch*/) const noexcept override {
    return block.a.from(0, 4 * first + first / tiles_.kind().run * header_bytes);
  }

  int64_t offset_of(int64_t first) const noexcept override { return block_offset(tiles_, first / tiles_.kind().block); }

  void pack_block(const Weight& weight, const Patch& patch, const PatchBytes& bytes, int64_t row, std::byte* to) const {
    const jit::TileKind& kind = tiles_.kind();
    const int64_t width = tiles_.panel_columns();
    const int64_t row_bytes = tiles_.panel_bytes();
    const int64_t index = (patch.row + row) / weight.block;
    std::memset(to, 0, step_offset(tiles_, 0));
    for (int64_t n = 0; n < patch.columns; ++n) {
      store_at(to, n, static_cast<float>(weight.scales.at(index, patch.column + n)));
      if (!kind.zero_points) continue;
      store_at(to + 2 * row_bytes, n, static_cast<std::uint16_t>(0x101 * weight.biased_zero(index, patch.column + n)));
    }
    to += step_offset(tiles_, 0);
    for (int64_t step = 0; step < kind.block; ++step, to += row_bytes) {
      const auto quad = [&](int64_t n) { return load_at<std::uint32_t>(bytes.columns[n] + row, step); };
      for (int64_t n = 0; n < width / 2; ++n) {
        store_at(to, n, quad(n) | (n + width / 2 < patch.columns ? quad(n + width / 2) << 4 : 0));
      }
    }
  }

  Packed pack(const Weight& weight) const {
    const int64_t width = tiles_.panel_columns();
    Packed packed{allocate_weight(divide_up(weight.columns, width) * panel_stride_)};
    for_each_patch(weight, width, [&](const Patch& patch) {
      std::byte* panel = static_cast<std::byte*>(packed.tensor.mutable_data()) + patch.column / width * panel_stride_;
      const PatchBytes bytes(weight, patch);
      for (int64_t row = 0; row < patch.rows; row += weight.block) {
        pack_block(weight, patch, bytes, row, panel + block_offset(tiles_, (patch.row + row) / weight.block));
      }
    });
    packed.restore =
        restorer(weight, [width, tiles = tiles_, stride = panel_stride_](const std::byte* data, int64_t k, int64_t n) {
          const std::byte* row = data + n / width * stride + step_offset(tiles, k / 4);
          return load_at<std::uint8_t>(row, n % (width / 2) * 4 + k % 4) >> (n % width / (width / 2) * 4) & 15;
        });
    return packed;
  }
};

/// A run of 8 * `vectors` values. A NaN or an infinity makes the scale one too.
template <int vectors>
SHAPEVM_AVX2 inline void quantize_run(const std::byte* from, std::byte* to) {
  __m256i largest = _mm256_setzero_si256();
#pragma GCC unroll 4
  for (int v = 0; v < vectors; ++v) {
    largest = _mm256_max_epi32(largest, avx2::load_integers(from + 32 * v) & _mm256_set1_epi32(0x7fffffff));
  }
  largest = _mm256_max_epi32(largest, _mm256_permute2x128_si256(largest, largest, 1));
  largest = _mm256_max_epi32(largest, _mm256_shuffle_epi32(largest, 0x4e));
  largest = _mm256_max_epi32(largest, _mm256_shuffle_epi32(largest, 0xb1));
  const __m256 bound = _mm256_castsi256_ps(largest);
  // Below this, the inverse would overflow.
  const __m256 inverse = _mm256_set1_ps(127) / _mm256_max_ps(bound, _mm256_set1_ps(0x1p-120F));
  __m256i rounded[4] = {};
#pragma GCC unroll 4
  for (int v = 0; v < vectors; ++v) rounded[v] = _mm256_cvtps_epi32(avx2::load(from + 32 * v) * inverse);
  const __m256i bytes = _mm256_permutevar8x32_epi32(
      _mm256_packs_epi16(_mm256_packs_epi32(rounded[0], rounded[1]), _mm256_packs_epi32(rounded[2], rounded[3])),
      _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
  __m256i sums = _mm256_maddubs_epi16(_mm256_set1_epi8(1), bytes);
  sums = _mm256_add_epi16(sums, _mm256_permute2x128_si256(sums, sums, 1));
  sums = _mm256_add_epi16(sums, _mm256_shuffle_epi32(sums, 0x4e));
  sums = _mm256_add_epi16(sums, _mm256_shuffle_epi32(sums, 0xb1));
  store_at(to + offsetof(jit::RunHeader, negated_sums), 0,
           _mm256_cvtsi256_si32(_mm256_sub_epi16(_mm256_setzero_si256(), sums)));
  store_at(to + offsetof(jit::RunHeader, scale), 0, std::max(_mm256_cvtss_f32(bound), 0x1p-120F) / 127);
  std::memcpy(to + header_bytes, &bytes, 8 * vectors);
}

template <int run>
SHAPEVM_AVX2 void quantize_row(const std::byte* from, int64_t depth, std::byte* to, int64_t bytes) {
  for (const std::byte* const end = to + bytes; to < end; to += header_bytes + run, from += 4 * run, depth -= run) {
    if (depth >= run) {
      quantize_run<run / 8>(from, to);
      continue;
    }
    std::byte padded[4 * run] = {};
    if (depth > 0) std::memcpy(padded, from, depth * 4);
    quantize_run<run / 8>(padded, to);
  }
}

/// A unit of work is one row.
class RunsKernel final : public Kernel {
 public:
  RunsKernel(int run, int64_t depth, int64_t bytes) : run_(run), depth_(depth), bytes_(bytes) {}

  bool run(const KernelArgs& args) const noexcept override {
    for (int64_t row = args.begin; row < args.end; ++row) {
      (run_ == 16 ? quantize_row<16> : quantize_row<32>)(static_cast<const std::byte*>(args.data[0]) + row * depth_ * 4,
                                                         depth_, static_cast<std::byte*>(args.data[1]) + row * bytes_,
                                                         bytes_);
    }
    return true;
  }

  std::string describe() const override { return cat({"round to 8 bits in runs of ", run_}); }

 private:
  int run_;
  int64_t depth_;
  int64_t bytes_;
};

}  // namespace

std::shared_ptr<const PackedWeight> pack_nibble_weight(Planner& planner, const Weight& weight) {
  return std::make_shared<NibbleWeight>(planner, weight);
}

int takes_runs(jit::CodeCache& cache, const Weight& weight) {
  const bool fits = weight.values.bits() == 4 && weight.scales && weight.block >= 16 &&
                    weight.block <= Patch::most_rows && std::has_single_bit(static_cast<std::uint64_t>(weight.block)) &&
                    weight.has_plain_zeros();
  return fits && jit::compile_tiles(cache, kind_of(cache, weight)) != nullptr ? 4 * kind_of(cache, weight).run : 0;
}

int64_t bytes_of_runs(const Weight& weight, int run) {
  return weight.blocks() * weight.block / run * (header_bytes + run);
}

KernelPlan plan_runs(const KernelRequest& request, int run) {
  const Dims& shape = request.inputs[0].shape;
  const int64_t depth = shape.back().value();
  return {.kernel = std::make_shared<RunsKernel>(run, depth, request.outputs[0].shape.back().value()),
          .work = product(std::span(shape).first(shape.size() - 1)),
          .unit_cost = depth};
}

}  // namespace shapevm::ops
