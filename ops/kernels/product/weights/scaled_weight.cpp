// Quantized weights of 2, 4 or 8 bits against a float32 left factor. Many rows share a panel that is turned into
// float32 in the first-level cache, and a few rows read the packed form directly.
//
// A panel has 16 columns. Each block in it starts with its scales and, unless all are equal, its zero points. Rows of
// 16 words follow. Byte j of a word has the depths j, j + 4 and so on, from its low bits up.
#include <algorithm>

#include "core/half.hpp"
#include "core/text.hpp"
#include "ops/kernels/avx2.hpp"
#include "ops/kernels/product/weights/packed_weight.hpp"
#include "ops/kernels/run_context.hpp"

namespace shapevm::ops {
namespace {

using std::int64_t;

constexpr int64_t width = 16;
constexpr int64_t word_row = 4 * width;
constexpr int64_t stream_reach = 2048;

/// The layout of a panel.
struct Blocking {
  int bits;
  int64_t depth;
  int64_t block;  ///< In whole words.
  bool has_half_scales;
  int zero_bytes;  ///< 1 or 4, or 0 where every zero point is `zero`.
  float zero;

  int grain() const { return 32 / bits; }
  int64_t zeros_offset() const { return width * (has_half_scales ? 2 : 4); }
  int64_t header_bytes() const { return zeros_offset() + width * zero_bytes; }
  int64_t block_bytes() const { return header_bytes() + block / grain() * word_row; }
  int64_t header_offset(int64_t k) const { return k / block * block_bytes(); }
  int64_t word_offset(int64_t k) const { return header_offset(k) + header_bytes() + k % block / grain() * word_row; }

