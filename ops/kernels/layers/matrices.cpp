#include "ops/kernels/layers/matrices.hpp"

#include <algorithm>
#include <cmath>

#include "ops/kernels/fixed.hpp"
#include "ops/kernels/index/combine.hpp"
#include "ops/kernels/product/gemm.hpp"
#include "ops/kernels/run_context.hpp"
#include "ops/kernels/slots.hpp"

namespace shapevm::ops {
namespace {

template <typename T>
struct GroupedSlots {
  T choices, choices_per_row, groups, depth, columns, group_stride, depth_stride, column_stride, rows_bytes;
};

/// A unit of work is one block of columns of one group. It collects the rows that chose the group, so that each matrix
/// is read once and an unchosen one never.
class GroupedMatmul final : public Kernel {
 public:
  static constexpr std::int64_t column_block = 1024;
  static constexpr std::int64_t row_block = 96;

  explicit GroupedMatmul(const Gemm& gemm) : gemm_(gemm) {}
  std::string describe() const override { return "grouped matmul"; }
  std::vector<const jit::Code*> code() const override { return gemm_.code(); }

  bool run(const KernelArgs& args) const noexcept override {
    const auto slots = read_slots<GroupedSlots>(args);
    const std::int64_t blocks = divide_up(slots.columns, column_block);
    Pace pace;
    for (std::int64_t unit = args.begin; unit < args.end && pace.spend(slots.choices + 20); ++unit) {
      const std::int64_t group = unit / blocks, column = unit % blocks * column_block;
      std::int64_t chosen[row_block], count = 0;
      for (std::int64_t choice = 0; choice < slots.choices; ++choice) {
        const auto wanted = load_at<std::int64_t>(args.data[2], choice);
        if (wanted < 0 || wanted >= slots.groups) {
          *args.fault = {.value = wanted, .position = choice, .highest = slots.groups - 1, .holder = 2, .indexed = 1};
          return false;
        }
        if (wanted == group) chosen[count++] = choice;
        if (count == row_block || (count > 0 && choice == slots.choices - 1)) {
          multiply(args, {chosen, chosen + count}, group, column);
          if (!pace.spend(std::exchange(count, 0) * slots.depth * (column_block / 8))) return true;
        }
      }
    }
    return true;
  }

 private:
  void multiply(const KernelArgs& args, std::span<const std::int64_t> chosen, std::int64_t group,
                std::int64_t column) const {
    const auto slots = read_slots<GroupedSlots>(args);
    const std::int64_t size = gemm_.element(), columns = std::min(column_block, slots.columns - column);
    const std::int64_t in_bytes = slots.depth * size, out_bytes = columns * size, count = std::ssize(chosen);
    std::byte *rows = args.scratch, *results = rows + slots.rows_bytes;
    for (std::int64_t i = 0; i < count; ++i) {
      copy_bytes(rows + i * in_bytes, bytes_of(args, 0) + chosen[i] / slots.choices_per_row * in_bytes, in_bytes);
    }
    const std::int64_t width = gemm_.right_element();
    const Matrix weights{bytes_of(args, 1) + group * slots.group_stride * width, slots.depth_stride * width,
                         slots.column_stride * width};
    Product product{{rows, in_bytes, size}, weights.from(0, column), results, out_bytes, count, columns, slots.depth};
    product.whole_columns = slots.columns;
    gemm_.multiply(product, results + row_block * column_block * size);
    for (std::int64_t i = 0; i < count; ++i) {
      copy_bytes(bytes_of(args, 3) + (chosen[i] * slots.columns + column) * size, results + i * out_bytes, out_bytes);
    }
  }

  Gemm gemm_;
};

/// Gaussian elimination with partial pivoting, in place.
double determinant(double* matrix, std::int64_t size, RowAccumulator add_scaled, Pace& pace) {
  // The exponent is kept apart, since a run of pivots may overflow where their whole product does not.
  double fraction = 1;
  std::int64_t exponent = 0;
  for (std::int64_t step = 0; step < size && fraction != 0; ++step) {
    double *top = matrix + step * size + step, *best = top;
    const std::int64_t left = size - step;
    for (double* row = top; row < matrix + size * size; row += size) {
      if (std::abs(*row) > std::abs(*best) || std::isnan(*row)) best = row;
    }
    if (best != top) std::swap_ranges(top, top + left, best);
    int shift = 0;
    fraction = std::frexp(best != top ? -fraction * *top : fraction * *top, &shift);
    exponent += std::isfinite(fraction) ? shift : 0;
    for (std::int64_t row = 1; row < left; ++row) {
      add_scaled(top + row * size + 1, top + 1, -top[row * size] / *top, left - 1);
      if (!pace.spend(left + 20)) return 0;
    }
  }
  return fraction == 0 ? 0 : std::scalbln(fraction, exponent);
}

}  // namespace

KernelPlan plan_grouped_matmul(const KernelRequest& request) {
  const Strided& weights = request.inputs[1];
  const Dims& result = request.outputs[0].shape;
  const Dim groups = weights.shape[0], depth = weights.shape[1], choices = result[0] * result[1];
  const Gemm gemm(request.planner.code(), weights.dtype);
  const Dim rows = min(choices, GroupedMatmul::row_block), columns = min(result[2], GroupedMatmul::column_block);
  const Dim rows_bytes = round_up(rows * depth * gemm.element(), 64);
  const Dim rows_per_group = ceil_div(choices, groups);
  return {.kernel = std::make_shared<GroupedMatmul>(gemm),
          .slots = pack_slots(GroupedSlots<Dim>{choices, result[1], groups, depth, result[2], weights.strides[0],
                                                weights.strides[1], weights.strides[2], rows_bytes}),
          .work = unless_empty(result, max(groups, 1) * ceil_div(result[2], GroupedMatmul::column_block)),
          .unit_cost = gemm.cycles(rows_per_group, columns, depth) + choices,
          .scratch_bytes = rows_bytes + GroupedMatmul::row_block * GroupedMatmul::column_block * gemm.element() +
                           gemm.scratch_bytes(rows, columns, depth),
          .unit_flops = floor_div(choices * columns * depth * 2, groups)};
}

KernelPlan plan_determinant(const KernelRequest& request) {
  const Dim size = request.inputs[0].shape.back(), count = product(request.outputs[0].shape);
  const auto run = [add_scaled = row_accumulator(DType::float64, request.isa)](const KernelArgs& args) {
    const std::int64_t bytes = args.slots[0] * args.slots[0] * element_bytes(DType::float64);
    Pace pace;
    for (std::int64_t unit = args.begin; unit < args.end && pace.spend(50); ++unit) {
      copy_bytes(args.scratch, bytes_of(args, 0) + unit * bytes, bytes);
      store_at(args.data[1], unit,
               determinant(reinterpret_cast<double*>(args.scratch), args.slots[0], add_scaled, pace));
    }
    return true;
  };
  const Dim elements = unless_empty(request.outputs[0].shape, size) * size;
  return {fixed_kernel("determinant", run), {size}, count, elements * min(size, 1 << 10) + 50, elements * 8};
}

}  // namespace shapevm::ops
