#include "ops/kernels/layers/sampling.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <span>

#include "ops/kernels/layers/vectors.hpp"
#include "ops/kernels/run_context.hpp"
#include "ops/kernels/slots.hpp"

namespace shapevm::ops {
namespace {

template <typename T>
struct Tap {
  std::int64_t offset;  ///< In elements.
  T weight;
};

template <typename T>
using Taps = std::span<const Tap<T>>;

/// For each channel, joins `start` with the weighted pixel of every pair of an outer and an inner tap.
template <typename T, bool takes_max>
void blend(std::byte* out, const std::byte* image, Taps<T> outer, Taps<T> inner, std::int64_t channels, T start) {
  in_vectors<T>(channels, [&]<int lanes, int vectors>(std::int64_t first) {
    Lanes<T, lanes> joined[vectors] = {}, pixel;
#pragma GCC unroll 4
    for (auto& part : joined) part.values += start;
    for (const Tap<T>& row : outer) {
      for (const Tap<T>& column : inner) {
        const T weight = row.weight * column.weight;
#pragma GCC unroll 4
        for (int i = 0; i < vectors; ++i) {
          pixel.load(image, row.offset + column.offset + first + i * lanes);
          pixel.values *= weight;
          if constexpr (takes_max) {
            const auto wins = (joined[i].values < pixel.values) | (pixel.values != pixel.values);  // NOLINT: NaN wins.
            joined[i].values = wins ? pixel.values : joined[i].values;
          } else {
            joined[i].values += pixel.values;
          }
        }
      }
    }
#pragma GCC unroll 4
    for (int i = 0; i < vectors; ++i) joined[i].store(out, first + i * lanes);
  });
}

/// Within what int64 holds with room to spare. NaN goes far outside any image.
template <typename T>
T bounded(T position) {
  constexpr T far = T{1LL << 40};
  return position > -far ? std::min(position, far) : -far;
}

/// Keys' kernel with a = -0.75, at a distance of up to 2.
template <typename T>
T cubic_weight(T distance) {
  constexpr T a = -0.75;
  return distance <= 1 ? ((a + 2) * distance - (a + 3)) * distance * distance + 1
                       : (((distance - 5) * distance + 8) * distance - 4) * a;
}

/// The pixel that stands in for one outside an axis, or -1 for none.
std::int64_t padded_index(std::int64_t index, std::int64_t size, GridSampling::Padding padding) {
  using enum GridSampling::Padding;
  if (padding == zeros || size == 0) return -1;
  if (padding == border || size == 1) return std::clamp<std::int64_t>(index, 0, size - 1);
  const std::int64_t period = padding == reflect_at_edges ? 2 * size : 2 * size - 2;
  index = (index % period + period) % period;
  return index < size ? index : period - index - (padding == reflect_at_edges ? 1 : 0);
}

template <typename T>
struct GridSlots {
  T points, channels, image_elements;
};

template <typename T, int taps>
struct GridSampler {
  static constexpr std::int64_t channels_per_poll = 1 << 16;

  GridSampling::Padding padding;
  int axes;
  bool has_factors;

  int axis_taps(T position, std::int64_t size, std::int64_t stride, Tap<T>* out) const {
    position = bounded(position);
    const T whole = taps == 1 ? std::nearbyint(position) : std::floor(position);
    const T fraction = position - whole;
    int count = 0;
#pragma GCC unroll 4
    for (int tap = -(taps / 4); tap < taps - taps / 4; ++tap) {
      std::int64_t index = static_cast<std::int64_t>(whole) + tap;
      if (index < 0 || index >= size) index = padded_index(index, size, padding);
      const T distance = tap > 0 ? static_cast<T>(tap) - fraction : fraction - static_cast<T>(tap);
      if (index >= 0)
        out[count++] = {index * stride, taps == 1 ? 1 : taps == 2 ? 1 - distance : cubic_weight(distance)};
    }
    return count;
  }

