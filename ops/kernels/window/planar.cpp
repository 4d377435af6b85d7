// Pooling and depthwise convolution on images whose channels are planes. Vectors run along a line of the image.
#include <cmath>
#include <limits>

#include "ops/kernels/run_context.hpp"
#include "ops/kernels/window/segments.hpp"

namespace shapevm::ops {
namespace {

using avx2::lanes;

enum Slot { rows_slot, columns_slot, slices_slot, row_blocks_slot, column_blocks_slot, input_bytes_slot, window_slot };

/// A unit's running results and the part of the image behind them fit in the first-level cache.
constexpr std::int64_t max_channels = 16;
constexpr std::int64_t max_columns = 128;

enum class Fold : std::uint8_t { weighted_sum, sum, max };

/// The taps that one pass over the running results takes in.
constexpr int pass_taps = 3;

/// One pass over a unit. The running results are [segment][channel][lane].
struct TapJob {
  std::span<const Segment> segments;  ///< Of the first tap. Those of each next one are `max_columns` further on.
  int taps;
  std::int64_t lane_stride;
  Images images;
  const std::byte* weights;
  std::int64_t weight_step;  ///< Between channels, in bytes.
  void* results;
  std::int64_t* offsets;  ///< Where in its image each maximum lies, or null.
};

template <Fold How>
SHAPEVM_AVX2 inline __m256 fold_vector(__m256 result, __m256 x, __m256 valid, float weight) {
  if constexpr (How == Fold::weighted_sum) return _mm256_fmadd_ps(x, _mm256_set1_ps(weight), result);
  if constexpr (How == Fold::sum) return _mm256_add_ps(x, result);
  const __m256 padding = _mm256_andnot_ps(valid, _mm256_set1_ps(-std::numeric_limits<float>::infinity()));
  // The instruction keeps a NaN in its second operand. One in the first is put in as all ones.
  return _mm256_or_ps(_mm256_max_ps(_mm256_or_ps(x, padding), result), _mm256_cmp_ps(x, x, _CMP_UNORD_Q));
}

/// A missing tap reads only padding, with a weight of 0.
template <Fold How, int Stride>
SHAPEVM_AVX2 void fold_vectors(const TapJob& shared) {
  const TapJob job = shared;  // A copy that the stores cannot alias.
  float weights[max_channels][pass_taps] = {};
  for (std::int64_t i = 0; How == Fold::weighted_sum && i < job.images.count; ++i) {
    for (int tap = 0; tap < job.taps; ++tap) {
      weights[i][tap] = load_at<float>(job.weights + i * job.weight_step + std::int64_t{tap} * 4);
    }
  }
  auto* result = static_cast<__m256*>(job.results);
  for (const Segment& segment : job.segments) {
    const Segment padding{.offset = segment.offset};
    const SegmentReader<Stride> a(segment, job.lane_stride, job.images);
    const SegmentReader<Stride> b(job.taps > 1 ? (&segment)[max_columns] : padding, job.lane_stride, job.images);
    const SegmentReader<Stride> c(job.taps > 2 ? (&segment)[2 * max_columns] : padding, job.lane_stride, job.images);
    const bool whole = a.is_whole() && b.is_whole() && c.is_whole();
    const std::byte* image = job.images.first;
    for (std::int64_t i = 0; i < job.images.count; ++i, ++result, image += job.images.step) {
      __m256 value = *result;
      if (whole) [[likely]] {
        value = fold_vector<How>(value, a.read_whole(image), a.valid(), weights[i][0]);
        value = fold_vector<How>(value, b.read_whole(image), b.valid(), weights[i][1]);
        value = fold_vector<How>(value, c.read_whole(image), c.valid(), weights[i][2]);
      } else {
        value = fold_vector<How>(value, a.read(image), a.valid(), weights[i][0]);
        value = fold_vector<How>(value, b.read(image), b.valid(), weights[i][1]);
        value = fold_vector<How>(value, c.read(image), c.valid(), weights[i][2]);
      }
      *result = value;
    }
  }
}

template <Fold How>
void fold_vectors(const TapJob& job) {
  if (job.lane_stride == 1) {
    fold_vectors<How, 1>(job);
  } else if (job.lane_stride == 2) {
    fold_vectors<How, 2>(job);
  } else {
    fold_vectors<How, 0>(job);
  }
}

/// The positions that `filter_run` takes at once.
constexpr int run_vectors = 8;
constexpr std::int64_t run_length = run_vectors * lanes;

/// Up to `run_length` weighted sums along one line with a stride of 1, from position `first` on. They stay in
/// registers through all taps.
SHAPEVM_AVX2 void filter_run(const Window& window, std::int64_t first, std::int64_t count, const std::byte* image,
                             const std::byte* weights, std::byte* to) {
  const Window::Axis down = window.rank == 2 ? window.axes[0] : Window::Axis{1, 1, 1, 1, 0, 0, 1};
  const Window::Axis across = window.axes[window.rank - 1];
  const std::int64_t top = first / across.positions * down.stride - down.pad_before;
  const std::int64_t left = first % across.positions - across.pad_before;
  __m256 sums[run_vectors] = {};
  for (std::int64_t i = 0; i < down.taps; ++i) {
    const std::int64_t line = top + i * down.dilation;
    if (line < 0 || line >= down.size) continue;
    for (std::int64_t j = 0; j < across.taps; ++j) {
      const std::int64_t start = left + j * across.dilation;
      if (start <= -run_length || start >= across.size) continue;
      const std::byte* at = image + (line * across.size + start) * 4;
      const __m256 weight = _mm256_set1_ps(load_at<float>(weights, i * across.taps + j));
      const std::int64_t low = -std::min<std::int64_t>(start, 0);
      const std::int64_t high = std::min(across.size - start, run_length);
#pragma GCC unroll 8
      for (int v = 0; v < run_vectors; ++v) {
        const std::int64_t lane = std::int64_t{v} * lanes;
        if (lane >= low && lane + lanes <= high) [[likely]] {
          sums[v] = _mm256_fmadd_ps(avx2::load(at + lane * 4), weight, sums[v]);
        } else if (lane + lanes > low && lane < high) {
          const __m256i inside = _mm256_andnot_si256(avx2::first_lanes(low - lane), avx2::first_lanes(high - lane));
          sums[v] = _mm256_fmadd_ps(avx2::load(at + lane * 4, inside), weight, sums[v]);
        }
      }
    }
  }
  float results[run_length];
#pragma GCC unroll 8
  for (int v = 0; v < run_vectors; ++v) _mm256_storeu_ps(results + std::int64_t{v} * lanes, sums[v]);
  std::memcpy(to, results, count * 4);
}

template <typename T>
void fold_scalars(Fold how, const TapJob& job, std::int64_t tap) {
  std::int64_t at = 0;
  for (const Segment& segment : std::span(job.segments.data() + tap * max_columns, job.segments.size())) {
    for (std::int64_t i = 0; i < job.images.count; ++i, at += lanes) {
      const T weight = how == Fold::weighted_sum ? load_at<T>(job.weights + i * job.weight_step + tap * sizeof(T)) : 1;
      for (int lane = 0; lane < segment.count; ++lane) {
        const bool inside = lane >= segment.low && lane < segment.high;
        const std::int64_t offset = segment.offset + lane * job.lane_stride;
        const T x = inside ? load_at<T>(job.images.first + i * job.images.step + offset * sizeof(T)) : 0;
        T& result = static_cast<T*>(job.results)[at + lane];
        if (how != Fold::max) {
          result += weight * x;
        } else if (inside && !std::isnan(result)) {
          const bool is_first = job.offsets != nullptr && job.offsets[at + lane] < 0;
          if (x <= result && !is_first) continue;
          result = x;
          if (job.offsets != nullptr) job.offsets[at + lane] = offset;
        }
      }
    }
  }
}

/// How many elements the windows of `count` positions from `first` on average over.
template <typename T>
void count_taps(const Window& window, std::int64_t first, std::int64_t count, bool with_padding, T* to) {
  std::int64_t at[limits::rank];
  for (int i = window.rank; i-- > 0; first /= window.axes[i].positions) at[i] = first % window.axes[i].positions;
  for (std::int64_t done = 0; done < count; ++done) {
    std::int64_t total = 1;
    for (int i = 0; i < window.rank; ++i) {
      const Window::Axis& axis = window.axes[i];
      const std::int64_t start = at[i] * axis.stride - axis.pad_before;
      const auto taps_before = [&](std::int64_t bound) {
        if (start + (axis.taps - 1) * axis.dilation < bound) return axis.taps;
        return start >= bound ? 0 : divide_up(bound - start, axis.dilation);
      };
      total *= with_padding ? taps_before(axis.size + axis.pad_after) : taps_before(axis.size) - taps_before(0);
    }
    to[done] = static_cast<T>(total);
    for (int i = window.rank - 1; i >= 0 && ++at[i] == window.axes[i].positions; --i) at[i] = 0;
  }
}

std::int64_t column_major(const Window& window, std::int64_t offset) {
  std::int64_t result = 0;
  for (int i = window.rank; i-- > 0; offset /= window.axes[i].size) {
    result = result * window.axes[i].size + offset % window.axes[i].size;
  }
  return result;
}

/// A unit of work is a block of channels and positions of one image.
template <typename T>
class PoolKernel final : public Kernel {
 public:
  PoolKernel(const KernelRequest& request, const Batch& batch, Pooling pooling, BlockFormula epilogue)
      : batch_(batch),
        epilogue_(std::move(epilogue)),
        pooling_(pooling),
        fold_(pooling == Pooling::weighted  ? Fold::weighted_sum
              : pooling >= Pooling::average ? Fold::sum
                                            : Fold::max),
        image_(pooling == Pooling::weighted ? 1 : 0),
        output_(static_cast<int>(request.inputs.size() + request.epilogue.operands.size())),
        has_indices_(request.outputs.size() == 2),
        vectorized_(sizeof(T) == 4 && request.isa != Isa::portable && !has_indices_) {}