  unsigned value(const std::byte* panel, int64_t k, int64_t n) const {
    const unsigned byte = load_at<std::uint8_t>(panel + word_offset(k), 4 * n + k % 4);
    return byte >> (k % grain() / 4 * bits) & ((1U << bits) - 1);
  }
};

struct Parameters {
  __m256 scales[2];
  __m256 zeros[2];
};

SHAPEVM_AVX2 inline Parameters load_parameters(const Blocking& blocking, const std::byte* header) {
  Parameters loaded;
  const std::byte* zeros = header + blocking.zeros_offset();
#pragma GCC unroll 2
  for (int v = 0; v < 2; ++v) {
    loaded.scales[v] = blocking.has_half_scales ? avx2::load_halves(header + 16 * v) : avx2::load(header + 32 * v);
    if (blocking.zero_bytes == 1) {
      loaded.zeros[v] = _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(_mm_loadu_si64(zeros + 8 * v)));
    } else {
      loaded.zeros[v] = blocking.zero_bytes == 0 ? _mm256_set1_ps(blocking.zero) : avx2::load(zeros + 32 * v);
    }
  }
  return loaded;
}

/// Depth `k` of eight words, less the zero points.
template <int bits>
[[gnu::always_inline]] SHAPEVM_AVX2 inline __m256 centred(__m256i words, int k, __m256 zeros) {
  if constexpr (bits < 8) words = _mm256_srli_epi32(words, k / 4 * bits) & _mm256_set1_epi8((1 << bits) - 1);
  const int first = static_cast<int>(0x80808000U) + k % 4;
  const __m256i pick =
      _mm256_setr_epi32(first, first + 4, first + 8, first + 12, first, first + 4, first + 8, first + 12);
  return _mm256_cvtepi32_ps(_mm256_shuffle_epi8(words, pick)) - zeros;
}

/// Writes whole words of depths, from `k` to at least `end`, as rows of 16 floats.
template <int bits>
SHAPEVM_AVX2 void unpack_panel(const Blocking& blocking, const std::byte* panel, int64_t ahead, int64_t k, int64_t end,
                               std::byte* to, int64_t to_row) {
  while (k < end) {
    const Parameters parameters = load_parameters(blocking, panel + blocking.header_offset(k));
    __builtin_prefetch(panel + blocking.header_offset(k) + ahead, 0, 2);
    const std::byte* row = panel + blocking.word_offset(k);
    for (const int64_t last = std::min(end, k - k % blocking.block + blocking.block); k < last; k += 32 / bits) {
      __builtin_prefetch(row + ahead, 0, 2);
      const __m256i words[] = {avx2::load_integers(row), avx2::load_integers(row + 32)};
#pragma GCC unroll 16
      for (int i = 0; i < 32 / bits; ++i, to += to_row) {
        avx2::store(to, centred<bits>(words[0], i, parameters.zeros[0]) * parameters.scales[0]);
        avx2::store(to + 32, centred<bits>(words[1], i, parameters.zeros[1]) * parameters.scales[1]);
      }
      row += word_row;
    }
  }
}

void unpack_portably(const Blocking& blocking, const std::byte* panel, int64_t /*ahead*/, int64_t k, int64_t end,
                     std::byte* to, int64_t to_row) {
  for (; k < end; ++k, to += to_row) {
    const std::byte* header = panel + blocking.header_offset(k);
    const std::byte* zeros = header + blocking.zeros_offset();
    for (int64_t n = 0; n < width; ++n) {
      const float scale =
          blocking.has_half_scales ? from_float16(load_at<std::uint16_t>(header, n)) : load_at<float>(header, n);
      const float zero = blocking.zero_bytes == 0   ? blocking.zero
                         : blocking.zero_bytes == 1 ? static_cast<float>(load_at<std::uint8_t>(zeros, n))
                                                    : load_at<float>(zeros, n);
      store_at(to, n, (static_cast<float>(blocking.value(panel, k, n)) - zero) * scale);
    }
  }
}

/// The products of one panel with `a`, which is padded with zeros to whole words.
template <int bits>
SHAPEVM_AVX2 void multiply_row(const Blocking& blocking, const std::byte* panel, const float* a, float* c) {
  __m256 totals[2] = {};
  const int64_t header_bytes = blocking.header_bytes();
  for (const float* const end = a + blocking.depth; a < end;) {
    const Parameters parameters = load_parameters(blocking, panel);
    __builtin_prefetch(panel + stream_reach, 0, 2);
    panel += header_bytes;
    __m256 sums[2][2] = {};
    for (const float* const last = std::min(end, a + blocking.block); a < last; a += 32 / bits, panel += word_row) {
      __builtin_prefetch(panel + stream_reach, 0, 2);
      const __m256i words[] = {avx2::load_integers(panel), avx2::load_integers(panel + 32)};
#pragma GCC unroll 16
      for (int i = 0; i < 32 / bits; ++i) {
        const __m256 x = _mm256_broadcast_ss(a + i);
        sums[0][i % 2] = _mm256_fmadd_ps(x, centred<bits>(words[0], i, parameters.zeros[0]), sums[0][i % 2]);
        sums[1][i % 2] = _mm256_fmadd_ps(x, centred<bits>(words[1], i, parameters.zeros[1]), sums[1][i % 2]);
      }
    }
    totals[0] = _mm256_fmadd_ps(sums[0][0] + sums[0][1], parameters.scales[0], totals[0]);
    totals[1] = _mm256_fmadd_ps(sums[1][0] + sums[1][1], parameters.scales[1], totals[1]);
  }
  _mm256_storeu_ps(c, totals[0]);
  _mm256_storeu_ps(c + 8, totals[1]);
}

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
    panel_stride_ = blocking_.word_offset(weight.depth - 1) + word_row;
    if (isa_ != Isa::portable) {
      unpack_ = bits == 8 ? unpack_panel<8> : bits == 4 ? unpack_panel<4> : unpack_panel<2>;
      multiply_row_ = bits == 8 ? multiply_row<8> : bits == 4 ? multiply_row<4> : multiply_row<2>;
    }
    packed_ = planner.packed_weight(weight.values.tensor, "scaled " + weight.key(), [&] { return pack(weight); });
  }

  std::string describe() const override { return cat({"packed ", blocking_.bits, "-bit weights"}); }

  Dim scratch_bytes(Dim rows, Dim columns) const override {
    return max(panel_scratch() + PackedWeight::scratch_bytes(rows, columns), round_up(steps_, width) * 4);
  }

  void multiply(const WeightBlock& block, std::byte* scratch) const noexcept override {
    if (block.has_few_rows && multiply_row_ != nullptr) return multiply_rows(block, reinterpret_cast<float*>(scratch));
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
          unpack_(blocking_, panel_of(block.column + column + part), panel_stride_ * tile_width / width, first,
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
        multiply_row_(blocking_, panel_of(block.column + column), a, sums);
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

  Blocking blocking_;
  decltype(&unpack_portably) unpack_ = unpack_portably;
  decltype(&multiply_row<8>) multiply_row_ = nullptr;
};

}  // namespace

std::shared_ptr<const PackedWeight> pack_scaled_weight(Planner& planner, const Weight& weight) {
  return std::make_shared<ScaledWeight>(planner, weight);
}

}  // namespace shapevm::ops
