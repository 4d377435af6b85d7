// 8-bit weights against uint8 rows, summed exactly in int32.
//
// The fastest instruction without VNNI sums in 16 bits, and saturates. Most weights are small, though. So packing
// takes out the few that could make a run of such sums overflow, and they are added one by one. The longest run that
// pays is chosen for each weight. Where none does, both factors are widened to 16 bits.
#include <algorithm>
#include <bit>

#include "core/text.hpp"
#include "ops/kernels/avx2.hpp"
#include "ops/kernels/product/weights/packed_weight.hpp"

namespace shapevm::ops {
namespace {

using std::int32_t;
using std::int64_t;
using std::uint32_t;

/// Cycles for each weight and row, as measured on Zen 3.
constexpr double widened_cost = 1.0 / 24;
constexpr double outlier_cost = 3;
constexpr double run_cost(int run) { return (2 + 1.0 / run) / 94; }

struct Outlier {
  int32_t column;
  int32_t depth;
  int32_t value;
};

/// What follows the panels. A stored weight is the model's less its column's centre, which makes it an int8.
struct Notes {
  struct Header {
    int32_t run;  ///< 0 for widened factors, and with VNNI.
    int32_t has_remainders;
    int64_t outlier_count;
  };

  Notes(const Tensor& tensor, int64_t columns)
      : header(static_cast<const Header*>(tensor.data())),
        sums(reinterpret_cast<const uint32_t*>(header + 1)),
        centres(sums + columns),
        remainders(centres + columns),
        outliers(reinterpret_cast<const Outlier*>(remainders + columns), header->outlier_count) {}

  const Header* header;
  const uint32_t* sums;  ///< Of each column, with its outliers.
  const uint32_t* centres;
  const uint32_t* remainders;         ///< The zero point less the centre.
  std::span<const Outlier> outliers;  ///< By column.
};

/// Two bits for each 16-bit lane whose sum over `run` rows of a panel could overflow.
SHAPEVM_AVX2 inline uint32_t crowded_lanes(const std::int8_t* rows, int run) {
  const __m256i zero = _mm256_setzero_si256();
  const __m256i ones = _mm256_set1_epi8(1);
  __m256i positive = zero;
  __m256i negative = zero;
  for (int step = 0; step < run; ++step) {
    const __m256i values = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(rows + 64 * step));
    positive = _mm256_add_epi16(positive, _mm256_maddubs_epi16(ones, _mm256_max_epi8(values, zero)));
    negative = _mm256_sub_epi16(negative, _mm256_maddubs_epi16(ones, _mm256_min_epi8(values, zero)));
  }
  return _mm256_movemask_epi8(_mm256_cmpgt_epi16(_mm256_max_epi16(positive, negative), _mm256_set1_epi16(128)));
}

/// Panels of 16 columns and four depths to a row, from which a form for the tiles is made in place.
class Quads {
 public:
  Quads(void* data, int64_t panels, int64_t steps)
      : data_(static_cast<std::int8_t*>(data)), rows_(panels * steps), steps_(steps) {}

  /// 0 if widening is cheapest.
  SHAPEVM_AVX2 int best_run() const {
    int best = 0;
    double least = widened_cost;
    for (int run = 8; run > 0 && run_cost(run) < least; run /= 2) {
      if (steps_ % run != 0) continue;
      const auto allowed =
          static_cast<int64_t>((least - run_cost(run)) / outlier_cost * 64 * static_cast<double>(rows_));
      int64_t crowded = 0;
      for (int64_t row = 0; row < rows_ && crowded <= allowed; row += run) {
        for (const int half : {0, 32}) crowded += std::popcount(crowded_lanes(data_ + 64 * row + half, run)) / 2;
      }
      if (crowded > allowed) continue;
      best = run;
      least = run_cost(run) + outlier_cost * static_cast<double>(crowded) / 64 / static_cast<double>(rows_);
    }
    return best;
  }

  SHAPEVM_AVX2 std::vector<Outlier> take_outliers(int run) {
    std::vector<Outlier> outliers;
    for (int64_t row = 0; row < rows_; row += run) {
      for (const int half : {0, 32}) {
        while (const uint32_t lanes = crowded_lanes(data_ + 64 * row + half, run)) {
          outliers.push_back(take_largest(row, half + std::countr_zero(lanes), run));
        }
      }
    }
    std::stable_sort(outliers.begin(), outliers.end(),
                     [](const Outlier& a, const Outlier& b) { return a.column < b.column; });
    return outliers;
  }

