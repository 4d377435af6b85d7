// A window on planar images at run time. Its positions, in row-major order, are cut into segments of up to one vector
// that stay within a line, so that what one tap reads for a segment is evenly spaced and any padding is at its ends.
#pragma once

#include "core/limits.hpp"
#include "ops/kernels/avx2.hpp"
#include "ops/kernels/product/batch.hpp"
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

/// The images of consecutive channels, and the tensor that holds them.
struct Images {
  const std::byte* first;
  std::int64_t step;  ///< In bytes.
  std::int64_t count;
  std::span<const std::byte> tensor;
};

/// The float32 lanes [low, high) of a vector whose elements are `stride` apart, and zeros in the others.
SHAPEVM_AVX2 __m256 read_lanes(const std::byte* at, std::int64_t stride, int low, int high) noexcept;

/// Reads a segment of float32 images with zeros for padding. `Stride` is 1 or 2, or 0 for any.
template <int Stride>
class SegmentReader {
 public:
  SHAPEVM_AVX2 SegmentReader(const Segment& segment, std::int64_t stride, const Images& images)
      : segment_(segment),
        stride_(stride),
        tensor_(images.tensor),
        valid_(
            _mm256_castsi256_ps(_mm256_andnot_si256(avx2::first_lanes(segment.low), avx2::first_lanes(segment.high)))) {
    const std::int64_t start = images.first - images.tensor.data() + segment.offset * 4;
    whole_ = start >= 0 && start + (images.count - 1) * images.step + stride * 32 <= std::ssize(images.tensor);
  }

  SHAPEVM_AVX2 __m256 valid() const { return valid_; }

  /// Whether all lanes lie inside the tensor, padding too. Masked loads would need no such test, but some CPUs run
  /// them ten times slower.
  bool is_whole() const { return whole_; }

  SHAPEVM_AVX2 __m256 read(const std::byte* image) const {
    if (whole_) [[likely]] {
      return read_whole(image);
    }
    const std::byte* at = image + segment_.offset * 4;
    if (at >= tensor_.data() && tensor_.data() + tensor_.size() - at >= stride_ * 32) return read_whole(image);
    return read_lanes(at, stride_, segment_.low, segment_.high);
  }

  SHAPEVM_AVX2 __m256 read_whole(const std::byte* image) const {
    const std::byte* at = image + segment_.offset * 4;
    if constexpr (Stride == 1) {
      return _mm256_and_ps(avx2::load(at), valid_);
    } else if constexpr (Stride == 2) {
      const __m256 evens = _mm256_shuffle_ps(avx2::load(at), avx2::load(at + 32), 0x88);
      return _mm256_and_ps(_mm256_castpd_ps(_mm256_permute4x64_pd(_mm256_castps_pd(evens), 0xd8)), valid_);
    } else {
      return _mm256_and_ps(_mm256_setr_ps(element(at, 0), element(at, 1), element(at, 2), element(at, 3),
                                          element(at, 4), element(at, 5), element(at, 6), element(at, 7)),
                           valid_);
    }
  }

 private:
  float element(const std::byte* at, int lane) const { return load_at<float>(at + lane * stride_ * 4); }

  Segment segment_;
  std::int64_t stride_;
  std::span<const std::byte> tensor_;
  bool whole_;
  __m256 valid_;
};

/// A result [n, channels, positions...] as a batch of matrices with a row for each channel. Their columns
/// are as many of the last axes as every output and epilogue operand can walk with one stride.
struct WindowLayout {
  /// `image_strides` has, for each of the request's inputs, its stride in elements between images.
  WindowLayout(const KernelRequest& request, const Dims& image_strides, Dims& slots);

  Dim rows;
  Dim columns = 1;
  Dim slices = 1;  ///< The matrices of one image, which are consecutive in the batch.
  Dim count;
  Batch batch;
};

}  // namespace shapevm::ops
