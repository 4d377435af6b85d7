// Takes packed filters to the points of a Winograd scheme, at load.
#include <algorithm>
#include <cmath>
#include <limits>

#include "core/text.hpp"
#include "ops/kernels/avx2.hpp"
#include "ops/kernels/product/weights/weight.hpp"
#include "ops/kernels/window/winograd/winograd.hpp"

namespace shapevm::ops {
namespace {

using std::int64_t;

/// One tap's share in a point.
template <typename T>
struct Share {
  int64_t offset;  ///< In the packed panel, in elements.
  T factor;
};

template <typename T>
std::vector<Share<T>> shares_of(const PointLayout& points, const FilterLayout& layout, int point, int64_t chunk) {
  const WinogradScheme& scheme = points.scheme;
  const auto factor = [&](int at, int64_t tap) {
    return scheme.of_filter[at][tap] / (is_float(layout.source) ? static_cast<double>(scheme.divisors[at]) : 1.0);
  };
  std::vector<Share<T>> shares;
  for (int64_t tap = 0; tap < layout.taps; ++tap) {
    double share = 0;
    if (points.axes == 2) {
      share = factor(point / scheme.points(), tap / scheme.taps) * factor(point % scheme.points(), tap % scheme.taps);
    } else if (std::min(tap / scheme.outputs, points.chunks - 1) == chunk) {
      share = factor(point, tap - chunk * scheme.outputs);
    }
    if (share != 0)
      shares.push_back({tap * layout.steps() * layout.columns * layout.step_depth(), static_cast<T>(share)});
  }
  return shares;
}

/// Winograd's method runs only where code is generated, so AVX2 is there. `count` is a multiple of 16.
template <typename From, typename T>
SHAPEVM_AVX2 void add_shares(const From* panel, const std::vector<Share<T>>& shares, int64_t count, T* to) {
  constexpr int64_t run = 16;  // A constant count lets the loops be vectorized.
  for (int64_t first = 0; first < count; first += run) {
    T sums[run] = {};
    for (const Share<T>& share : shares) {
      const From* from = panel + share.offset + first;
      for (int64_t i = 0; i < run; ++i) sums[i] = static_cast<T>(sums[i] + from[i] * share.factor);
    }
    if constexpr (std::is_floating_point_v<T>) {
      for (T& sum : sums) sum = std::abs(sum) < std::numeric_limits<T>::min() ? 0 : sum;
    }
    std::memcpy(to + first, sums, sizeof sums);
  }
}

template <typename From, typename T>
void transform(const PointLayout& points, const FilterLayout& layout, const Tensor& packed, void* result) {
  const int64_t count = layout.steps() * layout.columns * layout.step_depth();
  std::vector<std::vector<Share<T>>> shares;
  for (int point = 0; point < points.points(); ++point) {
    for (int64_t chunk = 0; chunk < points.chunks; ++chunk)
      shares.push_back(shares_of<T>(points, layout, point, chunk));
  }
  for (int64_t panel = 0; panel < layout.panels_in_group(); ++panel) {
    const From* from = static_cast<const From*>(packed.data()) + panel * layout.taps * count;
    for (int64_t i = 0; i < std::ssize(shares); ++i) {
      const int64_t point = panel / points.panels * points.points() + i / points.chunks;
      const int64_t place = (point * points.panels + panel % points.panels) * points.chunks + i % points.chunks;
      add_shares(from, shares[i], count, static_cast<T*>(result) + place * count);
    }
  }
}

template <typename T>
int64_t heaviest(const FilterLayout& layout, const T* weights) {
  constexpr int64_t run = 16;
  int64_t most = 0;
  const int64_t width = 2 * layout.columns;
  for (int64_t panel = 0; panel < layout.panels_in_group(); ++panel, weights += layout.taps * layout.steps() * width) {
    for (int64_t first = 0; first < width; first += run) {
      std::int32_t sums[run] = {};
      for (int64_t step = 0; step < layout.taps * layout.steps(); ++step) {
        for (int64_t i = 0; i < run; ++i) sums[i] += std::abs(weights[step * width + first + i]);
      }
      for (int64_t i = 0; i < run; i += 2) most = std::max<int64_t>(most, sums[i] + sums[i + 1]);
    }
  }
  return most;
}

}  // namespace

Tensor transformed_filters(Planner& planner, const PointLayout& points, const FilterLayout& layout,
                           const Tensor& packed) {
  const int64_t sizes[] = {points.axes, points.scheme.outputs, points.scheme.taps, points.panels};
  return planner.derived_constant(cat({"winograd ", reinterpret_cast<std::uintptr_t>(packed.data()), sizes}), [&] {
    Tensor tensor = allocate_weight(points.blocks() * points.points() * points.point_bytes());
    if (layout.packed == DType::float32) {
      transform<float, float>(points, layout, packed, tensor.mutable_data());
    } else if (layout.packed == DType::int8) {
      transform<std::int8_t, std::int16_t>(points, layout, packed, tensor.mutable_data());
    } else {
      transform<std::int16_t, std::int16_t>(points, layout, packed, tensor.mutable_data());
    }
    return tensor;
  });
}

int64_t heaviest_filter(Planner& planner, const FilterLayout& layout, const Tensor& packed) {
  const Tensor found =
      planner.derived_constant(cat({"heaviest ", reinterpret_cast<std::uintptr_t>(packed.data())}), [&] {
        const int64_t most = layout.packed == DType::int8
                                 ? heaviest(layout, static_cast<const std::int8_t*>(packed.data()))
                                 : heaviest(layout, static_cast<const std::int16_t*>(packed.data()));
        return Tensor::copy_of(DType::int64, {}, &most);
      });
  return load_at<int64_t>(found.data());
}

}  // namespace shapevm::ops