  bool run(const KernelArgs& args) const noexcept override {
    const Window window(args.slots + window_slot);
    Pace pace;
    for_each_unit(args, {args.slots[rows_slot], args.slots[row_blocks_slot], max_channels},
                  Blocks::even(args.slots[columns_slot], args.slots[column_blocks_slot], lanes),
                  [&](const Unit& unit) { run_unit(args, window, unit, pace); });
    return true;
  }

  std::string describe() const override {
    const char* names[] = {"planar depthwise conv", "planar average pool", "planar max pool"};
    return names[static_cast<int>(fold_)] + epilogue_.description();
  }

  std::vector<const jit::Code*> code() const override {
    std::vector<const jit::Code*> functions;
    epilogue_.append_code(functions);
    return functions;
  }

 private:
  static constexpr std::int64_t element = sizeof(T);

  void start(const Unit& unit, TapJob& job) const {
    const T identity = fold_ == Fold::max ? -std::numeric_limits<T>::infinity() : 0;
    T* result = std::fill_n(static_cast<T*>(job.results), std::ssize(job.segments) * unit.rows * lanes, identity);
    if (!has_indices_) return;
    job.offsets = reinterpret_cast<std::int64_t*>(result);
    std::fill_n(job.offsets, result - static_cast<T*>(job.results), -1);
  }