  /// Each row becomes two, with two depths each.
  void split_rows() {
    for (int64_t row = 0; row < rows_; ++row) {
      std::int16_t pairs[32];
      std::memcpy(pairs, data_ + 64 * row, sizeof pairs);
      for (int i = 0; i < 32; ++i) store_at(data_ + 64 * row, i % 2 * 16 + i / 2, pairs[i]);
    }
  }

 private:
  /// From the lane at byte `lane`, with the sign that there is too much of.
  Outlier take_largest(int64_t row, int lane, int run) {
    const auto place = [&](int i) { return 64 * (row + i / 2) + lane + i % 2; };
    int positive = 0;
    for (int i = 0; i < 2 * run; ++i) positive += std::max<int>(data_[place(i)], 0);
    const int sign = positive > 128 ? 1 : -1;
    int largest = 0;
    for (int i = 1; i < 2 * run; ++i) {
      if (sign * data_[place(i)] > sign * data_[place(largest)]) largest = i;
    }
    return {static_cast<int32_t>(row / steps_ * 16 + lane / 4),
            static_cast<int32_t>(4 * (row % steps_ + largest / 2) + lane % 4 + largest % 2),
            std::exchange(data_[place(largest)], 0)};
  }

  std::int8_t* data_;
  int64_t rows_;
  int64_t steps_;
};

/// For each column, the number nearest to its zero point from which all of its biased values differ by an int8.
std::vector<int> centres_of(const Weight& weight) {
  std::vector<int> centres(weight.columns);
  for (int64_t n = 0; n < weight.columns; ++n) centres[n] = static_cast<int>(weight.biased_zero(0, n));
  if (weight.values.bits() < 8 || std::count(centres.begin(), centres.end(), 128) == weight.columns) return centres;
  for_each_patch(weight, 16, [&](const Patch& patch) {
    const PatchBytes bytes(weight, patch);
    for (int64_t n = 0; n < patch.columns; ++n) {
      int& centre = centres[patch.column + n];
      for (int64_t k = 0; k < patch.rows; ++k) {
        centre = std::min(std::max(centre, bytes.columns[n][k] - 127), bytes.columns[n][k] + 128);
      }
    }
  });
  return centres;
}

struct Packing {
  Tensor panels;
  Tensor notes;
};

Packing pack(jit::CodeCache& cache, const Weight& weight, const Tiles& dots) {
  const int64_t width = dots.is_generated() ? dots.panel_columns() : 16;
  const int64_t panels = divide_up(weight.columns, width);
  const int64_t steps = divide_up(weight.depth, 4);
  Packing packing{allocate_weight(panels * steps * width * 4)};
  auto* const data = static_cast<uint32_t*>(packing.panels.mutable_data());
  std::fill_n(data + (panels - 1) * steps * width, steps * width, 0);
  const std::vector<int> centres = centres_of(weight);
  std::vector<uint32_t> sums(weight.columns);
  for_each_patch(weight, width, [&](const Patch& patch) {
    PatchBytes bytes(weight, patch);
    uint32_t* const to = data + (patch.column / width * steps + patch.row / 4) * width;
    for (int64_t n = 0; n < patch.columns; ++n) {
      const auto centre = static_cast<std::uint8_t>(centres[patch.column + n]);
      std::fill(bytes.columns[n] + patch.rows, std::end(bytes.columns[n]), centre);
      std::int16_t sum = 0;
      for (std::uint8_t& value : bytes.columns[n]) {
        value -= centre;
        sum = static_cast<std::int16_t>(sum + static_cast<std::int8_t>(value));
      }
      sums[patch.column + n] += sum;
      for (int64_t step = 0; 4 * step < patch.rows; ++step)
        to[step * width + n] = load_at<uint32_t>(bytes.columns[n], step);
    }
  });

  Notes::Header header{};
  std::vector<Outlier> outliers;
  if (!dots.is_generated()) {
    Quads quads(data, panels, steps);
    header.run = cache.isa() == Isa::portable ? 0 : quads.best_run();
    if (header.run != 0 && jit::compile_tiles(cache, {jit::Factors::bytes, header.run}) == nullptr) header.run = 0;
    if (header.run == 0) quads.split_rows();
    if (header.run != 0) outliers = quads.take_outliers(header.run);
  }
  header.outlier_count = std::ssize(outliers);
  std::vector<uint32_t> numbers = sums;
  numbers.insert(numbers.end(), centres.begin(), centres.end());
  for (int64_t n = 0; n < weight.columns; ++n) {
    numbers.push_back(static_cast<int>(weight.biased_zero(0, n)) - centres[n]);
    header.has_remainders |= numbers.back() != 0 ? 1 : 0;
  }
  const std::span<const std::byte> parts[] = {std::as_bytes(std::span(&header, 1)), std::as_bytes(std::span(numbers)),
                                              std::as_bytes(std::span(outliers))};
  packing.notes = allocate_weight(static_cast<int64_t>(parts[0].size() + parts[1].size() + parts[2].size()));
  auto* to = static_cast<std::byte*>(packing.notes.mutable_data());
  for (const std::span<const std::byte> part : parts) to = std::copy(part.begin(), part.end(), to);
  return packing;
}

/// The outliers of some columns.
std::span<const Outlier> outliers_in(std::span<const Outlier> all, int64_t column, int64_t columns) {
  const auto from = [&](int64_t n) {
    return std::partition_point(all.begin(), all.end(), [n](const Outlier& outlier) { return outlier.column < n; });
  };
  return {from(column), from(column + columns)};
}

SHAPEVM_AVX2 void add_vectors(std::byte* to, const uint32_t* from, uint32_t factor, int64_t count) {
  const __m256i factors = _mm256_set1_epi32(static_cast<int>(factor));
  for (int64_t n = 0; n < count; n += avx2::lanes) {
    const __m256i products =
        _mm256_mullo_epi32(factors, avx2::load_integers(reinterpret_cast<const std::byte*>(from + n)));
    avx2::store(to + 4 * n, _mm256_castsi256_ps(_mm256_add_epi32(avx2::load_integers(to + 4 * n), products)));
  }
}

/// to[i] += factor * from[i]
void add_multiple(const Tiles& tiles, std::byte* to, const uint32_t* from, uint32_t factor, int64_t count) {
  int64_t n = tiles.is_generated() ? count / avx2::lanes * avx2::lanes : 0;
  if (n > 0) add_vectors(to, from, factor, n);
  for (; n < count; ++n) store_at(to, n, load_at<uint32_t>(to, n) + factor * from[n]);
}

uint32_t sum_of_bytes(const Matrix& row, int64_t count) {
  uint32_t sum = 0;
  int64_t k = 0;
  for (; row.column_stride == 1 && k + 64 <= count; k += 64) {
    std::uint16_t part = 0;
    for (int i = 0; i < 64; ++i) part += load_at<std::uint8_t>(row.data + k, i);
    sum += part;
  }
  for (; k < count; ++k) sum += load_at<std::uint8_t>(row.from(0, k).data);
  return sum;
}

/// Writes `count` bytes of a row as Ts, and zeros after them up to `padded`.
template <typename T>
void copy_row(const Matrix& row, int64_t count, int64_t padded, std::byte* to) {
  int64_t k = 0;
  for (; row.column_stride == 1 && k + 16 <= count; k += 16) {
    T values[16];
    for (int i = 0; i < 16; ++i) values[i] = load_at<std::uint8_t>(row.data + k, i);
    std::memcpy(to + k * sizeof(T), values, sizeof values);
  }
  for (; k < padded; ++k) store_at<T>(to, k, k < count ? load_at<std::uint8_t>(row.from(0, k).data) : 0);
}

class IntegerWeight final : public PackedWeight {
 public:
  IntegerWeight(const Tiles& tiles, const Weight& weight, const Packing& packing)
      : PackedWeight(tiles), depth_(weight.depth), note_bytes_(packing.notes), notes_(packing.notes, weight.columns) {
    packed_ = packing.panels;
    steps_ = round_up(depth_, 4) / tiles.geometry().step_depth;
    panel_stride_ = steps_ * tiles.panel_bytes();
  }

