#include "ops/kernels/index/tensor_scatter.hpp"

#include "ops/kernels/fixed.hpp"
#include "ops/kernels/run_context.hpp"
#include "ops/kernels/update.hpp"

namespace shapevm::ops {
namespace {

enum Operand { data_operand, updates_operand, starts_operand, output_operand };

/// The slots are one of these per axis. Strides count bytes.
struct Axis {
  std::int64_t size, data_stride, updates_size, updates_stride, output_stride;
};

/// A unit is a slab: one index on each axis before `axis`. The last axis comes after `axis`, and makes the rows.
struct TensorScatter {
  int rank;
  int axis;
  std::int64_t element;
  bool is_circular;

  struct Place {
    std::int64_t data = 0, updates = 0, output = 0;
  };

  static Axis axis_at(const KernelArgs& args, int index) { return load_at<Axis>(args.slots, index); }

  /// Moves `place` to the `number`th position of the axes [first, last), and gives its index on the first.
  static std::int64_t advance(const KernelArgs& args, Place& place, int first, int last, std::int64_t number) {
    std::int64_t index = 0;
    for (int i = last - 1; i >= first; --i) {
      const Axis along = axis_at(args, i);
      index = number % along.size;
      number /= along.size;
      place = {place.data + index * along.data_stride, place.updates + index * along.updates_stride,
               place.output + index * along.output_stride};
    }
    return index;
  }

  /// Calls `visit` with each row of `count` entries of a slab, which land from `start` on, until it returns false.
  template <typename Visit>
  bool for_each_row(const KernelArgs& args, Place slab, std::int64_t start, std::int64_t count, Visit visit) const {
    const Axis along = axis_at(args, axis);
    std::int64_t rows = 1;
    for (int i = axis + 1; i < rank - 1; ++i) rows *= axis_at(args, i).size;
    for (std::int64_t entry = 0, at = start; entry < count; ++entry, at = at + 1 == along.size ? 0 : at + 1) {
      for (std::int64_t row = 0; row < rows; ++row) {
        Place place{slab.data + at * along.data_stride, slab.updates + entry * along.updates_stride,
                    slab.output + at * along.output_stride};
        advance(args, place, axis + 1, rank - 1, row);
        if (!visit(place)) return false;
      }
    }
    return true;
  }

  /// Where the updates of a row of the batch start. Negative after a fault.
  std::int64_t start_of(const KernelArgs& args, std::int64_t batch) const {
    const Axis along = axis_at(args, axis);
    const auto start = load_at<std::int64_t>(args.data[starts_operand], batch);
    if (is_circular) return (start % along.size + along.size) % along.size;
    const std::int64_t highest = along.size - along.updates_size;
    if (start >= 0 && start <= highest) return start;
    *args.fault = {.value = start, .position = batch, .highest = highest, .holder = starts_operand, .axis = axis};
    return -1;
  }

  bool run(const KernelArgs& args) const noexcept {
    const Axis along = axis_at(args, axis);
    const Axis row = axis_at(args, rank - 1);
    Pace pace;
    const auto copy_row = [&](std::int64_t output, const std::byte* from, std::int64_t stride) {
      std::byte* to = bytes_of(args, output_operand) + output;
      return pace.spend(20) && pace.in_pieces(0, row.size, 1, [&](std::int64_t first, std::int64_t last) {
        if (stride == element)
          return copy_bytes(to + first * element, from + first * element, (last - first) * element);
        for (; first < last; ++first) copy_bytes(to + first * element, from + first * stride, element);
      });
    };
    const auto keep = [&](Place at) {
      return copy_row(at.output, bytes_of(args, data_operand) + at.data, row.data_stride);
    };
    const auto write = [&](Place at) {
      return copy_row(at.output, bytes_of(args, updates_operand) + at.updates, row.updates_stride);
    };
    const bool is_in_place = args.data[data_operand] == args.data[output_operand];
    for (std::int64_t unit = args.begin; unit < args.end; ++unit) {
      Place slab;
      const std::int64_t start = start_of(args, advance(args, slab, 0, axis, unit));
      if (start < 0) return false;
      if (!is_in_place && !for_each_row(args, slab, 0, along.size, keep)) break;
      if (!for_each_row(args, slab, start, along.updates_size, write)) break;
    }
    return true;
  }

  void report_writes(const KernelArgs& args, const UpdateKernel::Stretches& report) const {
    const std::int64_t row_bytes = axis_at(args, rank - 1).size * element;
    for (std::int64_t unit = args.begin; unit < args.end; ++unit) {
      Place slab;
      const std::int64_t start = start_of(args, advance(args, slab, 0, axis, unit));
      if (start < 0) continue;
      for_each_row(args, slab, start, axis_at(args, axis).updates_size, [&](Place at) {
        report(at.output, row_bytes);
        return true;
      });
    }
  }
};

}  // namespace

KernelPlan plan_tensor_scatter(const KernelRequest& request, int axis, bool is_circular) {
  const Strided& data = request.inputs[data_operand];
  const Strided& updates = request.inputs[updates_operand];
  const int rank = static_cast<int>(data.shape.size());
  const std::int64_t element = element_bytes(data.dtype);
  Dims slots;
  for (int i = 0; i < rank; ++i) {
    slots.insert(slots.end(), {data.shape[i], data.strides[i] * element, updates.shape[i], updates.strides[i] * element,
                               request.outputs[0].strides[i] * element});
  }
  if (axis == rank - 1) slots.insert(slots.end(), {1, element, 1, element, element});
  const TensorScatter scatter{std::max(rank, axis + 2), axis, element, is_circular};
  const ThreeAxes axes(updates.shape, axis, axis + 1);
  const auto run = [scatter](const KernelArgs& args) { return scatter.run(args); };
  const auto report = [scatter](const KernelArgs& args, const UpdateKernel::Stretches& stretches) {
    scatter.report_writes(args, stretches);
  };
  // The cost is that of a run in place, which is the usual one.
  return {update_kernel("scatter entries", run, report), slots, unless_empty(data.shape, axes.outer),
          axes.along * (floor_div(axes.inner, 4) + 20) + 20};
}

}  // namespace shapevm::ops
