// Runs the convolution and pooling kernels against guard pages, on every instruction set, and compares with plain
// loops.
#include <algorithm>

#include "ops/kernels/window/convolution.hpp"
#include "tests/ops/kernels/kernel_rig.hpp"

namespace shapevm::ops {
namespace {

/// A window on one image, which has `height` rows. A height of 1 has one tap.
struct Case {
  int64_t taps, stride, dilation, pad, height, width, channels, filters;

  WindowAxis axis(int64_t size) const {
    if (size == 1) return {1, 1, 1, 1, 0, 0, 1};
    return {size, taps, stride, dilation, pad, pad, (size + 2 * pad - (taps - 1) * dilation - 1) / stride + 1};
  }
  WindowAxes axes() const { return {axis(height), axis(width)}; }
  int64_t rows() const { return axis(height).positions.value(); }
  int64_t columns() const { return axis(width).positions.value(); }
  int64_t tap_rows() const { return axis(height).taps.value(); }
  Case in_quads() const { return {taps, stride, dilation, pad, height, width, (channels + 3) / 4 * 4, filters}; }

  /// Calls `visit(position, tap, pixel)` for each pixel that the window reads.
  template <typename Visit>
  void slide(Visit visit) const {
    for (int64_t position = 0; position < rows() * columns(); ++position) {
      for (int64_t tap = 0; tap < tap_rows() * taps; ++tap) {
        const int64_t y = height == 1 ? 0 : position / columns() * stride + tap / taps * dilation - pad;
        const int64_t x = position % columns() * stride + tap % taps * dilation - pad;
        if (y >= 0 && y < height && x >= 0 && x < width) visit(position, tap, y * width + x);
      }
    }
  }
};

constexpr Case small_cases[] = {{1, 1, 1, 0, 5, 11, 4, 13}, {3, 1, 1, 1, 5, 7, 2, 5},   {3, 2, 1, 1, 5, 21, 10, 3},
                                {2, 3, 1, 0, 5, 26, 8, 2},  {1, 2, 1, 0, 5, 15, 26, 7}, {3, 1, 2, 0, 5, 19, 18, 1},
                                {3, 1, 1, 1, 5, 2, 34, 14}, {2, 1, 1, 3, 2, 3, 12, 17}, {3, 1, 2, 3, 3, 77, 2, 24}};

template <typename Test>
void on_each_case(std::span<const Case> cases, Test test) {
  on_each_rig([&](Rig& rig) {
    for (const Case& c : cases) {
      CAPTURE(c.taps, c.stride, c.width, c.channels);
      test(rig, c);
    }
  });
}

/// A transposed convolution goes from the window's positions back to the image, with the same weights. A `dtype` of
/// int8 stands for an image of int16, and uint8 for one of bytes.
void check_convolution(Rig& rig, const Case& c, Convolution convolution, DType dtype, bool is_constant,
                       double tolerance = 0) {
  const bool is_integer = !is_float(dtype) && !convolution.is_depthwise;
  const bool has_bytes = dtype == DType::uint8;
  if (has_bytes && is_integer && !takes_bytes(rig.code().isa())) return;
  const int64_t filters = convolution.is_depthwise ? c.channels : c.filters;
  const int64_t depth = convolution.is_depthwise ? 1 : c.channels;
  Sizes sizes[] = {{1, c.height, c.width, c.channels}, {1, c.rows(), c.columns(), filters}};
  if (convolution.is_transposed) std::swap(sizes[0], sizes[1]);
  Array x = rig.array(dtype == DType::int8 ? DType::int16 : dtype, sizes[0]);
  const Array x_zero = rig.array(DType::uint8, {});
  for (int& value : x.values) value = has_bytes ? (value & 255) - (x_zero.values[0] & 255) : value;
  if (!is_float(dtype)) dtype = is_integer ? DType::int8 : DType::float32;
  const Array w = rig.array(dtype, {filters, depth, c.tap_rows(), c.taps}, false, is_constant);
  const Array zeros = rig.array(DType::int8, {filters}, false, is_constant);
  const Array y = rig.array(is_integer ? DType::int32 : dtype, sizes[1]);
  const int64_t taps = c.tap_rows() * c.taps;
  std::vector<double> wanted(y.values.size());
  c.slide([&, sums = wanted.data(), inputs = x.values.data(), weights = w.values.data()](int64_t position, int64_t tap,
                                                                                         int64_t pixel) {
    for (int64_t filter = 0; filter < filters; ++filter) {
      const int zero = is_integer ? zeros.values[filter] : 0;
      for (int64_t i = 0; i < depth; ++i) {
        const int64_t in = pixel * c.channels + (convolution.is_depthwise ? filter : i);
        const int64_t out = position * filters + filter;
        const int weight = weights[(filter * depth + i) * taps + tap] - zero;
        sums[convolution.is_transposed ? in : out] += weight * inputs[convolution.is_transposed ? out : in];
      }
    }
  });
  convolution.axes = c.axes();
  convolution.groups = convolution.is_depthwise ? c.channels : 1;
  std::vector<const Array*> operands = {&x, &w};
  if (is_integer) operands.push_back(&zeros);
  if (has_bytes) operands.push_back(&x_zero);
  std::vector<Strided> inputs;
  std::vector<void*> data;
  for (const Array* operand : operands) {
    inputs.push_back(operand->layout);
    data.push_back(operand->data);
  }
  data.push_back(y.data);
  rig.check(convolution.plan(rig.request(inputs, y)), data, y.layout.dtype, wanted, tolerance);
}

TEST_CASE("convolutions are right and stay inside their operands", "[window]") {
  on_each_case(small_cases, [](Rig& rig, const Case& c) {
    for (const bool is_constant : {false, true}) {
      for (const int kind : {0, 1, 2, 3}) {
        CAPTURE(is_constant, kind);
        Convolution convolution;
        convolution.is_depthwise = kind % 2 == 1;
        convolution.is_transposed = kind >= 2;
        check_convolution(rig, c, convolution, DType::float32, is_constant);
        if (convolution.is_depthwise) check_convolution(rig, c, convolution, DType::uint8, is_constant);
      }
      check_convolution(rig, c, {}, DType::float64, is_constant);
      check_convolution(rig, c, {}, DType::int8, is_constant);
      check_convolution(rig, c.in_quads(), {}, DType::uint8, is_constant);
    }
  });
}

TEST_CASE("Winograd's tiles stay inside their operands, and are exact for integers", "[window]") {
  constexpr Case cases[] = {{3, 1, 1, 1, 9, 10, 34, 17},   {3, 1, 2, 2, 8, 15, 32, 41}, {5, 1, 1, 2, 6, 7, 32, 16},
                            {3, 1, 1, 1, 15, 16, 36, 50},  {3, 1, 1, 0, 1, 45, 38, 68}, {5, 1, 3, 6, 1, 35, 32, 19},
                            {11, 1, 2, 10, 1, 39, 32, 16}, {11, 1, 1, 5, 1, 60, 64, 80}};
  on_each_case(cases, [](Rig& rig, const Case& c) {
    check_convolution(rig, c, {}, DType::float32, true, 2e-3);  // The sums are around 100.
    check_convolution(rig, c, {}, DType::int8, true);
    check_convolution(rig, c.in_quads(), {}, DType::uint8, true);
  });
}

TEST_CASE("pools and planar filters are right and stay inside their images", "[window]") {
  on_each_case(small_cases, [](Rig& rig, const Case& c) {
    enum Kind { planar_filter, planar_max, float_max, byte_max };
    for (const Kind kind : {planar_filter, planar_max, float_max, byte_max}) {
      CAPTURE(kind);
      const bool is_planar = kind <= planar_max;
      const DType dtype = kind == byte_max ? DType::int8 : DType::float32;
      const auto image = [&](int64_t rows, int64_t columns) {
        return rig.array(dtype, is_planar ? Sizes{1, c.channels, rows, columns} : Sizes{1, rows, columns, c.channels});
      };
      const Array w = rig.array(DType::float32, {c.channels, 1, c.taps, c.taps});
      const Array x = image(c.height, c.width);
      const Array y = image(c.rows(), c.columns());
      std::vector<double> wanted(y.values.size(), kind == planar_filter ? 0 : kind == byte_max ? -128 : -INFINITY);
      c.slide([&](int64_t position, int64_t tap, int64_t pixel) {
        for (int64_t i = 0; i < c.channels; ++i) {
          double& result = wanted[is_planar ? i * c.rows() * c.columns() + position : position * c.channels + i];
          const double value = x.values[is_planar ? i * c.height * c.width + pixel : pixel * c.channels + i];
          result =
              kind == planar_filter ? result + value * w.values[i * c.taps * c.taps + tap] : std::max(result, value);
        }
      });
      ChannelPool pool;
      pool.axes = c.axes();
      if (kind == planar_filter) {
        rig.check(plan_planar(rig.request({w.layout, x.layout}, y), pool.axes, Pooling::weighted),
                  {w.data, x.data, y.data}, dtype, wanted);
      } else {
        const KernelRequest request = rig.request({x.layout}, y);
        rig.check(is_planar ? plan_planar(request, pool.axes, Pooling::max) : pool.plan(request), {x.data, y.data},
                  dtype, wanted);
      }
    }
  });
}

}  // namespace
}  // namespace shapevm::ops