  std::string describe() const override {
    return cat({"packed int8 weights", notes_.header->run != 0 ? cat({" in runs of ", 4 * notes_.header->run}) : ""});
  }

  Dim scratch_bytes(Dim rows, Dim columns) const override {
    return round_up(columns * 4, 64) + PackedWeight::scratch_bytes(rows, columns);
  }

  /// The sum of (a - zero) * (stored - remainder).
  void multiply(const WeightBlock& whole, std::byte* scratch) const noexcept override {
    const auto zero = [&](int64_t row) { return load_at<uint32_t>(whole.a_zeros.from(row, 0).data); };
    WeightBlock block = whole;
    std::memset(scratch, 0, block.columns * 4);
    add_multiple(tiles_, scratch, notes_.sums + block.column, -zero(0), block.columns);
    block.addend = scratch;
    block.addend_row = 0;
    PackedWeight::multiply(block, scratch + round_up(block.columns * 4, 64));

    const std::span<const Outlier> outliers = outliers_in(notes_.outliers, block.column, block.columns);
    for (int64_t row = 0; row < block.rows; ++row) {
      const Matrix a = block.a.from(row, 0);
      std::byte* const c = block.c + row * block.c_row;
      for (const Outlier& outlier : outliers) {
        const int64_t n = outlier.column - block.column;
        store_at(c, n, load_at<uint32_t>(c, n) + outlier.value * load_at<std::uint8_t>(a.from(0, outlier.depth).data));
      }
      if (zero(row) != zero(0)) add_multiple(tiles_, c, notes_.sums + block.column, zero(0) - zero(row), block.columns);
      if (notes_.header->has_remainders == 0) continue;
      const uint32_t row_sum = sum_of_bytes(a, depth_) - static_cast<uint32_t>(depth_) * zero(row);
      add_multiple(tiles_, c, notes_.remainders + block.column, -row_sum, block.columns);
    }
  }

