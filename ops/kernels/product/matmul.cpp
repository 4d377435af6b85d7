#include "ops/kernels/product/matmul.hpp"

#include "core/text.hpp"
#include "ops/kernels/product/batch.hpp"
#include "ops/kernels/product/gemm.hpp"
#include "ops/kernels/run_context.hpp"
#include "ops/kernels/slots.hpp"

namespace shapevm::ops {
namespace {

template <typename T>
struct MatmulSlots {
  T rows, columns, depth, row_blocks, column_blocks, column_step;
};

/// A constant right factor that is worth packing.
std::optional<Weight> packable(const Planner& planner, const Strided& b) {
  if (!b.constant) return std::nullopt;
  const std::size_t rank = b.shape.size();
  for (std::size_t axis = 0; axis < rank; ++axis) {
    if (axis + 2 < rank ? b.strides[axis] != 0 : !b.strides[axis].is_constant() || !b.shape[axis].is_constant()) {
      return std::nullopt;
    }
  }
  const std::int64_t depth = b.shape[rank - 2].value();
  const std::int64_t columns = b.shape[rank - 1].value();
  // A narrow matrix would be mostly padding, and a broadcast one far larger than its source.
  if (depth == 0 || columns < 8 || depth > b.constant.size() / columns) return std::nullopt;
  // A second copy is worth its memory only while it is small. A tied embedding is read where it lies.
  constexpr std::size_t small_bytes = 16 << 20;
  if (b.constant.bytes() > small_bytes && !planner.is_sole_reader(b.constant)) return std::nullopt;
  const std::int64_t offset = static_cast<const char*>(b.constant_data) - static_cast<const char*>(b.constant.data());
  return Weight{depth,
                columns,
                depth,
                {b.constant, b.dtype, 0, offset / static_cast<std::int64_t>(size_of(b.dtype)),
                 b.strides[rank - 2].value(), b.strides[rank - 1].value()}};
}

/// The columns of one unit of work: few enough to keep every thread busy and a unit short.
Dim unit_columns(const Tiles& tiles, int threads, Dim rows, Dim columns, Dim depth) {
  constexpr std::int64_t unit_weights = 1 << 19;
  constexpr std::int64_t fewest = 64;
  if (!depth.is_constant()) return select(less(4096, depth), fewest, Gemm::column_block);
  const std::int64_t most =
      std::clamp(unit_weights / std::max<std::int64_t>(depth.value(), 1), fewest, Gemm::column_block);
  if (!columns.is_constant() || columns.value() == 0) return round_up(most, tiles.panel_columns());
  std::int64_t units = divide_up(columns.value(), most);
  if (threads > 1) units = round_up(std::max<std::int64_t>(units, 2 * std::int64_t{threads}), threads);
  const std::int64_t even = divide_up(columns.value(), units);
  // The tiles for a few rows take up to four panels at once, but many threads gain more from narrower units.
  const std::int64_t grain = columns.value() / threads >= fewest ? fewest : fewest / 2;
  return select(less_equal(rows, jit::streaming_rows), std::max(even / grain, std::int64_t{1}) * grain,
                round_up(std::max(even, fewest), tiles.panel_columns()));
}

/// A unit of work is one block of rows and columns at one batch index, at its whole depth.
class ProductKernel : public Kernel {
 public:
  ProductKernel(const KernelRequest& request, const Tiles& tiles, const Batch& batch, bool tiles_add)
      : batch_(batch),
        output_(request, static_cast<int>(request.inputs.size()), tiles_add),
        grain_(tiles.tile_rows()) {}

  const BlockOutput& output() const { return output_; }

  bool run(const KernelArgs& args) const noexcept final {
    const auto slots = read_slots<MatmulSlots>(args);
    Pace pace;
    for_each_unit(args, Blocks::even(slots.rows, slots.row_blocks, grain_),
                  {slots.columns, slots.column_blocks, slots.column_step}, [&](const Unit& unit) {
                    // A unit's cost leaves out the wait for memory, which is most of a product with few rows.
                    if (!pace.spend(unit.columns * slots.depth)) return;
                    const Matrices operands = batch_.locate(args, unit.index);
                    const BlockOutput::Place sums = output_.place(operands, unit, args.scratch);
                    multiply(slots, operands, unit, sums);
                    output_.finish(operands, unit, sums);
                  });
    return true;
  }

 private:
  virtual void multiply(const MatmulSlots<std::int64_t>& slots, const Matrices& operands, const Unit& unit,
                        const BlockOutput::Place& sums) const noexcept = 0;

  Batch batch_;
  BlockOutput output_;
  std::int64_t grain_;
};

class MatrixKernel final : public ProductKernel {
 public:
  MatrixKernel(const KernelRequest& request, const Gemm& gemm, const Batch& batch)
      : ProductKernel(request, gemm, batch, true), gemm_(gemm) {}

  std::string describe() const override { return "matmul" + output().description(); }

  std::vector<const jit::Code*> code() const override {
    std::vector<const jit::Code*> functions = gemm_.code();
    output().append_code(functions);
    return functions;
  }

 private:
  void multiply(const MatmulSlots<std::int64_t>& slots, const Matrices& operands, const Unit& unit,
                const BlockOutput::Place& sums) const noexcept override {
    gemm_.multiply({operands.matrix(0, gemm_.element()).from(unit.row, 0),
                    operands.matrix(1, gemm_.right_element()).from(0, unit.column), sums.c, sums.c_row, unit.rows,
                    unit.columns, slots.depth, sums.addend, sums.addend_row, slots.rows, slots.columns},
                   sums.scratch);
  }

