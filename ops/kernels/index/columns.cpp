#include "ops/kernels/index/columns.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>

#include "core/text.hpp"
#include "ops/kernels/fixed.hpp"
#include "ops/kernels/index/combine.hpp"
#include "ops/kernels/run_context.hpp"
#include "ops/kernels/slots.hpp"

namespace shapevm::ops {
namespace {

/// Columns per unit of work. Their running results stay in the first-level cache.
constexpr std::int64_t strip_columns = 1024;
/// Fewer columns fill no vector.
constexpr std::int64_t narrow_columns = 4;
constexpr std::int64_t least_joined_rows = 16;
/// Narrow rows are joined into rows of at most this many elements.
constexpr std::int64_t joined_columns = 256;

template <typename T>
struct StripSlots {
  T rows, columns;
};

/// The columns of one unit of work, in a tensor [outer, rows, columns].
struct Strip {
  std::int64_t outer;
  std::int64_t first;
  std::int64_t count;

  Strip(std::int64_t unit, std::int64_t columns) {
    const std::int64_t strips = (columns + strip_columns - 1) / strip_columns;
    outer = strips == 1 ? unit : unit / strips;
    first = (unit - outer * strips) * strip_columns;
    count = std::min(strip_columns, columns - first);
  }
};

KernelPlan plan_strips(std::shared_ptr<const Kernel> kernel, const ThreeAxes& axes, const Dims& output_shape) {
  const Dim elements = axes.along * min(axes.inner, strip_columns);
  return {.kernel = std::move(kernel),
          .slots = pack_slots(StripSlots<Dim>{axes.along, axes.inner}),
          .work = unless_empty(output_shape, axes.outer * ceil_div(axes.inner, strip_columns)),
          .unit_cost = floor_div(elements, 2) + 20,
          .unit_flops = elements};
}

/// The units of a tensor whose blocks [rows, columns] are so small that a call for each row would be most of the work.
template <Primitive primitive, typename T>
void reduce_small_blocks(const KernelArgs& args) {
  const auto [rows, columns] = read_slots<StripSlots>(args);
  const void* in = args.data[0];
  void* out = args.data[1];
  for (std::int64_t unit = args.begin, end = args.end; unit < end; ++unit) {
    for (std::int64_t column = 0; column < columns; ++column) {
      const std::int64_t first = unit * rows * columns + column;
      T total = load_at<T>(in, first);
      for (std::int64_t row = 1; row < rows; ++row)
        total = combine<primitive>(total, load_at<T>(in, first + row * columns));
      store_at(out, unit * columns + column, total);
    }
  }
}

/// Rows of `count` elements that lie `stride` bytes apart.
struct Rows {
  const std::byte* first;
  std::int64_t rows;
  std::int64_t count;
  std::int64_t stride;
  const std::byte* centre;  ///< If set, the terms are the squares of the distances from this row.
};

struct Reducer {
  /// A float sum starts afresh after this many rows and joins a float64 total, or its error would grow with them.
  static constexpr std::int64_t rows_per_total = 256;

  struct Scratch {
    double totals[strip_columns];
    alignas(64) std::byte partial[joined_columns * 8];
    alignas(64) std::byte centres[joined_columns * 8];
  };

  Reducer(Primitive primitive, DType dtype, DType original, Isa isa)
      : reduce_small(pick_combination(pairwise_of(primitive), dtype,
                                      []<Primitive chosen, typename T>() { return &reduce_small_blocks<chosen, T>; })),
        combine_rows(row_combiner(pairwise_of(primitive), dtype, isa)),
        size(element_bytes(dtype)),
        identity(identity_bits(primitive, original)),
        needs_totals(primitive == Primitive::row_sum && is_float(dtype)) {}

  void (*reduce_small)(const KernelArgs&);
  RowCombiner combine_rows;
  RowCombiner add_deviations = nullptr;  ///< Set if the kernel has centres as a second input.
  std::int64_t size;                     ///< Of an element.
  std::uint64_t identity;
  bool needs_totals;

  void join(std::byte* out, const std::byte* row, const std::byte* centre, std::int64_t count) const {
    centre != nullptr ? add_deviations(out, row, centre, count) : combine_rows(out, out, row, count);
  }

  void fold(std::byte* out, const Rows& in, std::int64_t row, std::int64_t end, Pace& pace) const {
    if (in.centre != nullptr) {
      std::memset(out, 0, in.count * size);
    } else {
      copy_bytes(out, in.first + row++ * in.stride, in.count * size);
    }
    for (; row < end && pace.spend(in.count + 10); ++row) join(out, in.first + row * in.stride, in.centre, in.count);
  }