  PackedValue packed_value() const {
    return [geometry = tiles_.geometry(), stride = panel_stride_, keep = note_bytes_, notes = notes_](
               const std::byte* data, int64_t k, int64_t n) {
      const int64_t width = geometry.panel_columns();
      const std::byte* row = data + n / width * stride + k / geometry.step_depth * geometry.panel_row;
      int value = load_at<std::int8_t>(row, n % width * geometry.step_depth + k % geometry.step_depth);
      for (const Outlier& outlier : outliers_in(notes.outliers, n, value == 0 ? 1 : 0)) {
        if (outlier.depth == k) value = outlier.value;
      }
      return value + notes.centres[n];
    };
  }

 private:
  Matrix left_steps(const WeightBlock& block, int64_t first, int64_t steps,
                    std::byte* scratch) const noexcept override {
    const int64_t step_depth = tiles_.geometry().step_depth;
    const Matrix a = block.a.from(0, first * step_depth);
    const int64_t count = std::min(steps * step_depth, depth_ - first * step_depth);
    if (count == 4 * steps && a.column_stride == 1 && a.row_stride % 4096 != 0) return a;
    const int64_t stride = padded_row(4 * steps);
    for (int64_t row = 0; row < block.rows; ++row) {
      (step_depth == 2 ? copy_row<std::int16_t> : copy_row<std::uint8_t>)(a.from(row, 0), count, steps * step_depth,
                                                                          scratch + row * stride);
    }
    return {scratch, stride, 1};
  }

  int64_t depth_;
  Tensor note_bytes_;
  Notes notes_;
};

}  // namespace

std::shared_ptr<const PackedWeight> pack_integer_weight(Planner& planner, const Weight& weight) {
  const Tiles dots(planner.code(), {jit::Factors::byte_dots});
  const auto with_tiles = [&](const Packing& packing) {
    const int run = Notes(packing.notes, weight.columns).header->run;
    const jit::TileKind kind =
        run == 0 ? jit::TileKind{jit::Factors::words_bytes} : jit::TileKind{jit::Factors::bytes, run};
    return std::make_shared<IntegerWeight>(dots.is_generated() ? dots : Tiles(planner.code(), kind), weight, packing);
  };
  // Both tensors are made at once, and then found together.
  Packing packing;
  const std::string key = "integers " + weight.key();
  packing.panels = planner.packed_weight(weight.values.tensor, key, [&] {
    packing = pack(planner.code(), weight, dots);
    return Packed{packing.panels, restorer(weight, with_tiles(packing)->packed_value())};
  });
  packing.notes = planner.derived_constant("notes on " + key, [&] { return packing.notes; });
  return with_tiles(packing);
}

}  // namespace shapevm::ops