  void fold(const TapJob& job) const {
    if (!vectorized_) {
      for (int tap = 0; tap < job.taps; ++tap) fold_scalars<T>(fold_, job, tap);
    } else if (fold_ == Fold::weighted_sum) {
      fold_vectors<Fold::weighted_sum>(job);
    } else if (fold_ == Fold::sum) {
      fold_vectors<Fold::sum>(job);
    } else {
      fold_vectors<Fold::max>(job);
    }
  }

  /// `divisors` is null, or has a whole vector of room after its last.
  static void store(const TapJob& job, const T* divisors, std::int64_t columns, T* to, std::int64_t to_row) {
    for (std::int64_t i = 0; i < job.images.count; ++i, to += to_row) {
      T* result = static_cast<T*>(job.results) + i * lanes;
      for (const Segment& segment : job.segments) {
        T values[lanes];
        std::memcpy(values, result, sizeof values);
        if (divisors != nullptr) {
          for (int lane = 0; lane < lanes; ++lane) values[lane] /= divisors[segment.position + lane];
        }
        if (segment.position + lanes <= columns) {  // The next segment overwrites any excess.
          std::memcpy(to + segment.position, values, sizeof values);
        } else {
          std::memcpy(to + segment.position, values, segment.count * sizeof(T));
        }
        result += job.images.count * lanes;
      }
    }
  }