  bool operator()(const KernelArgs& args) const {
    const auto [points, channels, image_elements] = read_slots<GridSlots>(args);
    const std::int64_t* sizes = slots_after<GridSlots>(args);  // The last axis first.
    std::byte* out = bytes_of(args, has_factors ? 3 : 2);
    std::int64_t image = args.begin / points, next_image = (image + 1) * points;
    for (std::int64_t point = args.begin; point < args.end; ++point) {
      if (point == next_image) ++image, next_image += points;
      const auto taps_of = [&](int axis, std::int64_t stride, Tap<T>* found) {
        return axis_taps(load_at<T>(args.data[1], point * axes + axis), sizes[axis], stride, found);
      };
      Tap<T> inner[taps], outer[taps * taps];
      const int inner_count = taps_of(0, channels, inner);
      int outer_count = 1;
      outer[0] = {0, 1};
      if (axes > 1) outer_count = taps_of(1, channels * sizes[0], outer);
      if (axes > 2) {
        Tap<T> planes[taps];
        const int plane_count = taps_of(2, channels * sizes[0] * sizes[1], planes);
        for (int i = outer_count * plane_count; i-- > 0;) {
          const Tap<T> row = outer[i % outer_count], plane = planes[i / outer_count];
          outer[i] = {row.offset + plane.offset, row.weight * plane.weight};
        }
        outer_count *= plane_count;
      }
      for (int i = 0; has_factors && i < inner_count; ++i) inner[i].weight *= load_at<T>(args.data[2], point);
      for (std::int64_t first = 0; first < channels; first += channels_per_poll) {
        if (first > 0 && !run_may_continue()) return true;
        blend<T, false>(out + (point * channels + first) * sizeof(T),
                        bytes_of(args, 0) + (image * image_elements + first) * sizeof(T), {outer, outer + outer_count},
                        {inner, inner + inner_count}, std::min(channels - first, channels_per_poll), 0);
      }
    }
    return true;
  }
};

template <typename T>
std::shared_ptr<const Kernel> grid_kernel(Isa isa, GridSampling sampling, int axes, bool has_factors) {
  const auto with_taps = [&]<int taps>() {
    return vector_kernel("grid sample", isa, GridSampler<T, taps>{sampling.padding, axes, has_factors});
  };
  if (sampling.taps == 1) return with_taps.template operator()<1>();
  return sampling.taps == 2 ? with_taps.template operator()<2>() : with_taps.template operator()<4>();
}

template <typename T>
struct RegionSlots {
  T images, height, width, channels, rows, columns, most_taps;
};

/// One axis of one region, cut into bins.
template <typename T>
class Bins {
 public:
  Bins(const RegionPooling& pooling, T first, T last, std::int64_t bins, std::int64_t size, std::int64_t stride)
      : mode_(pooling.mode), size_(size), stride_(stride), start_(bounded(first)) {
    last = bounded(last);
    if (mode_ == RegionPooling::Mode::max_of_pixels) start_ = std::round(start_), last = std::round(last) + 1;
    bin_size_ = std::max(last - start_, static_cast<T>(pooling.least_size)) / static_cast<T>(bins);
    is_adaptive_ = pooling.samples == 0;
    samples_ = is_adaptive_ ? static_cast<std::int64_t>(std::ceil(bin_size_)) : pooling.samples;
  }

  /// `leaves_image` is set if a sample lies outside the image, where it counts as 0.
  Taps<T> taps(std::int64_t bin, std::span<Tap<T>> room, bool& leaves_image) const {
    if (mode_ == RegionPooling::Mode::max_of_pixels) return pixels(bin, room);
    const T from = start_ + static_cast<T>(bin) * bin_size_, share = 1 / static_cast<T>(samples_);
    std::int64_t first = 0, last = samples_;
    if (is_adaptive_ && samples_ > 2) {  // A region may be far larger than the image.
      const double step = static_cast<double>(bin_size_) / static_cast<double>(samples_);
      first = std::max<std::int64_t>(static_cast<std::int64_t>((-1.0 - from) / step) - 2, 0);
      last = std::min(samples_, first + std::ssize(room) / 2);
    }
    leaves_image = leaves_image || first > 0 || last < samples_;
    std::size_t count = 0;
    const auto add = [&](std::int64_t index, T weight) {
      const std::int64_t offset = index * stride_;
      if (mode_ == RegionPooling::Mode::average) {
        weight *= share;
        for (std::size_t i = count; i > 0 && i + 2 > count; --i) {  // Neighbouring samples share pixels.
          if (room[i - 1].offset != offset) continue;
          room[i - 1].weight += weight;
          return;
        }
      }
      room[count++] = {offset, weight};
    };
    for (std::int64_t i = first; i < last; ++i) {
      T position = from + (static_cast<T>(i) + T{0.5}) * bin_size_ / static_cast<T>(samples_);
      if (size_ == 0 || position < -1 || position > static_cast<T>(size_)) {
        leaves_image = true;
        continue;
      }
      position = std::clamp<T>(position, 0, static_cast<T>(size_ - 1));
      const std::int64_t low = std::min(static_cast<std::int64_t>(position), size_ - 1);
      add(low, 1 - (position - static_cast<T>(low)));
      add(std::min(low + 1, size_ - 1), position - static_cast<T>(low));
    }
    return room.first(count);
  }

