#include "ops/kernels/window/resampling.hpp"

#include <algorithm>
#include <cmath>

#include "ops/kernels/fixed.hpp"
#include "ops/kernels/index/combine.hpp"
#include "ops/kernels/run_context.hpp"

namespace shapevm::ops {
namespace {

struct AxisGeometry {
  double input_size;
  double output_size;
  double numerator;
  double denominator;
  double crop_start;
  double crop_end;

  double coordinate(Resampling::Mapping mapping, double position) const {
    using enum Resampling::Mapping;
    const double unrounded_size = input_size * numerator / denominator;
    const double centered = (position + 0.5) * denominator / numerator;
    switch (mapping) {
      case half_pixel:
        return centered - 0.5;
      case half_pixel_symmetric:
        return input_size / 2 * (1 - output_size / unrounded_size) + centered - 0.5;
      case pytorch_half_pixel:
        return output_size > 1 ? centered - 0.5 : 0;
      case align_corners:
        return output_size > 1 ? position * (input_size - 1) / (output_size - 1) : 0;
      case asymmetric:
        return position * denominator / numerator;
      case tf_half_pixel:
        return centered;
      case crop:
        if (output_size <= 1) return (crop_start + crop_end) / 2 * (input_size - 1);
        return crop_start * (input_size - 1) +
               position * (crop_end - crop_start) * (input_size - 1) / (output_size - 1);
    }
    return 0;
  }
};

double nearest(const Resampling& how, double coordinate) {
  // A float32 scale such as 1/3 is slightly off, which must not tip a coordinate that is meant to be whole.
  if (how.has_inexact_scale && std::abs(coordinate) < 0x1p20) coordinate = static_cast<float>(coordinate);
  switch (how.rounding) {
    case Resampling::Rounding::half_down:
      return std::ceil(coordinate - 0.5);
    case Resampling::Rounding::half_up:
      return std::floor(coordinate + 0.5);
    case Resampling::Rounding::floor:
      return std::floor(coordinate);
    case Resampling::Rounding::ceil:
      return std::ceil(coordinate);
  }
  return 0;
}

/// The triangle filter, or Keys' cubic convolution.
double filter_weight(const Resampling& how, double distance) {
  if (how.filter == Resampling::Filter::linear) return std::max(1 - distance, 0.0);
  const double a = how.cubic_coefficient;
  if (distance <= 1) return ((a + 2) * distance - (a + 3)) * distance * distance + 1;
  return distance < 2 ? a * (((distance - 5) * distance + 8) * distance - 4) : 0;
}

/// NaN gives 0.
std::int64_t clamped(double position, std::int64_t size) {
  if (position >= static_cast<double>(size - 1)) return size - 1;
  return position > 0 ? static_cast<std::int64_t>(position) : 0;
}

/// A unit is one position in the output. Slots: the input's size, the output's, and the number of taps.
bool find_taps(const KernelArgs& args, const Resampling& how) {
  const auto [input_size, output_size, taps] = first_slots<3>(args);
  const AxisGeometry geometry{static_cast<double>(input_size), static_cast<double>(output_size),
                              load_at<double>(args.data[0]),   load_at<double>(args.data[1]),
                              load_at<double>(args.data[2]),   load_at<double>(args.data[3])};
  const double narrowing = how.antialias ? std::min(geometry.numerator / geometry.denominator, 1.0) : 1;
  const double radius = (how.filter == Resampling::Filter::linear ? 1 : 2) / narrowing;
  Pace pace;
  for (std::int64_t unit = args.begin; unit < args.end; ++unit) {
    auto* positions = static_cast<std::int64_t*>(args.data[4]) + unit * taps;
    auto* weights = static_cast<double*>(args.data[5]) + unit * taps;
    const double coordinate = geometry.coordinate(how.mapping, static_cast<double>(unit));
    store_at(args.data[6], unit, !(coordinate >= 0 && coordinate <= geometry.input_size - 1));
    if (how.filter == Resampling::Filter::nearest) {
      *positions = clamped(nearest(how, coordinate), input_size);
      *weights = 1;
      continue;
    }
    double sum = 0;
    for (std::int64_t tap = 0; tap < taps; ++tap) {
      const double position = std::floor(coordinate - radius) + 1 + static_cast<double>(tap);
      const bool is_excluded = how.excludes_outside && (position < 0 || position >= geometry.input_size);
      positions[tap] = clamped(position, input_size);
      weights[tap] = is_excluded ? 0 : filter_weight(how, std::abs(position - coordinate) * narrowing);
      sum += weights[tap];
      if (!pace.spend(40)) return true;
    }
    for (std::int64_t tap = 0; tap < taps && sum != 0 && pace.spend(5); ++tap) weights[tap] /= sum;
  }
  return true;
}

/// Interpolates between neighbouring elements. A `fixed_taps` of 0 stands for `taps`.
template <typename T, std::int64_t fixed_taps>
void interpolate_line(T* out, const std::byte* line, const std::int64_t* sources, const double* weights,
                      std::int64_t count, std::int64_t taps) {
  if (fixed_taps != 0) taps = fixed_taps;
  Pace pace;
  for (std::int64_t i = 0; i < count; ++i, sources += taps, weights += taps) {
    double sum = 0;
#pragma GCC unroll 2
    for (std::int64_t tap = 0; tap < taps; ++tap) {
      if (weights[tap] != 0) sum += weights[tap] * load_at<T>(line, sources[tap]);
      if (fixed_taps == 0 && !pace.spend(4)) return;
    }
    out[i] = static_cast<T>(sum);
  }
}

/// A unit is one position in the output, with all later axes. Slots: as for `find_taps`, then the elements of a unit.
/// Taps without weight are skipped, so that an infinity there does not spread.
template <typename T>
bool interpolate(const KernelArgs& args, RowAccumulator accumulate) {
  const auto [input_size, output_size, taps, inner] = first_slots<4>(args);
  const std::int64_t row_bytes = inner * std::int64_t{sizeof(T)};
  Pace pace;
  for (std::int64_t unit = args.begin, block = unit / output_size; unit < args.end; ++block) {
    const std::int64_t position = unit - block * output_size;
    const std::int64_t count = std::min(output_size - position, args.end - unit);
    const std::byte* rows = bytes_of(args, 0) + block * input_size * row_bytes;
    const auto* sources = static_cast<const std::int64_t*>(args.data[1]) + position * taps;
    const auto* weights = static_cast<const double*>(args.data[2]) + position * taps;
    T* out = static_cast<T*>(args.data[3]) + unit * inner;
    unit += count;
    if (inner == 1) {
      (taps == 2 ? interpolate_line<T, 2> : interpolate_line<T, 0>)(out, rows, sources, weights, count, taps);
      continue;
    }
    for (std::int64_t i = 0; i < count; ++i, out += inner, sources += taps, weights += taps) {
      std::memset(out, 0, static_cast<std::size_t>(row_bytes));
      for (std::int64_t tap = 0; tap < taps; ++tap) {
        if (weights[tap] != 0) accumulate(out, rows + sources[tap] * row_bytes, weights[tap], inner);
        if (!pace.spend(inner + 10)) return true;
      }
    }
  }
  return true;
}

}  // namespace

KernelPlan plan_resampling_taps(const KernelRequest& request, const Resampling& how, Dim input_size) {
  const Dims& table = request.outputs[0].shape;
  const auto run = [how](const KernelArgs& args) { return find_taps(args, how); };
  return {fixed_kernel("resampling taps", run), {input_size, table[0], table[1]}, table[0], table[1] * 30};
}

KernelPlan plan_interpolation(const KernelRequest& request, int axis) {
  const DType dtype = request.inputs[0].dtype;
  const ThreeAxes output(request.outputs[0].shape, axis, axis + 1);
  const Dim taps = request.inputs[1].shape[1];
  const auto apply = dtype == DType::float32 ? interpolate<float> : interpolate<double>;
  const auto run = [apply, accumulate = row_accumulator(dtype, request.isa)](const KernelArgs& args) {
    return apply(args, accumulate);
  };
  return {.kernel = fixed_kernel("interpolate", run),
          .slots = {request.inputs[0].shape[axis], output.along, taps, output.inner},
          .work = unless_empty(request.outputs[0].shape, output.outer * output.along),
          .unit_cost = taps * (floor_div(output.inner, 4) + 3),
          .unit_flops = taps * output.inner * 2};
}

}  // namespace shapevm::ops