  Gemm gemm_;
};

class WeightKernel final : public ProductKernel {
 public:
  WeightKernel(const KernelRequest& request, std::shared_ptr<const PackedWeight> weight, LeftFormat left,
               const Batch& batch)
      : ProductKernel(request, weight->tiles(), batch, left != LeftFormat::bytes),
        weight_(std::move(weight)),
        left_element_(static_cast<int>(size_of(request.inputs[0].dtype))),
        has_zeros_(left == LeftFormat::bytes) {}

  std::string describe() const override { return cat({"matmul with ", weight_->describe(), output().description()}); }

  std::vector<const jit::Code*> code() const override {
    std::vector<const jit::Code*> functions = weight_->tiles().code();
    output().append_code(functions);
    return functions;
  }

 private:
  void multiply(const MatmulSlots<std::int64_t>& slots, const Matrices& operands, const Unit& unit,
                const BlockOutput::Place& sums) const noexcept override {
    weight_->multiply({.a = operands.matrix(0, left_element_).from(unit.row, 0),
                       .a_zeros = has_zeros_ ? operands.matrix(1, 4).from(unit.row, 0) : Matrix(),
                       .rows = unit.rows,
                       .has_few_rows = slots.rows <= jit::streaming_rows,
                       .column = unit.column,
                       .columns = unit.columns,
                       .c = sums.c,
                       .c_row = sums.c_row,
                       .addend = sums.addend,
                       .addend_row = sums.addend_row},
                      sums.scratch);
  }

  std::shared_ptr<const PackedWeight> weight_;
  int left_element_;
  bool has_zeros_;
};

/// The batch of a request, and its division into units.
class Division {
 public:
  /// `steps` is the depth as the tiles count it.
  Division(const KernelRequest& request, int right_factors, const Tiles& tiles, Dim depth, Dim steps, bool is_packed)
      : plan_{.slots = Dims(slot_count<MatmulSlots>)},
        batch_(operands_of(request), right_factors, plan_.slots, rows_, count_, is_packed) {
    const int threads = request.planner.threads();
    const Dim columns = request.outputs[0].shape.back();
    const Dim step = unit_columns(tiles, threads, rows_, columns, steps);
    const Dim column_blocks = ceil_div(columns, step);
    // A unit that must pack b is taller, so that more rows share that cost, unless threads need many units to share or
    // it would take too long for a prompt cancel.
    const Dim height = (is_packed || threads > 1 ? Dim(1) : select(less(2048, depth), 1, 3)) * tiles.row_block();
    Dim row_blocks = ceil_div(rows_, height);
    if (threads > 1) {  // A narrow product is shared by its rows.
      const Dim shared = select(less(count_ * column_blocks, threads), min(floor_div(rows_, 48), threads), 0);
      row_blocks = max(row_blocks, shared);
    }
    const Dims own = pack_slots(MatmulSlots<Dim>{rows_, columns, depth, row_blocks, column_blocks, step});
    std::copy(own.begin(), own.end(), plan_.slots.begin());
    plan_.work = count_ * row_blocks * column_blocks;
    const Dim mean_rows = ceil_div(rows_, row_blocks);
    const Dim mean_columns = ceil_div(columns, column_blocks);
    plan_.unit_cost = tiles.cycles(mean_rows, mean_columns, steps);
    plan_.unit_flops = 2 * depth * mean_rows * mean_columns;
    tallest = min(rows_, height);
    widest = min(columns, step);
  }

  const Batch& batch() const { return batch_; }

  KernelPlan with(std::shared_ptr<const ProductKernel> kernel, Dim scratch_for_sums) {
    plan_.scratch_bytes = kernel->output().scratch_bytes(tallest, widest, scratch_for_sums);
    plan_.kernel = std::move(kernel);
    return std::move(plan_);
  }

  Dim tallest;
  Dim widest;

 private:
  static std::vector<Strided> operands_of(const KernelRequest& request) {
    std::vector<Strided> operands = request.inputs;
    operands.insert(operands.end(), request.epilogue.operands.begin(), request.epilogue.operands.end());
    operands.push_back(request.outputs[0]);
    return operands;
  }

  KernelPlan plan_;
  Dim rows_;
  Dim count_;
  Batch batch_;
};

KernelPlan plan_with_weight(const KernelRequest& request, int right_factors, const Weight& weight, LeftFormat left) {
  const std::shared_ptr<const PackedWeight> packed = pack_weight(request.planner, weight, left);
  Division division(request, right_factors, packed->tiles(), weight.depth, packed->steps(), true);
  KernelPlan plan = division.with(std::make_shared<WeightKernel>(request, packed, left, division.batch()),
                                  packed->scratch_bytes(division.tallest, division.widest));
  if (right_factors == 0) plan.held_bytes = packed->bytes();
  return plan;
}

}  // namespace

KernelPlan MatrixProduct::plan(const KernelRequest& request) const {
  if (const std::optional<Weight> weight = packable(request.planner, request.inputs[1])) {
    return plan_with_weight(request, 1, *weight, LeftFormat::plain);
  }
  const Dim depth = request.inputs[0].shape.back();
  const Gemm gemm(request.planner.code(), request.inputs[1].dtype);
  Division division(request, 1, gemm, depth, depth, false);
  return division.with(std::make_shared<MatrixKernel>(request, gemm, division.batch()),
                       gemm.scratch_bytes(division.tallest, division.widest, depth));
}

KernelPlan WeightProduct::plan(const KernelRequest& request) const {
  return plan_with_weight(request, 0, weight, left);
}

}  // namespace shapevm::ops