 private:
  Taps<T> pixels(std::int64_t bin, std::span<Tap<T>> room) const {
    const auto inside = [&](T at) {
      return std::clamp<std::int64_t>(static_cast<std::int64_t>(start_ + at), 0, size_);
    };
    const std::int64_t end = inside(std::ceil(static_cast<T>(bin + 1) * bin_size_));
    std::size_t count = 0;
    for (auto i = inside(std::floor(static_cast<T>(bin) * bin_size_)); i < end; ++i) room[count++] = {i * stride_, 1};
    return room.first(count);
  }

  RegionPooling::Mode mode_;
  std::int64_t size_, stride_, samples_;
  T start_, bin_size_;
  bool is_adaptive_;
};

/// A unit of work is one row of one region's bins.
template <typename T>
struct RegionPooler {
  RegionPooling pooling;

  bool operator()(const KernelArgs& args) const {
    const auto [images, height, width, channels, rows, columns, most_taps] = read_slots<RegionSlots>(args);
    const std::span room(reinterpret_cast<Tap<T>*>(args.scratch), 2 * most_taps);
    Pace pace;
    for (std::int64_t unit = args.begin; unit < args.end; ++unit) {
      const std::int64_t region = unit / rows, number = load_at<std::int64_t>(args.data[2], region);
      if (number < 0 || number >= images) {
        *args.fault = {.value = number, .position = region, .highest = images - 1, .holder = 2};
        return false;
      }
      const std::byte* image = bytes_of(args, 0) + number * height * width * channels * sizeof(T);
      const auto corner = [&](int index) { return load_at<T>(args.data[1], 4 * region + index); };
      const Bins<T> down(pooling, corner(1), corner(3), rows, height, width * channels);
      const Bins<T> across(pooling, corner(0), corner(2), columns, width, channels);
      bool row_leaves = false;
      const Taps<T> outer = down.taps(unit % rows, room.first(most_taps), row_leaves);
      for (std::int64_t column = 0; column < columns; ++column) {
        bool leaves = row_leaves;
        const Taps<T> inner = across.taps(column, room.last(most_taps), leaves);
        std::byte* out = bytes_of(args, 3) + (unit * columns + column) * channels * sizeof(T);
        if (pooling.mode == RegionPooling::Mode::average) {
          blend<T, false>(out, image, outer, inner, channels, 0);
        } else {
          const bool has_zero = leaves || outer.empty() || inner.empty();
          blend<T, true>(out, image, outer, inner, channels, has_zero ? 0 : -std::numeric_limits<T>::infinity());
        }
        if (!pace.spend(100 + 20 * pooling.samples + std::ssize(outer) * std::ssize(inner) * (channels / 4 + 4)))
          return true;
      }
    }
    return true;
  }
};

}  // namespace

KernelPlan plan_grid_sample(const KernelRequest& request, GridSampling sampling) {
  const Dims &image = request.inputs[0].shape, &result = request.outputs[0].shape;
  const int axes = static_cast<int>(image.size()) - 2;
  const auto make = request.inputs[0].dtype == DType::float32 ? grid_kernel<float> : grid_kernel<double>;
  const Dim products = product(Dims(axes, sampling.taps)) * image.back();
  return {.kernel = make(request.isa, sampling, axes, request.inputs.size() == 3),
          .slots = pack_slots(GridSlots<Dim>{result[1], image.back(), product(std::span(image).subspan(1))},
                              {image.rbegin() + 1, image.rend() - 1}),
          .work = unless_empty(result, result[0] * result[1]),
          .unit_cost = floor_div(products, 4) + 50,
          .unit_flops = products * 2};
}

KernelPlan plan_region_pool(const KernelRequest& request, RegionPooling pooling) {
  const Dims &image = request.inputs[0].shape, &result = request.outputs[0].shape;
  // A sample has two taps, and adaptive samples lie more than half a pixel apart.
  const Dim most_taps = (max(image[1], image[2]) * 2 + 12 + pooling.samples) * 2;
  return {
      .kernel = request.inputs[0].dtype == DType::float32
                    ? vector_kernel("region pool", request.isa, RegionPooler<float>{pooling})
                    : vector_kernel("region pool", request.isa, RegionPooler<double>{pooling}),
      .slots = pack_slots(RegionSlots<Dim>{image[0], image[1], image[2], image[3], result[1], result[2], most_taps}),
      .work = unless_empty(result, result[0] * result[1]),
      .unit_cost = result[2] * (image[3] * 3 + 100),
      .scratch_bytes = most_taps * static_cast<std::int64_t>(2 * sizeof(Tap<double>))};
}

}  // namespace shapevm::ops
