#include "ops/kernels/product/matmul.hpp"

#include "core/text.hpp"
#include "ops/kernels/product/batch.hpp"
#include "ops/kernels/product/gemm.hpp"

namespace shapevm::ops {
namespace {

enum Slot { rows_slot, columns_slot, depth_slot, row_blocks_slot, column_blocks_slot, column_step_slot, own_slots };

bool should_pack(const Planner& planner, const Strided& b) {
  if (!b.constant) return false;
  const std::size_t rank = b.shape.size();
  for (std::size_t axis = 0; axis < rank; ++axis) {
    if (axis + 2 < rank ? b.strides[axis] != 0 : !b.strides[axis].is_constant() || !b.shape[axis].is_constant()) {
      return false;
    }
  }
  const std::int64_t depth = b.shape[rank - 2].value();
  const std::int64_t columns = b.shape[rank - 1].value();
  // A narrow matrix would be mostly padding, and a broadcast one far larger than its source.
  if (depth == 0 || columns < 8 || depth > b.constant.size() / columns) return false;
  // A second copy is worth its memory only while it is small. A tied embedding is read where it lies.
  constexpr std::size_t small_bytes = 16 << 20;
  return b.constant.bytes() <= small_bytes || planner.is_sole_reader(b.constant);
}

/// The columns of one unit of work: few enough to keep every thread busy and a unit short. This must not depend on
/// estimates, since it is part of a packed weight's layout. It is constant if the sizes are.
Dim unit_columns(const Gemm& gemm, int threads, Dim columns, Dim depth) {
  constexpr std::int64_t unit_weights = 1 << 19;
  constexpr std::int64_t fewest = 64;
  if (!depth.is_constant()) return select(less(4096, depth), fewest, Gemm::column_block);
  const std::int64_t most =
      std::clamp(unit_weights / std::max<std::int64_t>(depth.value(), 1), fewest, Gemm::column_block);
  if (!columns.is_constant() || columns.value() == 0) return round_up(most, gemm.panel_columns());
  std::int64_t units = divide_up(columns.value(), most);
  if (threads > 1) units = round_up(std::max<std::int64_t>(units, 2 * std::int64_t{threads}), threads);
  return round_up(std::max(divide_up(columns.value(), units), fewest), gemm.panel_columns());
}

/// A unit of work is one block of rows and columns at one batch index, at its whole depth.
class MatmulKernel final : public Kernel {
 public:
  MatmulKernel(const KernelRequest& request, const Gemm& gemm, const Batch& batch, Tensor packed)
      : gemm_(gemm),
        batch_(batch),

        output_(2 + static_cast<int>(request.epilogue.operands.size())),
        adds_(request.epilogue.only_adds),
        packed_(std::move(packed)),
        weights_(packed_ ? packed_.values<std::byte>() : std::span<const std::byte>()) {
    if (!adds_) epilogue_ = BlockFormula(request.planner.code(), request.epilogue, 2);
  }

  const BlockFormula& epilogue() const { return epilogue_; }

  bool run(const KernelArgs& args) const noexcept override {
    for_each_unit(args, Blocks::even(args.slots[rows_slot], args.slots[row_blocks_slot], gemm_.tile_rows()),
                  {args.slots[columns_slot], args.slots[column_blocks_slot], args.slots[column_step_slot]},
                  [&](const Unit& unit) { run_unit(args, unit); });
    return true;
  }

  std::string describe() const override {
    return cat({"matmul", packed_ ? " with packed weights" : "", adds_ ? ", then $0 + $1" : epilogue_.description()});
  }

  std::vector<const jit::Code*> code() const override {
    std::vector<const jit::Code*> functions = gemm_.code();
    epilogue_.append_code(functions);
    return functions;
  }

 private:
  void run_unit(const KernelArgs& args, const Unit& unit) const noexcept {
    const Matrices operands = batch_.locate(args, unit.index);
    const auto [index, row, rows, column, columns] = unit;
    const int element = gemm_.element();
    const std::int64_t c_row = operands.row_strides[output_] * element;
    Product product{.a = operands.matrix(0, element).from(row, 0),
                    .b = operands.matrix(1, element).from(0, column),
                    .c = operands.data[output_] + row * c_row + column * element,
                    .c_row = c_row,
                    .rows = rows,
                    .columns = columns,
                    .depth = args.slots[depth_slot]};
    if (adds_) {
      const Matrix addend = operands.matrix(2, element).from(row, column);
      product.addend = addend.data;
      product.addend_row = addend.row_stride;
    }
    if (packed_) {
      product.b.data = weights_.data() + column * product.depth * element;
      gemm_.multiply_packed(product, weights_.data() + weights_.size(), args.scratch);
    } else {
      gemm_.multiply(product, args.scratch);
    }
    if (epilogue_) epilogue_.apply(operands, unit, product.c, c_row, args.scratch);
  }

  Gemm gemm_;
  Batch batch_;

  int output_;
  bool adds_;
  Tensor packed_;
  std::span<const std::byte> weights_;
  BlockFormula epilogue_;
};

}  // namespace

KernelPlan plan_matmul(const KernelRequest& request) {
  const Strided& b = request.inputs[1];
  const Dim depth = request.inputs[0].shape.back();
  const Dim columns = b.shape.back();
  std::vector<Strided> operands = request.inputs;
  operands.insert(operands.end(), request.epilogue.operands.begin(), request.epilogue.operands.end());
  operands.push_back(request.outputs[0]);

  KernelPlan plan;
  plan.slots.resize(own_slots);
  Dim rows;
  Dim count;
  const Batch batch(std::move(operands), 1, plan.slots, rows, count);
  const Gemm gemm(request.planner.code(), b.dtype);
  const int threads = request.planner.threads();
  const Dim block = unit_columns(gemm, threads, columns, depth);
  const bool packs = should_pack(request.planner, b);
  const auto kernel = std::make_shared<MatmulKernel>(request, gemm, batch,
                                                     packs ? gemm.pack(request.planner, b, block.value()) : Tensor());

  const Dim column_blocks = ceil_div(columns, block);
  // A unit that must pack b is taller, so that more rows share that cost, unless threads need many units to share or
  // it would take too long for a prompt cancel.
  const Dim height = packs || threads > 1 ? Dim(1) : select(less(2048, depth), 1, 3);
  Dim row_blocks = ceil_div(rows, height * gemm.row_block());
  if (threads > 1) {  // A narrow product is shared by its rows.
    row_blocks = max(row_blocks, select(less(count * column_blocks, threads), min(floor_div(rows, 48), threads), 0));
  }
  plan.slots[rows_slot] = rows;
  plan.slots[columns_slot] = columns;
  plan.slots[depth_slot] = depth;
  plan.slots[row_blocks_slot] = row_blocks;
  plan.slots[column_blocks_slot] = column_blocks;
  plan.slots[column_step_slot] = block;
  plan.work = count * row_blocks * column_blocks;
  const Dim mean_rows = ceil_div(rows, row_blocks);
  const Dim mean_columns = ceil_div(columns, column_blocks);
  plan.unit_cost = gemm.cycles(mean_rows, mean_columns, depth);
  plan.unit_flops = 2 * depth * mean_rows * mean_columns;
  const Dim widest = min(columns, block);
  plan.scratch_bytes = max(packs ? gemm.packed_scratch_bytes(rows, depth) : gemm.scratch_bytes(rows, widest, depth),
                           kernel->epilogue().scratch_bytes(widest));
  plan.kernel = kernel;
  return plan;
}

}  // namespace shapevm::ops
