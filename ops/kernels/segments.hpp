// A sliding window at run time. Its positions, in row-major order, are cut into segments of up to one vector that stay
// within a line, so that what one tap reads for a segment is evenly spaced and any padding is at its ends.
#pragma once

#include "core/limits.hpp"
#include "ops/kernels/avx2.hpp"
#include "ops/kernels/batch.hpp"
#include "ops/window.hpp"

namespace shapevm::ops {

/// What one tap reads for consecutive positions. Lanes outside [low, high) are padding, or past the segment.
struct Segment {
  std::int64_t offset;    ///< Of lane 0 in the image, in elements.
  std::int32_t position;  ///< Of lane 0, counted from the first that was asked for.
  std::uint8_t count;
  std::uint8_t low;
  std::uint8_t high;
};

/// A view of a WindowAxes in a kernel's slots.
class Window {
 public:
  struct Axis {
    std::int64_t size, taps, stride, dilation, pad_before, pad_after, positions;
  };

  static void append_slots(const WindowAxes& axes, Dims& slots);
  explicit Window(const std::int64_t* slots) noexcept;

  /// Writes the segments of `count` positions from `first` on, at most one for each, and returns how many there are.
  /// They are cut alike for every tap.
  int segments(std::int64_t tap, std::int64_t first, std::int64_t count, Segment* to) const noexcept;

  std::int64_t lane_stride() const { return axes[rank - 1].stride; }

  int rank;
  Axis axes[limits::rank];
  // Over all axes.
  std::int64_t size = 1;
  std::int64_t taps = 1;
  std::int64_t positions = 1;
};

/// Reads a segment of float32 images with zeros for padding. `Stride` is 1 or 2, or 0 for any.
template <int Stride>
class SegmentReader {
 public:
  SHAPEVM_AVX2 SegmentReader(const Segment& segment, std::int64_t stride) : offset_(segment.offset * 4) {
    valid_ = range(segment.low, segment.high);
    if constexpr (Stride == 2) {
      extra_[0] = range(2 * segment.low, 2 * segment.high - 1);
      extra_[1] = range(2 * segment.low - avx2::lanes, 2 * segment.high - 1 - avx2::lanes);
    } else if constexpr (Stride == 0) {
      const __m256i step = _mm256_set1_epi64x(stride);
      extra_[0] = _mm256_mul_epi32(step, _mm256_setr_epi64x(0, 1, 2, 3));
      extra_[1] = _mm256_mul_epi32(step, _mm256_setr_epi64x(4, 5, 6, 7));
    }
  }

  SHAPEVM_AVX2 __m256 valid() const { return _mm256_castsi256_ps(valid_); }

  SHAPEVM_AVX2 __m256 read(const std::byte* image) const {
    const std::byte* at = image + offset_;
    if constexpr (Stride == 1) {
      return avx2::load(at, valid_);
    } else if constexpr (Stride == 2) {
      const __m256 evens = _mm256_shuffle_ps(avx2::load(at, extra_[0]), avx2::load(at + 32, extra_[1]), 0x88);
      return _mm256_castpd_ps(_mm256_permute4x64_pd(_mm256_castps_pd(evens), 0xd8));
    } else {
      const auto* base = reinterpret_cast<const float*>(at);
      const __m128 zero = _mm_setzero_ps();
      return _mm256_set_m128(_mm256_mask_i64gather_ps(zero, base, extra_[1], _mm256_extractf128_ps(valid(), 1), 4),
                             _mm256_mask_i64gather_ps(zero, base, extra_[0], _mm256_castps256_ps128(valid()), 4));
    }
  }

 private:
  SHAPEVM_AVX2 static __m256i range(int low, int high) {
    return _mm256_andnot_si256(avx2::first_lanes(low), avx2::first_lanes(high));
  }

  std::int64_t offset_;
  __m256i valid_;
  __m256i extra_[2] = {};  ///< The masks of two loads, or the indices of two gathers.
};

/// A result [n, channels, positions...] as a batch of matrices with a row for each channel of a group. Their columns
/// are as many of the last axes as every output and epilogue operand can walk with one stride.
struct WindowLayout {
  /// `group_strides` has, for each of the site's inputs, its strides in elements between images and between groups.
  WindowLayout(const KernelSite& site, std::int64_t groups, const std::vector<Dims>& group_strides, Dims& slots);

  Dim rows;
  Dim columns = 1;
  Dim slices = 1;  ///< The matrices of one image and group, which are consecutive in the batch.
  Dim count;
  Batch batch;
};

}  // namespace shapevm::ops