  template <typename T>
  void sum_with_totals(std::byte* out, const Rows& in, double* totals, Pace& pace) const {
    std::fill_n(totals, in.count, -0.0);
    for (std::int64_t row = 0; row < in.rows && pace.spend(in.count); row += rows_per_total) {
      fold(out, in, row, std::min(row + rows_per_total, in.rows), pace);
      for (std::int64_t i = 0; i < in.count; ++i) totals[i] += load_at<T>(out, i);
    }
    for (std::int64_t i = 0; i < in.count; ++i) store_at(out, i, static_cast<T>(totals[i]));
  }

  void reduce(std::byte* out, const Rows& in, Scratch& scratch, Pace& pace) const {
    if (!needs_totals || in.rows <= rows_per_total) return fold(out, in, 0, in.rows, pace);
    size == 4 ? sum_with_totals<float>(out, in, scratch.totals, pace)
              : sum_with_totals<double>(out, in, scratch.totals, pace);
  }

  /// For adjacent rows too short to fill vectors: reduces several side by side, and then those.
  void reduce_narrow(std::byte* out, const Rows& in, Scratch& scratch, Pace& pace) const {
    auto joined =
        static_cast<std::int64_t>(std::bit_floor<std::uint64_t>(std::min(joined_columns / in.count, in.rows)));
    const Rows wide{in.first, in.rows / joined, joined * in.count, joined * in.stride,
                    in.centre != nullptr ? scratch.centres : nullptr};
    for (std::int64_t i = 0; in.centre != nullptr && i < joined; ++i)
      copy_bytes(scratch.centres + i * in.stride, in.centre, in.stride);
    std::byte* partial = scratch.partial;
    reduce(partial, wide, scratch, pace);
    join(partial, in.first + wide.rows * wide.stride, wide.centre, in.rows % joined * in.count);
    for (joined /= 2; joined > 0; joined /= 2) {
      combine_rows(joined == 1 ? out : partial, partial, partial + joined * in.stride, joined * in.count);
    }
  }

  bool operator()(const KernelArgs& args) const {
    const auto [rows, columns] = read_slots<StripSlots>(args);
    const bool has_centres = add_deviations != nullptr;
    if (columns < narrow_columns && rows > 0 && rows < least_joined_rows && !has_centres) {
      reduce_small(args);
      return true;
    }
    auto& scratch = *reinterpret_cast<Scratch*>(args.scratch);
    Pace pace;
    for (std::int64_t unit = args.begin; unit < args.end && pace.spend(50); ++unit) {
      const Strip strip(unit, columns);
      const std::int64_t place = (strip.outer * columns + strip.first) * size;
      const Rows in{bytes_of(args, 0) + (strip.outer * rows * columns + strip.first) * size, rows, strip.count,
                    columns * size, has_centres ? bytes_of(args, 1) + place : nullptr};
      std::byte* out = bytes_of(args, has_centres ? 2 : 1) + place;
      if (rows == 0) {
        for (std::int64_t i = 0; i < strip.count; ++i) copy_bytes(out + i * size, &identity, size);
      } else if (rows >= least_joined_rows && columns <= joined_columns / 2) {
        reduce_narrow(out, in, scratch, pace);
      } else {
        reduce(out, in, scratch, pace);
      }
    }
    return true;
  }

  KernelPlan plan(std::string description, const KernelRequest& request, int first, int last) const {
    KernelPlan result = plan_strips(fixed_kernel(std::move(description), *this), {request.inputs[0].shape, first, last},
                                    request.outputs[0].shape);
    result.scratch_bytes = std::int64_t{sizeof(Scratch)};
    return result;
  }
};

/// log(exp(a) + exp(b)), which overflows nowhere.
double log_add_exp(double a, double b) {
  if (a == b) return a + std::numbers::ln2;  // Two equal infinities have no difference.
  return (a > b ? a : b) + std::log1p(std::exp(-std::abs(a - b)));
}

void log_add_exp_rows(void* out, const void* a, const void* b, std::int64_t count) {
  for (std::int64_t i = 0; i < count; ++i) store_at(out, i, log_add_exp(load_at<double>(a, i), load_at<double>(b, i)));
}

struct Running {
  bool exclusive = false;
  bool reverse = false;
  std::uint64_t identity = 0;
  std::int64_t cycles = 2;  ///< For an element.
};

/// The units of a tensor with narrow rows, a column at a time.
template <typename T, T (*join)(T, T)>
void run_down_columns(const KernelArgs& args, Running how) {
  constexpr std::int64_t cached_rows = 1024;
  const auto [rows, columns] = read_slots<StripSlots>(args);
  const std::int64_t step = how.reverse ? -columns : columns;
  const std::int64_t lag = how.exclusive ? step : 0, count = how.exclusive ? rows - 1 : rows;
  const void* in = args.data[0];
  void* out = args.data[1];
  Pace pace;
  for (std::int64_t unit = args.begin, end = args.end; unit < end; ++unit) {
    const std::int64_t start = (unit * rows + (how.reverse ? rows - 1 : 0)) * columns;
    for (std::int64_t at = start; at < start + columns; ++at) {
      if (how.exclusive) store_at(out, at, load_at<T>(&how.identity));
      if (count > 0) store_at(out, at + lag, load_at<T>(in, at));
    }
    for (std::int64_t first = 1; first < count; first += cached_rows) {
      const std::int64_t last = std::min(first + cached_rows, count);
      for (std::int64_t at = start; at < start + columns; ++at) {
        T total = load_at<T>(out, at + (first - 1) * step + lag);
        for (std::int64_t row = first; row < last; ++row) {
          total = join(total, load_at<T>(in, at + row * step));
          store_at(out, at + row * step + lag, total);
        }
      }
      if (last - first == cached_rows && !pace.spend(2 * how.cycles * cached_rows * columns)) return;
    }
  }
}

using ColumnRunner = void (*)(const KernelArgs&, Running);

struct RunningTotals {
  RowCombiner add_rows;
  ColumnRunner add_down_columns;
  std::int64_t size;  ///< Of an element.
  Running how;

