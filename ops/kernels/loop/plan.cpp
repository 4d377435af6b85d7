#include "ops/kernels/loop/plan.hpp"

#include <algorithm>

#include "ops/kernels/loop/joined_rows.hpp"
#include "ops/kernels/loop/loop_kernel.hpp"
#include "ops/kernels/slots.hpp"

namespace shapevm::ops {
namespace {

struct Axis {
  Dim size;
  Dims strides;  ///< Of the inputs, then the output.
};

bool continues(const Axis& outer, const Axis& inner) {
  for (std::size_t i = 0; i < outer.strides.size(); ++i) {
    const Dim stride = inner.strides[i];
    // A product of constants that overflows matches no stride.
    std::int64_t span = 0;
    if (stride.is_constant() && inner.size.is_constant() &&
        __builtin_mul_overflow(stride.value(), inner.size.value(), &span)) {
      return false;
    }
    if (outer.strides[i] != stride * inner.size) return false;
  }
  return true;
}

/// At least one, and as few as the strides allow. With `whole_rows`, the last stays as it is.
std::vector<Axis> merged_axes(const KernelRequest& request, bool whole_rows) {
  const Strided& output = request.outputs[0];
  std::vector<Axis> axes;
  for (std::size_t i = 0; i < output.shape.size(); ++i) {
    const bool is_row = whole_rows && i + 1 == output.shape.size();
    Axis axis{output.shape[i]};
    if (axis.size == 1 && !is_row) continue;
    for (const Strided& input : request.inputs) axis.strides.push_back(input.strides[i]);
    axis.strides.push_back(output.strides[i]);
    if (!is_row && !axes.empty() && continues(axes.back(), axis)) {
      axis.size = axes.back().size * axis.size;
      axes.pop_back();
    }
    axes.push_back(std::move(axis));
  }
  if (axes.empty()) axes.push_back({1, Dims(request.inputs.size() + 1, whole_rows ? 0 : 1)});
  return axes;
}

/// An operand that is strided along the rows is read in tiles of the last two axes, so its dense axis should be one.
void place_dense_axis(std::vector<Axis>& axes) {
  const Dims& along_rows = axes.back().strides;
  for (std::size_t operand = 0; operand < along_rows.size(); ++operand) {
    if (along_rows[operand] == 0 || along_rows[operand] == 1) continue;
    for (std::size_t axis = 0; axis + 1 < axes.size(); ++axis) {
      if (axes[axis].strides[operand] != 1) continue;
      for (; axis + 2 < axes.size(); ++axis) std::swap(axes[axis], axes[axis + 1]);
      return;
    }
  }
}

/// Whether the rows may be short, and each operand either runs on from one row into the next or repeats one row.
bool can_join_rows(const std::vector<Axis>& axes) {
  const Axis& row = axes.back();
  if (axes.size() < 2 || range_of(row.size).lowest > longest_joined_row) return false;
  const Dims& down = axes[axes.size() - 2].strides;
  for (std::size_t i = 0; i < down.size(); ++i) {
    const bool runs_on = row.strides[i] == 1 && down[i] == row.size;
    const bool repeats = down[i] == 0 && (row.strides[i] == 0 || row.strides[i] == 1) && i + 1 < down.size();
    if (!runs_on && !repeats) return false;
  }
  return true;
}

std::int64_t flops_per_element(const Formula& formula) {
  return std::count_if(formula.terms.begin(), formula.terms.end(), [](const Term& term) {
    return has_trait(term.primitive, Trait::arithmetic) && is_float(term.dtype);
  });
}

}  // namespace

KernelPlan plan_loop(const KernelRequest& request, const Formula& formula) {
  const bool whole_rows = reduces_rows(formula);
  std::vector<Axis> axes = merged_axes(request, whole_rows);
  place_dense_axis(axes);
  const int rank = static_cast<int>(axes.size());
  const Axis& row = axes.back();
  auto loop = FormulaLoop::make(request.planner.code(), formula, row.strides, rank);
  if (!whole_rows && !loop->code().empty() && can_join_rows(axes)) {
    loop = with_joined_rows(std::move(loop), formula, static_cast<int>(row.strides.size()), rank);
  }

  Dims sizes;
  for (const Axis& axis : axes) sizes.push_back(axis.size);
  const std::int64_t slowdown = loop->code().empty() && !is_copy(formula) ? 10 : 1;
  const std::int64_t cycles = static_cast<std::int64_t>(cycles_per_element(formula) * 8) * slowdown;  // Per 8 elements.

  KernelPlan plan;
  plan.kernel = make_loop_kernel(loop, formula, static_cast<int>(row.strides.size()), rank);
  if (whole_rows) {
    plan.work = product(std::span(sizes).first(rank - 1));
    plan.unit_cost = (floor_div(row.size, 8) + 4) * cycles;
    plan.unit_flops = row.size * flops_per_element(formula);
  } else {
    const Dim elements = product(sizes);
    plan.work = ceil_div(elements, loop_unit_elements);
    plan.unit_cost = loop_unit_elements / 8 * cycles;
    plan.unit_flops = min(elements, loop_unit_elements) * flops_per_element(formula);
  }
  plan.scratch_bytes = loop->scratch_bytes(row.size);
  plan.slots = pack_slots(LoopSlots<Dim>{plan.work}, sizes);
  for (const Axis& axis : axes) plan.slots.insert(plan.slots.end(), axis.strides.begin(), axis.strides.end());
  return plan;
}

}  // namespace shapevm::ops
