// Resamples two neighbouring axes in one pass. Each output row first blends the input rows that it needs, which are
// contiguous, so rows that a shrinking image skips are never read. Taps without weight are left out, so that an
// infinity there does not spread.
#include <algorithm>

#include "ops/kernels/avx2.hpp"
#include "ops/kernels/fixed.hpp"
#include "ops/kernels/slots.hpp"
#include "ops/kernels/window/resampling.hpp"

namespace shapevm::ops {
namespace {

using avx2::lanes;
using std::int64_t;

enum Operand { image, row_positions, row_weights, column_positions, column_weights, output };

template <typename T>
struct PlaneSlots {
  T input_rows;
  T input_columns;
  T rows;
  T columns;
  T pixel;  ///< The elements of all later axes.
  T row_taps;
  T column_taps;
  T line_bytes;  ///< In the scratch, of a blended row and a vector of zeros after it.
  T share_bytes;
};

struct Share {
  int64_t offset;  ///< In elements.
  float weight;
};

/// One tap of a vector of neighbouring outputs.
struct alignas(32) VectorTap {
  std::int32_t offsets[lanes];  ///< From the first element that any tap of the vector reads.
  float weights[lanes];
};

/// The taps of one output that have a weight. Returns how many there are, which is at least one.
int64_t list_shares(const KernelArgs& args, int table, int64_t position, int64_t taps, int64_t stride, Share* to) {
  int64_t count = 0;
  for (int64_t at = position * taps; at < (position + 1) * taps; ++at) {
    to[count] = {load_at<int64_t>(args.data[table], at) * stride,
                 static_cast<float>(load_at<double>(args.data[table + 1], at))};
    count += to[count].weight != 0 ? 1 : 0;
  }
  return std::max<int64_t>(count, 1);
}

template <typename T>
SHAPEVM_AVX2 __m256 load_floats(const std::byte* from, int64_t at) {
  if constexpr (sizeof(T) == 4) return avx2::load(from + at * 4);
  return _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(_mm_cvtsi64_si128(load_at<int64_t>(from + at))));
}

/// `count` is at least a vector. The last one steps back to end with the row.
template <typename T>
SHAPEVM_AVX2 void blend_vectors(const std::byte* from, std::span<const Share> shares, int64_t count, float* to) {
  const Share first = shares[0];
  for (int64_t next = 0; next < count; next += lanes) {
    const int64_t at = std::min(next, count - lanes);
    __m256 sum = _mm256_mul_ps(load_floats<T>(from, first.offset + at), _mm256_set1_ps(first.weight));
    for (const Share& share : shares.subspan(1)) {
      sum = _mm256_fmadd_ps(load_floats<T>(from, share.offset + at), _mm256_set1_ps(share.weight), sum);
    }
    _mm256_storeu_ps(to + at, sum);
  }
}

template <typename T>
void blend(bool has_vectors, const std::byte* from, std::span<const Share> shares, int64_t count, float* to) {
  if (has_vectors && count >= lanes) return blend_vectors<T>(from, shares, count, to);
  for (int64_t at = 0; at < count; ++at) {
    to[at] = static_cast<float>(load_at<T>(from, shares[0].offset + at)) * shares[0].weight;
    for (const Share& share : shares.subspan(1))
      to[at] += static_cast<float>(load_at<T>(from, share.offset + at)) * share.weight;
  }
}

/// `shares` has `taps` for each output. A `fixed_taps` of 0 stands for any.
template <typename T, int64_t fixed_taps>
void gather(const std::byte* line, const Share* shares, int64_t taps, int64_t count, float* to) {
  if (fixed_taps != 0) taps = fixed_taps;
  for (int64_t at = 0; at < count; ++at, shares += taps) {
    float sum = static_cast<float>(load_at<T>(line, shares[0].offset)) * shares[0].weight;
#pragma GCC unroll 4
    for (int64_t tap = 1; tap < taps; ++tap)
      sum += static_cast<float>(load_at<T>(line, shares[tap].offset)) * shares[tap].weight;
    to[at] = sum;
  }
}

SHAPEVM_AVX2 void permute(const float* line, const int64_t* starts, const VectorTap* tap, int64_t taps, int64_t count,
                          float* to) {
  for (int64_t at = 0; at < count; at += lanes) {
    const __m256 near = _mm256_loadu_ps(line + *starts++);
    __m256 sum = _mm256_set1_ps(-0.0F);
    for (const VectorTap* end = tap + taps; tap != end; ++tap) {
      const __m256 weights = _mm256_load_ps(tap->weights);
      const __m256 picked =
          _mm256_permutevar8x32_ps(near, _mm256_load_si256(reinterpret_cast<const __m256i*>(tap->offsets)));
      sum = _mm256_fmadd_ps(_mm256_and_ps(picked, _mm256_cmp_ps(weights, _mm256_setzero_ps(), _CMP_NEQ_UQ)), weights,
                            sum);
    }
    avx2::store(reinterpret_cast<std::byte*>(to + at), sum, std::min<int64_t>(count - at, lanes));
  }
}

/// One range of output rows.
template <typename T>
class Resampler {
 public:
  Resampler(const KernelArgs& args, bool has_vectors)
      : args_(args),
        slots_(read_slots<PlaneSlots>(args)),
        has_vectors_(has_vectors),
        width_(slots_.columns * slots_.pixel),
        input_width_(slots_.input_columns * slots_.pixel),
        line_(reinterpret_cast<float*>(args.scratch)),
        shares_(reinterpret_cast<Share*>(args.scratch + slots_.line_bytes)),
        column_shares_(shares_ + std::max(slots_.row_taps, slots_.column_taps)),
        vector_taps_(reinterpret_cast<VectorTap*>(args.scratch + slots_.line_bytes + slots_.share_bytes)) {
    std::fill_n(line_ + input_width_, lanes, 0.0F);
    if (slots_.pixel >= lanes) return;
    list_columns();
    starts_ = reinterpret_cast<int64_t*>(vector_taps_ + divide_up(width_, lanes) * slots_.column_taps);
    permutes_ = has_vectors && list_vectors();
  }