  bool operator()(const KernelArgs& args) const {
    const auto [rows, columns] = read_slots<StripSlots>(args);
    const auto [exclusive, reverse, identity, cycles] = how;
    if (columns < narrow_columns) {
      add_down_columns(args, how);
      return true;
    }
    const std::int64_t step = reverse ? -columns : columns;
    const std::int64_t sums = exclusive ? rows - 1 : rows;
    Pace pace;
    for (std::int64_t unit = args.begin; unit < args.end && pace.spend(50); ++unit) {
      const Strip strip(unit, columns);
      const std::int64_t offset = ((strip.outer * rows + (reverse ? rows - 1 : 0)) * columns + strip.first) * size;
      const std::byte* in = bytes_of(args, 0) + offset;
      std::byte* out = bytes_of(args, 1) + offset;
      for (std::int64_t i = 0; exclusive && i < strip.count; ++i) copy_bytes(out + i * size, &identity, size);
      if (sums == 0) continue;
      if (exclusive) out += step * size;
      copy_bytes(out, in, strip.count * size);
      for (std::int64_t row = 1; row < sums && pace.spend(cycles * strip.count + 10); ++row) {
        add_rows(out + row * step * size, out + (row - 1) * step * size, in + row * step * size, strip.count);
      }
    }
    return true;
  }
};

}  // namespace

KernelPlan ColumnReduction::plan(const KernelRequest& request) const {
  const Reducer reducer(primitive, request.inputs[0].dtype, original, request.isa);
  return reducer.plan(cat({"column ", name_of(pairwise_of(primitive))}), request, first, last);
}

KernelPlan plan_squared_deviations(const KernelRequest& request, int first, int last) {
  const DType dtype = request.inputs[0].dtype;
  Reducer reducer(Primitive::row_sum, dtype, dtype, request.isa);
  reducer.add_deviations = deviation_adder(dtype, request.isa);
  return reducer.plan("column sum of squared deviations", request, first, last);
}

KernelPlan plan_running_totals(const KernelRequest& request, Primitive primitive, int axis, bool exclusive,
                               bool reverse) {
  const DType dtype = request.inputs[0].dtype;
  const Primitive join = pairwise_of(primitive);
  const ColumnRunner down_column = pick_combination(join, dtype, []<Primitive chosen, typename T>() -> ColumnRunner {
    return run_down_columns<T, combine<chosen, T>>;
  });
  const RunningTotals totals{row_combiner(join, dtype, request.isa),
                             down_column,
                             element_bytes(dtype),
                             {exclusive, reverse, identity_bits(primitive, dtype)}};
  return plan_strips(fixed_kernel(join == Primitive::add ? "cumsum" : "cumprod", totals),
                     {request.inputs[0].shape, axis, axis + 1}, request.outputs[0].shape);
}

KernelPlan plan_log_cumsum_exp(const KernelRequest& request, int axis) {
  constexpr int cycles = 60;
  const RunningTotals totals{.add_rows = log_add_exp_rows,
                             .add_down_columns = run_down_columns<double, log_add_exp>,
                             .size = sizeof(double),
                             .how = {.cycles = cycles}};
  KernelPlan plan = plan_strips(fixed_kernel("log cumsum exp", totals), {request.inputs[0].shape, axis, axis + 1},
                                request.outputs[0].shape);
  plan.unit_cost = plan.unit_cost * cycles;
  return plan;
}

}  // namespace shapevm::ops
