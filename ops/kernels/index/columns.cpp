#include "ops/kernels/index/columns.hpp"

#include <algorithm>
#include <bit>

#include "core/text.hpp"
#include "ops/kernels/fixed.hpp"
#include "ops/kernels/index/combine.hpp"
#include "ops/kernels/run_context.hpp"
#include "ops/kernels/slots.hpp"

namespace shapevm::ops {
namespace {

/// Columns per unit of work. Their running results stay in the first-level cache.
constexpr std::int64_t strip_columns = 1024;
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

struct ColumnReduction {
  RowCombiner combine_rows;
  std::int64_t size;  ///< Of an element.
  std::uint64_t identity;

  /// out = the reduction of `rows` rows of `count` elements, which lie `stride` bytes apart.
  void reduce(std::byte* out, const std::byte* in, std::int64_t rows, std::int64_t count, std::int64_t stride,
              Pace& pace) const {
    copy_bytes(out, in, count * size);
    for (std::int64_t row = 1; row < rows && pace.spend(count + 10); ++row) {
      combine_rows(out, out, in + row * stride, count);
    }
  }

  /// For adjacent rows too short to fill vectors: reduces several side by side, and then those.
  void reduce_narrow(std::byte* out, const std::byte* in, std::int64_t rows, std::int64_t columns, std::byte* partial,
                     Pace& pace) const {
    const std::int64_t row_bytes = columns * size;
    auto joined = static_cast<std::int64_t>(std::bit_floor<std::uint64_t>(std::min(joined_columns / columns, rows)));
    const std::int64_t groups = rows / joined;
    reduce(partial, in, groups, joined * columns, joined * row_bytes, pace);
    combine_rows(partial, partial, in + groups * joined * row_bytes, (rows - groups * joined) * columns);
    for (joined /= 2; joined > 0; joined /= 2) {
      combine_rows(joined == 1 ? out : partial, partial, partial + joined * row_bytes, joined * columns);
    }
  }

  bool operator()(const KernelArgs& args) const {
    const auto [rows, columns] = read_slots<StripSlots>(args);
    Pace pace;
    for (std::int64_t unit = args.begin; unit < args.end && pace.spend(50); ++unit) {
      const Strip strip(unit, columns);
      const std::byte* in = bytes_of(args, 0) + (strip.outer * rows * columns + strip.first) * size;
      std::byte* out = bytes_of(args, 1) + (strip.outer * columns + strip.first) * size;
      if (rows == 0) {
        for (std::int64_t i = 0; i < strip.count; ++i) copy_bytes(out + i * size, &identity, size);
      } else if (rows >= 16 && columns <= joined_columns / 2) {
        reduce_narrow(out, in, rows, columns, args.scratch, pace);
      } else {
        reduce(out, in, rows, strip.count, columns * size, pace);
      }
    }
    return true;
  }
};

/// Running sums of `count` elements that lie `step` apart.
template <typename T>
void running_sums(std::byte* out, const std::byte* in, std::int64_t count, std::int64_t step, Pace& pace) {
  T sum = load_at<T>(in);
  store_at(out, 0, sum);
  for (std::int64_t i = 1; i < count && pace.spend(4); ++i) {
    sum += load_at<T>(in, i * step);
    store_at(out, i * step, sum);
  }
}

struct Cumsum {
  RowCombiner add_rows;
  decltype(&running_sums<float>) add_down_column;
  std::int64_t size;  ///< Of an element.
  bool exclusive;
  bool reverse;

  bool operator()(const KernelArgs& args) const {
    const auto [rows, columns] = read_slots<StripSlots>(args);
    const std::int64_t step = reverse ? -columns : columns;
    const std::int64_t sums = exclusive ? rows - 1 : rows;
    Pace pace;
    for (std::int64_t unit = args.begin; unit < args.end && pace.spend(50); ++unit) {
      const Strip strip(unit, columns);
      const std::int64_t offset = ((strip.outer * rows + (reverse ? rows - 1 : 0)) * columns + strip.first) * size;
      const std::byte* in = bytes_of(args, 0) + offset;
      std::byte* out = bytes_of(args, 1) + offset;
      if (exclusive) std::fill_n(out, strip.count * size, std::byte{0});
      if (sums == 0) continue;
      if (exclusive) out += step * size;
      if (columns == 1) {
        add_down_column(out, in, sums, step, pace);
        continue;
      }
      copy_bytes(out, in, strip.count * size);
      for (std::int64_t row = 1; row < sums && pace.spend(2 * strip.count + 10); ++row) {
        add_rows(out + row * step * size, out + (row - 1) * step * size, in + row * step * size, strip.count);
      }
    }
    return true;
  }
};

}  // namespace

KernelPlan plan_column_reduction(const KernelRequest& request, Primitive primitive, int first, int last,
                                 DType original) {
  const DType dtype = request.inputs[0].dtype;
  const ColumnReduction reduction{row_combiner(pairwise_of(primitive), dtype, request.isa), element_bytes(dtype),
                                  identity_bits(primitive, original)};
  KernelPlan plan = plan_strips(fixed_kernel(cat({"column ", name_of(pairwise_of(primitive))}), reduction),
                                {request.inputs[0].shape, first, last}, request.outputs[0].shape);
  plan.scratch_bytes = joined_columns * reduction.size;
  return plan;
}

KernelPlan plan_cumsum(const KernelRequest& request, int axis, bool exclusive, bool reverse) {
  const DType dtype = request.inputs[0].dtype;
  const auto down_column = dtype == DType::float32   ? running_sums<float>
                           : dtype == DType::float64 ? running_sums<double>
                           : dtype == DType::int32   ? running_sums<std::uint32_t>
                                                     : running_sums<std::uint64_t>;
  const Cumsum cumsum{row_combiner(Primitive::add, dtype, request.isa), down_column, element_bytes(dtype), exclusive,
                      reverse};
  return plan_strips(fixed_kernel("cumsum", cumsum), {request.inputs[0].shape, axis, axis + 1},
                     request.outputs[0].shape);
}

}  // namespace shapevm::ops
