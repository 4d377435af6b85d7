#include "ops/kernels/product/weights/weight.hpp"

#include <emmintrin.h>

#include <algorithm>
#include <cmath>

#include "core/bytes.hpp"
#include "core/elements.hpp"
#include "core/files/mapped_file.hpp"
#include "core/half.hpp"
#include "core/text.hpp"

namespace shapevm::ops {
namespace {

using std::int64_t;

unsigned field_at(const void* data, int64_t position, int bits) {
  return load_at<std::uint8_t>(data, position * bits / 8) >> (position * bits % 8) & ((1U << bits) - 1);
}

/// Drops the file pages behind a part that has been packed.
void evict(const WeightPart& part, const Patch& patch) {
  if (part.row_stride < 0 || part.column_stride < 0) return;
  const int64_t first = part.position(patch.row, patch.column) * part.bits() / 8;
  const int64_t end =
      (part.position(patch.row + patch.rows - 1, patch.column + patch.columns - 1) + 1) * part.bits() / 8;
  evict_pages(part.tensor, static_cast<const std::byte*>(part.tensor.data()) + first, end - first);
}

/// Copies neighbouring elements of 4 or 8 bits into bytes, 32 at a time, and gives how many it has done.
int64_t read_run(const WeightPart& part, int64_t first, int64_t count, int flip, std::uint8_t* to) {
  if (part.bits() < 4 || first * part.bits() % 8 != 0) return 0;
  const auto* from = static_cast<const std::byte*>(part.tensor.data()) + first * part.bits() / 8;
  const __m128i low_halves = _mm_set1_epi8(15);
  int64_t done = 0;
  for (; done + 32 <= count; done += 32) {
    __m128i front = _mm_loadu_si128(reinterpret_cast<const __m128i*>(from + done * part.bits() / 8));
    __m128i back;
    if (part.bits() == 8) {
      back = _mm_loadu_si128(reinterpret_cast<const __m128i*>(from + done + 16));
    } else {
      const __m128i even = _mm_and_si128(front, low_halves);
      const __m128i odd = _mm_and_si128(_mm_srli_epi16(front, 4), low_halves);
      front = _mm_unpacklo_epi8(even, odd);
      back = _mm_unpackhi_epi8(even, odd);
    }
    _mm_storeu_si128(reinterpret_cast<__m128i*>(to + done), front ^ _mm_set1_epi8(static_cast<char>(flip)));
    _mm_storeu_si128(reinterpret_cast<__m128i*>(to + done + 16), back ^ _mm_set1_epi8(static_cast<char>(flip)));
  }
  return done;
}

/// Transposes 16 rows of 16 bytes. Each round interleaves the upper half with the lower.
void transpose_bytes(const std::byte* from, int64_t from_row, int flip, std::uint8_t* to) {
  __m128i rows[16];
  __m128i next[16];
#pragma GCC unroll 16
  for (int i = 0; i < 16; ++i) rows[i] = _mm_loadu_si128(reinterpret_cast<const __m128i*>(from + i * from_row));
#pragma GCC unroll 4
  for (int round = 0; round < 4; ++round) {
#pragma GCC unroll 8
    for (int i = 0; i < 8; ++i) {
      next[2 * i] = _mm_unpacklo_epi8(rows[i], rows[i + 8]);
      next[2 * i + 1] = _mm_unpackhi_epi8(rows[i], rows[i + 8]);
    }
#pragma GCC unroll 16
    for (int i = 0; i < 16; ++i) rows[i] = next[i];
  }
#pragma GCC unroll 16
  for (int i = 0; i < 16; ++i) {
    _mm_storeu_si128(reinterpret_cast<__m128i*>(to + i * Patch::most_rows),
                     rows[i] ^ _mm_set1_epi8(static_cast<char>(flip)));
  }
}

}  // namespace

double WeightPart::at(int64_t row, int64_t column) const {
  const int64_t place = position(row, column);
  if (packed_bits != 0) {
    const unsigned sign = is_unsigned(dtype) ? 0 : 1U << (packed_bits - 1);
    return static_cast<double>(field_at(tensor.data(), place, packed_bits) ^ sign) - sign;
  }
  if (dtype == DType::float32) return load_at<float>(tensor.data(), place);
  if (dtype == DType::float16) return from_float16(load_at<std::uint16_t>(tensor.data(), place));
  if (dtype == DType::bfloat16) return from_bfloat16(load_at<std::uint16_t>(tensor.data(), place));
  return static_cast<double>(integer_at(tensor, place));
}

bool Weight::has_plain_zeros() const {
  if (!zeros || (zeros.dtype == values.dtype && zeros.bits() == values.bits())) return true;
  for (int64_t index = 0; index < (zeros.row_stride == 0 ? 1 : blocks()); ++index) {
    for (int64_t column = 0; column < (zeros.column_stride == 0 ? 1 : columns); ++column) {
      const double zero = biased_zero(index, column);
      if (!(zero >= 0 && zero < 1 << values.bits()) || zero != std::floor(zero)) return false;
    }
  }
  return true;
}

std::string Weight::key() const {
  std::string text = cat({depth, " ", columns, " ", block});
  for (const WeightPart* part : {&values, &zeros, &scales}) {
    const int64_t numbers[] = {*part ? reinterpret_cast<std::intptr_t>(part->tensor.data()) : 0, part->packed_bits,
                               part->offset, part->row_stride, part->column_stride};
    text += cat({part->dtype, numbers});
  }
  return text;
}

void for_each_patch(const Weight& weight, int64_t width, const std::function<void(const Patch&)>& visit) {
  // A slice is worth a call to the system.
  constexpr int64_t slice_columns = 512;
  const bool lies_by_rows = weight.values.row_stride >= weight.values.column_stride;
  const int64_t rows = lies_by_rows ? Patch::most_rows : weight.depth;
  const int64_t columns = lies_by_rows ? weight.columns : slice_columns;
  for (int64_t top = 0; top < weight.depth; top += rows) {
    for (int64_t left = 0; left < weight.columns; left += columns) {
      const Patch slice{top, std::min(rows, weight.depth - top), left, std::min(columns, weight.columns - left)};
      for (int64_t column = left; column < left + slice.columns; column += width) {
        for (int64_t row = top; row < top + slice.rows; row += Patch::most_rows) {
          visit(
              {row, std::min(Patch::most_rows, weight.depth - row), column, std::min(width, weight.columns - column)});
        }
      }
      evict(weight.values, slice);
    }
  }
  evict(weight.values, {0, weight.depth, 0, weight.columns});  // The pages that two slices share.
}

PatchBytes::PatchBytes(const Weight& weight, const Patch& patch) {
  const WeightPart& part = weight.values;
  const auto* data = static_cast<const std::byte*>(part.tensor.data());
  const int flip = weight.bias();
  const int bits = part.bits();
  const bool transposes = part.column_stride == 1 && bits == 8;
  const int64_t transposed_rows = transposes ? patch.rows / 16 * 16 : 0;
  const int64_t transposed_columns = patch.columns / 16 * 16;
  for (int64_t row = 0; row < transposed_rows; row += 16) {
    for (int64_t n = 0; n < transposed_columns; n += 16) {
      transpose_bytes(data + part.position(patch.row + row, patch.column + n), part.row_stride, flip, columns[n] + row);
    }
  }
  for (int64_t n = 0; n < patch.columns; ++n) {
    const int64_t first = part.position(patch.row, patch.column + n);
    int64_t k = n < transposed_columns ? transposed_rows : 0;
    if (part.row_stride == 1) k = read_run(part, first, patch.rows, flip, columns[n]);
    for (; k < patch.rows; ++k) columns[n][k] = field_at(data, first + k * part.row_stride, bits) ^ flip;
    std::fill(columns[n] + k, columns[n] + Patch::most_rows, 0);
  }
  for (int64_t n = patch.columns; n < round_up(patch.columns, 16); ++n) std::fill_n(columns[n], Patch::most_rows, 0);
}

decltype(Packed::restore) restorer(const Weight& weight, PackedValue value) {
  const WeightPart& part = weight.values;
  const bool by_rows = (part.column_stride == 1 || weight.columns == 1) && part.row_stride == weight.columns;
  const bool by_columns = (part.row_stride == 1 || weight.depth == 1) && part.column_stride == weight.depth;
  const int bits = part.bits();
  const int64_t count = weight.depth * weight.columns;
  if (!(by_rows || by_columns) || count * bits != 8 * static_cast<int64_t>(part.tensor.bytes())) return {};
  const unsigned flip = bits <= 8 ? weight.bias() : 0;
  const int64_t inner = by_rows ? weight.columns : weight.depth;
  return [=, value = std::move(value)](const Tensor& packed, void* bytes) {
    const auto* from = static_cast<const std::byte*>(packed.data());
    auto* to = static_cast<std::uint8_t*>(bytes);
    for (int64_t position = 0, line = 0; position < count; ++line) {
      for (int64_t i = 0; i < inner; ++i, ++position) {
        const std::uint64_t element = (by_rows ? value(from, line, i) : value(from, i, line)) ^ flip;
        std::uint8_t* at = to + position * bits / 8;
        const int shift = static_cast<int>(position * bits % 8);
        if (bits > 8) {
          std::memcpy(at, &element, bits / 8);
        } else {
          *at = (shift == 0 ? 0 : *at) | element << shift;
        }
      }
    }
  };
}

}  // namespace shapevm::ops