  void run() const {
    for (int64_t unit = args_.begin; unit < args_.end; ++unit) {
      const std::byte* plane =
          bytes_of(args_, image) + unit / slots_.rows * slots_.input_rows * input_width_ * int64_t{sizeof(T)};
      float* to = static_cast<float*>(args_.data[output]) + unit * width_;
      const int64_t count =
          list_shares(args_, row_positions, unit % slots_.rows, slots_.row_taps, input_width_, shares_);
      if (slots_.row_taps * slots_.column_taps == 1 && !permutes_) {
        spread<T>(plane + shares_[0].offset * int64_t{sizeof(T)}, to);
        continue;
      }
      blend<T>(has_vectors_, plane, std::span(shares_, count), input_width_, line_);
      if (permutes_) {
        permute(line_, starts_, vector_taps_, slots_.column_taps, width_, to);
      } else {
        spread<float>(reinterpret_cast<const std::byte*>(line_), to);
      }
    }
  }

 private:
  /// For narrow pixels, the taps of each element of a row. Those without weight read the zero after the line.
  void list_columns() const {
    Share* to = column_shares_;
    for (int64_t column = 0; column < slots_.columns; ++column) {
      const int64_t count = list_shares(args_, column_positions, column, slots_.column_taps, slots_.pixel, shares_);
      for (int64_t element = 0; element < slots_.pixel; ++element) {
        for (int64_t tap = 0; tap < slots_.column_taps; ++tap) {
          *to++ = tap < count ? Share{shares_[tap].offset + element, shares_[tap].weight} : Share{input_width_, 0};
        }
      }
    }
  }

  /// Returns whether each vector of outputs reads within one vector of the line, as where an image grows.
  bool list_vectors() const {
    const int64_t taps = slots_.column_taps;
    VectorTap* to = vector_taps_;
    for (int64_t first = 0; first < width_; first += lanes, to += taps) {
      const std::span shares(column_shares_ + first * taps, std::min<int64_t>(lanes, width_ - first) * taps);
      int64_t& start = starts_[first / lanes] = input_width_;
      for (const Share& share : shares) start = std::min(start, share.offset);
      std::fill_n(to, taps, VectorTap{});
      for (int64_t i = 0; i < std::ssize(shares); ++i) {
        if (shares[i].weight == 0) continue;
        if (shares[i].offset - start >= lanes) return false;
        to[i % taps].offsets[i / taps] = static_cast<std::int32_t>(shares[i].offset - start);
        to[i % taps].weights[i / taps] = shares[i].weight;
      }
    }
    return true;
  }

  template <typename Element>
  void spread(const std::byte* line, float* to) const {
    const int64_t taps = slots_.column_taps;
    if (slots_.pixel < lanes) {
      const auto function = taps == 1 ? gather<Element, 1> : taps == 2 ? gather<Element, 2> : gather<Element, 0>;
      return function(line, column_shares_, taps, width_, to);
    }
    for (int64_t column = 0; column < slots_.columns; ++column, to += slots_.pixel) {
      const int64_t count = list_shares(args_, column_positions, column, taps, slots_.pixel, shares_);
      blend<Element>(has_vectors_, line, std::span(shares_, count), slots_.pixel, to);
    }
  }

  const KernelArgs& args_;
  PlaneSlots<int64_t> slots_;
  bool has_vectors_;
  bool permutes_ = false;
  int64_t width_;
  int64_t input_width_;
  float* line_;
  Share* shares_;
  Share* column_shares_;
  VectorTap* vector_taps_;
  int64_t* starts_ = nullptr;
};

}  // namespace

KernelPlan plan_plane_resampling(const KernelRequest& request, int axis) {
  const Dims& from = request.inputs[image].shape;
  const Dims& shape = request.outputs[0].shape;
  const ThreeAxes axes(shape, axis, axis + 2);
  const Dim row_taps = request.inputs[row_positions].shape[1];
  const Dim column_taps = request.inputs[column_positions].shape[1];
  const Dim input_width = from[axis + 1] * axes.inner;
  const Dim width = shape[axis + 1] * axes.inner;
  const Dim listed = round_up(select(less(axes.inner, lanes), width, 0), lanes) * column_taps;
  const PlaneSlots<Dim> slots{from[axis],
                              from[axis + 1],
                              shape[axis],
                              shape[axis + 1],
                              axes.inner,
                              row_taps,
                              column_taps,
                              round_up((input_width + lanes) * 4, 64),
                              round_up((max(row_taps, column_taps) + listed) * int64_t{sizeof(Share)}, 64)};
  const bool has_bytes = request.inputs[image].dtype == DType::uint8;
  const auto run = [has_bytes, has_vectors = request.isa != Isa::portable](const KernelArgs& args) {
    if (has_bytes) {
      Resampler<std::uint8_t>(args, has_vectors).run();
    } else {
      Resampler<float>(args, has_vectors).run();
    }
    return true;
  };
  return {.kernel = fixed_kernel("resample planes", run),
          .slots = pack_slots(slots),
          .work = unless_empty(shape, axes.outer * shape[axis]),
          .unit_cost = floor_div(input_width * row_taps, 4) + width * column_taps + 20,
          .scratch_bytes = slots.line_bytes + slots.share_bytes + listed * int64_t{sizeof(VectorTap) / lanes + 1},
          .unit_flops = 2 * (input_width * row_taps + width * column_taps)};
}

}  // namespace shapevm::ops