  /// `first_offset` is that of the unit's first channel in the whole input.
  void store_indices(const Window& window, const TapJob& job, std::int64_t first_offset, std::int64_t* to,
                     std::int64_t to_row) const {
    const std::int64_t* offsets = job.offsets;
    for (const Segment& segment : job.segments) {
      for (std::int64_t i = 0; i < job.images.count; ++i, offsets += lanes) {
        for (int lane = 0; lane < segment.count; ++lane) {
          std::int64_t index = offsets[lane];
          if (index >= 0 && pooling_ == Pooling::max_with_column_major_indices) index = column_major(window, index);
          to[i * to_row + segment.position + lane] = index < 0 ? -1 : first_offset + i * window.size + index;
        }
      }
    }
  }

  /// A run looks for no cancel, so its taps are limited.
  bool has_long_lines(const Window& window) const {
    constexpr std::int64_t most_taps = 1 << 16;
    return vectorized_ && fold_ == Fold::weighted_sum && window.rank <= 2 && window.lane_stride() == 1 &&
           window.axes[window.rank - 1].positions >= 2 * lanes && window.taps <= most_taps;
  }

  /// Returns false if the run has ended.
  static bool filter_lines(const Window& window, const TapJob& job, std::int64_t first, std::int64_t columns, T* to,
                           std::int64_t to_row, Pace& pace) {
    const std::int64_t line = window.axes[window.rank - 1].positions;
    for (std::int64_t done = 0, count = 0; done < columns; done += count) {
      count = std::min({run_length, columns - done, line - (first + done) % line});
      for (std::int64_t i = 0; i < job.images.count; ++i) {
        filter_run(window, first + done, count, job.images.first + i * job.images.step,
                   job.weights + i * job.weight_step, reinterpret_cast<std::byte*>(to + i * to_row + done));
        if (!pace.spend(window.taps * run_vectors + 50)) return false;
      }
    }
    return true;
  }

