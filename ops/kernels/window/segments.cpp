#include "ops/kernels/window/segments.hpp"

namespace shapevm::ops {
namespace {

/// Sets `columns` and `slices`.
std::vector<Strided> as_matrices(const KernelRequest& request, const Dims& image_strides, Dim& columns, Dim& slices) {
  std::vector<Strided> results = request.epilogue.operands;
  results.insert(results.end(), request.outputs.begin(), request.outputs.end());
  const Dims& shape = request.outputs[0].shape;
  const std::size_t last = shape.size() - 1;
  std::size_t first_column = last;
  columns = shape[last];
  const auto continues = [&](const Strided& x) {
    return shape[first_column - 1] == 1 || x.strides[first_column - 1] == x.strides[last] * columns;
  };
  // A last axis of size 1 has no stride to continue.
  while (first_column > 2 && shape[last] != 1 && std::all_of(results.begin(), results.end(), continues)) {
    columns = columns * shape[--first_column];
  }
  slices = product(std::span(shape).subspan(2, first_column - 2));

  Dims matrix_shape = {shape[0]};
  matrix_shape.insert(matrix_shape.end(), shape.begin() + 2, shape.begin() + static_cast<std::ptrdiff_t>(first_column));
  matrix_shape.insert(matrix_shape.end(), {shape[1], columns});
  std::vector<Strided> matrices;
  for (std::size_t i = 0; i < request.inputs.size(); ++i) {
    matrices.push_back({request.inputs[i].dtype, matrix_shape, {image_strides[i]}});
    matrices.back().strides.resize(matrix_shape.size());
  }
  for (const Strided& x : results) {
    Dims strides = {x.strides[0]};
    strides.insert(strides.end(), x.strides.begin() + 2, x.strides.begin() + static_cast<std::ptrdiff_t>(first_column));
    strides.insert(strides.end(), {x.strides[1], x.strides[last]});
    matrices.push_back({x.dtype, matrix_shape, strides});
  }
  return matrices;
}

/// How many lanes from `start` on, `stride` apart, lie before `bound`, up to `count`.
[[gnu::always_inline]] inline std::uint8_t lanes_before(std::int64_t bound, std::int64_t start, std::int64_t stride,
                                                        std::int64_t count) {
  if (start >= bound) return 0;
  if (start + (count - 1) * stride < bound) return static_cast<std::uint8_t>(count);
  return static_cast<std::uint8_t>(stride <= 2 ? (bound - start + stride - 1) >> (stride - 1)
                                               : divide_up(bound - start, stride));
}

}  // namespace

SHAPEVM_AVX2 __m256 read_lanes(const std::byte* at, std::int64_t stride, int low, int high) noexcept {
  float values[avx2::lanes] = {};
  for (int lane = low; lane < high; ++lane) values[lane] = load_at<float>(at + lane * stride * 4);
  return _mm256_loadu_ps(values);
}

WindowLayout::WindowLayout(const KernelRequest& request, const Dims& image_strides, Dims& slots)
    : batch(as_matrices(request, image_strides, columns, slices), 0, slots, rows, count) {}

void Window::append_slots(const WindowAxes& axes, Dims& slots) {
  slots.emplace_back(std::ssize(axes));
  for (const WindowAxis& axis : axes) {
    slots.insert(slots.end(),
                 {axis.size, axis.taps, axis.stride, axis.dilation, axis.pad_before, axis.pad_after, axis.positions});
  }
}

Window::Window(const std::int64_t* slots) noexcept : rank(static_cast<int>(slots[0])) {
  std::memcpy(axes, slots + 1, rank * sizeof(Axis));
  for (int i = 0; i < rank; ++i) {
    size *= axes[i].size;
    taps *= axes[i].taps;
    positions *= axes[i].positions;
  }
}

int Window::segments(std::int64_t tap, std::int64_t first, std::int64_t count, Segment* to) const noexcept {
  std::int64_t at[limits::rank];
  std::int64_t shift[limits::rank];
  for (int i = rank - 1; i > 0; --i) {
    shift[i] = tap % axes[i].taps * axes[i].dilation - axes[i].pad_before;
    tap /= axes[i].taps;
    at[i] = first % axes[i].positions;
    first /= axes[i].positions;
  }
  shift[0] = tap * axes[0].dilation - axes[0].pad_before;
  at[0] = first;

  const int last = rank - 1;
  const Axis line = axes[last];
  Segment* next = to;
  for (std::int64_t done = 0; done < count;) {
    bool inside = true;
    std::int64_t line_number = 0;
    for (int i = 0; i < last && inside; ++i) {
      const std::int64_t index = at[i] * axes[i].stride + shift[i];
      inside = index >= 0 && index < axes[i].size;
      line_number = inside ? line_number * axes[i].size + index : 0;
    }
    const std::int64_t end = std::min(count, done + line.positions - at[last]);
    std::int64_t start = at[last] * line.stride + shift[last];
    for (; done < end; start += avx2::lanes * line.stride) {
      const std::int64_t lanes = std::min<std::int64_t>(avx2::lanes, end - done);
      const std::uint8_t low = lanes_before(0, start, line.stride, lanes);
      const std::uint8_t high = inside ? lanes_before(line.size, start, line.stride, lanes) : low;
      *next++ = {low < high ? line_number * line.size + start : 0, static_cast<std::int32_t>(done),
                 static_cast<std::uint8_t>(lanes), low, high};
      done += lanes;
    }
    at[last] = 0;
    for (int i = last - 1; i >= 0 && ++at[i] == axes[i].positions; --i) at[i] = 0;
  }
  return static_cast<int>(next - to);
}

}  // namespace shapevm::ops