  void run_unit(const KernelArgs& args, const Window& window, const Unit& unit, Pace& pace) const noexcept {
    const Matrices operands = batch_.locate(args, unit.index);
    const std::int64_t position = unit.index % args.slots[slices_slot] * args.slots[columns_slot] + unit.column;
    Segment segments[pass_taps * max_columns];
    TapJob job{.lane_stride = window.lane_stride(),
               .images = {operands.data[image_] + unit.row * window.size * element, window.size * element, unit.rows,
                          std::span(static_cast<const std::byte*>(args.data[image_]), args.slots[input_bytes_slot])},
               .weight_step = window.taps * element,
               .results = args.scratch};
    const std::int64_t output_row = operands.row_strides[output_];
    const std::int64_t corner = unit.row * output_row + unit.column;
    T* output = reinterpret_cast<T*>(operands.data[output_]) + corner;
    const auto finish = [&] {
      if (!epilogue_) return;
      epilogue_.apply(operands, unit, reinterpret_cast<std::byte*>(output), output_row * element, args.scratch);
    };
    if (has_long_lines(window)) {
      job.weights = operands.data[0] + unit.row * job.weight_step;
      if (filter_lines(window, job, position, unit.columns, output, output_row, pace)) finish();
      return;
    }
    for (std::int64_t tap = 0; tap < window.taps; tap += pass_taps) {
      job.taps = static_cast<int>(std::min<std::int64_t>(pass_taps, window.taps - tap));
      for (int i = 0; i < job.taps; ++i) {
        job.segments =
            std::span(segments, window.segments(tap + i, position, unit.columns, segments + i * max_columns));
      }
      if (tap == 0) start(unit, job);
      if (fold_ == Fold::weighted_sum) job.weights = operands.data[0] + unit.row * job.weight_step + tap * element;
      fold(job);
      if (!pace.spend(pass_taps * (unit.rows + 2) * unit.columns + 50)) return;
    }

    T divisors[max_columns + lanes];
    if (fold_ == Fold::sum) {
      count_taps(window, position, unit.columns, pooling_ == Pooling::average_with_padding, divisors);
      std::fill_n(divisors + unit.columns, lanes, 1);
    }
    store(job, fold_ == Fold::sum ? divisors : nullptr, unit.columns, output, output_row);
    if (has_indices_) {
      store_indices(window, job, (job.images.first - job.images.tensor.data()) / element,
                    reinterpret_cast<std::int64_t*>(operands.data[output_ + 1]) + corner, output_row);
    }
    finish();
  }

  Batch batch_;
  BlockFormula epilogue_;
  Pooling pooling_;
  Fold fold_;
  int image_;
  int output_;
  bool has_indices_;
  bool vectorized_;
};

}  // namespace

KernelPlan plan_planar(const KernelRequest& request, const WindowAxes& axes, Pooling pooling) {
  const std::size_t image = pooling == Pooling::weighted ? 1 : 0;
  Dims image_strides(request.inputs.size());
  image_strides[image] = request.inputs[image].strides[0];
  KernelPlan plan;
  plan.slots.resize(window_slot);
  Window::append_slots(axes, plan.slots);
  const WindowLayout layout(request, image_strides, plan.slots);
  plan.slots[rows_slot] = layout.rows;
  plan.slots[columns_slot] = layout.columns;
  plan.slots[slices_slot] = layout.slices;
  plan.slots[input_bytes_slot] =
      product(request.inputs[image].shape) * static_cast<std::int64_t>(size_of(request.inputs[image].dtype));
  plan.slots[row_blocks_slot] = ceil_div(layout.rows, max_channels);
  plan.slots[column_blocks_slot] = ceil_div(layout.columns, max_columns);
  plan.work = layout.count * plan.slots[row_blocks_slot] * plan.slots[column_blocks_slot];

  const Dim channels = min(layout.rows, max_channels);
  const Dim columns = min(layout.columns, max_columns);
  Dim reads = channels * columns;
  for (const WindowAxis& axis : axes) reads = reads * axis.taps;
  plan.unit_flops = pooling == Pooling::weighted ? 2 * reads : reads;
  plan.unit_cost = floor_div(reads, 2) + 200;

  const DType dtype = request.outputs[0].dtype;
  BlockFormula epilogue(request.planner.code(), request.epilogue, static_cast<int>(request.inputs.size()));
  // At worst each position is a segment.
  const auto lane_bytes = static_cast<std::int64_t>(size_of(dtype) + (request.outputs.size() == 2 ? 8 : 0));
  plan.scratch_bytes = max(channels * columns * lanes * lane_bytes, epilogue.scratch_bytes(columns));
  if (dtype == DType::float32) {
    plan.kernel = std::make_shared<PoolKernel<float>>(request, layout.batch, pooling, std::move(epilogue));
  } else {
    plan.kernel = std::make_shared<PoolKernel<double>>(request, layout.batch, pooling, std::move(epilogue));
  }
  return plan;
}

}  // namespace shapevm::ops
